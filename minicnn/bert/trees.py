"""Replacing the dense feedforward layers of a classifier with trees that are fitted to them."""

from collections.abc import Sequence

import numpy as np

from ..autograd import Tensor, grad, no_grad
from ..backend import Array, parallel_map, using_device
from ..models.ultrafastbert import Block
from ..training import progress_bar
from .classifier import Classifier
from .forest import fit_forest

Inputs = Sequence[tuple[Array, Array]]  # batches of ids and masks


@using_device("cpu")
def fit_trees(dense: Classifier, batches: Inputs, trees: int, depth: int) -> Classifier:
    """A copy of `dense`, which must be on the CPU, with trees that follow it on these batches.

    Layer by layer, the trees read the copy's own states and aim at the dense model's, so that they
    also mend what the layers below got wrong.
    """
    model = dense.eval().altered(trees=trees, depth=depth)
    masks, metrics = [mask for _, mask in batches], what_matters(dense, batches[:8])
    with no_grad():
        theirs = [dense.bert.embed(ids) for ids, _ in batches]
    ours = list(theirs)

    def real(states: Sequence[Tensor]) -> Array:
        return np.concatenate([x.numpy()[mask] for x, mask in zip(states, masks)])

    @no_grad()
    def attend(i: int) -> None:
        x = old.attended(theirs[i], masks[i])
        theirs[i], ours[i] = x + old.feedforward(x), new.attended(ours[i], masks[i])

    @no_grad()
    def finish(i: int) -> None:
        x = ours[i] * scale + shift
        ours[i] = x + new.feedforward(x)
        if new.config.classic:
            theirs[i], ours[i] = old.norm2(theirs[i]), new.norm2(ours[i])

    for layer in progress_bar("fitting trees", iterable=range(len(metrics))):
        old, new = dense.bert.layers[layer], model.bert.layers[layer]
        parallel_map(attend, range(len(masks)))
        scale, shift = fit_block(new, real(ours), real(theirs), metrics[layer])
        parallel_map(finish, range(len(masks)))
    return model


def what_matters(model: Classifier, batches: Inputs) -> Array:
    """For each layer a matrix M, by which an error e in its output costs e M eᵀ.

    Most of M is the mean of g gᵀ, where g is the direction in which a token's state moves the
    logits most. Errors in other directions hardly change a label.
    """

    def of_batch(i: int) -> Array:
        (ids, mask), found = batches[i], []
        states = model.bert.states(ids, mask)
        logits = model.judge(states[-1], mask)
        mix = np.random.default_rng(i).normal(size=logits.shape)
        gradients = grad(logits, states, mix - mix.mean(axis=1, keepdims=True))
        for layer, g in zip(model.bert.layers, gradients):
            g = np.asarray(g)[mask] * (layer.norm2.weight.numpy() if layer.config.classic else 1)
            g /= np.linalg.norm(g, axis=1, keepdims=True) + 1e-30
            found.append(g.T @ g)
        return np.array(found)

    total = np.sum(parallel_map(of_batch, range(len(batches))), axis=0)
    sizes = total.diagonal(axis1=1, axis2=2).mean(axis=1)[:, None, None]
    return np.eye(total.shape[1], dtype=total.dtype) + 6 * total / (sizes + 1e-30)


def fit_block(block: Block, x: Array, y: Array, metric: Array) -> tuple[Array, Array]:
    """Set its weights so that x + feedforward(x) is near y. It uses up x and y.

    A classic block's norm1 can scale and shift each channel of x at no cost. Returns how it does.
    """
    weight = 1 / y.var(axis=1)  # the next norm divides each token's error by its spread
    weight /= weight.mean()
    scale, shift = np.ones_like(x[0]), np.zeros_like(x[0])
    if block.ffn_bias is None:
        y -= x
        x = block.norm2(x).numpy()
    else:
        x_mean, y_mean = weight @ x / len(x), weight @ y / len(x)
        x -= x_mean
        y -= y_mean
        xy, xx = (np.einsum("t,th,th->h", weight, x, other) for other in (y, x))
        scale = (xy / (xx + 1e-20)).clip(0.1, 10)
        y -= scale * x
        shift, norm, block.ffn_bias.data = -scale * x_mean, block.norm1, y_mean
        norm.weight.data, norm.bias.data = scale * norm.weight.data, scale * norm.bias.data + shift
    stretch, ffn = np.linalg.cholesky(metric), block.ffn  # ‖e stretch‖² = e metric eᵀ
    w_in, w_out, ffn.bias.data = fit_forest(x, y @ stretch, weight, ffn.trees, ffn.depth)
    ffn.w_in.data, ffn.w_out.data = w_in / scale, w_out @ np.linalg.inv(stretch)
    return scale, shift
