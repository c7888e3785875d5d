"""Does an output depend on inputs that it must not see?

The hidden inputs are both changed and differentiated. Changing them finds a leak through a hard
decision, whose Jacobian is exactly zero; differentiating finds one in the backward pass alone.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..backend import Array, to_device
from .numeric import EPS, ordinary_size
from .report import Report
from .subject import Subject

ULPS = 512  # a change below this many is rounding
Protected = list[Array]  # for each output of f, a mask over its leading axes


def check_causal(f: Callable[..., Any], x: Any, seed: int = 0) -> Report:
    """Check that f(x)[:, t] depends on no x[:, s] with s > t. x holds floats or token ids."""
    probe = Probe(f, x, (), seed)
    if any(y.shape[:2] != probe.x.shape[:2] for y in probe.outputs):
        raise ValueError(f"each output of f must have the batch and time of x, {probe.x.shape[:2]}")
    time = np.broadcast_to(np.arange(probe.x.shape[1]), probe.x.shape[:2])
    cases = [(s, time >= s, [time < s] * len(probe.outputs)) for s in range(1, time.shape[1])]
    return probe.search(cases, "no output depends on a later input")


def check_padding(f: Callable[..., Any], x: Any, lengths: Any, seed: int = 0) -> Report:
    """Check that f(x, lengths) depends neither on what the padding holds nor on its amount.

    If an output is (batch, time, ...) only its real positions count; otherwise all of it does.
    """
    probe, sizes = Probe(f, x, (lengths,), seed), to_device(lengths, "cpu")
    B, T = probe.x.shape[:2]
    if sizes.shape != (B,) or not np.all((sizes >= 0) & (sizes <= T)):
        raise ValueError(f"lengths must be {B} numbers from 0 to {T}, not {sizes}")
    padding, longest = np.arange(T) >= sizes[:, None], sizes.max(initial=0)
    real = [
        ~padding[:, :longest]
        if y.shape[:2] in ((B, T), (B, longest))
        else np.ones(y.shape[:1], bool)
        for y in probe.outputs
    ]
    cases = [(s, padding & (np.arange(T) >= s), real) for s in range(sizes.min(initial=T), T)]
    report = probe.search(cases, "no real output depends on what the padding holds")
    if report.verdict == "fail" and not probe.is_float:
        hint = "the padding's ids were changed: if f masks by id, let it set them from the lengths"
        return Report("fail", report.summary, (hint,))
    if not report:
        return report

    if not probe.repeated_by(Probe(f, x, (lengths,), seed + 1).outputs):
        return Report("pass", report.summary, ("f is random, so the amount was not varied",))
    more = np.broadcast_to(probe.x[padding][0], probe.x[:, :1].shape)
    for other in np.concatenate([probe.x, more], axis=1), probe.x[:, :longest]:
        try:
            place = probe.changed(Probe(f, probe.as_given(other), (lengths,), seed).outputs, real)
        except Exception:
            return Report("pass", report.summary, ("f takes no other length, so none was tried",))
        if place:
            return Report("fail", f"the amount of padding, up to position {T}, reaches {place}")
    return Report("pass", f"{report.summary}, or on its amount")


class Probe:
    """f(x, *rest) around one input x."""

    def __init__(self, f: Callable[..., Any], x: Any, rest: tuple[Any, ...], seed: int) -> None:
        self.x, self.rng = to_device(x, "cpu"), np.random.default_rng(seed)
        if self.x.ndim < 2:
            raise ValueError(f"x must be (batch, time, ...), not {self.x.shape}")
        self.is_float, self.ids = self.x.dtype.kind == "f", self.x
        self.as_given: Callable[[Array], Any] = Tensor if isinstance(x, Tensor) else np.asarray
        if self.is_float:
            self.subject = Subject.of(lambda x: f(x, *rest), [x], seed)
        else:
            self.subject = Subject.of(lambda: f(self.as_given(self.ids), *rest), [], seed)
        self.outputs = self.at(self.x)

    def at(self, x: Array) -> list[Array]:
        point, self.ids = self.subject.point, x
        if self.is_float:
            point = [x.astype(np.float64).ravel(), *point[1:]]
        return self.subject.outputs(point, kinds="biuf")

    def repeated_by(self, outputs: list[Array]) -> bool:
        return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(self.outputs, outputs))

    def search(self, cases: list[tuple[int, Array, Protected]], success: str) -> Report:
        """Each case is a position s, the inputs hidden from s on, and the outputs to protect."""
        if not self.repeated_by(self.at(self.x)):
            return Report("inconclusive", "f is not repeatable: it gave two values for one input")
        compared = False
        for s, hidden, protected in reversed(cases):  # from the end: the first s to leak is guilty
            values = np.concatenate(
                [[], *(_cut(y, m)[m].ravel() for y, m in zip(self.outputs, protected))]
            )
            if np.isnan(values).any():
                return Report("inconclusive", "f's output holds a NaN")
            for other in self.replacements():
                x = np.where(_over(hidden, self.x), other, self.x)
                compared |= bool(np.isfinite(values).any()) and not np.array_equal(x, self.x)
                if place := self.changed(self.at(x), protected):
                    return Report("fail", f"input position {s} reaches {place}")
            if self.is_float and self.gradient_leaks(hidden, protected):
                return Report(
                    "fail",
                    f"input position {s} gets a gradient from {self.origin(hidden, protected)}",
                )
        if not compared:
            return Report("inconclusive", "nothing to compare: no hidden input could be changed")
        return Report("pass", success)

    def replacements(self) -> list[Array]:
        if self.is_float:
            noise = self.rng.normal(size=self.x.shape) * ordinary_size(self.x)
            # A large step in both directions crosses any plane that routes.
            return [self.x * self.rng.uniform(0.5, 2, noise.shape), noise, 30 * noise, -30 * noise]
        count = int(self.x.max(initial=0)) + 1  # ids up to the largest one given surely exist
        shifts = self.rng.permutation(np.arange(1, count))[:6]
        reserved = range(min(count, 4))  # padding and its kin are often treated apart
        shifted = (((self.x + shift) % count).astype(self.x.dtype) for shift in shifts)
        return [*shifted, *reserved]

    def changed(self, outputs: list[Array], protected: Protected) -> str | None:
        """The protected output that moved most, if any did beyond rounding."""
        for before, after, mask in zip(self.outputs, outputs, protected):
            eps = np.finfo(after.dtype).eps if after.dtype.kind == "f" else 0
            counted = _over(mask, before) & np.isfinite(_cut(before, mask))
            old, new = (np.where(counted, _cut(y, mask), 0).astype(float) for y in (before, after))
            change = np.nan_to_num(abs(new - old))  # a NaN means that we left f's domain
            change *= change > ULPS * eps * np.maximum(abs(old), ordinary_size(old))
            if change.any():
                at = np.unravel_index(change.argmax(), change.shape)
                return f"{_name(at[: mask.ndim])}, which moved by {change.max():.1e}"
        return None

    def gradient_leaks(self, hidden: Array, protected: Protected) -> bool:
        upstreams = []
        for y, mask in zip(self.outputs, protected):
            g = np.zeros(y.shape)
            _cut(g, mask)[mask] = self.rng.normal(size=_cut(g, mask)[mask].shape)
            upstreams += [(g * np.isfinite(y)).ravel()] if y.dtype.kind == "f" else []
        dx = self.subject.gradients(self.subject.point, np.concatenate([[], *upstreams])[None])[0]
        dx = np.nan_to_num(abs(dx)).reshape(self.x.shape)
        return bool(dx[hidden].max(initial=0) > ULPS * EPS * dx.max(initial=0))

    def origin(self, hidden: Array, protected: Protected) -> str:
        """The first protected position whose gradient leaks."""
        leaking = (at for at, alone in _one_by_one(protected) if self.gradient_leaks(hidden, alone))
        return _name(next(leaking, ()))


def _one_by_one(protected: Protected) -> Iterator[tuple[Array, Protected]]:
    for i, mask in enumerate(protected):
        for at in np.argwhere(mask):
            alone = [np.zeros_like(other) for other in protected]
            alone[i][tuple(at)] = True
            yield at, alone


def _cut(y: Array, mask: Array) -> Array:
    """The part of y that the mask spans."""
    return y[(*map(slice, mask.shape), ...)]


def _over(mask: Array, array: Array) -> Array:
    return mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim))


def _name(at: Any) -> str:
    if len(at) == 2:
        return f"output position {at[1]} of sentence {at[0]}"
    return f"the output of sentence {at[0]}" if len(at) else "the output"
