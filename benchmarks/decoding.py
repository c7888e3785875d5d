"""Translation, and the start-up of each command."""

import subprocess
import sys
import tempfile

import numpy as np

import minicnn as mc
from minicnn.models.convs2s import DecoderCache

from .harness import agree, row, seconds

# fairseq 0.12.3 on two cores of a machine whose NumPy multiplied matrices at this many GFLOP/s.
FAIRSEQ, FAIRSEQ_GFLOPS = {"beam5": 4.2, "greedy": 1.1, "cold start": 1.9}, 490


def command(*arguments):
    """Seconds for one run of Python with these arguments and a line on stdin."""
    options = {"input": b"ein mann .\n", "capture_output": True, "check": True}
    return seconds(lambda: subprocess.run([sys.executable, *arguments], **options), rounds=3)[0]


@mc.no_grad()
def step_cost():
    model, ids = mc.models.ConvS2S(1000, 1000).eval(), np.full((5, 1000), 7)
    source, costs = model.encoder(ids[:1, :20]), []
    for position in 5, 900:
        model.decoder(ids[:, :position], source, cache := DecoderCache())

        def step(cache=cache, position=position):
            return model.decoder(ids[:, :1], source, DecoderCache(position, dict(cache.pasts)))[0]

        agree("a step", step()[:, 0], model.decoder(ids[:, : position + 1], source)[0][:, -1])
        costs += seconds(step)
    row("a decoding step at position 900", costs[1], ("at position 5", costs[0], None))


def against_fairseq(model, multi30k):
    names = "model.safetensors", "dict.de.txt", "dict.en.txt"
    translator = mc.interop.convert_fairseq(*(model / name for name in names))
    lines = mc.text.read_lines(multi30k / "tok/test_2016_flickr.lc.norm.tok.de")
    square = np.ones((2048, 2048), np.float32)
    gflops = 2 * 2048**3 / seconds(lambda: square @ square)[0] / 1e9
    print(f"fairseq's recorded times are scaled by {FAIRSEQ_GFLOPS} / {gflops:.0f} GFLOP/s")
    scaled = {name: time * FAIRSEQ_GFLOPS / gflops for name, time in FAIRSEQ.items()}
    for name, beam, target in ("beam5", 5, 2.7), ("greedy", 1, None):
        expected = mc.text.read_lines(model / f"test_2016.{name}.en")
        same = np.equal(translator.translate(lines, beam), expected)
        # With a beam, fairseq stops some searches earlier.
        agree(name, same * 1.0, np.ones(len(lines)), share=0.99 if beam == 1 else 0.96)
        (cost,) = seconds(lambda beam=beam: translator.translate(lines, beam))
        row(
            f"{name}, 1,000 lines ({same.sum()} identical)", cost, ("fairseq", scaled[name], target)
        )
    narrow, wide = seconds(*(lambda b=b: translator.translate(lines[:16], b) for b in (50, 400)))
    row("beam 400, 16 lines", wide, ("8 times beam 50", 8 * narrow, None))
    with tempfile.TemporaryDirectory() as folder:
        translator.save(folder)
        cost = command("-m", "minicnn", "translate", folder)
        row("one sentence from a cold start", cost, ("fairseq", scaled["cold start"], None))


def run(options):
    if options.fairseq and options.multi30k:
        against_fairseq(options.fairseq, options.multi30k)
    else:
        print("(give --fairseq and --multi30k to compare with fairseq)")
    step_cost()
    peers = ((name, command("-c", f"import {name}"), None) for name in ("numpy", "torch"))
    row("import minicnn", command("-c", "import minicnn"), *peers)
    for name in "demo", "train", "translate", "score", "evaluate", "convert", "check":
        row(f"minicnn {name} --help", command("-m", "minicnn", name, "--help"))
