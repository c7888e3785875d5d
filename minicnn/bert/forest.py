"""Fitting one layer of trees to inputs x and outputs y, each row with a weight. On the host.

Gradients cannot tell a tree where to split, since the branching has none. So the trees are first
grown from the root, each node on what the earlier ones left unexplained.
"""

import numpy as np

from .. import accel, nn, ops
from ..autograd import grad, tensor
from ..backend import Array, gather_dot, gather_sum, generator, parallel_map, pieces, scatter_sum

# The standard deviation of a node's logit. So near 0, gelu(λ) ≈ λ/2 + 0.4 λ²: the node also serves
# the tokens that turn left there, which a large logit would silence.
SPREAD = 0.3
RIDGE = 30 * SPREAD**2  # keeps a node that few tokens visit from learning them by heart
SAMPLE = 2000  # tokens that choose a node's direction
VISITS = 1 << 22  # of tokens to nodes, in growing

Forest = tuple[Array, Array, Array]  # w_in, w_out and bias


def fit_forest(x: Array, y: Array, weight: Array, K: int, D: int) -> Forest:
    """K trees of depth D with a small Σ_t weight[t] ‖trees(x[t]) − y[t]‖²."""
    some = generator().permutation(len(x))[: VISITS // (K * D) + SAMPLE]
    return polish(grow(x[some], y[some], weight[some], K, D), x, y, weight, K)


def grow(x: Array, y: Array, weight: Array, K: int, D: int) -> Forest:
    N, rest, start = 2**D - 1, y.copy(), generator().standard_normal(SAMPLE, x.dtype)
    (w_in, w_out), bias = np.zeros((2, K * N, x.shape[1]), x.dtype), np.zeros(K * N, x.dtype)

    def split(job: tuple[int, Array]) -> None:
        row, tokens = job[0], job[1][:SAMPLE]
        w_in[row], bias[row] = direction(x[tokens], rest[tokens], weight[tokens], start)

    def take_away(part: slice) -> None:
        rest[part] -= gather_sum(np, active[part], w_out, rows[part])

    for root in range(0, K * N, N):
        rows = np.full((len(x), 1), root)
        for _ in range(D):
            order = np.argsort(rows[:, 0], kind="stable")
            level, firsts = np.unique(rows[order, 0], return_index=True)
            parallel_map(split, list(zip(level, np.split(order, firsts[1:]))))
            logits = gather_dot(np, x, w_in, rows) + bias[rows]
            active = ops.gelu(logits).numpy()
            # Each node's output weights, by least squares over the tokens that visit it.
            sums = scatter_sum(np, active * weight[:, None], rest, rows - root, N)
            squares = np.bincount(rows[:, 0], weight * active[:, 0] ** 2)
            w_out[level] = sums[level - root] / (squares[level, None] + RIDGE)
            parallel_map(take_away, pieces(x))
            rows = 2 * rows - root + 1 + (logits > 0)
    return w_in, w_out, bias


def direction(x: Array, y: Array, weight: Array, start: Array) -> tuple[Array, Array]:
    """w and b such that λ = w · x + b has mean 0 and covaries most with y, by power iteration."""
    weight, logits = weight / weight.sum(), start[: len(x)]
    mean = weight @ x
    x = x - mean
    for _ in range(3):
        w = (weight * (y @ ((weight * logits) @ y))) @ x
        logits = x @ w
        scale = SPREAD / (np.sqrt(weight @ logits**2) + 1e-20)
        w, logits = w * scale, logits * scale
    if abs(w).max() * abs(mean).max() > 1e3:  # the tokens are alike but for rounding
        w = 0 * w
    w = -w if weight @ logits**3 < 0 else w  # the long tail goes where GELU is steep
    return w, -mean @ w


@accel.sustained()
def polish(forest: Forest, x: Array, y: Array, weight: Array, K: int) -> Forest:
    """Two passes of Adam over all nodes at once, at rates that suit the sizes of x and y."""
    w_in, w_out, bias = parameters = [tensor(w, requires_grad=True) for w in forest]
    x_length, y_size = np.sqrt([np.vdot(x, x) / len(x), np.vdot(y, y) / y.size])
    rates = 0.02 / (x_length + 1e-6), 1.5e-3 * y_size, 0.01
    optimizers = [nn.Adam([p], betas=(0.9, 0.99)) for p in parameters]
    order = np.concatenate([generator().permutation(len(x)) for _ in range(2)])
    batches = np.array_split(order, min(250, 1 + len(order) // 256))
    for step, some in enumerate(batches, 1):
        found = ops.fast_feedforward(x[some], w_in, w_out, bias, K)
        gradients = grad(found, parameters, (found.data - y[some]) * weight[some, None])
        for p, gradient, optimizer, rate in zip(parameters, gradients, optimizers, rates):
            p.grad, optimizer.lr = gradient, rate * nn.warmup_then_linear(step, 10, len(batches))
            optimizer.step()
    return w_in.data, w_out.data, bias.data
