"""Convolutions over time: x is (B, T, C), the kernel w is (k, C, O) and the bias b is (O,)."""

from ..autograd import OpResult, op, raw
from ..backend import Array, ArrayModule, Floats, Mask, column_sums, kernel, tunable
from .activations import glu
from .dense import as_rows


@tunable
def slide(xp: ArrayModule, p: Array, w: Array, b: Array, d: int) -> OpResult:
    """Slide the kernel along p (B, T + k − 1, C), which is already padded:

        u[t] = b + Σ_j p[t + j] w[j]                    j = 0 … k−1

    Lay the k vectors of each window end to end, and this is one linear map with the kernel as a
    (k C, O) matrix. So dw and db are those of a linear map. p[t] stands at place j of window
    t − j, for every j, and collects a gradient from each:

        dw[j] = Σ_t p[t + j]ᵀ du[t]        db = Σ_t du[t]        dp[t] = Σ_j du[t − j] w[j]ᵀ

    With a dilation d the taps stand d places apart: read j d for j in each position.
    """
    (k, C, out), shape = w.shape, p.shape
    T, matrix = shape[1] - (k - 1) * d, w.reshape(k * C, out)
    windows = as_rows(xp.concatenate([p[:, j * d : j * d + T] for j in range(k)], axis=2))
    u = windows @ matrix + b

    def backward(du: Array) -> tuple[Array, Array, Array]:
        du, dp = as_rows(du), xp.zeros(shape, du.dtype)
        dwindows = (du @ matrix.T).reshape(len(dp), T, k, C)
        for j in range(k):
            dp[:, j * d : j * d + T] += dwindows[:, :, j]
        return dp, (windows.T @ du).reshape(w.shape), column_sums(xp, du)

    return u.reshape(len(p), T, out), backward


@kernel
def masked(xp: ArrayModule, x: Array, real: Array) -> Array:
    return xp.where(real, x, 0)


@op
def glu_conv(
    xp: ArrayModule, x: Floats, w: Floats, b: Floats = None, mask: Mask = None, *, dilation: int = 1
) -> OpResult:
    """Centred convolution and gate (Gehring et al. 2017, section 3.2): O channels become O/2.

    Take x as zero outside the sentence, which includes wherever mask (batch, T) is False. With
    r = ⌊(k − 1)/2⌋, so that an even kernel sees one more position on the right,

        u[t] = b + Σ_j x[t + j − r] w[j]        [A B] = u        y = A σ(B)

    Backward runs through the gate (see `glu`) and then the convolution (see `slide`):

        du    = [g σ(B),  g A σ(B) (1 − σ(B))]
        dw[j] = Σ_t x[t + j − r]ᵀ du[t]
        db    = Σ_t du[t]
        dx[t] = Σ_j du[t − j + r] w[j]ᵀ         and 0 where the mask hid x[t]
    """
    b, reach = _bias_and_reach(xp, x, w, b, dilation)
    (B, T, C), r = x.shape, reach // 2
    if mask is not None and mask.shape != (B, T):
        raise ValueError(f"the mask must have shape {(B, T)}, not {mask.shape}")
    p = xp.zeros((B, T + reach, C), x.dtype)
    p[:, r : r + T] = x if mask is None else masked(xp, x, mask[:, :, None])
    u, slide_backward = slide(xp, p, w, b, dilation)
    y, glu_backward = raw(glu)(xp, u)

    def backward(g: Array) -> tuple[Array, Array, Array, None]:
        (du,) = glu_backward(g)
        dp, dw, db = slide_backward(du)
        dx = dp[:, r : r + T]
        return dx if mask is None else masked(xp, dx, mask[:, :, None]), dw, db, None

    return y, backward


@op
def causal_conv(
    xp: ArrayModule,
    x: Floats,
    w: Floats,
    b: Floats = None,
    past: Floats = None,
    *,
    dilation: int = 1,
) -> OpResult:
    """Convolution in which no output sees a later input: (B, T, C) → (B, T, O).

    Put k − 1 vectors before x: zeros at the start of a sentence or, when decoding step by step,
    the inputs that came just before, `past` (B, k − 1, C). The last tap meets the present:

        y[t] = b + Σ_j x[t + j − (k − 1)] w[j]

    Padding both sides and trimming the last k − 1 outputs gives the same numbers. The gradient
    is causal in reverse: x[t] hears only from y[t] … y[t + k − 1] (see `slide`).

        dx[t] = Σ_j g[t − j + (k − 1)] w[j]ᵀ
        dw[j] = Σ_t x[t + j − (k − 1)]ᵀ g[t]
        db    = Σ_t g[t]
    """
    b, r = _bias_and_reach(xp, x, w, b, dilation)
    shape = len(x), r, x.shape[2]
    before = xp.zeros(shape, x.dtype) if past is None else past
    if before.shape != shape:
        raise ValueError(f"the past must have shape {shape}, not {before.shape}")
    y, slide_backward = slide(xp, xp.concatenate([before, x], axis=1), w, b, dilation)

    def backward(g: Array) -> tuple[Array, Array, Array, Array]:
        dp, dw, db = slide_backward(g)
        return dp[:, r:], dw, db, dp[:, :r]

    return y, backward


def _bias_and_reach(xp: ArrayModule, x: Array, w: Array, b: Array, d: int) -> tuple[Array, int]:
    """The bias, zero if there is none, and the distance from the first tap to the last."""
    b = xp.zeros(w.shape[2:], w.dtype) if b is None else b
    if x.ndim != 3 or w.ndim != 3 or x.shape[2] != w.shape[1] or b.shape != w.shape[2:]:
        shapes = f"{x.shape}, {w.shape} and {b.shape}"
        raise ValueError(f"a convolution needs x (B, T, C), w (k, C, O) and b (O,), not {shapes}")
    if d < 1:
        raise ValueError(f"the dilation must be at least 1, not {d}")
    return b, (len(w) - 1) * d
