"""The training loop."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..autograd import no_grad
from ..backend import ranks, seeded, to_device
from . import checkpoint, files
from .checkpoint import Arrays, Progress
from .console import log, progress_bar
from .recipe import Recipe
from .step import Examples, update
from .task import Task

HUGE_WEIGHT = 100  # they start at about 1 or less
HOPELESS_LOSS = 30  # nats; guessing among a million words costs 14
SHARE_FOR_SAVING = 0.02  # of the time, where a signal leaves none to save


class Run:
    """A model in training. Each step depends only on the recipe, the data and the checkpoint."""

    def __init__(self, task: Task, recipe: Recipe, progress: Progress, folder: Path) -> None:
        self.task, self.recipe, self.progress, self.folder = task, recipe, progress, folder
        self.model, self.writes = task.model.train(), ranks.rank() == 0
        self.optimizer = recipe.make_optimizer(self.model)
        self.names = {parameter: name for name, parameter in self.model.named_parameters()}
        self.average = {name: p.data.copy() for p, name in self.names.items() if recipe.average > 1}
        self.valid_every = recipe.valid_every or math.ceil(task.epoch / recipe.accumulate)
        self.sound = any(result["loss"] < HOPELESS_LOSS for result in progress.validations)
        self.next_save = 0 if ranks.killed_at_once() else math.inf

    def continue_to(self, max_steps: int | None, save_every: int, signals: list[int]) -> bool:
        """Train until the end, or until any rank has `signals`. Returns whether it was the end."""
        progress, last = self.progress, self.recipe.total_steps if max_steps is None else max_steps
        batches = self.task.batches(progress.step * self.recipe.accumulate)
        bar = progress_bar("training", initial=progress.step, total=last, disable=not self.writes)
        with np.errstate(all="ignore"):  # overflow ends in one clear error, not a page of warnings
            with bar:
                while not any(ranks.gather(signals)) and not self.ended(max_steps):
                    self.update(list(itertools.islice(batches, self.recipe.accumulate)))
                    if self.validation_is_due():
                        result = ranks.gather(self.writes and self.validate_and_keep())[0]
                        progress.validations.append(result)
                        progress.record |= _as_logged(result)
                    if self.writes:
                        checkpoint.add_to_log(self.folder, progress.record)
                        due = progress.step % save_every == 0 or time.monotonic() > self.next_save
                        if due and progress.step < last:
                            self.save()
                    shown = _as_logged(progress.validations[-1]) if progress.validations else {}
                    bar.set_postfix({"loss": progress.record["loss"]} | shown, refresh=False)
                    bar.update()
            if self.writes:
                self.save()  # first, since whoever sent the signal may not wait for a validation
                if not self.validation_is_due():
                    self.validate_on_stopping()
                if self.ended(max_steps) and not self.sound:
                    raise self.diverged(f"no validation loss was below {HOPELESS_LOSS}")
        return self.ended(max_steps)

    def rate(self) -> float:
        losses = [result["loss"] for result in self.progress.validations]
        return self.recipe.rate(self.progress.step + 1, losses)

    def ended(self, max_steps: int | None) -> bool:
        if max_steps is not None:
            return self.progress.step >= max_steps
        return self.progress.step >= self.recipe.total_steps or self.recipe.converged(self.rate())

    def update(self, batches: Sequence[Examples]) -> None:
        task, progress, started = self.task, self.progress, time.perf_counter()
        self.optimizer.lr = self.rate()
        how = task.loss, task.width, self.recipe.seed, task.prepare
        try:
            loss, norm = update(self.model, self.optimizer, batches, *how, **task.settings)
        except FloatingPointError:
            raise self.diverged("the next loss or its gradient is not finite") from None
        progress.step += 1
        if self.average:  # the plain mean at first, so that the initial weights have no share
            share = 1 / min(progress.step, self.recipe.average)
            for parameter, name in self.names.items():
                self.average[name] += share * (parameter.data - self.average[name])
        progress.tokens += sum(batch.tokens for batch in batches)
        progress.seconds += time.perf_counter() - started
        record = {"step": progress.step, "loss": loss, "grad_norm": norm, "lr": self.optimizer.lr}
        progress.record = record | {
            "tokens": progress.tokens,
            "seconds": round(progress.seconds, 5),
        }

    def diverged(self, sign: str) -> FloatingPointError:
        """It advises a lower rate only if the weights are seen to have exploded."""
        message = f"training diverged at step {self.progress.step}: {sign}"
        largest = max(float(abs(parameter.data).max()) for parameter in self.names)
        if self.progress.step and largest > HUGE_WEIGHT:
            message += f". A weight has grown to {largest:.2g}, so try a lower --lr"
        return FloatingPointError(message)

    def validation_is_due(self) -> bool:
        step = self.progress.step
        return step > 0 and (step % self.valid_every == 0 or step == self.recipe.total_steps)

    def validate(self) -> tuple[dict[str, float], bool]:
        """The task's measures, and whether they are as good as any at a scheduled validation."""
        with self.for_validation():
            result = {name: float(value) for name, value in self.task.measure().items()}
        if not math.isfinite(result["loss"]):
            raise self.diverged("the validation loss is not finite")
        self.sound |= result["loss"] < HOPELESS_LOSS
        key, sign = self.recipe.keep_best, -1 if self.recipe.keep_best == "loss" else 1
        earlier = self.progress.validations
        return result, all(sign * result[key] >= sign * old[key] for old in earlier)

    @contextlib.contextmanager
    def for_validation(self) -> Iterator[None]:
        latest = self.model.state_dict() if self.average else None
        if latest:
            self.model.load_state_dict(self.average)
        self.model.eval()
        with no_grad(), seeded(self.recipe.seed):
            yield
        self.model.train()
        if latest:
            self.model.load_state_dict(latest)

    def validate_and_keep(self) -> dict[str, float]:
        result, best = self.validate()
        if best:
            self.keep(self.candidate())
        return result

    def validate_on_stopping(self) -> None:
        """An unbroken run has no such validation, so `restore` undoes all that it does."""
        result, best = self.validate()
        if best and self.progress.validations:
            with files.reading(self.folder / files.WEIGHTS) as path:
                displaced = files.read_arrays(path)[0]
            files.write_whole(self.folder / files.CHECKPOINT, self.checkpoint(best=displaced))
            self.keep(self.candidate())
        if self.progress.record:
            record = self.progress.record | _as_logged(result)
            checkpoint.end_log(self.folder, self.progress.step, record)
        measures = ", ".join(f"{name} {value:.4g}" for name, value in result.items())
        kept = "these weights" if best else "earlier weights, which were better"
        log.info(f"validation at step {self.progress.step}: {measures}; the run keeps {kept}")

    def candidate(self) -> Arrays:
        """The weights that are validated, and kept if they are the best."""
        return _on_cpu(self.average) or self.model.state_dict()

    def keep(self, weights: Arrays) -> None:
        files.write_whole(self.folder / files.WEIGHTS, files.pack(weights))

    def save(self) -> None:
        started = time.monotonic()
        if not self.progress.validations:
            self.keep(self.candidate())
        files.write_whole(self.folder / files.CHECKPOINT, self.checkpoint())
        if ranks.killed_at_once():
            self.next_save = started + (time.monotonic() - started) / SHARE_FOR_SAVING

    def checkpoint(self, **more: Arrays) -> bytes:
        more |= {"optimizer": self.optimizer.state_dict(self.names)}
        weights, average = self.model.state_dict(), _on_cpu(self.average)
        return checkpoint.pack(self.progress, weights, average=average, **more)

    def restore(self, stored: Mapping[str, Arrays]) -> None:
        with files.reading(self.folder / files.CHECKPOINT):
            self.model.load_state_dict(stored["weights"])
            self.optimizer.load_state_dict(self.names, stored["optimizer"], self.progress.step)
            for name in self.average:
                self.average[name][...] = to_device(stored["average"][name], self.model.device)
        if self.writes:
            if stored["best"]:
                self.keep(stored["best"])
            # Updates after the checkpoint will be made, and logged, again.
            checkpoint.end_log(self.folder, self.progress.step, self.progress.record)


def _as_logged(result: dict[str, float]) -> dict[str, float]:
    return {f"valid_{name}": value for name, value in result.items()}


def _on_cpu(arrays: Arrays) -> Arrays:
    return {name: to_device(array, "cpu") for name, array in arrays.items()}
