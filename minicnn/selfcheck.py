"""A case for every built-in op and model. `minicnn check` runs them, and so do the tests."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import ops
from .autograd import primitives
from .backend import Array, default_device, seeded
from .checks import Report, check_causal, check_padding, gradcheck
from .models import ConvS2S, UltraFastBERT
from .text import PAD

Case = tuple[Any, ...]  # a function, then its inputs


class Draw:
    """Random sizes and arrays. The tests let Hypothesis choose the sizes instead."""

    def __init__(self, seed: int, size: Callable[[int, int], int] | None = None) -> None:
        self.rng = np.random.default_rng(seed)
        self.size = size or (
            lambda low, high: int(self.rng.integers(max(low, high // 2), high + 1))
        )

    def __call__(self, *shape: int) -> Array:
        return self.rng.normal(size=shape)

    def shape(self, least_axes: int = 0) -> list[int]:
        return [self.size(1, 4) for _ in range(self.size(least_axes, 3))]

    def any(self, least_axes: int = 0) -> Array:
        return self(*self.shape(least_axes))

    def broadcastable(self) -> list[Array]:
        shape = self.shape()
        other = [n if self.size(0, 1) else 1 for n in shape][self.size(0, len(shape)) :]
        return [self(*shape), self(*other)][:: 1 if self.size(0, 1) else -1]

    def ids(self, count: int, *shape: int) -> Array:
        return self.rng.integers(count, size=shape)

    def lengths(self, batch: int, time: int) -> Array:
        """The first sentence is always padded."""
        return np.r_[self.size(1, time - 1), 1 + self.ids(time, batch - 1)]


def real(lengths: Array, time: int) -> Array:
    return np.arange(time) < lengths[:, None]


def op_cases(d: Draw) -> dict[str, Case]:
    """A gradient check for each op, by the op's name."""
    B, T, S, C, out = d.size(1, 3), d.size(1, 6), d.size(2, 6), d.size(1, 5), d.size(1, 4)
    k, K, D, keep = d.size(1, 5), d.size(1, 3), d.size(1, 7), bool(d.size(0, 1))
    x, pair, some, mask = d(B, S, C), d.broadcastable(), d.any(), real(d.lengths(B, S), S)
    kernel, axis, nodes = (d(k, C, 2 * out), d(2 * out)), d.size(-3, 2), K * (2**D - 1)
    left, right = [(C,), (T, C), (B, T, C)][d.size(0, 2)], [(C,), (C, S), (1, C, S)][d.size(0, 2)]
    picks, targets, kept = d.ids(S, 2, 4), d.ids(C + 1, B, S), x > 0
    positive, links = abs(pair[0]) + 0.1, d(B, K, S, S) > 0
    return {
        "add": (ops.add, *pair),
        "subtract": (ops.subtract, *pair),
        "multiply": (ops.multiply, *pair),
        "shift": (lambda x: 2 + x, some),
        "scale": (lambda x: x * -1.5, some),
        "divide": (ops.divide, *pair),
        "power": (ops.power, positive, pair[1]),
        "matmul": (ops.matmul, d(*left), d(*right)),
        "exp": (ops.exp, some),
        "log": (ops.log, positive),
        "tanh": (ops.tanh, some),
        "relu": (ops.relu, some),
        "absolute": (ops.absolute, some),
        "sum": (lambda x: x.sum(axis, keep), x),
        "max": (lambda x: x.max(axis, keep), x),
        "reshape": (lambda x: x.reshape(C, -1), x),
        "transpose": (lambda x: x.transpose(1, -1, 0), x),
        "index": (lambda x: (x[:, picks], x[::-1, 1]), x),
        "transfer": (lambda x: primitives.transfer(x, device=default_device()), some),
        "residual": (ops.residual, *pair),
        "where": (ops.where, pair[0] > 0, *pair),
        "join": (lambda *parts: ops.concatenate(parts, -2), x, d(B, T, C), d(B, 1, C)),
        "scale_gradient": (lambda x: ops.scale_gradient(x, factor=1.0), some),
        "sigmoid": (ops.sigmoid, some),
        "gelu": (ops.gelu, some),
        "glu": (ops.glu, d(B, T, 2 * C)),
        "softmax": (lambda x: ops.softmax(x, axis=axis), x),
        "log_softmax": (lambda x: ops.log_softmax(x, axis=axis), x),
        "masked_dropout": (lambda x: ops.activations.masked_dropout(x, kept, p=0.3), x),
        "linear": (ops.linear, x, d(out, C), d(out) if keep else None),
        "lookup": (ops.embedding, d(S, C), picks),
        "weight_norm": (ops.weight_norm, d(k, C + 1, out), d(1, 1, out)),
        "layer_norm": (ops.layer_norm, d(B, T, C + 2), d(C + 2), d(C + 2)),
        "self_attention": (
            lambda u: ops.self_attention(u, mask, links if keep else None, heads=K, p=0.3),
            d(B, S, 3 * K * C),
        ),
        "smoothed_cross_entropy": (
            lambda logits: ops.cross_entropy(logits, targets, 0.2 * keep, ignore=0),
            d(B, S, C + 1),
        ),
        "glu_conv": (ops.glu_conv, x, *kernel, mask),
        "causal_conv": (ops.causal_conv, x, *kernel, d(B, k - 1, C) if keep else None),
        "conv_attention": (ops.conv_attention, d(B, T, C), d(B, T, C), x, d(B, S, C), mask),
        "hard_tree": (
            lambda *arrays: ops.hard_tree(*arrays, trees=K),
            *(x, d(nodes, C), d(nodes, C), d(nodes) if keep else None),
        ),
    }


def model_and_mask_cases(d: Draw) -> dict[tuple[str, Callable[..., Report]], Case]:
    """By what is checked and by which check."""
    B, T, C, k = d.size(1, 3), d.size(2, 6), d.size(2, 5), d.size(1, 5)
    x, w, b, query, lengths = d(B, T, C), d(k, C, 4), d(4), d(B, T + 3, C), d.lengths(B, T)
    src, prev = 2 + d.ids(7, B, T), 2 + d.ids(7, B, T + 2)
    layers, trees = ((C, k), (C + 1, 2)), (d.size(1, 2), d.size(1, 3))
    with seeded(int(d.ids(2**31))):
        shape = {"encoder_layers": layers, "decoder_layers": layers, "trees": trees}
        convs2s = ConvS2S(9, 9, embed_dim=C, max_source_length=9, max_target_length=9, **shape)
        bert = UltraFastBERT(9, 4 * C, 2, heads=2, trees=trees[0], depth=trees[1])
    # Zero biases and padding rows could hide a leak.
    for parameter in convs2s.parameters() + bert.parameters():
        parameter.data = parameter.numpy() + 0.1 * d(*parameter.shape)

    def padded(ids: Array, lengths: Array) -> Array:
        return np.where(real(lengths, ids.shape[1]), ids, PAD)

    def attend(z: Any, lengths: Array) -> Any:
        return ops.conv_attention(query, query, z, 2 * z, real(lengths, z.shape[1]))

    def convolve(x: Any, lengths: Array) -> Any:
        return ops.glu_conv(x, w, b, real(lengths, x.shape[1]))

    return {
        ("causal_conv", check_causal): (lambda x: ops.causal_conv(x, w, b), x),
        ("glu_conv", check_padding): (convolve, x, lengths),
        ("conv_attention", check_padding): (attend, x, lengths),
        ("ConvS2S", gradcheck): (lambda: convs2s.train()(padded(src, lengths), prev),),
        ("ConvS2S", check_causal): (lambda prev: convs2s.eval()(src, prev), prev),
        ("ConvS2S", check_padding): (lambda *ids: convs2s.eval()(padded(*ids), prev), src, lengths),
        ("UltraFastBERT", gradcheck): (lambda: bert.train().loss(src, src, real(lengths, T)),),
        ("UltraFastBERT", check_padding): (
            lambda ids, lengths: bert.eval()(ids, real(lengths, ids.shape[1])),
            *(src, lengths),
        ),
    }


def run_all(seed: int = 0) -> Iterator[tuple[str, str, Report]]:
    """(what was checked, by which check, the report), on the default device."""
    cases = {(name, gradcheck): case for name, case in op_cases(Draw(seed)).items()}
    for (name, check), case in (cases | model_and_mask_cases(Draw(seed))).items():
        yield name, check.__name__, check(*case)
