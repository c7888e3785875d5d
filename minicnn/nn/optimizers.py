"""Optimisers. They give a parameter a new array, so graphs that hold the old one stay right."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..backend import Array, ArrayModule, array_module, joint_norm, kernel, to_device, tunable

Arrays = tuple[Array, ...]
HUGE = 1e16  # sums of the squares of larger gradients overflow in float32


class Optimizer:
    """Clips the gradients, then applies `rule` to each parameter. Set `lr` at any time.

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
        self.updates = dict.fromkeys(self.parameters, 0)  # the steps in which each had a gradient
        self.buffers = {p: [np.zeros(p.shape, p.dtype)] * self.buffer_count for p in self.updates}
        if hasattr(self, "update"):
            raise TypeError("an optimiser's `update` is never called: define `rule` in its place")

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def gradient_norm(self) -> Array:
        """Over all parameters together, on their device."""
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        return joint_norm(array_module(self.parameters[0].data), gradients)

    def step(self, norm: float | None = None) -> None:
        """Update each parameter that has a gradient. Give their norm if you have it already."""
        norm = float(self.gradient_norm()) if norm is None else norm
        if not math.isfinite(norm):
            raise FloatingPointError("the gradient is not finite, so no weight was changed")
        scale, self.steps = min(1.0, self.clip_norm / (norm + 1e-6)), self.steps + 1
        moving = [p for p in self.parameters if p.grad is not None]
        for p in moving:
            self.updates[p] += 1
            self.buffers[p] = [to_device(x, p.device) for x in self.buffers[p]]
            p.grad = p.grad.astype(float) if scale * norm > HUGE else p.grad
        move_all(array_module(self.parameters[0].data), self, moving, scale)

    def move(self, p: Tensor, scale: float) -> None:
        theta, *self.buffers[p] = self.rule(p, p.data, p.grad, scale, *self.buffers[p])
        p.adopt(array_module(theta).asarray(theta, p.dtype))

    def rule(self, p: Tensor, theta: Array, g: Array, scale: float, *buffers: Array) -> Arrays:
        """The next values of p and of its buffers, given the clipped gradient `scale * g`."""
        raise NotImplementedError(f"{type(self).__name__} defines no rule")

    @property
    def keep(self) -> float:
        """The share of each weight that decay leaves."""
        return 1 - self.lr * self.weight_decay

    def state_dict(self, names: Mapping[Tensor, str]) -> dict[str, Array]:
        """Each parameter's buffers, as the rows of a NumPy array under its name, and `updates`."""
        state = {"updates": np.array([*self.updates.values()])}
        for p in self.parameters:
            state[names[p]] = np.array([to_device(x, "cpu").ravel() for x in self.buffers[p]])
        return state

    def load_state_dict(
        self, names: Mapping[Tensor, str], state: Mapping[str, Array], steps: int
    ) -> None:
        """Go on from what `state_dict` gave after `steps` updates."""
        counts = state.get("updates", [steps] * len(self.parameters))
        self.steps, self.updates = steps, dict(zip(self.parameters, map(int, counts), strict=True))
        for p in self.parameters:
            self.buffers[p] = list(state[names[p]].reshape(self.buffer_count, *p.shape))


@tunable
def move_all(xp: ArrayModule, optimizer: Optimizer, parameters: list[Tensor], scale: float) -> None:
    for p in parameters:
        optimizer.move(p, scale)


@kernel
def nesterov(xp: ArrayModule, theta: Array, g: Array, u: Array, *numbers: float) -> Arrays:
    scale, keep, lr, mu = numbers
    g = scale * g
    u = mu * u + g
    return keep * theta - lr * (g + mu * u), u


class Nesterov(Optimizer):
    """Nesterov momentum (Sutskever et al. 2013).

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

    def rule(self, p: Tensor, theta: Array, g: Array, scale: float, *buffers: Array) -> Arrays:
        numbers = map(float, (scale, self.keep, self.lr, self.momentum))
        return nesterov(array_module(theta), theta, g, buffers[0], *numbers)


class SGD(Nesterov):
    """Gradient descent: θ ← θ − lr g. With a momentum, it is Nesterov's."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 0.01,
        momentum: float = 0.0,
        **options: float,
    ) -> None:
        super().__init__(parameters, lr, momentum, **options)


@kernel
def adam(xp: ArrayModule, theta: Array, g: Array, m: Array, v: Array, *numbers: float) -> Arrays:
    scale, keep, lr, beta1, beta2, m_share, v_share, eps = numbers
    g = scale * g
    m, v = beta1 * m + g, beta2 * v + g * g
    return keep * theta - lr * m_share * m / (xp.sqrt(v_share * v) + eps), m, v


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015): steps follow the mean gradient over its root mean square.

        m ← β₁ m + g        v ← β₂ v + g²        θ ← θ − lr m̂ / (√v̂ + ε)

    m̂ and v̂ are the means: m and v times (1 − β) / (1 − β^t), after t gradients of this parameter.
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

    def rule(self, p: Tensor, theta: Array, g: Array, scale: float, *buffers: Array) -> Arrays:
        shares = ((1 - beta) / (1 - beta ** self.updates[p]) for beta in self.betas)
        numbers = map(float, (scale, self.keep, self.lr, *self.betas, *shares, self.eps))
        return adam(array_module(theta), theta, g, buffers[0], buffers[1], *numbers)


class Muon(Adam):
    """Muon (Jordan et al. 2024) for the given hidden `matrices`, and Adam for the other parameters.

    A few directions dominate a matrix's gradient. Muon takes Nesterov's step and sets all its
    singular values near 1, so that rare directions learn too. A kernel (k, C, O) is one (k C, O)
    matrix. `matrix_decay` is added to the weight decay of the matrices alone.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        matrices: Iterable[Tensor],
        matrix_decay: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(parameters, **options)
        self.matrices, self.matrix_decay = set(matrices), matrix_decay

    def rule(self, p: Tensor, theta: Array, g: Array, scale: float, *buffers: Array) -> Arrays:
        if p not in self.matrices:
            return super().rule(p, theta, g, scale, *buffers)
        u = 0.95 * buffers[0] + scale * g
        x = (scale * g + 0.95 * u).reshape(-1, p.shape[-1])
        x = x.T if (tall := len(x) > x.shape[1]) else x  # so that x xᵀ is the smaller square
        x = x / ((x * x).sum() ** 0.5 + 1e-12)
        # Newton–Schulz: each singular value s becomes 3.44 s − 4.78 s³ + 2.03 s⁵.
        for _ in range(5):
            square = x @ x.T
            x = 3.4445 * x + (2.0315 * (square @ square.T) - 4.775 * square) @ x
        # Elements of size 0.2, about as Adam's are, let both share one learning rate.
        step = 0.2 * self.lr * math.sqrt(x.shape[1]) * (x.T if tall else x).reshape(p.shape)
        return (self.keep - self.lr * self.matrix_decay) * theta - step, u, buffers[1]
