"""Fast feedforward trees (Belcak and Wattenhofer 2023): N units at the cost of log N.

Depth counts levels, so a tree of depth D has N = 2^D − 1 nodes. The paper's "1x11" is one tree
of depth 12. Nodes are numbered level by level from the root, 0, and node n of tree k owns row
k N + n of the weights.
"""

import functools
from typing import Any

from ..autograd import Backward, Tensor, is_recording, op, raw
from ..backend import (
    Array,
    ArrayModule,
    by_tokens,
    dense_advantage,
    gather_dot,
    gather_sum,
    parallel_map,
    pieces,
    scatter_sum,
)
from .activations import gelu
from .combine import concatenate
from .dense import as_rows, linear


def fast_feedforward(x: Any, w_in: Any, w_out: Any, bias: Any = None, trees: int = 1) -> Tensor:
    """The output of `hard_tree`, without its routes."""
    if len(w_in) != trees or w_in.shape != w_out.shape or trees < 1:
        return hard_tree(x, w_in, w_out, bias, trees=trees)[0]

    def dense(x: Any) -> Tensor:  # at depth 1 there is nothing to route
        return linear(gelu(linear(x, w_in, bias)), w_out.T)

    wanted = is_recording() and any(
        getattr(a, "requires_grad", False) for a in (x, w_in, w_out, bias)
    )
    if wanted or x.size * trees < 1 << 30:
        return dense(x)
    # With no backward pass to come, the hidden units need never leave the cache.
    tokens = x.reshape(-1, x.shape[-1])
    parts = pieces(tokens.data if isinstance(tokens, Tensor) else tokens, 3 << 19)
    return concatenate(parallel_map(lambda part: dense(tokens[part]), parts)).reshape(x.shape)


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

    Returns y (..., H), and the visited rows i and their logits λ, both (..., K, D).

    Unless some λ is exactly 0, a small change moves no token to another path. So the branching
    has no gradient, and what is left is a dense layer of the K D visited units. For each visit,

        δ = (g · w_out[i]) gelu'(λ)
        dx += δ w_in[i]        dw_in[i] += δ x        dbias[i] += δ        dw_out[i] += gelu(λ) g

    and a node that no token visited gets nothing.
    """
    K, D, tokens = trees, _depth(x, w_in, w_out, bias, trees), as_rows(x)
    tokens, w_in, w_out = map(xp.ascontiguousarray, (tokens, w_in, w_out))  # rows are read whole
    rows, logits = (xp.empty((len(tokens), K, D), dtype) for dtype in (xp.int64, x.dtype))
    by_tokens(functools.partial(route, xp, w_in, bias), tokens, rows, logits)
    visited = rows.reshape(len(tokens), K * D)
    active, gelu_backward = raw(gelu)(xp, logits.reshape(visited.shape))
    y = gather_sum(active, w_out, visited)

    def backward(g: Array) -> tuple[Array, Array, Array, Array]:
        g = as_rows(g)
        (delta,) = gelu_backward(gather_dot(g, w_out, visited))
        dx = gather_sum(delta, w_in, visited)
        dw_in = scatter_sum(delta, tokens, visited, len(w_in))
        dbias = scatter_sum(delta, xp.ones_like(g[:, :1]), visited, len(w_in))
        dw_out = scatter_sum(active, g, visited, len(w_out))
        return dx.reshape(x.shape), dw_in, dw_out, dbias[:, 0]

    paths = (*x.shape[:-1], K, D)
    return y.reshape(x.shape), backward, rows.reshape(paths), logits.reshape(paths)


def route(
    xp: ArrayModule, w_in: Array, bias: Array | None, x: Array, rows: Array, logits: Array
) -> None:
    """Fill in the rows that each token visits, and the logits there: both (tokens, K, D)."""
    tokens, K, D = rows.shape
    N, top_levels = 2**D - 1, _top_levels(x, K, D)
    roots = xp.arange(0, K * N, N)
    if top_nodes := 2**top_levels - 1:
        top = x @ as_rows(w_in.reshape(K, N, x.shape[1])[:, :top_nodes]).T
        row_to_top = top_nodes * xp.arange(tokens * K).reshape(tokens, K) - roots

    row = xp.zeros((tokens, K), xp.int64) + roots
    shift = 1 - row  # node n has the children 2n + 1 and 2n + 2, and row = root + n
    for level in range(D):
        logit = top.take(row + row_to_top) if level < top_levels else gather_dot(x, w_in, row)
        if bias is not None:
            logit += bias.take(row)
        rows[:, :, level], logits[:, :, level] = row, logit
        row += row + shift
        row += logit.real > 0


def _top_levels(x: Array, K: int, D: int) -> int:
    """Near the root there are so few nodes that one matrix product over all of them can be best."""
    advantage = min(dense_advantage(x), len(x) // 4)
    levels = min(D, advantage.bit_length())  # those with at most `advantage` nodes in a tree
    return levels if K * (levels * advantage - 2**levels) > 32 else 0  # 32: its fixed cost


def _depth(x: Array, w_in: Array, w_out: Array, bias: Array, trees: int) -> int:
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
    return depth
