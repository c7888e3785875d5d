"""Convolutions over time: x is (B, T, C), the kernel w is (k, C, O) and the bias b is (O,)."""

from ..autograd import OpResult, op, raw
from ..backend import Array, ArrayModule, zero_outside
from . import winograd
from .activations import glu
from .dense import linear


def slide(xp: ArrayModule, p: Array, w: Array, b: Array, causal: bool = False) -> OpResult:
    """Slide the kernel along p (B, T + k − 1, C), which is already padded:

        u[t] = b + Σ_j p[t + j] w[j]                    j = 0 … k−1

    Lay the k vectors of each window end to end, and this is one linear map with the kernel as a
    (k C, O) matrix. So dw and db are those of a linear map. p[t] stands at place j of window
    t − j, for every j, and collects a gradient from each:

        dw[j] = Σ_t p[t + j]ᵀ du[t]        db = Σ_t du[t]        dp[t] = Σ_j du[t − j] w[j]ᵀ
    """
    if (tile := winograd.best_tile(p, w, causal)) > 1:
        return winograd.slide_in_tiles(p, w, b, tile)
    (k, C, out), shape = w.shape, p.shape
    T = p.shape[1] - (k - 1)
    windows = xp.concatenate([p[:, j : j + T] for j in range(k)], axis=2)
    u, linear_backward = raw(linear)(xp, windows, w.reshape(k * C, out).T, b)

    def backward(du: Array) -> tuple[Array, Array, Array]:
        dwindows, dw, db = linear_backward(du)
        dp = xp.zeros(shape, du.dtype)
        for j in range(k):
            dp[:, j : j + T] += dwindows[:, :, j * C : (j + 1) * C]
        return dp, dw.T.reshape(w.shape), db

    return u, backward


@op
def glu_conv(xp: ArrayModule, x: Array, w: Array, b: Array, mask: Array | None = None) -> OpResult:
    """Centred convolution and gate (Gehring et al. 2017, section 3.2): (B, T, C) → (B, T, O/2).

    Take x as zero outside the sentence, which includes wherever mask (B, T) is False. With
    r = ⌊(k − 1)/2⌋, so that an even kernel sees one more position on the right,

        u[t] = b + Σ_j x[t + j − r] w[j]        [A B] = u        y = A σ(B)

    Backward runs through the gate (see `glu`) and then the convolution (see `slide`):

        du    = [g σ(B),  g A σ(B) (1 − σ(B))]
        dw[j] = Σ_t x[t + j − r]ᵀ du[t]
        db    = Σ_t du[t]
        dx[t] = Σ_j du[t − j + r] w[j]ᵀ         and 0 where the mask hid x[t]
    """
    B, T, C, k = _sizes(x, w, b)
    sentence = slice((k - 1) // 2, (k - 1) // 2 + T)
    p = xp.zeros((B, T + k - 1, C), x.dtype)
    p[:, sentence] = x
    if mask is not None:
        zero_outside(p[:, sentence], mask.astype(bool))
    u, slide_backward = slide(xp, p, w, b)
    y, glu_backward = raw(glu)(xp, u)

    def backward(g: Array) -> tuple[Array, Array, Array, None]:
        (du,) = glu_backward(g)
        dp, dw, db = slide_backward(du)
        if mask is not None:
            zero_outside(dp[:, sentence], mask.astype(bool))
        return dp[:, sentence], dw, db, None

    return y, backward


@op
def causal_conv(
    xp: ArrayModule, x: Array, w: Array, b: Array, past: Array | None = None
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
    B, _, C, k = _sizes(x, w, b)
    before = xp.zeros((B, k - 1, C), x.dtype) if past is None else past
    if before.shape != (B, k - 1, C):
        raise ValueError(f"the past must have shape {(B, k - 1, C)}, not {before.shape}")
    y, slide_backward = slide(xp, xp.concatenate([before, x], axis=1), w, b, causal=True)

    def backward(g: Array) -> tuple[Array, ...]:
        dp, dw, db = slide_backward(g)
        return dp[:, k - 1 :], dw, db, dp[:, : k - 1]

    return y, backward


def _sizes(x: Array, w: Array, b: Array) -> tuple[int, int, int, int]:
    if x.ndim != 3 or w.ndim != 3 or x.shape[2] != w.shape[1] or b.shape != w.shape[2:]:
        shapes = f"{x.shape}, {w.shape} and {b.shape}"
        raise ValueError(f"a convolution needs x (B, T, C), w (k, C, O) and b (O,), not {shapes}")
    return x.shape[0], x.shape[1], x.shape[2], len(w)
