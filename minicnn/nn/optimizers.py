"""Optimisers. They give a parameter a new array, so graphs that hold the old one stay right."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ..autograd import Tensor
from ..backend import (
    Array,
    ArrayModule,
    aligned_empty,
    array_module,
    parallel_map,
    pieces,
    sum_of_products,
    to_device,
)


class Optimizer:
    """Clips the gradients, then applies `update` to each parameter. Set `lr` at any time.

    Weight decay shrinks the weights themselves, as in AdamW (Loshchilov and Hutter 2019).
    """

    buffer_count = 0  # arrays of state for each parameter

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        clip_norm: float = math.inf,
        weight_decay: float = 0.0,
    ) -> None:
        self.parameters = list(dict.fromkeys(parameters))
        self.lr, self.clip_norm, self.weight_decay, self.steps = lr, clip_norm, weight_decay, 0
        self.buffers = {
            p: array_module(p.data).zeros((self.buffer_count, p.size), p.dtype)
            for p in self.parameters
        }

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self, names: Mapping[Tensor, str]) -> dict[str, Array]:
        """The buffers of each parameter, under its name, as NumPy arrays."""
        return {names[p]: to_device(self.buffers[p], "cpu") for p in self.parameters}

    def load_state_dict(
        self, names: Mapping[Tensor, str], state: Mapping[str, Array], steps: int
    ) -> None:
        """Go on from what `state_dict` gave after `steps` updates."""
        self.steps = steps
        for p in self.parameters:
            self.buffers[p][...] = to_device(state[names[p]], p.device)

    def gradient_norm(self) -> Array:
        """Over all parameters together, on their device."""
        flat = [p.grad.ravel() for p in self.parameters if p.grad is not None]
        return sum(g.dot(g) for g in flat) ** 0.5

    def step(self, norm: float | None = None) -> None:
        """Update each parameter that has a gradient. Give their norm if you have it already."""
        norm = float(self.gradient_norm()) if norm is None else norm
        if not math.isfinite(norm):
            raise FloatingPointError("the gradient is not finite, so no weight was changed")
        scale = min(1.0, self.clip_norm / (norm + 1e-6))
        self.steps += 1
        moving = sorted((p for p in self.parameters if p.grad is not None), key=lambda p: -p.size)
        work = sum(p.size for p in moving if p.device == "cpu")
        parallel_map(lambda p: self.move(p, p.grad, scale), moving, worthwhile=work > 1 << 19)

    def move(self, p: Tensor, g: Array, scale: float) -> None:
        xp, old, g = array_module(g), p.data.ravel(), g.ravel()
        new, shrink = aligned_empty(xp, old.shape, old.dtype), 1 - self.lr * self.weight_decay
        for piece in self.pieces(p):
            change = self.update(xp, p, g[piece] * scale, *self.buffers[p][:, piece])
            xp.add(old[piece] * shrink if shrink < 1 else old[piece], change, out=new[piece])
        p.adopt(new.reshape(p.shape))

    def pieces(self, p: Tensor) -> list[slice]:
        """An elementwise update is fastest on pieces that stay in the cache."""
        return pieces(p.data.ravel())

    def update(self, xp: ArrayModule, p: Tensor, g: Array, *buffers: Array) -> Array:
        """The change to a flat piece of p. May overwrite g; keeps its state in the buffers."""
        raise NotImplementedError


class Nesterov(Optimizer):
    """Nesterov momentum (Sutskever et al. 2013); with momentum 0, plain gradient descent.

        u ← μ u + g        θ ← θ − lr (g + μ u)

    fairseq stores −lr u instead, and rescales that when the rate changes: the steps are the same.
    """

    buffer_count = 1

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 0.25,
        momentum: float = 0.99,
        clip_norm: float = math.inf,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, clip_norm, weight_decay)
        self.momentum = momentum

    def update(self, xp: ArrayModule, p: Tensor, g: Array, *buffers: Array) -> Array:
        (u,) = buffers
        u *= self.momentum
        u += g
        return -self.lr * (g + self.momentum * u)


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015): steps follow the mean gradient over its root mean square.

        m ← β₁ m + g        v ← β₂ v + g²        θ ← θ − lr m̂ / (√v̂ + ε)

    m̂ and v̂ are m and v divided by the sum of their weights so far, (1 − β^t) / (1 − β).
    """

    buffer_count = 2

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        clip_norm: float = math.inf,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, clip_norm, weight_decay)
        self.betas, self.eps = betas, eps

    def update(self, xp: ArrayModule, p: Tensor, g: Array, *buffers: Array) -> Array:
        m, v = buffers
        m_total, v_total = ((1 - beta**self.steps) / (1 - beta) for beta in self.betas)
        m *= self.betas[0]
        m += g
        v *= self.betas[1]
        v += xp.square(g, out=g)
        # The constants are gathered into two numbers, to pass over the arrays less often.
        root = xp.sqrt(v, out=g)
        root += self.eps * math.sqrt(v_total)
        change = xp.divide(m, root, out=g)
        change *= -self.lr * math.sqrt(v_total) / m_total
        return change


class Muon(Adam):
    """Muon (Jordan et al. 2024) for the given hidden `matrices`, and Adam for the other parameters.

    A few directions dominate a matrix's gradient. Muon takes Nesterov's step and sets all its
    singular values near 1, so that rare directions learn too. Each tap of a kernel is one matrix.
    """

    def __init__(
        self, parameters: Iterable[Tensor], matrices: Iterable[Tensor], **options: Any
    ) -> None:
        super().__init__(parameters, **options)
        self.matrices = set(matrices)

    def pieces(self, p: Tensor) -> list[slice]:
        return [slice(None)] if p in self.matrices else super().pieces(p)

    def update(self, xp: ArrayModule, p: Tensor, g: Array, *buffers: Array) -> Array:
        if p not in self.matrices:
            return super().update(xp, p, g, *buffers)
        u, tall = buffers[0], p.shape[-2] > p.shape[-1]
        u *= 0.95
        u += g
        x = (g + 0.95 * u).reshape(p.shape)
        x = x.mT if tall else x  # so that x xᵀ is the smaller square
        x = x / (xp.sqrt(sum_of_products(x, x, (-2, -1))) + 1e-12)
        # Newton–Schulz: each singular value s becomes 3.44 s − 4.78 s³ + 2.03 s⁵.
        for _ in range(5):
            square = x @ x.mT
            x = 3.4445 * x + (2.0315 * (square @ square) - 4.775 * square) @ x
        # Elements of size 0.2, about as Adam's are, let both share one learning rate.
        return (x.mT if tall else x).ravel() * (-0.2 * self.lr * math.sqrt(x.shape[-1]))
