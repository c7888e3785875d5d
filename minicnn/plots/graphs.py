"""A picture of a computation graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..autograd import Node, Tensor
from ..autograd.tensors import backward_walk
from ..backend import to_device
from .canvas import Canvas

MAX_BOXES = 400
OP, LEAF = "#dbe9f6", "#fdebd0"


def graph(
    output: Tensor, names: Mapping[str, Tensor] | None = None, upstream: Any = None
) -> Canvas:
    """The ops behind `output`, numbered in the order of the backward pass, with gradient norms.

    Call it before `backward`. It leaves the graph and every `.grad` as they were.
    """
    known = {x.source: name for name, x in dict(names or {}).items()}
    upstream = np.ones(output.shape) if upstream is None else upstream
    labels, rows = {}, {output.source: 0}
    for order, (source, g) in enumerate(backward_walk(output, upstream, keep_graph=True), 1):
        title = known.get(source, "leaf")
        if isinstance(source, Node):
            title = f"{order}. " + (f"{title} = " if source in known else "") + source.name
            for earlier in source.sources:
                rows[earlier] = max(rows.get(earlier, 0), rows[source] + 1)
        labels[source] = f"{title}\n{source.shape}  ‖g‖ {np.linalg.norm(to_device(g, 'cpu')):.3g}"
    if len(labels) > MAX_BOXES:
        raise ValueError(f"a picture holds {MAX_BOXES} ops and leaves, not {len(labels)}")

    by_row = [
        [x for x in labels if rows[x] == row]
        for row in range(1 + max(map(rows.__getitem__, labels)))
    ]
    places = {x: (i - (len(row) - 1) / 2, rows[x]) for row in by_row for i, x in enumerate(row)}
    columns = max(map(len, by_row)) + 0.6
    figure = Canvas(max(2.3 * columns, 5.5), 0.8 * len(by_row) + 0.6)
    figure.key({"an op, numbered in backward order": OP, "a leaf": LEAF})
    axes = figure.subplots()
    axes.set(xlim=(-columns / 2, columns / 2), ylim=(-0.5, len(by_row) - 0.5))
    axes.set_axis_off()
    axes.set_title("each value's shape, and the norm ‖g‖ of its gradient", size=10)
    for source, (x, y) in places.items():
        box = {"boxstyle": "round", "facecolor": OP if type(source) is Node else LEAF}
        axes.text(
            x, y, labels[source], ha="center", va="center", size=9, bbox=box, parse_math=False
        )
        for earlier in getattr(source, "sources", []):
            if earlier is not None:
                start = places[earlier][0], places[earlier][1] - 0.25
                bend = 0.5 / (rows[earlier] - y) ** 0.3 * (rows[earlier] > y + 1)  # round the boxes
                style = {"arrowstyle": "->", "color": "gray", "connectionstyle": f"arc3,rad={bend}"}
                axes.annotate("", (x, y + 0.25), start, arrowprops=style, zorder=1)
    return figure
