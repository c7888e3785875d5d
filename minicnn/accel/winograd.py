"""A faster way to slide a kernel, on the CPU. `ops.conv.slide` defines the result."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import OpResult
from ..backend import Array, ArrayModule, column_sums
from ..backend.memory import aligned_empty
from ..backend.twins import twin
from ..ops.conv import slide
from .elementwise import FLOAT32, fill

POINTS = 1, 0, -1, 2, -1 / 2, 1 / 2, -2  # any more would lose too much to rounding


def saves_time(p: Array, w: Array, b: Array, dilation: int) -> bool:
    (k, C, out), T = w.shape, p.shape[1] - len(w) + 1
    large = min(C, out) >= 64 and len(p) * T >= 256 + C and (T + 1) // 2 * (k + 1) < 0.81 * T * k
    return large and 3 <= k <= len(POINTS) and dilation == 1 and p.dtype == FLOAT32


@twin(of=slide, device="cpu", when=saves_time)
def slide_in_tiles(xp: ArrayModule, p: Array, w: Array, b: Array, dilation: int) -> OpResult:
    """Winograd's F(2, k): two outputs from n = k + 1 matrix products instead of 2 k.

    A tile has inputs p₀ … pₖ and outputs uᵢ = Σ_j pᵢ₊ⱼ wⱼ. Take any g₀ and g₁, and read g and w as
    the coefficients of polynomials. Then Σ gᵢ uᵢ = p · c, where c(z) = g(z) w(z). Its leading
    coefficient and its values at k points a fix c:

        c(z) = Σ_a g(a) w(a) L_a(z) + g₁ wₖ₋₁ Z(z)

    L_a is 1 at a and 0 at the other points, and Z(z) = Π (z − a). Collect the terms in each gᵢ:

        uᵢ = Σ_a aⁱ (L_a · p) w(a)  +  (Z · p) wₖ₋₁ if i = 1

    So P = B p, W = G w, M = P W row by row, and u = A M, with three small constant matrices.
    Backward is the transpose of each step:

        dM = Aᵀ g        dp = Bᵀ (dM Wᵀ), added where tiles overlap        dw = Gᵀ (Pᵀ dM)

    One point is 0. Only its L has a term in p₀, and u₁ leaves that point out. Only Z has a term in
    pₖ, and u₀ leaves Z out. So no output touches an input outside its window. In a larger tile such
    inputs would cancel only to rounding.
    """
    (batch, length, C), (k, _, out) = p.shape, w.shape
    T, (A, B, G) = length - (k - 1), _matrices(k)
    tiles = (T + 1) // 2
    p = _lengthened(p, 2 * tiles + k - 1)
    P = _mixed(B, [p[:, i : i + 2 * tiles : 2] for i in range(k + 1)]).reshape(k + 1, -1, C)
    W = _mixed(G, w[:, None])[:, 0]
    u, M = aligned_empty((batch, 2 * tiles, out), FLOAT32), (P @ W).reshape(k + 1, batch, -1, out)
    fill([u[:, 0::2], u[:, 1::2]], _mixer(np.c_[A, [1, 1]]), *M, b)

    def backward(g: Array) -> tuple[Array, Array, Array]:
        g = _lengthened(g, 2 * tiles)
        dM = _mixed(A.T, [g[:, 0::2], g[:, 1::2]]).reshape(k + 1, -1, out)
        dP = (dM @ W.mT).reshape(k + 1, batch, tiles, C)
        dp = aligned_empty((batch, 2 * tiles + k - 1, C), FLOAT32)
        places = [dp[:, i : i + 2 * tiles : 2] for i in range(k + 1)]
        overlaps = aligned_empty((k - 1, batch, tiles, C), FLOAT32)
        fill([*places[:2], *overlaps], _mixer(B.T), *dP)
        dp[:, 2 * tiles :] = 0
        for place, overlap in zip(places[2:], overlaps):
            place += overlap
        dw = _mixed(G.T, (P.mT @ dM)[:, None])[:, 0]
        return dp[:, :length], dw, column_sums(np, dM[0])  # the point 1, which takes g₀ + g₁

    return u[:, :T], backward


def _lengthened(x: Array, length: int) -> Array:
    """With a zero to complete the last tile."""
    return x if x.shape[1] == length else np.concatenate([x, np.zeros_like(x[:, :1])], axis=1)


def _mixed(matrix: Array, terms: Any) -> Array:
    result = aligned_empty((len(matrix), *terms[0].shape), FLOAT32)
    fill(list(result), _mixer(matrix), *terms)
    return result


def _mixer(matrix: Array) -> Callable[..., Any]:
    return _formula(tuple(map(tuple, matrix.tolist())))


@functools.cache
def _formula(matrix: tuple[tuple[float, ...], ...]) -> Callable[..., Any]:
    """matrix @ terms. It leaves out the zeros, since 0 × ∞ would carry a NaN out of its window."""

    def combination(line: tuple[float, ...], terms: Any) -> Array:
        (c, x), *others = sorted(
            ((c, x) for c, x in zip(line, terms) if c), key=lambda t: t[0] != 1
        )
        y = x if c == 1 else c * x
        for c, x in others:
            y = y + x if c == 1 else y - x if c == -1 else y + c * x
        return y

    def mix(xp: ArrayModule, *terms: Array) -> tuple[Array, ...]:
        return tuple(combination(line, terms) for line in matrix)

    return mix


@functools.cache
def _matrices(k: int) -> tuple[Array, Array, Array]:
    """A, B and G. The denominator of each L_a goes into G, which leaves B exact in binary."""
    points = np.array(POINTS[:k], float)
    numerators = [np.poly(points[points != a]) for a in points]
    denominators = np.array([[np.polyval(L, a)] for L, a in zip(numerators, points)])
    A = np.vstack([points[:, None] ** np.arange(2), [0, 1]]).T
    B = np.vstack([*(np.r_[0, L] for L in numerators), np.poly(points)])[:, ::-1]
    G = np.vstack([points[:, None] ** np.arange(k) / denominators, np.eye(k)[-1]])
    return A, B, G
