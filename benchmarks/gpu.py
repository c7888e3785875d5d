"""The tree layer and a training step on the GPU, beside eager PyTorch, all in plain float32."""

import torch

import minicnn as mc

from . import torch_peer, training
from .harness import agree, row, seconds
from .trees import forest


def finished(*functions):
    return seconds(*(lambda f=f: (f(), torch.cuda.synchronize()) for f in functions), budget=1)


def run(options):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name())
    arrays, forms = forest(16_384, 1, 12, 768), torch_peer.tree_forms(16_384, 1, 12, backward=True)
    mine = [mc.tensor(a, requires_grad=True, device="gpu") for a in arrays]
    theirs = [torch.tensor(a, requires_grad=True, device="cuda") for a in arrays]

    def ours():
        return mc.ops.fast_feedforward(*mine)

    agree("tree", ours(), forms[0](*theirs, 1, 12).detach().cpu(), share=0.999)
    us, dense = finished(ours, lambda: torch_peer.dense(*theirs))
    row("1×12, 16,384 tokens", us, ("PyTorch dense", dense, 5))

    both = [lambda: mc.grad(ours(), mine, mine[0].data)]
    both += [lambda f=f: torch.autograd.grad(f(*theirs, 1, 12), theirs, theirs[0]) for f in forms]
    for a, b in zip(both[0](), both[1]()):
        agree("tree gradients", a.get(), b.cpu(), share=0.99)
    us, *others = finished(*both)
    row("1×12, 16,384 tokens, forward + backward", us, ("PyTorch tree", min(others), 5))

    workload = training.random_workload(6000, 256, 3, 256, 15)
    answers, us = training.measure(*workload, True, training.minicnn_step, "gpu")
    peers = [
        training.measure(*workload, True, training.torch_step, x, "cuda")
        for x in torch_peer.CONVOLUTIONS
    ]
    agree("step", answers, peers[0][0])
    row("step, 256 × 15 tokens", us, ("PyTorch", min(cost for _, cost in peers), 1))
