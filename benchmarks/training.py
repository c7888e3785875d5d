"""A ConvS2S training step: forward, backward, clipping and Adam, with dropout and smoothing."""

import contextlib
import time

import numpy as np

import minicnn as mc
from minicnn import text

from .harness import agree, isolated, row

DROPOUT, SMOOTHING, ROUNDS = 0.2, 0.1, 3


def multi30k_workload(folder):
    """The `iwslt` shape on words seen twice, in batches of 4,000 tokens."""
    sides = list(
        zip(*text.read_pairs([folder / f"tok/train.lc.norm.tok.{x}" for x in ("de", "en")]))
    )
    words = [text.Words.learn(lines, min_count=2, size=0) for lines in sides]
    src, tgt = (text.Sentences(map(w.encode, lines)) for w, lines in zip(words, sides))
    groups = text.by_length(src.lengths, tgt.lengths, 4000, np.random.default_rng(0))
    shape = {"src_vocab": len(words[0]), "tgt_vocab": len(words[1])}
    return shape, [text.Batch(src.padded(group), tgt.padded(group)) for group in groups[:6]]


def random_workload(vocab, width, kernel, sentences, length):
    layers = {"encoder_layers": ((width, kernel),) * 4, "decoder_layers": ((width, kernel),) * 3}
    ids = np.random.default_rng(0).integers(4, vocab, (3, 2, sentences, length))
    shape = {"src_vocab": vocab, "tgt_vocab": vocab, "embed_dim": width} | layers
    return shape, [text.Batch(*pair) for pair in ids]


def minicnn_step(model, device="cpu"):
    optimizer = mc.nn.Adam(model.to(device).parameters(), clip_norm=1.0)
    return lambda batch, drop: mc.seq2seq.train_step(model.train(drop), optimizer, batch, SMOOTHING)


def torch_step(model, form, device="cpu", wrap=lambda f: f):
    import torch

    from . import torch_peer

    p, convolve = torch_peer.parameters(model.state_dict(), device), torch_peer.CONVOLUTIONS[form]
    optimizer, loss_of = torch.optim.Adam(p.values(), fused=True), wrap(torch_peer.convs2s_loss)

    def step(batch, drop):
        ids = (torch.from_numpy(x).to(device) for x in (batch.src, batch.prev, batch.tgt))
        loss = loss_of(p, *ids, DROPOUT * drop, SMOOTHING, convolve)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(p.values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item(), norm.item()

    return step


def jax_step(model):
    from . import jax_peer

    state = jax_peer.start(model.state_dict())

    def step(batch, drop):
        nonlocal state
        ids = batch.src, batch.prev, batch.tgt
        state, loss, norm = jax_peer.train_step(state, *ids, DROPOUT * drop, SMOOTHING)
        return float(loss), float(norm)

    return step


def measure(shape, batches, numba, make_step, *arguments):
    """Losses and gradient norms of two steps without dropout, then seconds a step with it."""
    with mc.seeded(0):
        step = make_step(mc.models.ConvS2S(**shape, dropout=DROPOUT), *arguments)
    with contextlib.nullcontext() if numba else mc.accel.without_numba():
        answers, times = [step(batches[0], False) for _ in range(2)], []
        while len(times) <= ROUNDS or sum(times[1:]) * len(batches) < 1:  # the first compiles
            start = time.perf_counter()
            for batch in batches:
                step(batch, True)
            times.append((time.perf_counter() - start) / len(batches))
    return answers, float(np.median(times[1:]))


def compare(label, workload, targets=(None, None, None)):
    def contender(*arguments):
        (answers, cost), memory = isolated(measure, *workload, *arguments)
        agree(label, answers, expected or answers)
        return cost, memory, answers

    expected = None
    ours, our_memory, expected = contender(True, minicnn_step)
    torch, torch_memory, _ = min(
        contender(True, torch_step, x) for x in ("matrix products", "conv2d")
    )
    jax, jax_memory, _ = contender(True, jax_step)
    row(label, ours, ("PyTorch", torch, targets[0]), ("JAX", jax, targets[1]))
    memories = ("PyTorch", torch_memory, targets[0] and 1), ("JAX", jax_memory, None)
    row("  peak memory", our_memory, *memories, unit="MB")
    if targets[2]:
        row("  without Numba", contender(False, minicnn_step)[0], ("PyTorch", torch, targets[2]))
        print(f"  {np.mean([batch.tokens for batch in workload[1]]) / ours:,.0f} target tokens/s")


def run(options):
    if options.multi30k:
        compare(
            "step, Multi30k words, 4,000 tokens", multi30k_workload(options.multi30k), (2.5, 2.2, 2)
        )
    else:
        print("(give --multi30k for the step on real batches)")
    if not options.quick:
        compare(
            "step, width 203, kernel 5, 16 × 100 tokens", random_workload(3001, 203, 5, 16, 100)
        )
        compare("step, 30,000 words, 64 × 25 tokens", random_workload(30_000, 256, 3, 64, 25))
        one = random_workload(1000, 128, 3, 1, 20)
        compare("step, width 128, one sentence of 20", one, (1.5, None, None))
