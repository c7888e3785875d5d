"""An op of your own: the forward pass, its derivative, and the check that they agree."""

import numpy as np

import minicnn as mc


@mc.op
def rms_norm(xp, x, gain, *, eps=1e-6):
    """y = gain n, where n = r x and r = 1 / √(mean(x²) + eps).

    With dn = g gain and ∂r/∂x = −r³ x / H:   dx = r (dn − n mean(dn n)),   dgain = Σ g n.
    """
    r = 1 / xp.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)
    n = r * x

    def backward(g):
        dn = g * gain
        dx = r * (dn - n * (dn * n).mean(axis=-1, keepdims=True))
        return dx, (g * n).reshape(-1, len(gain)).sum(axis=0)  # all tokens share the gain

    return gain * n, backward


rng = np.random.default_rng(0)
for shape in (5,), (3, 5), (2, 3, 5):  # a check speaks only for the shapes that it was given
    print(shape, mc.gradcheck(rms_norm, rng.normal(size=shape), rng.normal(size=5)))
