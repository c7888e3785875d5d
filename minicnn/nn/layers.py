"""Layers: each owns some parameters and hands them to an op."""

import math
from collections.abc import Callable
from typing import Any

from .. import ops
from ..autograd import Tensor, no_grad, tensor
from ..backend import Array, ArrayModule, array_module, tunable
from . import init
from .module import Module
from .routing import Routing, record_routings


class Linear(Module):
    """y = x weightᵀ + bias. The weights start normal, by default with variance 1 / inputs."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, variance: float | None = None
    ) -> None:
        self.weight = init.normal((outputs, inputs), 1 / inputs if variance is None else variance)
        self.bias = init.constant((outputs,), 0) if bias else None

    def forward(self, x: Any) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class WeightNormed(Module):
    """A weight stored as a direction and a length for each output unit, and a bias."""

    def __init__(self, shape: tuple[int, ...], unit_axis: int, variance: float) -> None:
        self.weight_v = init.normal(shape, variance)
        others = tuple(axis for axis in range(len(shape)) if axis != unit_axis)
        lengths = (self.weight_v.numpy() ** 2).sum(axis=others, keepdims=True) ** 0.5
        self.weight_g = tensor(lengths, requires_grad=True)  # so that the weight starts as v
        self.bias = init.constant((shape[unit_axis],), 0)

    def weight(self) -> Tensor:
        return normed_weight(array_module(self.weight_v.data), self)


@tunable
def normed_weight(xp: ArrayModule, layer: WeightNormed) -> Tensor:
    return ops.weight_norm(layer.weight_v, layer.weight_g)


class NormedLinear(WeightNormed):
    """A linear layer under weight norm. `keep` is the share of inputs that dropout leaves."""

    def __init__(self, inputs: int, outputs: int, keep: float = 1.0) -> None:
        super().__init__((outputs, inputs), 0, variance=keep / inputs)

    def forward(self, x: Any) -> Tensor:
        return ops.linear(x, self.weight(), self.bias)


class GLUConv(WeightNormed):
    """A centred convolution and gate: (B, T, inputs) → (B, T, outputs)."""

    def __init__(self, inputs: int, outputs: int, kernel: int, keep: float = 1.0) -> None:
        # A gate near 1/2 leaves a quarter of the variance, hence the 4.
        super().__init__((kernel, inputs, 2 * outputs), 2, variance=4 * keep / (kernel * inputs))

    def forward(self, x: Any, mask: Array | None = None) -> Tensor:
        return ops.glu_conv(x, self.weight(), self.bias, mask)


class CausalGLUConv(GLUConv):
    """The same, seeing only the present and the kernel − 1 positions before it."""

    def forward(self, x: Any, past: Array | None = None) -> Tensor:
        return ops.glu(ops.causal_conv(x, self.weight(), self.bias, past))


class Embedding(Module):
    """A table with one row for each id. The row `padding` starts at zero."""

    def __init__(
        self, rows: int, width: int, variance: float = 0.01, padding: int | None = None
    ) -> None:
        self.weight = init.normal((rows, width), variance)
        if padding is not None:
            values = self.weight.numpy().copy()
            values[padding] = 0
            self.weight.data = values

    def forward(self, ids: Any) -> Tensor:
        return ops.embedding(self.weight, ids)


class LayerNorm(Module):
    """Standardises each vector, then scales and shifts it."""

    def __init__(self, width: int, eps: float = 1e-5) -> None:
        self.weight, self.bias = init.constant((width,), 1), init.constant((width,), 0)
        self.eps = eps

    def forward(self, x: Any) -> Tensor:
        return ops.layer_norm(x, self.weight, self.bias, eps=self.eps)


class Dropout(Module):
    """Zeroes each element with probability p, in training mode only."""

    def __init__(self, p: float) -> None:
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self.p) if self.training else x


class FastFeedForward(Module):
    """`trees` trees of `depth` levels: trees · (2**depth − 1) units, of which trees · depth run.

    Depth counts levels, so the UltraFastBERT paper's "1x11" is trees=1, depth=12. The weights
    start uniform, as in the authors' layer, or normal with the given variance, as in their BERT.
    """

    def __init__(
        self, width: int, depth: int, trees: int = 1, variance: float | None = None
    ) -> None:
        if min(width, depth, trees) < 1 or depth > 62:
            raise ValueError(f"cannot build {trees} trees of depth {depth} and width {width}")
        self.trees, self.depth = trees, depth
        nodes = trees * (2**depth - 1)
        init.check_memory(2 * nodes * width)
        if variance is None:
            self.w_in = init.uniform((nodes, width), 1 / math.sqrt(width))
            self.w_out = init.uniform((nodes, width), 1 / math.sqrt(trees * depth))
            self.bias = init.uniform((nodes,), 1 / math.sqrt(width))
        else:
            self.w_in, self.w_out = (init.normal((nodes, width), variance) for _ in range(2))
            self.bias = init.constant((nodes,), 0)

    def forward(self, x: Any) -> Tensor:
        return ops.fast_feedforward(x, self.w_in, self.w_out, self.bias, self.trees)

    def routing(self, x: Any) -> Routing:
        """The paths that the tokens x (..., width) take."""
        with no_grad(), record_routings() as found:
            ops.hard_tree(x, self.w_in, self.w_out, self.bias, trees=self.trees)
        return found[0]


class Sequential(Module):
    """Applies modules, or plain functions of a tensor, one after another."""

    def __init__(self, *steps: Callable[[Any], Any]) -> None:
        self.steps = steps

    def forward(self, x: Any) -> Tensor:
        for step in self.steps:
            x = step(x)
        return x
