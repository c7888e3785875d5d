"""The files of a model folder: written so that a crash loses nothing, read so errors name them."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..backend import Array
from ..text import TOKENIZERS, File

FORMAT = 1
SIDES = "source", "target"
CONFIG, WEIGHTS = "config.json", "model.safetensors"
CHECKPOINT, LOG = "checkpoint.safetensors", "log.jsonl"
OWN_FILES = {CHECKPOINT, WEIGHTS, CONFIG, LOG} | {
    side + kind.suffix for side in SIDES for kind in TOKENIZERS.values()
}


def check_free(folder: File, overwrite: bool) -> None:
    if not overwrite and any((Path(folder) / name).exists() for name in OWN_FILES):
        raise FileExistsError(
            f"{folder} already holds a model: choose another folder, or give --overwrite "
            "(or, to continue its training, --resume)"
        )


def claim_folder(folder: File, overwrite: bool) -> Path:
    """Make the folder ready for a new model. Files that are not a model's are left alone."""
    check_free(folder, overwrite)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in sorted(OWN_FILES):
        (Path(folder) / name).unlink(missing_ok=True)
    return Path(folder)


def write_whole(path: Path, content: bytes) -> None:
    """Whenever the program or the disk fails, `path` holds either the old content or the new."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_json(path: Path, settings: Any) -> None:
    write_whole(path, (json.dumps(settings, indent=2) + "\n").encode())


def write_arrays(path: Path, arrays: Mapping[str, Array], notes: Any = None) -> None:
    """`notes` are stored as JSON in the same file, so that the two always agree."""
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise FloatingPointError(f"some weights are not finite, so {path} was left as it was")
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_whole(path, safetensors.numpy.save(contiguous, notes and {"notes": json.dumps(notes)}))


def read_arrays(path: Path) -> tuple[dict[str, Array], Any]:
    with safetensors.safe_open(path, "numpy") as file:
        notes = json.loads((file.metadata() or {}).get("notes", "null"))
        return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118


def with_tuples(value: Any) -> Any:
    """Undo JSON's turning of tuples into lists."""
    if isinstance(value, dict):
        return {key: with_tuples(item) for key, item in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, (list, tuple)) else value


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Whatever goes wrong while making sense of this file becomes one error that names it."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    try:
        yield path
    except OSError:
        raise
    except Exception as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise ValueError(f"cannot read {path}: {cause}") from error
