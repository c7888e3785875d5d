"""The `minicnn` command. Each file of GROUPS declares its commands beside their functions."""

import logging
import sys
from collections.abc import Sequence

from .. import __version__
from ..backend import DeviceError
from . import bert, check, convert, exercise, train, translate
from .options import Commands, Parser
from .streams import set_up_streams

# `convert` comes before those that add origins to it.
GROUPS = train, translate, convert, bert, check, exercise


def parser() -> Parser:
    root = Parser(prog="minicnn", description="ConvS2S and fast feedforward trees, from scratch.")
    root.add_argument("--version", action="version", version=__version__)
    commands = Commands(root)
    for group in GROUPS:
        group.declare(commands)
    return root


def main(arguments: Sequence[str] | None = None) -> None:
    set_up_streams()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("minicnn").setLevel(logging.INFO)
    try:
        try:
            options = vars(parser().parse_args(arguments))
            status = options.pop("command")(**options)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        status = 141  # silent, like any program whose reader has left
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        status = "minicnn: " + (
            f"{error.filename}: {error.strerror}" if error.filename else str(error)
        )
    except (ValueError, ImportError, MemoryError, FloatingPointError, DeviceError) as error:
        status = f"minicnn: {str(error) or 'out of memory'}"
    sys.exit(status)
