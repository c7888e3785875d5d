"""The headline ops, forward and backward."""

import numpy as np
import torch
import torch.nn.functional as F

import minicnn as mc

from . import torch_peer
from .harness import agree, row, seconds


def compare(label, shapes, ours, peers):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) / 8 for shape in shapes]
    mine = [mc.tensor(a, requires_grad=True) for a in arrays]
    theirs = [torch.tensor(a, requires_grad=True) for a in arrays]
    g = rng.standard_normal(ours(*mine).shape, np.float32)
    both = [lambda: mc.grad(ours(*mine), mine, g)]
    both += [
        lambda f=f: torch.autograd.grad(f(*theirs), theirs, torch.from_numpy(g)) for f in peers
    ]
    for peer, peer_gradients in zip(peers, both[1:]):
        for a, b in zip([ours(*mine), *both[0]()], [peer(*theirs).detach(), *peer_gradients()]):
            agree(label, a, b)
    forward = [lambda: ours(*mine), *(lambda f=f: f(*theirs) for f in peers)]
    for suffix, contenders in ("", forward), (" + backward", both):
        us, *others = seconds(*contenders, budget=0.1)
        row(label + suffix, us, ("PyTorch", min(others), 1))


def headline_ops(B, T, C, k):
    size, forms = f"{B} × {T} × {C}", torch_peer.CONVOLUTIONS.values()
    shapes, mask = [(B, T, C), (k, C, 2 * C), 2 * C], np.arange(T) <= np.arange(B)[:, None] + T // 2
    gated = [lambda *a, f=f: F.glu(f(*a, (k - 1) // 2)) for f in forms]
    compare(f"glu_conv {size}, k {k}", shapes, mc.ops.glu_conv, gated)
    causal = [lambda *a, f=f: f(*a, k - 1) for f in forms]
    compare(f"causal_conv {size}, k {k}", shapes, mc.ops.causal_conv, causal)
    attend = [lambda *a: torch_peer.attention(*a, torch.from_numpy(mask))]
    compare(
        f"attention {size}", shapes[:1] * 4, lambda *a: mc.ops.conv_attention(*a, mask)[0], attend
    )


def run(options):
    sizes = (256, 15, 256, 3), (16, 200, 203, 5), (64, 50, 128, 4), (1, 20, 256, 3)
    for size in sizes[: 1 if options.quick else None]:
        headline_ops(*size)
