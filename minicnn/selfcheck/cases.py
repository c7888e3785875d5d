"""A case for every built-in op and model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import ops
from ..backend import Array, default_device, seeded
from ..checks import Report, check_causal, check_padding, gradcheck
from ..checks.draws import Draw, real
from ..ids import PAD
from ..models import ConvS2S, UltraFastBERT
from ..seq2seq.consistency import disagreement

Case = tuple[Any, ...]  # a function, then its inputs


def op_cases(d: Draw) -> dict[str, Case]:
    """A gradient check for each op, and for each function made of ops, by its name."""
    B, T, S, C = d.size(1, 3), d.size(1, 6), d.size(2, 6), d.size(1, 5)
    x, pair, some, axis = d(B, S, C), d.broadcastable(), d(*d.shape()), d.size(-3, 2)
    left, right = [(C,), (T, C), (B, T, C)][d.size(0, 2)], [(C,), (C, S), (1, C, S)][d.size(0, 2)]
    picks, positive, keep = d.ids(S, 2, 4), abs(pair[0]) + 0.1, bool(d.size(0, 1))
    (w_in, w_out, bias), K, _ = d.forest(C)
    products = [
        ("bsc,ct->bst", x, d(C, T)),
        ("...c,...c", x, d(S, C)),
        ("iij,k->j", d(S, S, C), d(T)),
        ("bsc,bs,c->cb", x, d(1, S), d(C)),
    ]
    subscripts, *factors = products[d.size(0, 3)]
    cases: dict[str, Case] = {
        "shift": (lambda x: 2 + x, some),
        "scale": (lambda x: x * -1.5, some),
        "power": (ops.power, positive, pair[1]),
        "matmul": (ops.matmul, d(*left), d(*right)),
        "einsum": (lambda *factors: ops.einsum(subscripts, *factors), *factors),
        "log": (ops.log, positive),
        "sqrt": (ops.sqrt, positive),
        "clip": (lambda x: x.clip(-0.5, 1), some),
        "cumsum": (lambda x: x.cumsum(axis if keep else None), x),
        "reshape": (lambda x: x.reshape(C, -1), x),
        "transpose": (lambda x: x.transpose(1, -1, 0), x),
        "index": (lambda x: (x[:, picks], x[::-1, 1]), x),
        "transfer": (lambda x: ops.shapes.transfer(x, default_device()), some),
        "where": (ops.where, pair[0] > 0, *pair),
        "concatenate": (lambda *parts: ops.concatenate(parts, -2), x, d(B, T, C), d(B, 1, C)),
        "stack": (lambda *parts: ops.stack(parts, axis), x, d(B, S, C)),
        "split": (lambda x: x.split([1], 1), x),
        "pad": (lambda x: ops.pad(x, [(0, 0), (T, 1), (0, 2)], 0.5), x),
        "scale_gradient": (lambda x: ops.scale_gradient(x, 1.0), some),
        "log_softmax": (lambda x: x.log_softmax(axis), x),
        "hard_tree": (
            partial(ops.hard_tree, trees=K),
            x,
            w_in,
            w_out,
            bias if keep else None,
        ),
        "fast_feedforward": (
            partial(ops.fast_feedforward, trees=T),
            x,
            d(T, C),
            d(T, C),
            d(T),
        ),
    }
    for name in "add", "subtract", "multiply", "divide", "maximum", "minimum":
        cases[name] = getattr(ops, name), *pair
    for name in "exp", "sin", "cos", "tanh", "relu", "absolute", "sigmoid":
        cases[name] = getattr(ops, name), some
    for name in "sum", "mean", "max", "min", "logsumexp":
        cases[name] = lambda x, name=name: getattr(x, name)(axis, keep), x
    cases["var"] = lambda x: x.var((axis, 1) if axis % 3 != 1 else 1, keep, ddof=keep), x
    return cases | heavy_op_cases(d, B, S, C) | {"softmax": (lambda x: x.softmax(axis), x)}


def heavy_op_cases(d: Draw, B: int, T: int, C: int) -> dict[str, Case]:
    """The ops on which models spend their time, at any size."""
    x, mask, heads, k = d(B, T, C), real(d.lengths(B, T), T), d.size(1, 3), d.size(1, 5)
    given, dilation, out = d.size(0, 1), d.size(1, 2), C + d.size(0, 2)
    w, b, query = d(k, C, 2 * out) / (k * C) ** 0.5, d(2 * out), d(B, T + d.size(-1, 1), C) / C**0.5
    links, targets, past = d(B, heads, T, T) > 0, d.ids(C + 1, B, T), d(B, (k - 1) * dilation, C)
    return {
        "residual": (ops.residual, x, d(*x.shape[d.size(0, 3) :])),
        "gelu": (ops.gelu, x),
        "glu": (ops.glu, d(B, T, 2 * C)),
        "softmax": (ops.softmax, x),
        "dropout": (lambda x: ops.dropout(x, 0.3), x),
        "linear": (ops.linear, x, d(out, C), d(out) if given else None),
        "embedding": (ops.embedding, d(50, C), d.ids(T, B, T) % 50),
        "weight_norm": (ops.weight_norm, d(B, T, out), d(*[(1, 1, out), (B, 1, 1)][given])),
        "layer_norm": (ops.layer_norm, d(B, T, C + 2), d(C + 2), d(C + 2)),
        "cross_entropy": (lambda x: ops.cross_entropy(x, targets, 0.2 * given, 0), d(B, T, C + 1)),
        "disagreement": (disagreement, d(2, B * T, C + 1)),
        "glu_conv": (ops.glu_conv, x, w, b if given else None, mask),
        "causal_conv": (
            lambda *a: ops.causal_conv(*a, dilation=dilation),
            x,
            w,
            b,
            past if given else None,
        ),
        "conv_attention": (
            ops.conv_attention,
            query,
            d(*query.shape) / C**0.5,
            x,
            d(B, T, C),
            mask,
        ),
        "self_attention": (
            lambda u: ops.self_attention(u, mask, links if given else None, heads=heads, p=0.3),
            d(B, T, 3 * heads * -(-C // heads)),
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
