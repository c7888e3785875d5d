"""A faster way to slide a kernel, on the CPU. `ops.conv.slide` defines the result."""

import functools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..autograd import OpResult
from ..backend import Array, ArrayModule, column_sums
from ..backend.memory import aligned_empty
from ..backend.twins import twin
from ..ops.conv import slide
from .elementwise import FLOAT32

POINTS = 0, 1, -1, 2, -1 / 2, 1 / 2, -2  # any more would lose too much to rounding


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
    P, W = _from_tiles(B, p), np.tensordot(G, w, 1)
    M = np.matmul(P, W, out=aligned_empty((*P.shape[:2], out), FLOAT32))
    M[1] += b  # the point 1, which each output takes once
    u = aligned_empty((M.shape[1], 2, out), FLOAT32)
    _mix(A, M.swapaxes(0, 1), u)

    def backward(g: Array) -> tuple[Array, Array, Array]:
        dM, tiles = _from_tiles(A.T, g), (T + 1) // 2
        dP = (dM @ W.mT).reshape(k + 1, batch, tiles, C).transpose(1, 2, 0, 3)
        dp = aligned_empty((batch, tiles + k // 2, 2, C), FLOAT32)
        _mix(B.T[:2], dP, dp[:, :tiles])
        dp[:, tiles:] = 0
        for i in range(2, k + 1, 2):
            overlap = aligned_empty((batch, tiles, len(B.T[i : i + 2]), C), FLOAT32)
            _mix(B.T[i : i + 2], dP, overlap)
            dp[:, i // 2 : i // 2 + tiles, : overlap.shape[2]] += overlap
        dw = np.tensordot(G.T, P.mT @ dM, 1)
        return dp.reshape(batch, -1, C)[:, :length], dw, column_sums(np, dM[1])

    return u.reshape(batch, -1, out)[:, :T], backward


def _from_tiles(matrix: Array, x: Array) -> Array:
    """matrix @ tile, for a tile of x (batch, length, C) at every other place: (n, tiles, C)."""
    (n, size), (batch, length, C) = matrix.shape, x.shape
    x, (whole, short) = x if x.strides[2] == 4 else x.copy(), divmod(length - size + 2, 2)
    mixed = aligned_empty((n, batch, whole + short, C), FLOAT32)
    tiles = as_strided(x, (batch, whole, size, C), (x.strides[0], 2 * x.strides[1], *x.strides[1:]))
    _mix(matrix, tiles, mixed[:, :, :whole].transpose(1, 2, 0, 3))
    if short:  # a zero would complete the last tile
        _mix(matrix[:, :-1], x[:, 2 * whole :], mixed[:, :, -1].swapaxes(0, 1))
    return mixed.reshape(n, -1, C)


@np.errstate(invalid="ignore")
def _mix(matrix: Array, terms: Array, out: Array) -> None:
    """out = matrix @ terms, except that 0 × ∞ is 0: a NaN would leave its window."""
    product = np.matmul if matrix.shape[1] > 1 else np.multiply
    product(matrix := np.ascontiguousarray(matrix), terms, out=out)
    if not np.isfinite(out[..., 0, :]).all():  # such a term spoils every row
        wild = ~np.isfinite(terms)
        product(matrix, np.where(wild, 0, terms), out=out)
        out[product(matrix != 0, wild)] = np.nan


@functools.cache
def _matrices(k: int) -> tuple[Array, Array, Array]:
    """A, B and G. The denominator of each L_a goes into G, which leaves B exact in binary."""
    points = np.array(POINTS[:k], float)
    numerators = [np.poly(points[points != a]) for a in points]
    denominators = np.array([[np.polyval(L, a)] for L, a in zip(numerators, points)])
    A = np.vstack([points[:, None] ** np.arange(2), [0, 1]]).T
    B = np.vstack([*(np.r_[0, L] for L in numerators), np.poly(points)])[:, ::-1]
    G = np.vstack([points[:, None] ** np.arange(k) / denominators, np.eye(k)[-1]])
    return A.astype(FLOAT32, "C"), B.astype(FLOAT32, "C"), G.astype(FLOAT32)
