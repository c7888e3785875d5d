"""Attention: a weighted average of values, with weights from a softmax over keys."""

from ..autograd import Backward, op, raw
from ..backend import Array, ArrayModule, Floats, Mask, kernel
from .activations import dropped, softmax
from .combine import SQRT_HALF, scaled_sum


@kernel
def hidden(xp: ArrayModule, s: Array, real: Array, lowest: float) -> Array:
    return xp.where(real, s, lowest)


def weights(xp: ArrayModule, s: Array, real: Array) -> tuple[Array, Backward]:
    """The softmax of the scores s over the real keys. The others get a weight of exactly 0."""
    return raw(softmax)(xp, hidden(xp, s, real, float(xp.finfo(s.dtype).min)))


@op
def conv_attention(
    xp: ArrayModule, d: Floats, e: Floats, z: Floats, v: Floats, mask: Mask
) -> tuple[Array, Backward, Array]:
    """One step of ConvS2S's multi-step attention (Gehring et al. 2017, section 3.3).

    d and e (B, T, E) are the decoder's state and its target embedding. z and v (B, S, E) are the
    keys, which are the encoder's outputs, and the values, which are √0.5 (z + source embedding).
    mask (B, S) is True at the m real tokens of each source. Returns c (B, T, E) and a (B, T, S):

        q = √0.5 (d + e)
        s = q zᵀ                    −∞ where the mask is False
        a = softmax(s)              so exactly 0 there
        c = √m a v

    An even average of m independent values has 1/m of their variance, and the paper's factor
    m √(1/m) = √m restores it. Backward takes the four lines in reverse:

        da = √m g vᵀ                dv = √m aᵀ g
        ds = a (da − Σ_j a da)      0 at padding, because a is
        dq = ds z                   dz = dsᵀ q
        dd = de = √0.5 dq
    """
    if d.ndim != 3 or d.shape != e.shape or z.shape != v.shape or mask.shape != z.shape[:2]:
        shapes = ", ".join(str(x.shape) for x in (d, e, z, v, mask))
        raise ValueError(f"attention needs d, e (B, T, E), z, v (B, S, E), mask (B, S): {shapes}")
    real = mask[:, None, :]
    root_m = xp.sqrt(real.sum(axis=2, keepdims=True, dtype=d.real.dtype))

    q = scaled_sum(xp, d, e)
    a, softmax_backward = weights(xp, q @ z.mT, real)
    c = (root_m * a) @ v

    def backward(g: Array) -> tuple[Array, Array, Array, Array, None]:
        da, dv = root_m * (g @ v.mT), (root_m * a).mT @ g
        (ds,) = softmax_backward(da)
        dq, dz = ds @ z, ds.mT @ q
        dd = SQRT_HALF * dq
        return dd, dd, dz, dv, None

    return c, backward, a


@op
def self_attention(
    xp: ArrayModule, u: Floats, mask: Mask, keep: Mask = None, *, heads: int, p: float = 0.0
) -> tuple[Array, Backward, Array]:
    """Multi-head self-attention (Vaswani et al. 2017): (B, T, 3H) → (B, T, H).

    u holds q, k and v of head 0, then of head 1 and so on, each d = H / heads wide. mask (B, T)
    is False at keys to hide. keep (B, heads, T, T) is the mask of a dropout of rate p on the
    weights a, which are also returned. In each head,

        s = q kᵀ / √d        a = softmax(s)        o = drop(a) v

    and backward, as for `conv_attention`,

        dv = drop(a)ᵀ g            da = drop(g vᵀ)      ds = a (da − Σ_j a da)
        dq = ds k / √d             dk = dsᵀ q / √d
    """
    if u.ndim != 3 or u.shape[2] % (3 * heads) or mask.shape != u.shape[:2]:
        raise ValueError(f"{heads} heads need u (B, T, 3H), mask (B, T): {u.shape}, {mask.shape}")
    (B, T), d = mask.shape, u.shape[2] // (3 * int(heads))
    q, k, v = u.reshape(B, T, heads, 3, d).transpose(3, 0, 2, 1, 4)
    real = mask[:, None, None, :]
    a, softmax_backward = weights(xp, (q @ k.mT) * d**-0.5, real)

    def drop(x: Array) -> Array:
        return x if keep is None else dropped(xp, x, keep, float(p))

    kept = drop(a)

    def backward(g: Array) -> tuple[Array, None, None]:
        g = g.reshape(B, T, heads, d).swapaxes(1, 2)
        (ds,) = softmax_backward(drop(g @ v.mT))
        ds = ds * (real.astype(u.dtype) * d**-0.5)  # a is not 0 where all keys are hidden
        du = xp.stack([ds @ k, ds.mT @ q, kept.mT @ g])
        return du.transpose(1, 3, 2, 0, 4).reshape(u.shape), None, None

    return (kept @ v).swapaxes(1, 2).reshape(B, T, heads * d), backward, a
