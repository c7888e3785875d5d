"""Functions of one number, applied to each element: dx = g f'(x)."""

from typing import Any

from ..autograd import OpResult, Tensor, op
from ..backend import ArrayModule, Floats, Numbers
from .arithmetic import power


@op
def exp(xp: ArrayModule, x: Floats) -> OpResult:
    """e^x is its own derivative."""
    y = xp.exp(x)
    return y, lambda g: (g * y,)


@op
def log(xp: ArrayModule, x: Floats) -> OpResult:
    """ln' x = 1 / x"""
    return xp.log(x), lambda g: (g / x,)


def sqrt(x: Any) -> Tensor:
    """x^0.5"""
    return power(x, 0.5)


@op
def sin(xp: ArrayModule, x: Floats) -> OpResult:
    """sin' = cos"""
    return xp.sin(x), lambda g: (g * xp.cos(x),)


@op
def cos(xp: ArrayModule, x: Floats) -> OpResult:
    """cos' = −sin"""
    return xp.cos(x), lambda g: (-g * xp.sin(x),)


@op
def tanh(xp: ArrayModule, x: Floats) -> OpResult:
    """tanh' = 1 − tanh²"""
    y = xp.tanh(x)
    return y, lambda g: (g * (1 - y * y),)


@op
def relu(xp: ArrayModule, x: Numbers) -> OpResult:
    """max(x, 0). At the kink the gradient is taken to be 0."""
    off = x.real <= 0
    return xp.where(off, 0, x), lambda g: (xp.where(off, 0, g),)


@op
def absolute(xp: ArrayModule, x: Numbers) -> OpResult:
    """|x| = x sign(x), and the sign is constant on each side of 0."""
    sign = xp.sign(x.real)
    return x * sign, lambda g: (g * sign,)
