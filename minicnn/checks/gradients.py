"""gradcheck, and two ways to look at a derivative."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Call, raw
from ..backend import Array
from .compare import Comparison, Finding
from .diagnose import diagnose
from .numeric import FORMULAS, norm
from .report import Report
from .subject import Subject

MAX_FULL = 2000  # inputs, and outputs, of a full Jacobian
METHODS = {"complex": "the complex step", "richardson": "differences", "central": "differences"}


def gradcheck(
    f: Callable[..., Any], *inputs: Any, method: str = "complex", full: bool = False, seed: int = 0
) -> Report:
    """Check the gradient of f(*inputs) for each float input and each parameter that f uses.

    f is a function of tensors, or a Module. Each op that it calls is checked alone, which names
    the culprit and finds faults on faint branches. Then f is checked whole, which finds paths that
    left the graph. All runs in float64 with dropout replayed, and f's parameters stay as they were.

    `method` is "complex", "richardson" or "central". Code that is not safe for complex numbers
    is noticed and checked by differences. `full` compares whole Jacobians, not random projections.
    """
    if method not in METHODS:
        raise ValueError(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
    whole = Subject.of(f, inputs, seed)
    y = whole.value(whole.point)
    if not y.size or not any(x.size for x in whole.point):
        return Report("inconclusive", "nothing to compare: f has no float input or no float output")
    if not np.array_equal(y, whole.value(whole.point), equal_nan=True):
        return Report("inconclusive", "f is not repeatable: it gave two values for the same input")
    if full and max(y.size, sum(x.size for x in whole.point)) > MAX_FULL:
        raise ValueError(f"a full Jacobian is for at most {MAX_FULL} inputs and outputs")

    calls = [call for call in whole.calls() if call.output.requires_grad and call.output.size]
    doubts, by_differences, error = [], {}, 0.0
    for number, call in enumerate(calls, 1):
        name, alone = call.op.__name__, Subject.of_call(call, seed)
        place = f"at {_source_line(call)} (call {number} of {len(calls)})"
        try:
            alone.gradients(alone.point, np.ones((1, alone.value(alone.point).size)))
        except Exception as problem:
            summary = f"the backward pass of the op {name!r} does not run"
            return Report("fail", summary, (place, str(problem)), name)
        for finding, used in _examine(alone, method, full):
            if finding.outcome == "fail":
                summary = f"the backward pass of the op {name!r} is wrong"
                return _failure(summary, place, finding, name, _parameter_names(call))
            if finding.outcome == "unsettled":
                doubts.append(f"the op {name!r} could not be judged: {_why_unsettled(finding)}")
            if used != method:
                by_differences[name] = f"the op {name!r}"
            error = max(error, finding.error)

    if not np.isfinite(y).all():
        return Report("inconclusive", "f's output is not finite; `detect_nonfinite` shows why")
    ((finding, used),) = _examine(whole, "richardson" if by_differences else method, full)
    if finding.outcome == "fail":
        summary = "no op is wrong alone, but the gradient of the whole is"
        question = "did a value leave the graph, by .numpy(), .data or .detach()?"
        return _failure(summary, question, finding)
    notes = [
        f"{what} is not safe for complex numbers, so it was checked by differences"
        for what in list(by_differences.values()) or ["f"] * (used != method)
    ]
    if finding.outcome == "kink":
        doubts.insert(0, "the point is on a kink or a tie, where f has no derivative")
        notes.append("just beside this point the gradient is right")
    elif finding.outcome == "unsettled":
        doubts.insert(0, f"f could not be judged: {_why_unsettled(finding)}")
    elif not calls and not any(map(np.any, whole.gradients(whole.point, np.ones((1, y.size))))):
        doubts.append("nothing to compare: the output does not depend on any input or parameter")
    error = max(error, finding.error)
    if doubts:
        return Report("inconclusive", doubts[0], tuple(notes), error=error)
    summary = f"{len(calls)} op calls and the whole agree with {METHODS[used]} to {error:.0e}"
    return Report("pass", summary, tuple(notes), error=error)


def _examine(subject: Subject, method: str, full: bool) -> list[tuple[Finding, str]]:
    """Findings, with the method that each needed. An op may be complex-safe in some inputs only."""
    variables = [i for i, x in enumerate(subject.point) if x.size]
    by_method: dict[str, list[int]] = {}
    with np.errstate(all="ignore"):
        trial = Comparison(subject, subject.point, method)
        for group in [[i] for i in variables] if subject.is_one_op else [variables]:
            usable = method != "complex" or trial.complex_step_holds(group)
            by_method.setdefault(method if usable else "richardson", []).extend(group)
        full = full and max(trial.y.size, *(x.size for x in subject.point)) <= MAX_FULL
        return [
            (Comparison(subject, subject.point, used, full).judge(group), used)
            for used, group in by_method.items()
        ]


def _failure(
    summary: str, first: str, finding: Finding, culprit: str | None = None, names: Any = None
) -> Report:
    assert finding.where is not None
    comparison, i, v = finding.where
    name, shape = comparison.subject.names[i], comparison.subject.variables[i].shape
    with np.errstate(all="ignore"):
        details = (
            first,
            f"for {(names or {}).get(name, name)}, of shape {shape}",
            f"relative error {finding.error:.1e} by {METHODS[comparison.method]}, "
            f"where {finding.tolerance:.0e} could be explained",
            *diagnose(comparison, i, v),
        )
    return Report("fail", summary, details, culprit, finding.error)


def _why_unsettled(finding: Finding) -> str:
    if not finding.tolerance:
        return "its values or slopes are not finite"
    return f"its numerical derivative did not converge (uncertain to {finding.tolerance:.0e})"


def _source_line(call: Call) -> str:
    code = raw(call.op).__code__
    return f"{code.co_filename}:{code.co_firstlineno}"


def _parameter_names(call: Call) -> dict[str, str]:
    names = inspect.getfullargspec(raw(call.op)).args[1:]
    return {f"input {i}": f"input {i}, {name}" for i, name in enumerate(names)}


def assert_gradients(f: Callable[..., Any], *inputs: Any, **options: Any) -> None:
    """`gradcheck` for a test: raises an AssertionError with the report, unless it is a pass."""
    __tracebackhide__ = True
    if not (report := gradcheck(f, *inputs, **options)):
        raise AssertionError(report)


def jacobian(f: Callable[..., Any], x: Any) -> Array:
    """∂f(x)/∂x according to `backward`, of shape f(x).shape + x.shape."""
    subject = Subject.of(f, [x], seed=0)
    (y,) = subject.outputs(subject.point)
    rows = subject.gradients(subject.point, np.eye(y.size))[0]
    return rows.reshape(y.shape + subject.variables[0].shape)


def step_size_sweep(f: Callable[..., Any], *inputs: Any, seed: int = 0) -> dict[str, Array]:
    """How far each method is from `backward`, relatively, at each step size: the key "h"."""
    subject = Subject.of(f, inputs, seed)
    comparison = Comparison(subject, subject.point, "complex")
    v = {i: comparison.signs(x.size) for i, x in enumerate(subject.point)}
    claim = sum(dx[0] @ v[i] for i, dx in enumerate(comparison.claimed))
    size = norm(np.concatenate([dx[0] for dx in comparison.claimed]))
    line, steps = comparison.line(subject.point, v), np.logspace(-16, -1, 46)
    sweep = {"h": steps}
    for name, formula in FORMULAS.items():
        sweep[name] = np.array([abs(comparison.g @ formula(line, h) - claim) for h in steps]) / size
    return sweep
