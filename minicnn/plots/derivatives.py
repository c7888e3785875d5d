"""Pictures of derivatives."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..backend import Array
from ..checks import jacobian
from .canvas import Canvas


def step_sizes(sweep: Mapping[str, Array]) -> Canvas:
    """Error against step size for each method, from `checks.step_size_sweep`."""
    figure = Canvas(6, 4)
    axes = figure.subplots()
    for method in "central", "richardson", "complex":
        axes.loglog(sweep["h"], np.maximum(sweep[method], 1e-17), ".-", label=method)
    axes.set(xlabel="step size h", ylabel="relative error (0 is drawn as 1e-17)")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def causal_band(f: Callable[..., Any], x: Any) -> Canvas:
    """How much each output position of f depends on each input position; white means not at all."""
    squares = jacobian(f, x[:1])[0] ** 2
    squares = squares.reshape(len(squares), -1, x.shape[1], int(np.prod(x.shape[2:])))
    figure = Canvas(4.8, 4.3)
    axes = figure.subplots()
    image = axes.imshow(np.ma.masked_equal(np.sqrt(squares.sum(axis=(1, 3))), 0), vmin=0)
    axes.set(xlabel="input position t′", ylabel="output position t")
    axes.locator_params(integer=True)
    figure.colorbar(image, label="‖∂y[t] / ∂x[t′]‖")
    figure.key({"exactly 0: no dependence": "white"})
    return figure
