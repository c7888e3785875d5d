"""Starting a run, resuming one, or replacing a folder's model by one."""

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from ..backend import default_device, ranks, seeded, to_device, using_device
from ..text import File
from . import checkpoint, files, folder
from .checkpoint import Progress
from .console import deferred_signals, log
from .files import CHECKPOINT, CONFIG, LOG, WEIGHTS
from .folder import UNFINISHED, Folder
from .loop import Run
from .recipe import Recipe
from .task import Task

R = TypeVar("R", bound=Recipe)


def train(
    make_task: Callable[[R, Folder | None], Task],
    kind: str,
    presets: Mapping[str, R],
    data: Mapping[str, Any],
    out: File,
    preset: str | None = None,
    *,
    max_steps: int | None = None,
    save_every: int = 250,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    **settings: Any,
) -> None:
    """Train a model of this `kind`, and leave the best in the folder `out`.

    `make_task(recipe, None)` begins a run: it learns tokenisers, draws or loads weights, and may
    take its time. `make_task(recipe, folder)` resumes one: it opens the model as anyone would,
    though here `folder.weights` are the checkpoint's. Either way the device is the default one,
    random numbers follow the recipe's seed, and every MPI rank makes the call.

    The recipe is `preset`, by default the stored one or else the first of `presets`, with its
    fields replaced by `settings`. `data` has all else that must be the same on resuming, under
    names such as "training": anything that JSON can store, and arrays.
    """
    out, device = Path(out), device or default_device()
    if preset is not None and preset not in presets:
        raise ValueError(f"the preset must be one of {', '.join(presets)}, not {preset!r}")
    if (max_steps or 0) < 0 or save_every < 1:
        raise ValueError("max_steps cannot be negative, and save_every must be at least 1")
    recipe = presets[preset or next(iter(presets))]
    fingerprints = {name: _fingerprint(value) for name, value in data.items()}

    def begin(recipe: R, home: Path) -> Run:
        with seeded(recipe.seed):
            task = make_task(recipe, None)
        task.model.to(device)
        return Run(task, recipe, Progress(asdict(recipe), fingerprints), home)

    def begin_afresh() -> Run:
        folder.check_free(out, overwrite)
        run = begin(replace(recipe, **settings), out / UNFINISHED if folder.own_files(out) else out)
        folder.check_free(out, overwrite, run.task.contents.files)
        return _written(run, out)

    def go_on(home: Path) -> Run:
        opened = Folder(home, kind) if (home / CONFIG).exists() else None
        stored, progress = checkpoint.load(home)
        with files.reading(home / CHECKPOINT):
            old = type(recipe)(**progress.recipe)
        _check_same(old, replace(recipe if preset else old, **settings), progress, fingerprints)
        if not opened and not progress.step:  # format 1 wrote its checkpoint before all else
            return _written(begin(old, home), out)
        opened = opened or Folder(home, kind)
        opened.weights = stored["weights"]
        with seeded(old.seed):
            task = make_task(old, opened)
        task.model.to(device)
        run = Run(task, old, progress, home)
        ranks.gather(None)
        run.restore(stored)
        return run

    def resumed() -> Run | None:
        if all((out / UNFINISHED / name).exists() for name in (CONFIG, CHECKPOINT)):
            try:
                return go_on(out / UNFINISHED)
            except OtherRunError:  # then the folder's own run may be meant
                if not (out / CHECKPOINT).exists():
                    raise
        begun = (out / CHECKPOINT).exists() or ((out / WEIGHTS).exists() and not overwrite)
        return go_on(out) if begun else None

    with ranks.job(device), using_device(device):
        to_device(0, device)  # a missing GPU is reported before any work
        request = preset, settings, fingerprints, max_steps, resume, out.name
        if ranks.gather(request)[0] != request:
            raise ValueError("the ranks of a job share one run, but their options or data differ")
        with folder.locked(out) if ranks.rank() == 0 else contextlib.nullcontext():
            ranks.gather(None)
            run = (resume and resumed()) or begin_afresh()
            _finish(run, out, max_steps, save_every)


class OtherRunError(ValueError):
    """The stored run is not the one that was asked for."""


def _fingerprint(data: Any) -> str:
    text = json.dumps(data, default=lambda array: files.checksum_of_arrays({"": array}))
    return files.checksum(text.encode())


def _check_same(old: Recipe, new: Recipe, stored: Progress, fingerprints: dict[str, str]) -> None:
    pairs = {key: (value, getattr(new, key)) for key, value in vars(old).items()}
    changes = [f"{key} was {a}, not {b}" for key, (a, b) in pairs.items() if a != b]
    advice = ". Without --preset and such options, the stored recipe is used" * bool(changes)
    for name, fingerprint in fingerprints.items():
        if fingerprint != stored.fingerprints.get(name):
            changes.append(f"the {name} data differs")
    if changes:
        raise OtherRunError("cannot resume: " + "; ".join(changes) + advice)


def _written(run: Run, out: Path) -> Run:
    ranks.gather(None)  # nothing is written until every rank has accepted everything
    if run.writes:
        folder.discard(out / UNFINISHED)
        begun = {CHECKPOINT: run.checkpoint(), LOG: b""}
        folder.write(run.folder, run.task.contents.packed() | begun)
    return run


def _finish(run: Run, out: Path, max_steps: int | None, save_every: int) -> None:
    """A run that is to replace a model lives in a subfolder, until it has come to a sound end."""
    replaces = run.writes and run.folder != out
    if run.writes:
        log.info(f"{sum(parameter.size for parameter in run.names):,} parameters")
    if replaces:
        log.info(f"{out} keeps its old model until the run in {run.folder} ends")
    with deferred_signals() as signals:
        try:
            ended = run.continue_to(max_steps, save_every, signals)
        except Exception as error:
            resumable = (run.folder / WEIGHTS).exists() and type(error) is not FloatingPointError
            if replaces and not run.sound and not resumable:
                folder.discard(run.folder)
            raise
        if replaces and ended:
            folder.promote(out, run.folder)
        if run.writes and not ended:
            waiting = f". Until that ends, {out} keeps its old model" if replaces else ""
            log.warning(f"stopped and saved: go on with --resume{waiting}")
        ranks.gather(None)
