"""Draw the manual's figures again: python docs/make_figures.py DEMO_FOLDER"""

import sys
from pathlib import Path

import numpy as np

import minicnn as mc
from minicnn import nn, ops, plots

mc.seed(3)
rng = np.random.default_rng(0)
x, w, b = rng.normal(size=(1, 12, 4)), rng.normal(size=(3, 4, 8)) / 3, rng.normal(size=8) / 3
p, q = mc.tensor(2.0, requires_grad=True), mc.tensor(3.0, requires_grad=True)
h = p * q
plane, wide = nn.FastFeedForward(2, depth=4), nn.FastFeedForward(4, depth=6)
translator = mc.Translator.load(sys.argv[1])


def twice(layer):
    return lambda x: layer(layer(x))


figures = {
    "graph": plots.graph(h * h + p, {"p": p, "q": q, "h": h}),
    "centred_band": plots.causal_band(twice(lambda x: ops.glu_conv(x, w, b)), x),
    "causal_band": plots.causal_band(twice(lambda x: ops.glu(ops.causal_conv(x, w, b))), x),
    "attention": plots.attention(*translator.attention("normalization")),
    "variance": plots.variance_by_layer(),
    "tree_regions": plots.tree_regions(plane),
    "tree_traffic": plots.tree_traffic(wide.routing(rng.normal(size=(2000, 4)))),
    "step_sizes": plots.step_sizes(mc.checks.step_size_sweep(ops.glu_conv, x, w, b)),
}
for name, figure in figures.items():
    figure.savefig(Path(__file__).parent / "figures" / f"{name}.png", dpi=90)
