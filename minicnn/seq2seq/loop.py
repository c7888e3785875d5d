"""The training loop."""

import contextlib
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
from ..backend import ranks
from ..text import Batch, Pair
from . import checkpoint, files
from .checkpoint import Progress
from .data import Dataset, log
from .step import mean_loss, train_step
from .translator import Translator

LOWEST_PLATEAU_RATE = 1e-4  # the paper stops below it


class Run:
    """A model in training. Each step depends only on the recipe, the data and the checkpoint."""

    def __init__(
        self, folder: Path, translator: Translator, progress: Progress, pairs: dict[str, list[Pair]]
    ) -> None:
        self.folder, self.translator, self.progress = folder, translator, progress
        self.model, self.recipe, self.writes = translator.model, progress.recipe, ranks.rank() == 0
        self.data, valid = (Dataset(*named, translator, self.recipe) for named in pairs.items())
        self.valid_batches = [valid.batch(group) for group in valid.groups()]
        self.valid_pairs = [pairs["validation"][i] for i in valid.usable]
        self.valid_every = self.recipe.valid_every or len(self.data.groups())
        self.optimizer = self.recipe.make_optimizer(self.model)

    def continue_to(self, max_steps: int | None, save_every: int) -> None:
        progress, last = self.progress, self.recipe.total_steps if max_steps is None else max_steps
        batches = self.data.endless(self.recipe.seed, progress.step)
        if self.writes:
            checkpoint.cut_log(self.folder, progress.step)
            size = sum(parameter.size for parameter in self.model.parameters())
            log.info(f"{len(self.data.usable):,} pairs, {size:,} parameters")
        bar = progress_bar("training", initial=progress.step, total=last, disable=not self.writes)
        # Overflow ends in one clear error below, not in a page of warnings.
        with _deferred_signals() as signals, bar, np.errstate(all="ignore"):
            while progress.step < last and not any(ranks.gather(signals)):
                if max_steps is None and self.converged():
                    break
                record = self.update(next(batches))
                if (
                    progress.step % self.valid_every == 0
                    or progress.step == self.recipe.total_steps
                ):
                    progress.validations.append(ranks.gather(self.writes and self.validate())[0])
                    record |= self.last_validation()
                if self.writes:
                    checkpoint.add_to_log(self.folder, record)
                if progress.step % save_every == 0 and progress.step < last:
                    self.save()
                bar.set_postfix({"loss": record["loss"]} | self.last_validation(), refresh=False)
                bar.update()
            self.save()

    def rate(self) -> float:
        """The learning rate of the next update."""
        recipe, step = self.recipe, self.progress.step + 1
        if recipe.schedule == "plateau":
            return recipe.lr * nn.shrink_on_plateau([v["loss"] for v in self.progress.validations])
        return recipe.lr * nn.warmup_then_linear(step, recipe.warmup, recipe.total_steps)

    def converged(self) -> bool:
        floor = min(LOWEST_PLATEAU_RATE, self.recipe.lr)
        return self.recipe.schedule == "plateau" and self.rate() < floor

    def update(self, batch: Batch) -> dict[str, float]:
        recipe, progress, started = self.recipe, self.progress, time.perf_counter()
        self.optimizer.lr = self.rate()
        options = recipe.label_smoothing, recipe.scale_encoder_gradient, recipe.word_dropout
        try:
            loss, norm = train_step(self.model, self.optimizer, batch, *options, recipe.seed)
        except FloatingPointError:
            raise self.diverged() from None
        progress.step += 1
        progress.tokens += batch.tokens
        progress.seconds += time.perf_counter() - started
        record = {"step": progress.step, "loss": loss, "grad_norm": norm, "lr": self.optimizer.lr}
        return record | {"tokens": progress.tokens, "seconds": round(progress.seconds, 5)}

    def diverged(self) -> FloatingPointError:
        return FloatingPointError(
            f"training diverged after step {self.progress.step}, so the loss or its gradient is "
            f"not finite: try a lower --lr. {self.folder} holds the last save"
        )

    def validate(self) -> dict[str, float]:
        """Measure the model, and keep its weights if they are the best so far."""
        measure, sign = self.recipe.keep_best, -1 if self.recipe.keep_best == "loss" else 1
        result = {"loss": mean_loss(self.model.eval(), self.valid_batches)}
        if not math.isfinite(result["loss"]):
            raise self.diverged()
        if measure != "loss":
            result[measure] = self.translator.evaluate(self.valid_pairs, beam=1)[measure]
        if all(sign * result[measure] >= sign * old[measure] for old in self.progress.validations):
            files.write_arrays(self.folder / files.WEIGHTS, self.model.state_dict())
        self.model.train()
        return result

    def last_validation(self) -> dict[str, float]:
        latest = self.progress.validations[-1:]
        return {f"valid_{key}": value for result in latest for key, value in result.items()}

    def save(self) -> None:
        if self.writes:
            if not self.progress.validations:
                files.write_arrays(self.folder / files.WEIGHTS, self.model.state_dict())
            checkpoint.save(self.folder, self.model, self.optimizer, self.progress)
        ranks.gather(None)


def progress_bar(title: str, **options: Any) -> Any:
    """On stderr. It redraws rarely when that is a file."""
    from tqdm import tqdm

    return tqdm(desc=title, mininterval=0.2 if os.isatty(2) else 10, dynamic_ncols=True, **options)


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
