"""A faster way to slide a kernel, on the CPU. `conv.slide` defines the result; read that first."""

import functools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..autograd import OpResult
from ..backend import Array, device_of

POINTS = 1, 0, -1, 2, -1 / 2, 1 / 2, -2  # any more would lose too much to rounding


def best_tile(p: Array, w: Array, causal: bool) -> int:
    """How many outputs to compute together; 1 if the plain product is faster."""
    (k, C, out), T = w.shape, p.shape[1] - len(w) + 1
    if k < 3 or min(C, out) < 64 or len(p) * T < 256 + C or device_of(p) == "gpu":
        return 1
    if p.dtype != w.dtype or p.dtype.char not in "fdFD":  # too coarse for the fractions below
        return 1
    # Rounding must not widen a causal window, nor any window in the dtypes that checks use.
    tiles = (2,) if causal or p.dtype != np.float32 else (2, 3, 4)
    products = {m: -(-T // m) * (m + k - 1) for m in tiles if m + k - 2 <= len(POINTS)}
    products[1] = 0.81 * T * k  # it needs fewer additions
    return min(products, key=products.__getitem__)


def slide_in_tiles(p: Array, w: Array, b: Array, m: int) -> OpResult:
    """Winograd's F(m, k): m outputs from n = m + k − 1 matrix products instead of m k.

    A tile has inputs p₀ … pₙ₋₁ and outputs uᵢ = Σ_j pᵢ₊ⱼ wⱼ. Take any g₀ … gₘ₋₁, and read g and w
    as the coefficients of polynomials. Then Σ gᵢ uᵢ = p · c, where c(z) = g(z) w(z). Its leading
    coefficient and its values at n − 1 points a fix c:

        c(z) = Σ_a g(a) w(a) L_a(z) + gₘ₋₁ wₖ₋₁ Z(z)

    L_a is 1 at a and 0 at the other points, and Z(z) = Π (z − a). Collect the terms in each gᵢ:

        uᵢ = Σ_a aⁱ (L_a · p) w(a)  +  (Z · p) wₖ₋₁ if i = m − 1

    So P = B p, W = G w, M = P W row by row, and u = A M, with three small constant matrices.
    Backward is the transpose of each step:

        dM = Aᵀ g        dp = Bᵀ (dM Wᵀ), added where tiles overlap        dw = Gᵀ (Pᵀ dM)

    Inputs beyond an output's window cancel only to rounding. But Z alone reaches pₙ₋₁, and only
    the last output has that term, so with m = 2 causality is exact.
    """
    (batch, length, C), (k, _, out) = p.shape, w.shape
    A, B, G = _matrices(m, k, p.dtype)
    with np.errstate(all="ignore"):  # 1024 leaves room for the sums below
        wild = ~np.isfinite(p @ np.full(C, 1024, p.dtype))
    if wild.any():  # 0 × NaN would spread over the tile, and so back in time
        p = np.where(wild[:, :, None], 0, p)
    P, W = _mix_tiles(B, p, m), np.tensordot(G, w, 1)
    M = P @ W
    M[0] += b  # the point 1, which every output takes once
    u = (A @ M.swapaxes(0, 1)).reshape(batch, -1, out)[:, : length - (k - 1)]
    if wild.any():
        u[sliding_window_view(wild, k, axis=1).any(axis=2)] = np.nan
        P[:, 0] = np.nan  # and so dw, as in the plain product

    def backward(g: Array) -> tuple[Array, Array, Array]:
        dM = _mix_tiles(A.T, g, m)
        dtiles = (B.T @ (dM @ W.mT).swapaxes(0, 1)).reshape(batch, -1, len(B), C)
        dp = np.zeros((batch, length + m, C), g.dtype)
        for i in range(len(B)):
            dp[:, i : i + dtiles.shape[1] * m : m] += dtiles[:, :, i]
        db = np.ones(dM.shape[1], g.dtype) @ dM[0]
        return dp[:, :length], np.tensordot(G.T, P.mT @ dM, 1), db

    return u, backward


def _mix_tiles(matrix: Array, x: Array, m: int) -> Array:
    """matrix @ tile, for a tile of x (batch, length, C) at every m-th place: (n, tiles, C)."""
    (n, size), (batch, length, C) = matrix.shape, x.shape
    x, starts = np.ascontiguousarray(x), range(0, length - (size - m), m)
    mixed = np.empty((n, batch, len(starts), C), x.dtype)
    if len(starts) > 1:
        whole = sliding_window_view(x, size, axis=1)[:, : starts[-1] : m].mT
        np.matmul(matrix, whole, out=mixed[:, :, :-1].transpose(1, 2, 0, 3))
    last = x[:, starts[-1] :]  # it may be short: zeros would follow
    np.matmul(matrix[:, : last.shape[1]], last, out=mixed[:, :, -1].swapaxes(0, 1))
    return mixed.reshape(n, -1, C)


@functools.cache
def _matrices(m: int, k: int, dtype: Any) -> tuple[Array, Array, Array]:
    """A, B and G. The denominator of each L_a goes into G, which leaves B exact in binary."""
    points = np.array(POINTS[: m + k - 2], float)
    numerators = [np.poly(points[points != a]) for a in points]
    denominators = np.array([[np.polyval(L, a)] for L, a in zip(numerators, points)])
    A = np.vstack([points[:, None] ** np.arange(m), np.eye(m)[-1]]).T
    B = np.vstack([*(np.r_[0, L] for L in numerators), np.poly(points)])[:, ::-1]
    G = np.vstack([points[:, None] ** np.arange(k) / denominators, np.eye(k)[-1]])
    return A.astype(dtype, "C"), B.astype(dtype, "C"), G.astype(dtype)
