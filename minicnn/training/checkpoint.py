"""The state of a training run, in one file, and its log."""

import itertools
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..backend import Array
from . import files

Arrays = Mapping[str, Array]
SECTIONS = "optimizer", "average", "best"  # prefixes of names; the latest weights have none


@dataclass
class Progress:
    """All that a run needs to go on, but for the arrays."""

    recipe: dict[str, Any]
    fingerprints: dict[str, str]  # of the data
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    validations: list[dict[str, float]] = field(default_factory=list)  # the scheduled ones
    record: dict[str, float] = field(default_factory=dict)  # the latest update's line of the log


def pack(progress: Progress, weights: Arrays, **sections: Arrays) -> bytes:
    named = {f"{key}.{name}": x for key, part in sections.items() for name, x in part.items()}
    return files.pack({**weights, **named}, asdict(progress))


def load(folder: Path) -> tuple[dict[str, dict[str, Array]], Progress]:
    """The arrays of "weights" and of each of SECTIONS, and the progress."""
    with files.reading(folder / files.CHECKPOINT) as path:
        arrays, notes = files.read_arrays(path)
        sections: dict[str, dict[str, Array]] = {key: {} for key in ("weights", *SECTIONS)}
        for name, array in arrays.items():
            key, _, rest = name.partition(".")
            key, name = (key, rest) if key in SECTIONS else ("weights", name)
            sections[key][name] = array
        return sections, Progress(**notes)


def add_to_log(folder: Path, record: dict[str, float]) -> None:
    path = folder / files.LOG
    try:
        with path.open("a") as log:
            print(json.dumps(record), file=log)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def end_log(folder: Path, step: int, record: dict[str, float]) -> None:
    """Cut the log after update `step`, and make `record`, if there is one, that update's line."""
    first_cut = b'{"step": %d,' % (step if record else step + 1)
    with (folder / files.LOG).open("a+b") as log:
        log.seek(0)
        whole_lines = (line for line in log if line.endswith(b"\n"))
        kept = itertools.takewhile(lambda line: not line.startswith(first_cut), whole_lines)
        log.truncate(sum(map(len, kept)))
    if record:
        add_to_log(folder, record)


def read_log(folder: Path) -> list[dict[str, float]]:
    with files.reading(folder / files.LOG) as path:
        lines = path.read_text().split("\n")[:-1]  # the last may be half written
        return [json.loads(line) for line in lines]
