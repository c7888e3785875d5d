"""How small should the step of a numerical derivative be? Writes step_sizes.png."""

import numpy as np

import minicnn as mc

rng = np.random.default_rng(0)
x, w, b = rng.normal(size=(2, 7, 4)), rng.normal(size=(3, 4, 8)), rng.normal(size=8)
sweep = mc.checks.step_size_sweep(mc.ops.glu_conv, x, w, b)
for method in "central", "richardson", "complex":
    best = sweep[method].argmin()
    print(
        f"{method:11} is best at h = {sweep['h'][best]:.0e}, with error {sweep[method][best]:.0e}"
    )
mc.plots.step_sizes(sweep).savefig("step_sizes.png")
