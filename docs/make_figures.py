"""Draw the manual's figures again: python docs/make_figures.py [DEMO_FOLDER]

The picture of attention needs a trained model, so it is drawn only if the demo's folder is given.
"""

import sys
from pathlib import Path

import numpy as np
from diagrams import DIAGRAMS

import minicnn as mc
from minicnn import nn, ops, plots

mc.seed(3)
rng = np.random.default_rng(0)
x, w, b = rng.normal(size=(1, 12, 4)), rng.normal(size=(3, 4, 8)) / 3, rng.normal(size=8) / 3
weight, token = mc.tensor(2.0, requires_grad=True), mc.tensor(3.0, requires_grad=True)
y = weight * token
plane, wide = nn.FastFeedForward(2, depth=4), nn.FastFeedForward(4, depth=6)


def twice(layer):
    return lambda x: layer(layer(x))


figures = {
    "graph": plots.graph(y * y + weight, {"w": weight, "x": token, "y": y}),
    "centred_band": plots.causal_band(twice(lambda x: ops.glu_conv(x, w, b)), x),
    "causal_band": plots.causal_band(twice(lambda x: ops.glu(ops.causal_conv(x, w, b))), x),
    "variance": plots.variance_by_layer(),
    "tree_regions": plots.tree_regions(plane),
    "tree_traffic": plots.tree_traffic(wide.routing(rng.normal(size=(2000, 4)))),
    "step_sizes": plots.step_sizes(mc.checks.step_size_sweep(ops.glu_conv, x, w, b)),
}
figures |= {draw.__name__: draw() for draw in DIAGRAMS}
for folder in sys.argv[1:]:
    figures["attention"] = plots.attention(*mc.Translator.load(folder).attention("normalization"))
for name, figure in figures.items():
    figure.savefig(Path(__file__).parent / "figures" / f"{name}.png", dpi=90)
