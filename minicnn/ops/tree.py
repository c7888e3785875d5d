"""Fast feedforward trees (Belcak and Wattenhofer 2023): N units at the cost of log N.

Depth counts levels, so a tree of depth D has N = 2^D − 1 nodes. The paper's "1x11" is one tree
of depth 12. Nodes are numbered level by level from the root, 0, and node n of tree k owns row
k N + n of the weights.
"""

from typing import Any

from ..autograd import Backward, Tensor, op, raw
from ..backend import Array, ArrayModule, Floats, gather_dot, gather_sum, scatter_sum, tunable
from .activations import gelu
from .dense import as_rows, linear


@tunable
def route(
    xp: ArrayModule, x: Array, w_in: Array, bias: Array, K: int, D: int
) -> tuple[Array, Array]:
    """The rows that each token of x (tokens, H) visits, and the logits there: (tokens, K D)."""
    roots, node = (2**D - 1) * xp.arange(K), xp.zeros((len(x), K), xp.int64)
    rows, logits = [], []
    for _ in range(D):
        row = roots + node
        logit = gather_dot(xp, x, w_in, row) + bias[row]
        node = 2 * node + 1 + (logit.real > 0)
        rows.append(row)
        logits.append(logit)
    return xp.stack(rows, 2).reshape(len(x), K * D), xp.stack(logits, 2).reshape(len(x), K * D)


@op
def hard_tree(
    xp: ArrayModule, x: Floats, w_in: Floats, w_out: Floats, bias: Floats = None, *, trees: int = 1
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
    bias = xp.zeros(len(w_in), x.dtype) if bias is None else bias
    rows, logits = route(xp, tokens, w_in, bias, K, D)
    active, gelu_backward = raw(gelu)(xp, logits)
    y = gather_sum(xp, active, w_out, rows)

    def backward(g: Array) -> tuple[Array, Array, Array, Array]:
        g = as_rows(g)
        (delta,) = gelu_backward(gather_dot(xp, g, w_out, rows))
        dx = gather_sum(xp, delta, w_in, rows)
        dw_in = scatter_sum(xp, delta, tokens, rows, len(w_in))
        dbias = scatter_sum(xp, delta, xp.ones_like(g[:, :1]), rows, len(w_in))
        dw_out = scatter_sum(xp, active, g, rows, len(w_out))
        return dx.reshape(x.shape), dw_in, dw_out, dbias[:, 0]

    paths = (*x.shape[:-1], K, D)
    return y.reshape(x.shape), backward, rows.reshape(paths), logits.reshape(paths)


def fast_feedforward(x: Any, w_in: Any, w_out: Any, bias: Any = None, trees: int = 1) -> Tensor:
    """The output of `hard_tree`, without its routes. At depth 1 that is a dense layer."""
    if len(w_in) != trees or w_in.shape != w_out.shape or trees < 1:
        return hard_tree(x, w_in, w_out, bias, trees=trees)[0]
    return (gelu(linear(x, w_in, bias)).reshape(-1, trees) @ w_out).reshape(x.shape)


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
