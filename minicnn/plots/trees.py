"""Pictures of a tree layer."""

import numpy as np
from matplotlib.collections import LineCollection

from ..nn import FastFeedForward, Routing
from .canvas import Canvas


def tree_traffic(routing: Routing, tree: int = 0) -> Canvas:
    """One tree, with edges as thick as their traffic. Nodes that no token reached are red."""
    visits = routing.visits[tree]
    nodes, share = np.arange(len(visits)), visits / max(visits[0], 1)
    level = np.log2(nodes + 1).astype(int)
    places = np.column_stack([(nodes + 1.5 - 2**level) / 2**level, level])
    figure = Canvas(7, 1.4 + 0.5 * routing.depth)
    figure.key({"visited: the size grows with the tokens": "C0", "never visited": "C3"})
    axes = figure.subplots()
    edges = np.stack([places[(nodes[1:] - 1) // 2], places[1:]], axis=1)
    axes.add_collection(LineCollection(list(edges), linewidths=0.15 + 14 * share[1:], alpha=0.5))
    axes.scatter(places[:, 0], level, s=6 + 300 * share, c=np.where(visits, "C0", "C3"), zorder=2)
    title = f"{visits[0]:,} tokens; {np.mean(visits[level == level[-1]] == 0):.0%} of leaves dead"
    axes.set(title=title, ylabel="level", xticks=[], ylim=(routing.depth - 0.7, -0.5))
    axes.set_yticks(range(routing.depth))
    return figure


def tree_regions(layer: FastFeedForward, extent: float = 3.0, tree: int = 0) -> Canvas:
    """The leaf that each point of a plane reaches: the first two input axes, the rest being 0."""
    ticks = np.linspace(-extent, extent, 300)
    points = np.zeros((300, 300, layer.w_in.shape[1]), layer.w_in.dtype)
    points[..., 0], points[..., 1] = np.meshgrid(ticks, ticks)
    paths = layer.routing(points).nodes[:, tree].reshape(300, 300, -1)
    figure = Canvas(4.6, 4.6)
    axes = figure.subplots()
    box = -extent, extent, -extent, extent
    colours = paths[..., -1] % 20
    axes.imshow(colours, cmap="tab20", origin="lower", extent=box, interpolation="nearest")
    for leaf in np.unique(paths[..., -1]) if layer.depth <= 6 else []:
        y, x = (ticks[i].mean() for i in np.nonzero(paths[..., -1] == leaf))
        axes.text(x, y, str(leaf), ha="center", va="center")
    axes.set(title="the leaf that each point reaches, by colour", xlabel="x[0]", ylabel="x[1]")
    return figure
