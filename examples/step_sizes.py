"""How small should the step of a numerical derivative be? Writes step_sizes.png."""

import numpy as np

import minicnn as mc

rng = np.random.default_rng(0)
x, w, b = rng.normal(size=(2, 7, 4)), rng.normal(size=(3, 4, 8)), rng.normal(size=8)
sweep = mc.checks.step_size_sweep(mc.ops.glu_conv, x, w, b)
for method in "central", "richardson", "complex":
    # Rounding errors can cancel by luck, so judge each step by the worst of its neighbours.
    errors = np.lib.stride_tricks.sliding_window_view(sweep[method], 5).max(axis=1)
    h = sweep["h"][2 + errors.argmin()]
    print(f"{method:11} is best at h = {h:.0e}, with error {errors.min():.0e}")
mc.plots.step_sizes(sweep).savefig("step_sizes.png")
