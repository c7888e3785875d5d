"""Attention: a weighted average of values, with weights from a softmax over keys."""

from ..autograd import Backward, op, raw
from ..backend import Array, ArrayModule
from .activations import softmax
from .combine import SQRT_HALF


@op
def conv_attention(
    xp: ArrayModule, d: Array, e: Array, z: Array, v: Array, mask: Array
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
    real = mask.astype(bool)[:, None, :]
    root_m = xp.sqrt(real.sum(axis=2, keepdims=True).astype(d.dtype))

    q = d + e
    q *= SQRT_HALF
    s = xp.where(real, q @ z.mT, xp.finfo(d.dtype).min)
    a, softmax_backward = raw(softmax)(xp, s)
    c = (root_m * a) @ v

    def backward(g: Array) -> tuple[Array, Array, Array, Array, None]:
        da, dv = root_m * (g @ v.mT), (root_m * a).mT @ g
        (ds,) = softmax_backward(da)
        dd, dz = (SQRT_HALF * ds) @ z, ds.mT @ q
        return dd, dd, dz, dv, None

    return c, backward, a
