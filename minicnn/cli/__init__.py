"""The `minicnn` command."""

import logging
import os
import sys
from collections.abc import Sequence

from ..backend import DeviceError
from .arguments import parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(parser().parse_args(arguments))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("minicnn").setLevel(logging.INFO)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        status = options.pop("command")(**options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        status = 0
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        status = "minicnn: " + (
            f"{error.filename}: {error.strerror}" if error.filename else str(error)
        )
    except (ValueError, MemoryError, FloatingPointError, DeviceError) as error:
        status = f"minicnn: {str(error) or 'out of memory'}"
    sys.exit(status)
