"""A faster way to slide a kernel of width 3. `conv.slide` defines the result; read that first."""

from ..autograd import OpResult
from ..backend import Array, ArrayModule, device_of
from .dense import as_rows


def pays_off(p: Array, w: Array) -> bool:
    """The extra additions must be small beside the products that they save."""
    B, length, C = p.shape
    large = C >= 64 and w.shape[2] >= 64 and length >= 6 and B * length >= 256
    return len(w) == 3 and large and device_of(p) == "cpu"


def slide_in_pairs(xp: ArrayModule, p: Array, w: Array, b: Array) -> OpResult:
    """Winograd's F(2, 3): two outputs from four matrix products instead of six.

    Neighbouring outputs u₀ = p₀w₀ + p₁w₁ + p₂w₂ and u₁ = p₁w₀ + p₂w₁ + p₃w₂ share mᵢ = Pᵢ Wᵢ:

        P = p₀ − p₂,  p₁ + p₂,            p₂ − p₁,            p₃ − p₁
        W = w₀,       (w₀ + w₁ + w₂)/2,   (w₀ − w₁ + w₂)/2,   w₂
        u₀ = m₀ + m₁ + m₂        u₁ = m₁ − m₂ + m₃

    u₀ never touches p₃, so causality holds exactly. Every line is linear, so backward is the
    transpose of each, last first:

        dm = g₀,  g₀ + g₁,  g₀ − g₁,  g₁        dPᵢ = dmᵢ Wᵢᵀ        dWᵢ = Pᵢᵀ dmᵢ

    and each pⱼ and wⱼ collects the dPᵢ or dWᵢ that it went into, with the same coefficients.
    """
    (B, length, C), out = p.shape, w.shape[2]
    T, pairs = length - 2, (length - 1) // 2
    p = _even_length(xp, p)
    places = [slice(j, j + 2 * pairs, 2) for j in range(4)]
    p0, p1, p2, p3 = (p[:, place] for place in places)
    P = [as_rows(x) for x in (p0 - p2, p1 + p2, p2 - p1, p3 - p1)]
    outer, middle = (w[0] + w[2]) * 0.5, w[1] * 0.5
    W = w[0], outer + middle, outer - middle, w[2]
    m0, m1, m2, m3 = (Pi @ Wi for Pi, Wi in zip(P, W))
    m1 += b
    m0 += m1
    m1 -= m2
    u = xp.empty((B * pairs, 2, out), p.dtype)
    xp.add(m0, m2, out=u[:, 0])
    xp.add(m1, m3, out=u[:, 1])

    def backward(g: Array) -> tuple[Array, Array, Array]:
        g0, g1 = _even_length(xp, g).reshape(B * pairs, 2, out).swapaxes(0, 1)
        dm = g0, g0 + g1, g0 - g1, g1
        dP0, dP1, dP2, dP3 = ((d @ Wi.T).reshape(B, pairs, C) for d, Wi in zip(dm, W))
        dW0, dW1, dW2, dW3 = (Pi.T @ d for Pi, d in zip(P, dm))
        dp = xp.zeros((B, 2 * pairs + 2, C), g.dtype)
        dp[:, places[0]], dp[:, places[1]] = dP0, dP1 - dP2 - dP3
        dp[:, places[2]] += dP1 + dP2 - dP0  # p₂ and p₃ are also the next pair's p₀ and p₁
        dp[:, places[3]] += dP3
        shared = (dW1 + dW2) * 0.5
        dw = xp.stack([dW0 + shared, (dW1 - dW2) * 0.5, dW3 + shared])
        return dp[:, :length], dw, xp.ones(B * pairs, g.dtype) @ dm[1]

    return u.reshape(B, 2 * pairs, out)[:, :T], backward


def _even_length(xp: ArrayModule, x: Array) -> Array:
    return xp.concatenate([x, xp.zeros_like(x[:, :1])], axis=1) if x.shape[1] % 2 else x
