"""The model folder, for any kind of model: `save` writes one, and `Folder` opens it.

A model is several files, yet it replaces another in one step. It is written into a subfolder, and
renaming that to INCOMING is the step: from then on readers look there first. `settle` then moves
the files up, and if it is killed the next writer finishes that.
"""

import contextlib
import functools
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..backend import Array
from ..nn import Module
from ..text import File
from . import files
from .files import CHECKPOINT, CONFIG, LOG, WEIGHTS

FORMAT = 2
STANDARD = {CONFIG, WEIGHTS, CHECKPOINT, LOG}
INCOMING, UNFINISHED, LOCK = ".incoming", "replacement.partial", ".lock"


class Contents(NamedTuple):
    """All of a model but its weights."""

    kind: str  # such as "translator". Errors say "holds a translator, not a ..."
    settings: dict[str, Any]  # for config.json, beside "format", "kind" and "files"
    files: dict[str, bytes]  # by name: tokenisers, for example

    def packed(self) -> dict[str, bytes]:
        checksums = {name: files.checksum(content) for name, content in self.files.items()}
        config = {"format": FORMAT, "kind": self.kind, **self.settings, "files": checksums}
        return self.files | {CONFIG: files.as_json(config)}


class Folder:
    """A stored model, which must be of one of `kinds` if any are given.

    Make sense of `settings` inside `reading(CONFIG)`, where any error comes to name that file.
    People edit them, so pass them through `checked`, and `check_shapes` before building a model.
    """

    def __init__(self, path: File, *kinds: str) -> None:
        self.path = Path(path)
        self.settings = _read_config(self.find(CONFIG))
        self.kind, self.checksums = self.settings.pop("kind"), self.settings.pop("files")
        if kinds and self.kind not in kinds:
            raise ValueError(f"{path} holds a {self.kind}, not a {' or a '.join(kinds)}")

    def find(self, name: str) -> Path:
        incoming = self.path / INCOMING / name
        return incoming if incoming.exists() else self.path / name

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """The path of a file that matches its checksum. Errors in the block come to name it."""
        with files.reading(self.find(name)) as path:
            if (stored := self.checksums.get(name)) and stored != files.checksum(path.read_bytes()):
                raise ValueError(files.DAMAGED)
            yield path

    @functools.cached_property
    def weights(self) -> dict[str, Array]:
        with self.reading(WEIGHTS) as path:
            return files.finite(files.read_arrays(path)[0])

    def check_shapes(self, shapes: Iterable[tuple[str, tuple[int, ...]]]) -> None:
        """Refuse settings by which the named weights would have other shapes than they do."""
        for name, shape in shapes:
            if (stored := getattr(self.weights.get(name), "shape", "missing")) != shape:
                raise ValueError(
                    f"{self.find(CONFIG)} and {WEIGHTS} do not fit together: "
                    f"{name} should be {shape} by the first, and is {stored} in the second"
                )

    def load_into(self, model: Module) -> None:
        weights = self.weights
        with files.reading(self.find(CONFIG)):
            model.load_state_dict(weights, keep_dtype=True)


def _read_config(path: Path) -> dict[str, Any]:
    with files.reading(path):
        config = json.loads(path.read_bytes())
        if "format" not in config:
            raise ValueError("minicnn did not write it (`minicnn convert` takes other models)")
        version = config.pop("format")
        if version == 1:  # it had only translators, and no checksums
            sides = "source", "target"
            names = [side + (".model" if config[side] == "subwords" else ".json") for side in sides]
            return config | {"kind": "translator", "files": dict.fromkeys(names)}
        if version != FORMAT or not {"kind", "files"} <= config.keys():
            expected = f"format 1, or {FORMAT} with the keys 'kind' and 'files'"
            raise ValueError(f"its format is {version!r}; this minicnn reads {expected}")
        return config | {"files": dict(config["files"])}


def save(
    folder: File,
    contents: Contents,
    model: Module,
    overwrite: bool = False,
    inputs: Iterable[File] = (),
) -> None:
    """Store a model. It is refused if one of the files `inputs`, its origin, would be lost."""
    with locked(folder := Path(folder)):
        check_free(folder, overwrite, contents.files, inputs)
        write(folder, contents.packed() | {WEIGHTS: files.pack(model.state_dict())})


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock of a process that is killed."""
    from filelock import FileLock, Timeout

    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    file = (folder.parent if folder.name == UNFINISHED else folder) / LOCK
    try:
        with FileLock(file).acquire(blocking=False):
            try:
                settle(folder)
                yield
            finally:
                with contextlib.suppress(OSError):  # Windows leaves this to the lock
                    file.unlink()
    except Timeout:
        raise OSError(f"{folder} is in use by another run: wait, or choose another") from None
    finally:
        with contextlib.suppress(OSError):  # a refused run leaves no empty folder
            for path in made:
                path.rmdir()


def own_files(folder: Path) -> set[str]:
    """The names of the stored model's files: none, unless minicnn wrote its settings."""
    try:
        return STANDARD | _read_config(folder / CONFIG)["files"].keys()
    except (FileNotFoundError, ValueError):
        return set()


def check_free(
    folder: Path, overwrite: bool, names: Iterable[str] = (), inputs: Iterable[File] = ()
) -> None:
    """Only a model's own files are ever replaced, and those only with `overwrite`."""
    own, sources = own_files(folder), {Path(path).resolve() for path in inputs}
    for name in sorted(STANDARD | own | set(names)):
        if (path := folder / name).exists() and (name not in own or path.resolve() in sources):
            what = (
                "is an input"
                if path.resolve() in sources
                else "is not part of a model that minicnn can read"
            )
            raise FileExistsError(f"{path} {what}, and would be lost: choose another folder")
    if own and not overwrite:
        raise FileExistsError(
            f"{folder} already holds a model: choose another folder, or give --overwrite "
            "(or, to continue its training, --resume)"
        )


def write(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Make these files the folder's model, all at once."""
    discard(partial := folder / f"{INCOMING}.partial")
    partial.mkdir(parents=True)
    try:
        for name, content in contents.items():
            files.write_whole(partial / name, content)
        discard(folder / UNFINISHED)
        promote(folder, partial)
    finally:
        discard(partial)
        with contextlib.suppress(OSError):  # unless it holds anything
            folder.rmdir()


def promote(folder: Path, subfolder: Path) -> None:
    subfolder.rename(folder / INCOMING)
    settle(folder)


def settle(folder: Path) -> None:
    """The settings go last and come last, so they show how far this got."""
    incoming = folder / INCOMING
    if (incoming / CONFIG).exists():
        old = own_files(folder)
        for path in sorted(folder.iterdir(), key=lambda path: path.name == CONFIG):
            if path.name in old:
                path.unlink()
        for path in sorted(incoming.iterdir(), key=lambda path: path.name == CONFIG):
            path.replace(folder / path.name)
    discard(incoming)


def discard(subfolder: Path) -> None:
    shutil.rmtree(subfolder, ignore_errors=True)
