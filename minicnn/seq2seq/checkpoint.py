"""The state of a training run, in one file, and its log."""

import itertools
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..backend import Array, to_device
from ..nn import Module, Optimizer
from . import files
from .recipes import Recipe


@dataclass
class Progress:
    """All that a run needs to go on, but for the weights and the optimiser's buffers."""

    recipe: Recipe
    fingerprints: dict[str, str]  # of the training and the validation data
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    validations: list[dict[str, float]] = field(default_factory=list)

    def check_same_run(self, other: "Progress") -> None:
        old, new = asdict(self.recipe), files.with_tuples(asdict(other.recipe))
        changes = [f"{key} was {old[key]}, not {new[key]}" for key in old if old[key] != new[key]]
        for name, fingerprint in self.fingerprints.items():
            if fingerprint != other.fingerprints[name]:
                changes.append(f"the {name} data differs")
        if changes:
            raise ValueError("cannot resume: " + "; ".join(changes))


def save(folder: Path, model: Module, optimizer: Optimizer, progress: Progress) -> None:
    arrays = model.state_dict()
    for name, parameter in model.named_parameters():
        arrays[f"optimizer.{name}"] = to_device(optimizer.buffers[parameter], "cpu")
    files.write_arrays(folder / files.CHECKPOINT, arrays, asdict(progress))


def load(folder: Path) -> tuple[dict[str, Array], Progress]:
    with files.reading(folder / files.CHECKPOINT) as path:
        arrays, notes = files.read_arrays(path)
        return arrays, Progress(**notes | {"recipe": Recipe(**files.with_tuples(notes["recipe"]))})


def restore(
    folder: Path, arrays: dict[str, Array], model: Module, optimizer: Optimizer, step: int
) -> None:
    with files.reading(folder / files.CHECKPOINT):
        for name, parameter in model.named_parameters():
            stored = arrays.pop(f"optimizer.{name}")
            optimizer.buffers[parameter][...] = to_device(stored, parameter.device)
        model.load_state_dict(arrays)
    optimizer.steps = step


def add_to_log(folder: Path, record: dict[str, float]) -> None:
    with (folder / files.LOG).open("a") as log:
        print(json.dumps(record), file=log)


def cut_log(folder: Path, steps: int) -> None:
    """Updates after the checkpoint will be made, and logged, again."""
    with (folder / files.LOG).open("a+b") as log:
        log.seek(0)
        log.truncate(sum(map(len, itertools.islice(log, steps))))
