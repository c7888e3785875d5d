"""The tree layer and a training step on the GPU, beside PyTorch, all in float32 without TF32."""

import os

import torch

import minicnn as mc

from . import torch_peer, training
from .harness import agree, row, seconds
from .trees import forest

PEER, TOKENS, STEP = "cuda", 16_384, (6000, 256, 3, 256, 15)


def finished(*functions):
    return seconds(*(lambda f=f: (f(), torch.cuda.synchronize()) for f in functions), budget=1)


def tree():
    arrays, forms = forest(TOKENS, 1, 12, 768), torch_peer.tree_forms(TOKENS, 1, 12, backward=True)
    mine = [mc.tensor(a, requires_grad=True, device="gpu") for a in arrays]
    theirs = [torch.tensor(a, requires_grad=True, device=PEER) for a in arrays]

    def ours():
        return mc.ops.fast_feedforward(*mine)

    agree("tree", ours(), forms[0](*theirs, 1, 12).detach().cpu(), share=0.999)
    us, dense = finished(ours, lambda: torch_peer.dense(*theirs))
    row(f"1×12, {TOKENS:,} tokens", us, ("PyTorch dense", dense, 10))

    both = [lambda: mc.grad(ours(), mine, mine[0].data)]
    both += [lambda f=f: torch.autograd.grad(f(*theirs, 1, 12), theirs, theirs[0]) for f in forms]
    for a, b in zip(both[0](), both[1]()):
        agree("tree gradients", a.get(), b.cpu(), share=0.99)
    us, *others = finished(*both)
    row("  forward + backward", us, ("PyTorch tree", min(others), None))


def step():
    workload = training.random_workload(*STEP)
    answers, us = training.measure(*workload, True, training.minicnn_step, "gpu")

    def peer(*options):
        theirs, cost = training.measure(*workload, True, training.torch_step, *options)
        agree("step", answers, theirs)
        return cost

    label = f"step, {STEP[3]} × {STEP[4]} tokens"
    eager, form = min((peer(form, PEER), form) for form in torch_peer.CONVOLUTIONS)
    row(label, us, ("eager PyTorch", eager, 2))
    row(label, us, ("torch.compile", peer(form, PEER, torch.compile), None))


def run(options):
    if os.environ.get("CUPY_TF32", "0") != "0":
        raise SystemExit("unset CUPY_TF32: both sides must multiply in float32")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name())
    tree()
    step()
