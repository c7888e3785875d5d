"""Does an output depend on inputs that it must not see?

The hidden inputs are both changed and differentiated. Changing them finds a leak through a hard
decision, whose Jacobian is exactly zero; differentiating finds one in the backward pass alone.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..backend import Array, to_device
from .adapters import subject_of
from .numeric import EPS, ordinary_size
from .report import Report
from .subject import inconclusive_if_unfit, is_float

ULPS = 512  # a change below this many is rounding
Protected = list[Array]  # for each output of f, a mask over its leading axes


@inconclusive_if_unfit
def check_causal(f: Callable[..., Any], x: Any, seed: int = 0) -> Report:
    """Check that f(x)[:, t] depends on no x[:, s] with s > t.

    x holds floats or token ids, of minicnn, PyTorch or JAX. Outputs with no time axis are left out.
    """
    probe = Probe(f, [x], seed)
    B, T = probe.x.shape[:2]
    if not any(timed := [y.shape[:2] == (B, T) for y in probe.outputs]):
        raise ValueError(f"an output of f must have the batch and time of x, {B, T}")
    time = np.broadcast_to(np.arange(T), (B, T))
    left_out = np.array(False)
    cases = [(s, time >= s, [time < s if k else left_out for k in timed]) for s in range(1, T)]
    report = probe.search(cases, "no output depends on a later input")
    notes = (f"output {i} was left out: it has no time axis" for i, k in enumerate(timed) if not k)
    return Report(report.verdict, report.summary, (*report.details, *notes))


@inconclusive_if_unfit
def check_padding(f: Callable[..., Any], x: Any, lengths: Any, seed: int = 0) -> Report:
    """Check that f(x, lengths) gives each sentence what it would get alone, with no padding.

    If an output is (batch, time, ...) only its real positions count; otherwise all of it does.
    """
    probe = Probe(f, [x, lengths], seed)
    (B, T), (sizes,) = probe.x.shape[:2], probe.rest
    if sizes.shape != (B,) or not np.all((sizes >= 0) & (sizes <= T)):
        raise ValueError(f"lengths must be {B} numbers from 0 to {T}, not {sizes}")
    padding, longest = np.arange(T) >= sizes[:, None], int(sizes.max(initial=0))
    timed = [y.shape[:2] in ((B, T), (B, longest)) for y in probe.outputs]
    whole = [np.ones(y.shape[:1], bool) for y in probe.outputs]
    real = [~padding[:, :longest] if is_timed else rows for is_timed, rows in zip(timed, whole)]
    shortest = int(sizes.min(initial=T))
    cases = [(s, padding & (np.arange(T) >= s), real) for s in range(shortest, T)]
    contents = probe.search(cases, "no real output depends on what the padding holds")
    # f may know the padding by its id. Another id is then no padding, and only the amount counts.
    ids = set() if probe.is_float else set(probe.x[padding])
    by_id = contents.verdict == "fail" and len(ids) == 1 and not ids & set(probe.x[~padding])
    if not contents and not by_id:
        return contents

    if is_random := probe.subject.is_random():  # other shapes would draw other numbers
        probe.subject.mode = {"training": False}
        probe.outputs = probe.at(probe.x)
    tried = []
    for before, other, other_sizes, protected in _other_amounts(probe, padding, real):
        try:
            after = probe.at(other, other_sizes)
        except Exception:
            continue
        tried.append(other.shape[1])
        if place := probe.changed(after, protected, before, probe.subject.reordering):
            leak = f"the amount of padding, up to position {T}, reaches {place}"
            return contents if by_id else Report("fail", leak)

    if not by_id and tried:
        return Report("pass", f"{contents.summary}, or on its amount")
    if not by_id:
        why = "f is random" if is_random else "f takes no other length"
        return Report("pass", contents.summary, (f"{why}, so the amount was not varied",))
    if is_random:
        return Report("inconclusive", "f may mask by id; to see that, turn its dropout off")
    if min(tried, default=T) >= T:
        return contents
    note = f"f relies on the padding's id, {ids.pop()}: another id there does reach the output"
    return Report("pass", "no real output depends on the amount of padding", (note,))


def _other_amounts(
    probe: "Probe", padding: Array, real: Protected
) -> Iterator[tuple[list[Array], Array, Array, Protected]]:
    """Outputs, then an x and lengths that must give the same, then which outputs count."""
    if probe.subject.is_random():
        return
    x, (sizes,), B = probe.x, probe.rest, len(probe.x)
    more = np.broadcast_to(x[padding][0], x[:, :1].shape)
    yield probe.outputs, np.concatenate([x, more], axis=1), sizes, real
    if sizes.max() < x.shape[1]:
        yield probe.outputs, x[:, : int(sizes.max())], sizes, real
    # Alone, a sentence fills every row, since f may close over other arrays of the batch.
    for b in np.flatnonzero((sizes > 0) & (sizes < sizes.max())):
        copies, size = np.full(B, b), int(sizes[b])
        row = [m & _over(np.arange(B) == b, m) if m.shape[:1] == (B,) else m for m in real]
        before = probe.outputs
        others = _over(np.arange(B) != b, x)
        if probe.changed(probe.at(np.where(others, probe.replacements()[0], x)), row):
            # The sentences mix, as in a loss or a batch norm: compare two batches of this one.
            before = probe.at(x[copies], sizes[copies])
        yield before, x[copies, :size], sizes[copies], row


class Probe:
    """f(x, *rest) around one input x."""

    def __init__(self, f: Callable[..., Any], inputs: list[Any], seed: int) -> None:
        self.x, *self.rest = map(_host, inputs)
        if self.x.ndim < 2:
            raise ValueError(f"x must be (batch, time, ...), not {self.x.shape}")
        self.is_float, self.rng = self.x.dtype.kind == "f", np.random.default_rng(seed)
        self.subject = subject_of(f, inputs, seed)
        self.outputs = self.at(self.x)

    def at(self, x: Array, *rest: Array) -> list[Array]:
        subject = self.subject.on(x, *(rest or self.rest))
        return subject.outputs(subject.point)

    def search(self, cases: list[tuple[int, Array, Protected]], success: str) -> Report:
        """Each case is a position s, the inputs hidden from s on, and the outputs to protect."""
        self.subject.require_repeatable()
        compared = False
        for s, hidden, protected in reversed(cases):  # from the end: the first s to leak is guilty
            kept = (_cut(y, mask)[mask].ravel() for y, mask in zip(self.outputs, protected))
            values = np.concatenate([[], *kept])
            if np.isnan(values).any():
                return Report("inconclusive", "f's output holds a NaN")
            for other in self.replacements():
                x = np.where(_over(hidden, self.x), other, self.x)
                compared |= bool(np.isfinite(values).any()) and not np.array_equal(x, self.x)
                if place := self.changed(self.at(x), protected):
                    return Report("fail", f"input position {s} reaches {place}")
            if self.is_float and self.gradient_leaks(hidden, protected):
                origin = self.origin(hidden, protected)
                return Report("fail", f"input position {s} gets a gradient from {origin}")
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

    def changed(
        self, outputs: list[Array], protected: Protected, since: Any = None, slack: float = 0
    ) -> str | None:
        """The protected output that moved most, if any did beyond rounding."""
        for before, after, mask in zip(since or self.outputs, outputs, protected):
            rounding = max(ULPS * np.finfo(after.dtype).eps, slack) if is_float(after) else 0
            shared = tuple(map(slice, map(min, _cut(before, mask).shape, after.shape)))
            counted = _over(mask, before)[shared] & np.isfinite(before[shared])
            old, new = (np.where(counted, y[shared], 0).astype(float) for y in (before, after))
            change = np.nan_to_num(abs(new - old))  # a NaN means that we left f's domain
            change *= change > rounding * np.maximum(abs(old), ordinary_size(old))
            if change.any():
                at = np.unravel_index(change.argmax(), change.shape)
                return f"{_name(at[: mask.ndim])}, which moved by {change.max():.1e}"
        return None

    def gradient_leaks(self, hidden: Array, protected: Protected) -> bool:
        upstreams = []
        for i in self.subject.compared(self.outputs):
            y, mask = self.outputs[i], protected[i]
            g = np.zeros(y.shape)
            _cut(g, mask)[mask] = self.rng.normal(size=_cut(g, mask)[mask].shape)
            upstreams.append((g * np.isfinite(y)).ravel())
        dx = self.subject.gradients(self.subject.point, np.concatenate([[], *upstreams])[None])[0]
        dx = np.nan_to_num(abs(dx)).reshape(self.x.shape)
        return bool(dx[hidden].max(initial=0) > ULPS * EPS * dx.max(initial=0))

    def origin(self, hidden: Array, protected: Protected) -> str:
        """The first protected position whose gradient leaks."""
        for i, mask in enumerate(protected):
            for at in np.argwhere(mask):
                alone = [np.zeros_like(other) for other in protected]
                alone[i][tuple(at)] = True
                if self.gradient_leaks(hidden, alone):
                    return _name(at)
        return _name(())


def _host(x: Any) -> Array:
    """As a NumPy array, with floats in float64."""
    if hasattr(x, "grad_fn"):  # PyTorch's
        x = (x.double() if is_float(x) else x).numpy(force=True)
    x = np.asarray(x) if hasattr(x, "aval") else to_device(x, "cpu")  # JAX's, or ours
    return x.astype(np.float64) if is_float(x) else x


def _cut(y: Array, mask: Array) -> Array:
    """The part of y that the mask spans."""
    return y[(*map(slice, mask.shape), ...)]


def _over(mask: Array, array: Array) -> Array:
    return mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim))


def _name(at: Any) -> str:
    if len(at) == 2:
        return f"output position {at[1]} of sentence {at[0]}"
    return f"the output of sentence {at[0]}" if len(at) else "the output"
