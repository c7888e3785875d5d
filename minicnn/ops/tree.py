"""Fast feedforward trees (Belcak and Wattenhofer 2023): N units at the cost of log N.

Depth counts levels, so a tree of depth D has N = 2^D − 1 nodes. The paper's "1x11" is one tree
of depth 12. Nodes are numbered level by level from the root, 0, and node n of tree k owns row
k N + n of the weights.
"""

from typing import Any

from ..autograd import Backward, Tensor, op, raw
from ..backend import (
    Array,
    ArrayModule,
    dense_advantage,
    gather_dot,
    gather_sum,
    parallel_map,
    pieces,
    scatter_sum,
)
from .activations import gelu
from .dense import as_rows

PIECE_BYTES = 3 << 20


def fast_feedforward(x: Any, w_in: Any, w_out: Any, bias: Any = None, trees: int = 1) -> Tensor:
    """The output of `hard_tree`, without its routes."""
    return hard_tree(x, w_in, w_out, bias, trees=trees)[0]


@op
def hard_tree(
    xp: ArrayModule,
    x: Array,
    w_in: Array,
    w_out: Array,
    bias: Array | None = None,
    *,
    trees: int = 1,
) -> tuple[Array, Backward, Array, Array]:
    """Send each token x (..., H) down K trees of depth D. w_in, w_out: (K N, H); bias: (K N,).

    In each tree start at the root, and at each of the D nodes i on the way

        λ = w_in[i] · x + bias[i]
        y += gelu(λ) w_out[i]
        go to the right child if λ > 0, otherwise to the left.

    Returns y (..., H), and the nodes and their logits λ, both (..., K, D).

    Unless some λ is exactly 0, a small change moves no token to another path. So the branching
    has no gradient, and what is left is a dense layer of the K D visited units. For each visit,

        δ = (g · w_out[i]) gelu'(λ)
        dx += δ w_in[i]        dw_in[i] += δ x        dbias[i] += δ        dw_out[i] += gelu(λ) g

    and a node that no token visited gets nothing.
    """
    K, N, D = trees, *_tree_size(x, w_in, w_out, bias, trees)
    tokens = as_rows(x)
    y = xp.empty(tokens.shape, x.dtype)
    parts = pieces(tokens, PIECE_BYTES)

    def forward_part(part: slice) -> tuple[Array, Array, Array, Backward]:
        rows, logits = route(xp, tokens[part], w_in, bias, K, D)
        active, gelu_backward = raw(gelu)(xp, logits)
        gather_sum(active, w_out, rows, out=y[part])
        return rows, logits, active, gelu_backward

    *joined, gelu_backwards = zip(*parallel_map(forward_part, parts))
    rows, logits, active = map(xp.concatenate, joined)

    def backward(g: Array) -> tuple[Array, Array, Array, Array | None]:
        g, dx = as_rows(g), xp.empty(tokens.shape, x.dtype)

        def backward_part(i: int) -> Array:
            (delta,) = gelu_backwards[i](gather_dot(g[parts[i]], w_out, rows[parts[i]]))
            gather_sum(delta, w_in, rows[parts[i]], out=dx[parts[i]])
            return delta

        delta = xp.concatenate(parallel_map(backward_part, range(len(parts))))
        dw_in, dw_out = scatter_sum(delta, tokens, rows, K * N), scatter_sum(active, g, rows, K * N)
        ones = xp.ones((len(g), 1), g.dtype)
        dbias = None if bias is None else scatter_sum(delta, ones, rows, K * N)[:, 0]
        return dx.reshape(x.shape), dw_in, dw_out, dbias

    paths = (*x.shape[:-1], K, D)
    nodes = rows.reshape(paths) - N * xp.arange(K)[:, None]
    return y.reshape(x.shape), backward, nodes, logits.reshape(paths)


def route(
    xp: ArrayModule, x: Array, w_in: Array, bias: Array | None, K: int, D: int
) -> tuple[Array, Array]:
    """The weight rows that each token visits, and the logits there: both (tokens, K D)."""
    N = 2**D - 1
    # Near the root a level has so few nodes that one matrix product over all of them is fastest.
    top_levels = min(D, dense_advantage(x).bit_length())
    top_nodes = 2**top_levels - 1
    top = x @ as_rows(w_in.reshape(K, N, x.shape[1])[:, :top_nodes]).T
    top_roots, roots = top_nodes * xp.arange(len(x) * K).reshape(len(x), K), N * xp.arange(K)

    rows, logits = xp.empty((len(x), K, D), xp.int64), xp.empty((len(x), K, D), x.dtype)
    node = xp.zeros((len(x), K), xp.int64)
    for level in range(D):
        row = roots + node
        logit = top.take(top_roots + node) if level < top_levels else gather_dot(x, w_in, row)
        if bias is not None:
            logit += bias[row]
        rows[:, :, level], logits[:, :, level] = row, logit
        node = 2 * node + 1 + (logit.real > 0)
    return rows.reshape(len(x), K * D), logits.reshape(len(x), K * D)


def _tree_size(x: Array, w_in: Array, w_out: Array, bias: Array, trees: int) -> tuple[int, int]:
    """The nodes and the levels of one tree."""
    if w_in.ndim != 2 or w_out.shape != w_in.shape or x.shape[-1:] != w_in.shape[1:]:
        raise ValueError(
            "trees need x (..., width), and w_in and w_out both (nodes, width), "
            f"not {x.shape}, {w_in.shape} and {w_out.shape}"
        )
    if bias is not None and bias.shape != w_in.shape[:1]:
        raise ValueError(f"the bias must have shape {w_in.shape[:1]}, not {bias.shape}")
    depth = int(len(w_in) // max(trees, 1)).bit_length()
    if depth < 1 or trees * (2**depth - 1) != len(w_in):
        raise ValueError(f"{len(w_in)} weight rows are not {trees} trees of 2**depth - 1 nodes")
    return 2**depth - 1, depth
