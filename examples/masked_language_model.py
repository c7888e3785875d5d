"""Train a small UltraFastBERT on English text and fill in masks.

With --compare, train it with each kind of feedforward layer, on three seeds, and print a table.
"""

import argparse
import itertools
import re
import time
from pydoc_data.topics import topics

import numpy as np

import minicnn as mc
from minicnn.models.ultrafastbert import UNSCORED

MASK, LENGTH, BATCH = 0, 12, 64  # the tokeniser never uses id 0
LAYERS = {  # trees, depth, whether to rebalance
    "trees 1×8 (255 units, 8 active)": (1, 8, False),
    "trees 1×8, rebalanced": (1, 8, True),
    "trees 4×6 (252 units, 24 active)": (4, 6, False),
    "dense, 255 units": (255, 1, False),
    "dense, 8 units": (8, 1, False),
    "none": (0, 1, False),
}


def masked(ids, rng):
    """Hide 15% of the tokens, and ask for exactly those."""
    hidden = rng.random(ids.shape) < 0.15
    return np.where(hidden, MASK, ids), np.where(hidden, ids, UNSCORED)


def train(stream, vocab, steps, seed, trees, depth, rebalance):
    mc.seed(seed)
    # The published 0.02 suits a width of 768. At 64 it leaves attention uniform for a long time.
    model = mc.models.UltraFastBERT(vocab, 64, 2, 4, trees, depth, dropout=0.0, init_std=0.1)
    optimizer = mc.nn.Adam(model.parameters(), betas=(0.9, 0.98), clip_norm=1.0)
    rng = np.random.default_rng(seed)
    for step in range(1, steps + 1):
        starts = rng.integers(len(stream) - LENGTH, size=(BATCH, 1))
        optimizer.lr = 6e-3 * mc.nn.warmup_then_linear(step, steps // 10, steps)
        optimizer.zero_grad()
        with mc.nn.record_routings() as routings:
            model.loss(*masked(stream[starts + np.arange(LENGTH)], rng)).backward()
        optimizer.step()
        for routing in routings if rebalance else []:
            routing.rebalance()
    return model.eval()


@mc.no_grad()
def measure(model, held_out):
    """The held-out loss, and the percentage of leaves that no held-out token reaches."""
    with mc.nn.record_routings() as routings:
        loss = model.loss(*masked(held_out, np.random.default_rng(0))).item()
    return loss, 100 * np.mean([routing.dead_leaves for routing in routings] or [0])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", nargs="?", help="a text file (default: Python's own help pages)")
parser.add_argument("--steps", type=int, default=5000)
parser.add_argument("--compare", action="store_true")
options = parser.parse_args()

text = " ".join(mc.text.read_lines(options.text) if options.text else topics.values())
text = " ".join(re.findall(r"[a-z']+|[.,]", text.lower()))
words = mc.text.Words.learn([text], min_count=10, size=0)
stream = np.array(words.encode(text))
cut = len(stream) // 10 // LENGTH * LENGTH
held_out, stream = stream[:cut].reshape(-1, LENGTH), stream[cut:]

if options.compare:
    print(f"{'feedforward layer':34}{'held-out loss':16}{'CPU s':9}dead leaves")
    for name, layer in LAYERS.items():
        start = time.process_time()
        models = (train(stream, len(words), options.steps, seed, *layer) for seed in range(3))
        losses, dead = np.transpose([measure(model, held_out) for model in models])
        seconds, spread = (time.process_time() - start) / 3, losses.std(ddof=1)
        leaves = f"{dead.mean():.0f}%" if layer[1] > 1 else ""
        print(f"{name:34}{losses.mean():.3f} ± {spread:.3f}   {seconds:<9.0f}{leaves}", flush=True)
else:
    model = train(stream, len(words), options.steps, 0, 1, 8, True)
    print("held-out loss {:.3f}, dead leaves {:.0f}%".format(*measure(model, held_out)))
    for ids in itertools.islice(held_out, 6):
        shown = np.where(np.arange(LENGTH) == 5, MASK, ids)
        guesses = words.decode(np.argsort(-model(shown[None]).numpy()[0, 5])[:3])
        before, truth, after = map(words.decode, np.split(ids, [5, 6]))
        print(f"{before} [{guesses}] {after}   ({truth})")
