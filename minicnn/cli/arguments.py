"""The command line. An option that is left out is not passed on, so defaults stand in one place."""

import argparse
import codecs
import dataclasses
import re
from collections.abc import Callable
from typing import Any, NoReturn

from .. import __version__
from ..seq2seq import PRESETS, Recipe
from . import commands


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


class CommandParser(Parser):
    """Lets options stand between the files, as in `translate DIR --beam 1 FILE`."""

    _inside = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._inside:  # the intermixed parser calls this method in its turn
            return super().parse_known_args(args, namespace)
        self._inside = True
        return self.parse_known_intermixed_args(args, namespace)


def layers(text: str) -> tuple[tuple[int, int], ...]:
    """ "2x256:3,512:1" is two layers of width 256 and kernel 3, then one of 512 and 1."""
    groups = [_parts(r"(?:(\d{1,3})x)?(\d+):(\d+)", group, "4x256:3") for group in text.split(",")]
    return sum((((int(width), int(k)),) * int(count or 1) for count, width, k in groups), ())


def trees(text: str) -> tuple[int, ...]:
    return tuple(map(int, _parts(r"(\d+)x(\d+)", text, "4x3, for 4 trees of 3 levels")))


def attention(text: str) -> tuple[bool, ...]:
    return tuple(_parts("([01])", flag, "1,0,1") == ("1",) for flag in text.split(","))


def encoding(name: str) -> str:
    try:
        "".encode(codecs.lookup(name).name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


def _parts(pattern: str, text: str, example: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(pattern, text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} should look like {example}")
    return match.groups()


PAIRS: dict[str, Any] = {
    "nargs": "+",
    "metavar": "FILE",
    "help": "a source file and a target file, or one tab-separated file",
}
SHARED: dict[str, dict[str, Any]] = {
    "folder": {"metavar": "DIR", "help": "a model folder"},
    "--beam": {"type": int, "metavar": "N", "help": "hypotheses kept; 1 is greedy (default: 5)"},
    "--batch-size": {"type": int, "metavar": "N", "help": "most sentences translated at a time"},
    "--device": {"choices": ("cpu", "gpu"), "help": "(default: $MINICNN_DEVICE, or cpu)"},
    "--encoding": {"type": encoding, "help": "of the input (default: utf-8)"},
    "--max-steps": {"type": int, "metavar": "N", "help": "stop after this many updates in all"},
    "--overwrite": {"action": "store_true", "help": "replace a model that is in DIR"},
    "--resume": {"action": "store_true", "help": "go on from the checkpoint in DIR"},
}


def parser() -> Parser:
    root = Parser(prog="minicnn", description="ConvS2S and fast feedforward trees, from scratch.")
    root.add_argument("--version", action="version", version=__version__)
    subparsers = root.add_subparsers(required=True, metavar="COMMAND", parser_class=CommandParser)

    def command(function: Callable[..., Any], shared: str) -> Callable[..., Any]:
        about = function.__doc__
        sub = subparsers.add_parser(
            function.__name__, help=about, description=about, argument_default=argparse.SUPPRESS
        )
        sub.set_defaults(command=function)
        for name in shared.split():
            sub.add_argument(name, **SHARED[name])
        return sub.add_argument

    add = command(commands.demo, "--max-steps --device --resume --overwrite")
    add("--out", metavar="DIR", help="the model folder (default: minicnn-demo)")
    add("--preset", choices=("demo", "g2p"), help="g2p is far better and takes about 17 minutes")

    add = command(commands.train, "--max-steps --device --encoding --resume --overwrite")
    add("--train", required=True, **PAIRS)
    add("--valid", required=True, **PAIRS)
    add("--out", required=True, metavar="DIR", help="the model folder")
    add("--save-every", type=int, metavar="N", help="updates between checkpoints (default: 250)")
    add("--preset", choices=PRESETS, help="values for all the options below (default: iwslt)")
    readers = {"encoder_layers": layers, "decoder_layers": layers}
    readers |= {"trees": trees, "attention": attention}  # type: ignore[dict-item]
    for setting in dataclasses.fields(Recipe):
        how: dict[str, Any] = {"type": readers.get(setting.name, setting.type), "metavar": "X"}
        if setting.type is bool:
            how = {"action": argparse.BooleanOptionalAction}
        elif setting.metadata["choices"]:
            how = {"choices": setting.metadata["choices"]}
        add("--" + setting.name.replace("_", "-"), help=setting.metadata["help"], **how)

    add = command(commands.translate, "folder --beam --batch-size --device --encoding")
    add("file", nargs="?", default="-", metavar="FILE", help="(default: standard input)")
    add("--attention", metavar="PICTURE", help="draw the first sentence's attention: .png or .svg")

    add = command(commands.evaluate, "folder --beam --batch-size --device --encoding")
    add("pairs", **PAIRS)
    add("--tokenize", choices=("13a", "none", "intl", "char", "zh"), help="for BLEU (default: 13a)")
    add("--json", action="store_true", help="print one JSON object")

    add = command(commands.convert, "--overwrite")
    add("origin", choices=["fairseq"])
    add("weights", metavar="WEIGHTS", help="a .safetensors state dict, or a .pt checkpoint")
    add("source_dictionary", metavar="SRC_DICT")
    add("target_dictionary", metavar="TGT_DICT")
    add("--out", required=True, metavar="DIR", help="the model folder")

    command(commands.check, "--device")
    return root
