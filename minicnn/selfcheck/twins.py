"""Work that is large enough for each twin to be chosen, in the float32 that training uses."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import nn, ops
from ..accel.parity import TOLERANCE, largest_gap
from ..autograd import Tensor, grad, no_grad, tensor
from ..backend import Array, array_module, default_device, generator
from ..backend.ranking import best_continuations
from ..checks import Report
from ..checks.draws import Draw
from ..models import ConvS2S
from ..seq2seq import train_step
from ..text import Batch
from .cases import heavy_op_cases

Work = Callable[[], list[Array]]


def check_twins(work: Work) -> Report:
    gap = largest_gap(work)
    summary = f"the twins differ from the plain formulas by {gap:.0e}"
    return Report("pass" if gap <= TOLERANCE else "fail", summary, error=gap)


def twin_cases(d: Draw) -> dict[str, Work]:
    """A GPU chooses its twins at any size, so it gets small cases."""
    on_cpu = default_device() == "cpu"
    B, T, C = (d.size(24, 27), d.size(73, 80), d.size(80, 90)) if on_cpu else (2, d.size(3, 6), 37)
    cases = heavy_op_cases(d, B, T, C)
    for name, K, D in ("deep trees", d.size(1, 2), 8), ("shallow trees", d.size(4, 9), 2):
        x, w_in, w_out = d(B * T, C), d(K * (2**D - 1), C), d(K * (2**D - 1), C)
        exact = (np.round(4 * array) / 16 for array in (x, w_in))  # rounding then turns no token
        cases[name] = functools.partial(ops.hard_tree, trees=K), *exact, w_out
    cases["few numbers"] = lambda x: ops.sigmoid(x) + ops.gelu(x), d(1600)
    cases["long products"] = (
        lambda x, w: x @ w + ops.linear(x, w[None])[:, 0] + ops.einsum("ij,j", x, w),
        *(d(17_000 if on_cpu else 3, 2), d(2)),
    )
    cases["many logits"] = ops.log_softmax, d(B * 12, 4000 if on_cpu else 9)
    cases["many lookups"] = ops.embedding, d(5, 2), d.ids(5, 17_000)

    work: dict[str, Work] = {
        name: functools.partial(both_passes, *case) for name, case in cases.items()
    }
    weights = d(3, 3, 720_000 if on_cpu else 50)
    for optimizer in nn.Adam, nn.Nesterov:
        work[optimizer.__name__] = functools.partial(two_updates, optimizer, weights)
    work["training steps"] = functools.partial(training_steps, 4 + d.ids(5, 3, 2, 3, d.size(2, 6)))
    work["ranking"] = functools.partial(ranking, d(2, 3, d.size(1100, 1600)), d(2, 3))
    return work


def ranking(logits: Array, totals: Array) -> list[Array]:
    x = single(logits).data
    endings, scores, places = best_continuations(array_module(x), x, totals, 3)
    return [endings, np.sort(scores), np.sort(places)]


def single(x: Any) -> Any:
    is_float = isinstance(x, np.ndarray) and x.dtype.kind == "f"
    return tensor(x, requires_grad=True, dtype=np.float32) if is_float else x


def both_passes(f: Callable[..., Any], *arrays: Any) -> list[Array]:
    inputs = list(map(single, arrays))
    y, *extras = result if isinstance(result := f(*inputs), tuple) else [result]
    g = generator().standard_normal(y.shape, np.float32)
    return [y.data, *extras, *grad(y, [x for x in inputs if isinstance(x, Tensor)], g)]


def two_updates(make: Any, arrays: Array) -> list[Array]:
    parameters = [single(x / 100) for x in arrays[0]]
    optimizer = make(parameters, lr=0.5, clip_norm=3, weight_decay=0.1)
    for gradients in arrays[1:]:
        for p, g in zip(parameters, gradients):
            p.grad = single(g).data
        optimizer.step()
    return [x for p in parameters for x in (p.data, *optimizer.buffers[p])]


def training_steps(batches: Array) -> list[Array]:
    layers = {"encoder_layers": ((6, 3),), "decoder_layers": ((6, 3),), "trees": (2, 2)}
    model = ConvS2S(9, 9, embed_dim=6, max_source_length=6, max_target_length=6, **layers)
    optimizer = nn.SGD(model.parameters(), lr=0.1)
    losses = [train_step(model, optimizer, Batch(*ids), 0.1) for ids in batches]
    with no_grad():
        return [np.array(losses), *(model.eval()(*ids).data for ids in batches)]
