"""Does an output depend on inputs that it must not see?

The hidden inputs are both changed and differentiated. Changing them finds a leak through a hard
decision, whose Jacobian is exactly zero; differentiating finds one in the backward pass alone.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..backend import Array, to_device
from .report import Report
from .subject import Subject

ULPS = 512  # a change below this many, of the largest output, is rounding


def check_causal(f: Callable[..., Any], x: Any, seed: int = 0) -> Report:
    """Check that f(x)[:, t] depends on no x[:, s] with s > t. x holds floats or token ids."""
    probe = Probe(f, x, seed)
    if probe.y.shape[:2] != probe.x.shape[:2]:
        raise ValueError(f"f(x) {probe.y.shape} needs the batch and time of x {probe.x.shape}")
    time = np.broadcast_to(np.arange(probe.x.shape[1]), probe.x.shape[:2])
    cases = [(s, time >= s, time < s) for s in range(1, time.shape[1])]
    return probe.search(cases, "no output depends on a later input")


def check_padding(f: Callable[..., Any], x: Any, lengths: Any, seed: int = 0) -> Report:
    """Check that f(x, lengths) depends neither on what the padding holds nor on its amount.

    If the output is (batch, time, ...) only its real positions count; otherwise all of it does.
    """
    probe, sizes = Probe(lambda x: f(x, lengths), x, seed), to_device(lengths, "cpu")
    (B, T), x = probe.x.shape[:2], probe.x
    if sizes.shape != (B,) or not np.all((sizes >= 0) & (sizes <= T)):
        raise ValueError(f"lengths must be {B} numbers from 0 to {T}, not {sizes}")
    padding, timed = np.arange(T) >= sizes[:, None], probe.y.shape[:2] == (B, T)
    real = ~padding if timed else np.ones(probe.y.shape[:1], bool)
    cases = [(s, padding & (np.arange(T) >= s), real) for s in range(sizes.min(initial=T), T)]
    report = probe.search(cases, "no real output depends on the padding")

    # Dropout draws another mask for another shape, and f may be tied to this length.
    if report and np.array_equal(probe.y, Probe(probe.f, x, seed + 1).y, equal_nan=True):
        with contextlib.suppress(ValueError, IndexError):
            more = np.broadcast_to(x[padding][0], x[:, :1].shape)
            y = Probe(probe.f, np.concatenate([x, more], axis=1), seed).y
            if place := probe.changed(y[:, :T] if timed else y, real):
                return Report("fail", f"the amount of padding (position {T}) reaches {place}")
    return report


class Probe:
    """f around one input x."""

    def __init__(self, f: Callable[..., Any], x: Any, seed: int) -> None:
        self.f, self.x, self.rng = f, to_device(x, "cpu"), np.random.default_rng(seed)
        if self.x.ndim < 2:
            raise ValueError(f"x must be (batch, time, ...), not {self.x.shape}")
        self.is_float, self.ids = self.x.dtype.kind == "f", self.x
        self.subject = (
            Subject.of(f, [x], seed) if self.is_float else Subject.of(lambda: f(self.ids), [], seed)
        )
        self.y = self.output(self.x)

    def output(self, x: Array) -> Array:
        point, self.ids = self.subject.point, x
        if self.is_float:
            point = [x.astype(np.float64).ravel(), *point[1:]]
        return self.subject.outputs(point, kinds="biuf")[0]

    def search(self, cases: list[tuple[int, Array, Array]], success: str) -> Report:
        """Each case is a position s, the inputs hidden from s on, and the outputs to protect."""
        if not np.array_equal(self.y, self.output(self.x), equal_nan=True):
            return Report("inconclusive", "f is not repeatable: it gave two values for one input")
        compared = 0
        for s, hidden, protected in reversed(cases):  # from the end: the first s to leak is guilty
            if not np.isfinite(self.y[protected]).all():
                return Report("inconclusive", "f's output is not finite")
            for other in self.replacements():
                x = np.where(_over(hidden, self.x), other, self.x)
                compared += self.y[protected].size > 0 and not np.array_equal(x, self.x)
                if place := self.changed(self.output(x), protected):
                    return Report("fail", f"input position {s} reaches {place}")
            if self.is_float and self.gradient_leaks(hidden, protected):
                singles = (_single(protected, at) for at in np.argwhere(protected))
                guilty = next(
                    (one for one in singles if self.gradient_leaks(hidden, one)), protected
                )
                place = _name(np.argwhere(guilty)[0])
                return Report("fail", f"input position {s} gets a gradient from {place}")
        if not compared:
            return Report("inconclusive", "nothing to compare: no hidden input could be changed")
        return Report("pass", f"{success}, in {compared} trials")

    def replacements(self) -> Iterator[Array]:
        if self.is_float:
            noise = self.rng.normal(size=self.x.shape) * (np.nanmax(abs(self.x), initial=0) or 1)
            # A large step in both directions crosses any plane that routes.
            return iter(
                [self.x * self.rng.uniform(0.5, 2, noise.shape), noise, 30 * noise, -30 * noise]
            )
        count = int(self.x.max(initial=0)) + 1  # ids up to the largest one given surely exist
        shifts = self.rng.permutation(np.arange(1, count))[:8]
        return (((self.x + shift) % count).astype(self.x.dtype) for shift in shifts)

    def changed(self, y: Array, protected: Array) -> str | None:
        """The protected output that differs most from f(x), if any does beyond rounding."""
        eps = np.finfo(y.dtype).eps if y.dtype.kind == "f" else 0
        old, new = (np.where(_over(protected, y), z, 0).astype(float) for z in (self.y, y))
        change = np.nan_to_num(abs(new - old))  # a NaN means that we left f's domain
        if change.max(initial=0) <= ULPS * eps * abs(old).max(initial=0):
            return None
        at = np.unravel_index(change.argmax(), change.shape)
        return f"{_name(at[: protected.ndim])}, which moved by {change.max():.1e}"

    def gradient_leaks(self, hidden: Array, protected: Array) -> bool:
        if self.y.dtype.kind != "f":
            return False
        g = np.zeros((1, self.subject.value(self.subject.point).size))
        g[0, : self.y.size] = (
            self.rng.normal(size=self.y.shape) * _over(protected, self.y)
        ).ravel()
        dx = np.nan_to_num(abs(self.subject.gradients(self.subject.point, g)[0])).reshape(
            self.x.shape
        )
        return bool(dx[hidden].max(initial=0) > ULPS * np.finfo(float).eps * dx.max(initial=0))


def _over(mask: Array, array: Array) -> Array:
    return mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim))


def _single(mask: Array, at: Array) -> Array:
    one = np.zeros_like(mask)
    one[tuple(at)] = True
    return one


def _name(at: Any) -> str:
    if len(at) == 2:
        return f"output position {at[1]} of sentence {at[0]}"
    return f"the output of sentence {at[0]}" if len(at) else "the output"
