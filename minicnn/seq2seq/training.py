"""The training loop."""

import contextlib
import dataclasses
import json
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn
from ..backend import seeded, to_device
from ..models import ConvS2S
from ..text import Corpus, File, Pair, read_pairs
from . import checkpoint, files
from .checkpoint import Progress
from .data import Dataset, fingerprint, learn_tokenizers, log
from .recipes import PRESETS, Recipe
from .step import mean_loss, train_step
from .translator import Translator

LOWEST_PLATEAU_RATE = 1e-4  # the paper stops below it


def train(
    train: Corpus,
    valid: Corpus,
    out: File,
    preset: str | None = None,
    *,
    max_steps: int | None = None,
    save_every: int = 250,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    encoding: str = "utf-8",
    **settings: Any,
) -> Translator:
    """Train a ConvS2S, keep it in the folder `out`, and return the best model so far.

    `train` and `valid` are each two files, one tab-separated file, or a list of pairs. `settings`
    replace fields of the preset (see `Recipe`). The run ends with its schedule, or after exactly
    `max_steps` updates in all. With `resume` it goes on from the folder's checkpoint.
    """
    out = Path(out)
    if preset is not None and preset not in PRESETS:
        raise ValueError(f"the preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    if (max_steps or 0) < 0 or save_every < 1:
        raise ValueError("max_steps cannot be negative, and save_every must be at least 1")
    to_device(0, device or "cpu")  # a missing GPU is reported before any work
    arrays, stored = None, None
    if resume and any((out / name).exists() for name in (files.CHECKPOINT, files.WEIGHTS)):
        arrays, stored = checkpoint.load(out)
    else:
        files.check_free(out, overwrite or resume)
    base = stored.recipe if stored and preset is None else PRESETS[preset or "iwslt"]
    recipe = dataclasses.replace(base, **settings)
    pairs = {"training": read_pairs(train, encoding), "validation": read_pairs(valid, encoding)}
    progress = Progress(recipe, {name: fingerprint(data) for name, data in pairs.items()})

    if stored:
        stored.check_same_run(progress)
    translator = Translator.load_settings(out) if stored else _untrained(pairs["training"], recipe)
    translator.model.to(device)
    run = Run(out, translator, stored or progress, pairs)
    if arrays is not None:
        checkpoint.restore(out, arrays, run.model, run.optimizer, run.progress.step)
    else:
        translator.save_settings(files.claim_folder(out, overwrite=True))
        checkpoint.save(out, run.model, run.optimizer, progress)
    run.continue_to(max_steps, save_every)
    return Translator.load(out, device)


def _untrained(pairs: list[Pair], recipe: Recipe) -> Translator:
    source, target = learn_tokenizers(pairs, recipe)
    with seeded(recipe.seed):
        model = ConvS2S(len(source), len(target), **recipe.model_options())
    return Translator(model, source, target, recipe.lowercase_source)


class Run:
    """A model in training. Each step depends only on the recipe, the data and the checkpoint."""

    def __init__(
        self, folder: Path, translator: Translator, progress: Progress, pairs: dict[str, list[Pair]]
    ) -> None:
        self.folder, self.translator, self.progress = folder, translator, progress
        self.model, self.recipe = translator.model, progress.recipe
        self.data, valid = (Dataset(*named, translator, self.recipe) for named in pairs.items())
        self.valid_batches = [valid.batch(group) for group in valid.groups()]
        self.valid_pairs = [pairs["validation"][i] for i in valid.usable]
        self.valid_every = self.recipe.valid_every or len(self.data.groups())
        limits = {"clip_norm": self.recipe.clip_norm, "weight_decay": self.recipe.weight_decay}
        self.optimizer = (
            nn.Adam(self.model.parameters(), betas=(0.9, 0.98), **limits)
            if self.recipe.optimizer == "adam"
            else nn.Nesterov(self.model.parameters(), **limits)
        )

    def continue_to(self, max_steps: int | None, save_every: int) -> None:
        from tqdm import tqdm

        progress, last = self.progress, self.recipe.total_steps if max_steps is None else max_steps
        batches = self.data.endless(self.recipe.seed, progress.step)
        size = sum(parameter.size for parameter in self.model.parameters())
        log.info(f"{len(self.data.usable):,} pairs, {size:,} parameters")
        with (
            _deferred_signals() as stop,
            (self.folder / files.LOG).open("a", buffering=1) as self.log,
            tqdm(desc="training", initial=progress.step, total=last, **bar_style()) as bar,
        ):
            while (
                progress.step < last and not stop and not (max_steps is None and self.converged())
            ):
                record = self.update(batches)
                if (
                    progress.step % self.valid_every == 0
                    or progress.step == self.recipe.total_steps
                ):
                    record |= {f"valid_{key}": value for key, value in self.validate().items()}
                self.log.write(json.dumps(record) + "\n")
                if progress.step % save_every == 0 and progress.step < last:
                    self.save()
                valid = progress.validations[-1] if progress.validations else {}
                shown = {"loss": record["loss"]} | {f"valid_{k}": v for k, v in valid.items()}
                bar.set_postfix(shown, refresh=False)
                bar.update()
            self.save()

    def rate(self) -> float:
        """The learning rate of the next update."""
        recipe, progress = self.recipe, self.progress
        if recipe.schedule == "plateau":
            return recipe.lr * nn.shrink_on_plateau([v["loss"] for v in progress.validations])
        return recipe.lr * nn.warmup_then_linear(
            progress.step + 1, recipe.warmup, recipe.total_steps
        )

    def converged(self) -> bool:
        floor = min(LOWEST_PLATEAU_RATE, self.recipe.lr)
        return self.recipe.schedule == "plateau" and self.rate() < floor

    def update(self, batches: Iterator[Any]) -> dict[str, float]:
        recipe, progress, started = self.recipe, self.progress, time.perf_counter()
        batch, self.optimizer.lr = next(batches), self.rate()
        options = recipe.label_smoothing, recipe.scale_encoder_gradient, recipe.word_dropout
        try:
            with np.errstate(all="ignore"):  # one clear error, not a page of warnings
                loss, norm = train_step(
                    self.model.train(), self.optimizer, batch, *options, recipe.seed
                )
        except FloatingPointError:
            raise FloatingPointError(
                f"training diverged at step {progress.step + 1}: try a lower --lr. "
                f"{self.folder} holds the last save"
            ) from None
        progress.step += 1
        progress.tokens += batch.tokens
        progress.seconds += time.perf_counter() - started
        totals = {"tokens": progress.tokens, "seconds": round(progress.seconds, 4)}
        return {
            "step": progress.step,
            "loss": loss,
            "grad_norm": norm,
            "lr": self.optimizer.lr,
        } | totals

    def validate(self) -> dict[str, float]:
        """Measure the model, and keep its weights if they are the best so far."""
        measure = self.recipe.keep_best
        with np.errstate(all="ignore"):
            result = {"loss": mean_loss(self.model.eval(), self.valid_batches)}
        if not math.isfinite(result["loss"]):
            raise FloatingPointError("the validation loss is not finite: try a lower --lr")
        if measure != "loss":
            result[measure] = self.translator.evaluate(self.valid_pairs, beam=1)[measure]
        sign = -1 if measure == "loss" else 1
        if all(sign * result[measure] >= sign * old[measure] for old in self.progress.validations):
            files.write_arrays(self.folder / files.WEIGHTS, self.model.state_dict())
        self.progress.validations.append(result)
        return result

    def save(self) -> None:
        os.fsync(self.log.fileno())
        if not self.progress.validations:
            files.write_arrays(self.folder / files.WEIGHTS, self.model.state_dict())
        checkpoint.save(self.folder, self.model, self.optimizer, self.progress)


def bar_style() -> dict[str, Any]:
    """Progress bars go to stderr, and redraw rarely when that is a file."""
    return {"mininterval": 0.2 if os.isatty(2) else 10, "dynamic_ncols": True}


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, and let them act when the block ends."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        log.warning("stopped and saved: go on with --resume")
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # if that signal was being ignored
