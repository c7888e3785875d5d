"""Fitting trees to the dense feedforward layers of a trained model.

Gradients cannot tell a tree where to split, since the branching has none. So the trees are grown
from the root, each on what the earlier ones left unexplained. On the host, in float32.
"""

from collections.abc import Sequence

import numpy as np

from .. import ops
from ..autograd import Tensor, no_grad
from ..backend import Array, gather_dot, gather_sum, generator, parallel_map, pieces, scatter_sum
from ..models import UltraFastBERT
from ..training import progress_bar
from .reader import altered

# The standard deviation of a node's logit. So near 0, gelu(λ) ≈ λ/2 + 0.4 λ²: the node also serves
# the tokens that turn left there, which a large logit would silence.
SPREAD = 0.3
RIDGE = 10 * SPREAD**2  # keeps a node that few tokens visit from learning them by heart
SAMPLE = 2000  # tokens that choose a node's direction


def grow(x: Array, y: Array, weight: Array, K: int, D: int) -> tuple[Array, Array, Array]:
    """w_in, w_out and bias of K trees of depth D with small Σ_t weight[t] ‖trees(x[t]) − y[t]‖²."""
    N, rest = 2**D - 1, y.copy()
    w_in, w_out = np.zeros((2, K * N, x.shape[1]), x.dtype)
    bias, visits = np.zeros(K * N, x.dtype), []
    shuffled, start = generator().permutation(len(x)), generator().standard_normal(SAMPLE, x.dtype)

    def split(job: tuple[int, Array]) -> None:
        row, tokens = job[0], job[1][:SAMPLE]
        w_in[row], bias[row] = direction(x[tokens], rest[tokens], weight[tokens], start)

    def take_away(part: slice) -> None:
        rest[part] -= gather_sum(np, active[part], w_out, rows[part])

    for root in range(0, K * N, N):
        rows = np.full((len(x), 1), root)
        for _ in range(D):
            order = shuffled[np.argsort(rows[shuffled, 0], kind="stable")]
            level, firsts = np.unique(rows[order, 0], return_index=True)
            parallel_map(split, list(zip(level, np.split(order, firsts[1:]))))
            logits = gather_dot(np, x, w_in, rows) + bias[rows]
            active = ops.gelu(logits).numpy()
            sums = scatter_sum(np, active * weight[:, None], rest, rows, K * N)[level]
            w_out[level] = sums / energy(active, rows, weight, K * N)[level]
            parallel_map(take_away, pieces(x))
            visits.append((rows, active))
            rows = 2 * rows - root + 1 + (logits > 0)
    rows, active = map(np.hstack, zip(*visits))
    return w_in, w_out + least_squares(active, rows, rest, weight, w_out), bias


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


def energy(active: Array, rows: Array, weight: Array, nodes: int) -> Array:
    """The diagonal of the matrix in `least_squares`, as a column."""
    squares = np.bincount(rows.ravel(), (weight[:, None] * active**2).ravel(), nodes)
    return (squares[:, None] + RIDGE).astype(active.dtype)


def least_squares(active: Array, rows: Array, rest: Array, weight: Array, w_out: Array) -> Array:
    """The change d to all of w_out at once that best explains the `rest`, for these paths.

    With S the sparse (tokens, nodes) matrix of activations and W the weights, a few steps of
    conjugate gradients solve (SᵀWS + RIDGE) d = SᵀW rest − RIDGE w_out.
    """
    weighted, nodes = active * weight[:, None], len(w_out)
    diagonal, change = energy(active, rows, weight, nodes), np.zeros_like(w_out)
    r = scatter_sum(np, weighted, rest, rows, nodes) - RIDGE * w_out
    step, size = np.zeros_like(r), 1.0
    for _ in range(6):
        size, before = float(np.vdot(r, r / diagonal)) + 1e-30, size
        step = r / diagonal + size / before * step
        effect = (
            scatter_sum(np, weighted, gather_sum(np, active, step, rows), rows, nodes)
            + RIDGE * step
        )
        length = size / (float(np.vdot(step, effect)) + 1e-30)
        change += length * step
        r -= length * effect
    return change


@no_grad()
def fit_trees(
    dense: UltraFastBERT, batches: Sequence[Sequence[Array]], trees: int, depth: int
) -> UltraFastBERT:
    """A copy of `dense` with trees, which follows it on these batches of (ids, mask).

    Layer by layer, the trees read the copy's own states and aim at the dense model's, so that they
    also mend what the layers below got wrong.
    """
    if min(trees, depth) < 1 or not dense.config.trees:
        raise ValueError("fitting takes at least 1x1 trees, and a model with feedforward layers")
    model = altered(dense.eval(), trees=trees, depth=depth)
    masks, classic = [batch[1] for batch in batches], dense.config.classic
    theirs = [dense.embed(batch[0]) for batch in batches]
    ours = list(theirs)

    def real(states: Sequence[Tensor]) -> Array:
        return np.concatenate([x.numpy()[mask] for x, mask in zip(states, masks)])

    def attend(i: int) -> None:
        x = old.attended(theirs[i], masks[i])
        theirs[i], ours[i] = x + old.feedforward(x), new.attended(ours[i], masks[i])

    def finish(i: int) -> None:
        ours[i] = ours[i] * scale + shift
        theirs[i], ours[i] = after(theirs[i]), after(ours[i] + new.feedforward(ours[i]))

    for layer in progress_bar("fitting trees", iterable=range(len(model.layers))):
        old, new = dense.layers[layer], model.layers[layer]
        parallel_map(attend, range(len(masks)))
        x, y = real(ours), real(theirs)
        weight = 1 / y.var(axis=1)  # the next norm divides each token's error by its spread
        weight /= weight.mean()
        if classic:  # norm1 can scale each channel at no cost, and the biases can shift it
            x_mean, y_mean = weight @ x / len(x), weight @ y / len(x)
            x -= x_mean
            y -= y_mean
            scale = np.einsum("t,th,th->h", weight, x, y) / np.einsum("t,th,th->h", weight, x, x)
            scale = scale.clip(0.1, 10)
            y -= scale * x
            w_in, w_out, bias = grow(x, y, weight, trees, depth)
            w_in, shift, after = w_in / scale, -scale * x_mean, new.norm2
            new.norm1.weight.data = scale * new.norm1.weight.numpy()
            new.norm1.bias.data = scale * new.norm1.bias.numpy() + shift
            new.ffn_bias.data = y_mean
        else:
            w_in, w_out, bias = grow(new.norm2(x).numpy(), y - x, weight, trees, depth)
            scale, shift, after = 1, 0, lambda x: x
        new.ffn.w_in.data, new.ffn.w_out.data, new.ffn.bias.data = w_in, w_out, bias
        parallel_map(finish, range(len(masks)))
    return model
