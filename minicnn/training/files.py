"""Single files: written so that a crash loses nothing, and read so that damage is named."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..backend import Array

CONFIG, WEIGHTS = "config.json", "model.safetensors"
CHECKPOINT, LOG = "checkpoint.safetensors", "log.jsonl"
DAMAGED = "it does not match its checksum, so it was damaged or changed"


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


def as_json(settings: Any) -> bytes:
    return (json.dumps(settings, indent=2) + "\n").encode()


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksum_of_arrays(arrays: Mapping[str, Array], notes: str = "") -> str:
    digest = hashlib.sha256(notes.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.ravel())
    return digest.hexdigest()


def finite(arrays: Mapping[str, Array]) -> dict[str, Array]:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise FloatingPointError(f"{name} is not finite, as every stored array must be")
    return dict(arrays)


def pack(arrays: Mapping[str, Array], notes: Any = None) -> bytes:
    """A safetensors file. It holds its own checksum and JSON notes, so that they always agree."""
    metadata = {"notes": json.dumps(notes)} if notes else {}
    metadata["sha256"] = checksum_of_arrays(arrays, **metadata)
    return safetensors.numpy.save(
        {name: np.asarray(array, order="C") for name, array in finite(arrays).items()}, metadata
    )


def read_arrays(path: Path) -> tuple[dict[str, Array], Any]:
    """The arrays and notes of any safetensors file. bfloat16, which NumPy lacks, is widened."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata, names = file.metadata() or {}, file.keys()
        narrow = {name for name in names if file.get_slice(name).get_dtype() == "BF16"}
        arrays = {name: file.get_tensor(name) for name in names if name not in narrow}
    for name, stored in safetensors.deserialize(path.read_bytes()) if narrow else ():
        if name in narrow:  # its bits are the upper half of a float32's
            bits = np.frombuffer(stored["data"], "<u2").astype(np.uint32) << 16
            arrays[name] = bits.view(np.float32).reshape(stored["shape"])
    notes = metadata.get("notes", "")
    if "sha256" in metadata and metadata["sha256"] != checksum_of_arrays(arrays, notes):
        raise ValueError(DAMAGED)
    return arrays, json.loads(notes or "null")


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
