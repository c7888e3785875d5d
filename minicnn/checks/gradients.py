"""gradcheck, and two ways to look at a derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array
from .adapters import subject_of
from .numeric import FORMULAS, norm
from .report import Report
from .site import Site
from .subject import inconclusive_if_unfit
from .trial import METHODS, Trial


@inconclusive_if_unfit
def gradcheck(
    f: Callable[..., Any],
    *inputs: Any,
    backward: Callable[..., Any] | None = None,
    method: str = "complex",
    full: bool = False,
    seed: int = 0,
) -> Report:
    """Check the gradient of f(*inputs) for each float input and each parameter that f uses.

    f is a function or a Module of minicnn, PyTorch or JAX, and its inputs may be nested containers.
    With `backward=lambda g, *inputs: (dx, ...)` it is a function of NumPy arrays.

    Each op or custom function that f calls is checked alone, which names the culprit and finds
    faults on faint branches. Then f is checked whole, which finds paths that left the graph. All
    runs in float64 with the randomness held, and f's objects stay as they were.

    `method` is "complex", "richardson" or "central". PyTorch, JAX and code that is not safe for
    complex numbers are checked by differences. `full` compares whole Jacobians, not projections.
    """
    if method not in METHODS:
        raise ValueError(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
    return Trial(subject_of(f, inputs, seed, backward), method, full).report()


def assert_gradients(f: Callable[..., Any], *inputs: Any, **options: Any) -> None:
    """`gradcheck` for a test: raises an AssertionError with the report, unless it is a pass."""
    __tracebackhide__ = True
    if not (report := gradcheck(f, *inputs, **options)):
        raise AssertionError(report)


@np.errstate(all="ignore")
def jacobian(f: Callable[..., Any], x: Any) -> Array:
    """∂f(x)/∂x according to `backward`, of shape f(x).shape + x.shape."""
    subject = subject_of(f, [x], seed=0)
    outputs = subject.outputs(subject.point)
    (y,) = (outputs[i] for i in subject.compared(outputs))
    rows = subject.gradients(subject.point, np.eye(y.size))[0]
    return rows.reshape(y.shape + subject.shapes[0])


@np.errstate(all="ignore")
def step_size_sweep(
    f: Callable[..., Any], *inputs: Any, backward: Callable[..., Any] | None = None, seed: int = 0
) -> dict[str, Array]:
    """How far each method is from `backward`, relatively, at each step size: the key "h".

    For PyTorch and JAX the complex step is NaN.
    """
    subject = subject_of(f, inputs, seed, backward)
    site = Site(subject, subject.point, "complex")
    v = {i: site.signs(x.size) for i, x in enumerate(subject.point)}
    gradients = [dx[0] for dx in subject.gradients(subject.point, site.g[None])]
    claim, size = sum(dx @ v[i] for i, dx in enumerate(gradients)), norm(np.concatenate(gradients))
    line, steps = site.line(subject.point, v), np.logspace(-16, -1, 46)
    sweep = {"h": steps, "complex": steps * np.nan}
    for name, formula in FORMULAS.items():
        if name != "complex" or subject.takes_complex:
            sweep[name] = np.array([abs(site.g @ formula(line, h) - claim) for h in steps]) / size
    return sweep
