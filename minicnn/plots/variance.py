"""What each of ConvS2S's scaling rules does to a deep stack at initialisation."""

import numpy as np

from .. import nn, ops
from ..autograd import grad, tensor
from ..backend import Array, generator, seeded, to_device
from .canvas import Canvas

RULES = {
    "all rules": {},
    "no √0.5": {"halve": False},
    "no 4 in the initial variance": {"four": False},
    "no √m": {"root_m": False},
    "all rules, no attention": {"attends": False},
}


def variance_by_layer(layers: int = 12, width: int = 128, source_length: int = 25) -> Canvas:
    """The variance of activations and gradients in a decoder, with each rule on and off."""
    figure = Canvas(9, 4.2)
    panels = figure.subplots(1, 2)
    for label, rules in RULES.items():
        with seeded(0):
            variances = _variances(layers, width, source_length, **rules)
        for axes, values in zip(panels, variances):
            axes.semilogy(values, ".-", label=label)
    for axes, title in zip(panels, ("activations", "gradients")):
        axes.set(title=title, xlabel="after layer", ylabel="variance")
        axes.grid(alpha=0.3)
    figure.legend(handles=list(panels[0].lines), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _variances(
    layers: int,
    width: int,
    m: int,
    halve: bool = True,
    four: bool = True,
    root_m: bool = True,
    attends: bool = True,
) -> Array:
    # The variance of 0.02 is that of a token's embedding plus a position's.
    x, e, z, v, g = 0.02**0.5 * generator().standard_normal((5, 16, m, width), np.float32)
    add, states = ops.residual if halve else ops.add, [tensor(x, requires_grad=True)]
    for _ in range(layers):
        h = nn.CausalGLUConv(width, width, 3, keep=1 if four else 1 / 4)(states[-1])
        if attends:
            c, _ = ops.conv_attention(nn.NormedLinear(width, width)(h), e, z, v, np.ones((16, m)))
            h = add(nn.NormedLinear(width, width)(c if root_m else c / m**0.5), h)
        states.append(add(h, states[-1]))
    both = states, grad(states[-1], states, g)
    return [[to_device(x, "cpu").var() for x in side] for side in both]
