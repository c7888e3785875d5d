"""The tree layer beside the dense layer of the same total width, and beside trees in PyTorch."""

import tracemalloc

import numpy as np
import torch
from scipy.special import ndtr

import minicnn as mc
from minicnn.plots.canvas import Canvas

from . import torch_peer
from .harness import agree, row, seconds


def forest(tokens, K, D, width):
    """Random data that reaches most leaves: the logits have variance 1, the biases much less."""
    rng, nodes = np.random.default_rng(0), K * (2**D - 1)
    x, w_in, w_out, bias = (
        rng.standard_normal(shape, np.float32)
        for shape in [(tokens, width), (nodes, width), (nodes, width), nodes]
    )
    return [x, w_in / width**0.5, w_out / (K * D) ** 0.5, bias / 100]


def forward(tokens, K, D, width=768, gemm_target=None):
    x, w_in, w_out, bias = arrays = forest(tokens, K, D, width)
    label = f"{K}×{D}, width {width}, {tokens:,} tokens"
    tensors, theirs = [mc.tensor(a) for a in arrays], [torch.from_numpy(a) for a in arrays]

    def ours():
        return mc.ops.fast_feedforward(*tensors, trees=K)

    def dense():
        hidden = x @ w_in.T
        hidden += bias
        hidden *= ndtr(hidden)
        return hidden @ w_out

    peers = [lambda f=f: f(*theirs, K, D) for f in torch_peer.tree_forms(tokens, K, D)]
    for peer in peers:
        agree(label, ours(), peer(), share=0.999)
    us, gemms, layer, *others = seconds(ours, lambda: x @ w_in.T @ w_out, dense, *peers)
    gemm_target = gemm_target or (5 if D >= 10 and tokens >= 100 else None)
    against = ("dense layer", layer, 1 / 1.2), ("PyTorch", min(others), 2)
    row(label, us, ("two GEMMs", gemms, gemm_target), *against)
    if gemm_target == 45:
        with mc.accel.without_numba():
            agree(label, ours(), peers[0](), share=0.999)
            row("  without Numba", *seconds(ours), ("two GEMMs", gemms, 8))


def forward_and_backward(tokens, K, D, width=768):
    arrays, label = forest(tokens, K, D, width), f"{K}×{D}, {tokens:,} tokens, forward + backward"
    tensors = [mc.tensor(a, requires_grad=True) for a in arrays]
    theirs = [torch.tensor(a, requires_grad=True) for a in arrays]

    def ours():
        return mc.grad(mc.ops.fast_feedforward(*tensors, trees=K), tensors, tensors[0].detach())

    peers = [
        lambda f=f: torch.autograd.grad(f(*theirs, K, D), theirs, theirs[0].detach())
        for f in torch_peer.tree_forms(tokens, K, D, backward=True)
    ]
    for peer in peers:
        for a, b in zip(ours(), peer()):
            agree(label, a, b, share=0.99)
    x, w_in, w_out, _ = arrays

    def six_products():
        hidden, dhidden = x @ w_in.T, x @ w_out.T
        return hidden @ w_out, dhidden @ w_in, dhidden.T @ x, hidden.T @ x

    us, gemms, *others = seconds(ours, six_products, *peers)
    row(label, us, ("six GEMMs", gemms, None), ("PyTorch", min(others), None))


def against_depth(path, tokens=4096, width=256):
    """Time and working memory grow with the depth D, not with the 2^D nodes."""
    depths, times = range(2, 17, 2), []
    for D in depths:
        tensors = [mc.tensor(a, requires_grad=True) for a in forest(tokens, 1, D, width)]
        times += seconds(lambda tensors=tensors: mc.ops.fast_feedforward(*tensors))
        tracemalloc.start()
        y = mc.ops.fast_feedforward(*tensors)
        gradients = mc.grad(y, tensors, y)
        extra = tracemalloc.get_traced_memory()[1] - sum(g.nbytes for g in gradients[1:])
        tracemalloc.stop()
        print(f"depth {D:2}: {times[-1] * 1e3:.2f} ms; {extra / 2**20:.1f} MB of working memory")
    if path:
        figure = Canvas(5.5, 3.4)
        axes = figure.subplots()
        axes.plot(depths, np.multiply(times, 1e3), "o-")
        axes.set_xticks(depths, [f"{D}\n{2**D - 1:,}" for D in depths])
        axes.set(xlabel="depth, and nodes", ylabel="forward pass (ms)", ylim=(0, None))
        axes.set_title(f"one tree, {tokens:,} tokens of width {width}")
        figure.savefig(path, dpi=90)


def run(options):
    forward(16_384, 1, 12, gemm_target=45)
    forward(100, 1, 12, gemm_target=35)
    forward(1, 1, 12, gemm_target=10)
    forward(4096, 3, 10, width=512, gemm_target=15)
    for tokens in 1, 128, 16_384:
        forward_and_backward(tokens, 1, 12)
    if options.quick:
        return
    for K, D in (12, 8), (64, 3), (3072, 1):
        for tokens in 1, 128, 4096:
            forward(tokens, K, D)
    forward(100, 1, 10, width=333)
    forward(1000, 3, 10, width=101)
    forward(5000, 2, 11, width=1001)
    for K, D in (12, 8), (64, 3), (3072, 1):
        forward_and_backward(2048, K, D)
    against_depth(options.plot)
