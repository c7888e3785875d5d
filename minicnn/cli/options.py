"""Declaring commands. An option left out is not passed on, so defaults stand in one place."""

import argparse
import codecs
import dataclasses
import re
from collections.abc import Callable
from typing import Any, NoReturn

Add = Callable[..., Any]  # a command's `add_argument`


class Parser(argparse.ArgumentParser):
    intermixed = False  # may options stand between the files, as in `translate DIR --beam 1 FILE`?

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self.intermixed:
            return super().parse_known_args(args, namespace)
        self.intermixed = False  # the intermixed parser calls this method in its turn
        return self.parse_known_intermixed_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


class Commands:
    def __init__(self, parser: Parser, metavar: str = "COMMAND") -> None:
        self.choices = parser.add_subparsers(required=True, metavar=metavar)
        self.groups: dict[str, Commands] = {}

    def add(self, function: Callable[..., Any], shared: str = "") -> Add:
        """A command with the name and the docstring of `function`, and the named SHARED options.

        The function gets the options as keywords, and returns a true value to make the program
        fail. One called `convert_bert` is the command `convert bert`, if that group exists.
        """
        name, about, home = function.__name__.replace("_", "-"), function.__doc__, self
        if (words := name.partition("-"))[0] in self.groups:
            home, name = self.groups[words[0]], words[2]
        parser = home.choices.add_parser(
            name, help=about, description=about, argument_default=argparse.SUPPRESS
        )
        parser.intermixed = True
        parser.set_defaults(command=function)
        for option in shared.split():
            parser.add_argument(option, **SHARED[option])
        return parser.add_argument

    def add_group(self, name: str, about: str, metavar: str) -> None:
        parser = self.choices.add_parser(name, help=about, description=about)
        self.groups[name] = Commands(parser, metavar)


def add_recipe(add: Add, recipe: Any, **readers: Callable[[str], Any]) -> None:
    """An option for each field of a dataclass. `readers` parse those that their type cannot."""
    for setting in dataclasses.fields(recipe):
        how: dict[str, Any] = {"type": readers.get(setting.name, setting.type), "metavar": "X"}
        if setting.type is bool:
            how = {"action": argparse.BooleanOptionalAction}
        elif setting.metadata["choices"]:
            how = {"choices": setting.metadata["choices"]}
        add("--" + setting.name.replace("_", "-"), help=setting.metadata["help"], **how)


def parts(pattern: str, text: str, example: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(pattern, text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} should look like {example}")
    return match.groups()


def trees(text: str) -> tuple[int, ...]:
    return tuple(map(int, parts(r"(\d+)x(\d+)", text, "4x3, for 4 trees of 3 levels")))


def encoding(name: str) -> str:
    try:
        "".encode(codecs.lookup(name).name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


PAIRS: dict[str, Any] = {
    "nargs": "+",
    "metavar": "FILE",
    "help": "a source file and a target file, or one table: .tsv, .csv or .jsonl",
}
SHARED: dict[str, dict[str, Any]] = {
    "folder": {"metavar": "DIR", "help": "a model folder"},
    "file": {"nargs": "?", "default": "-", "metavar": "FILE", "help": "(default: standard input)"},
    "pairs": PAIRS,
    "--columns": {"metavar": "A,B", "help": "the two columns of a table, by name or from 1"},
    "--device": {"choices": ("cpu", "gpu"), "help": "(default: $MINICNN_DEVICE, or cpu)"},
    "--encoding": {"type": encoding, "help": "of the input (default: utf-8)"},
    "--ensemble": {"action": "append", "metavar": "DIR", "help": "one more model to average with"},
    "--max-steps": {"type": int, "metavar": "N", "help": "stop after this many updates in all"},
    "--out": {"required": True, "metavar": "DIR", "help": "the model folder to write"},
    "--overwrite": {"action": "store_true", "help": "replace a model that is in DIR"},
    "--resume": {"action": "store_true", "help": "go on from the checkpoint in DIR"},
    "--save-every": {"type": int, "metavar": "N", "help": "updates between saves (default: 250)"},
}
