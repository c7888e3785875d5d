"""Pictures of a translation model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..backend import Array
from ..text import File
from ..training.checkpoint import read_log
from .canvas import Canvas


def training_curves(folder: File) -> Canvas:
    """The training and validation loss in a model folder's log."""
    records = read_log(Path(folder))
    figure = Canvas(6, 3.6)
    axes = figure.subplots()
    for key, label, style in (
        ("loss", "training (with any smoothing)", {"linewidth": 0.7}),
        ("valid_loss", "validation", {"marker": "o"}),
    ):
        points = np.array([(r["step"], r[key]) for r in records if key in r]).reshape(-1, 2)
        axes.plot(*points.T, label=label, **style)
    axes.set(xlabel="update", ylabel="loss per token (nats)", ylim=(0, None))
    axes.legend()
    return figure


def attention(weights: Mapping[int, Array], source: Sequence[str], target: Sequence[str]) -> Canvas:
    """One panel for each attending layer; the arguments are what `Translator.attention` returns."""
    size = (0.24 * len(source) + 0.5) * len(weights) + 1.8, 0.24 * len(target) + 1.6
    figure = Canvas(*size)
    panels = figure.subplots(1, len(weights), sharey=True, squeeze=False)[0]
    rotation = 90 if max(map(len, source[:-1]), default=0) > 1 else 0
    for axes, (layer, a) in zip(panels, weights.items()):
        image = axes.imshow(a, vmin=0, vmax=1, cmap="Blues")
        axes.set(title=f"decoder layer {layer + 1}", xlabel="source")
        axes.set_xticks(range(len(source)), source, rotation=rotation, parse_math=False)
        axes.set_yticks(range(len(target)), target, parse_math=False)
    panels[0].set_ylabel("output")
    figure.colorbar(image, ax=panels, label="attention", shrink=0.8)
    return figure
