"""The ConvS2S paper's ablations, on the demo's task: take one idea away, and see what it cost.

The whole model is the demo's, but with the paper's kernels of width 3.
"""

import argparse
import contextlib
import dataclasses
from unittest import mock

import numpy as np

import minicnn as mc
from minicnn.demo import as_pairs, word_error_rate
from minicnn.models.convs2s import Encoder
from minicnn.seq2seq.data import Dataset
from minicnn.seq2seq.training import untrained
from minicnn.text.datasets import cmudict


def no_positions(model):
    for side in model.encoder, model.decoder:
        side.embed_positions.weight = mc.tensor(0 * side.embed_positions.weight.numpy())
    return contextlib.nullcontext()


def values_without_e(model):
    def forward(self, *arguments, whole=Encoder.forward):
        encoded = whole(self, *arguments)
        return encoded._replace(values=encoded.keys)

    return mock.patch.object(Encoder, "forward", forward)


def no_root_half(model):
    return mock.patch.object(mc.ops, "residual", mc.ops.add)


VARIANTS = {  # changes to the recipe, a change to the model, and what the paper found on WMT
    "whole model": ({}, None, "BLEU 21.7; 21.6 in the study of attention"),
    "no position embeddings": ({}, no_positions, "worse: 21.2"),
    "attention in the first layer only": ({"attention": (True, False)}, None, "worse: 21.3"),
    "attention in the last layer only": ({"attention": (False, True)}, None, "worse: 20.2"),
    "encoder kernel 5": ({"encoder_layers": ((64, 5),) * 6}, None, ""),
    "encoder depth 2": ({"encoder_layers": ((64, 3),) * 2}, None, ""),
    "values without e": ({}, values_without_e, ""),
    "no √0.5": ({}, no_root_half, ""),
    "with trees, 1×6": ({"trees": (1, 6)}, None, ""),
}


def error_rate(recipe, change):
    translator = untrained(pairs, recipe)
    model, data = translator.model, Dataset("training", pairs, translator, recipe)
    with change(model) if change else contextlib.nullcontext():
        optimizer, steps = recipe.make_optimizer(model), recipe.total_steps
        for step, batch in zip(range(1, steps + 1), data.endless(recipe.seed, start=0)):
            optimizer.lr = recipe.lr * mc.nn.warmup_then_linear(step, recipe.warmup, steps)
            mc.seq2seq.train_step(model, optimizer, batch, recipe.label_smoothing, True)
        return word_error_rate(translator, validation)[1]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=3600)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--every", type=int, default=1, help="use only every n-th word")
options = parser.parse_args()

training, validation = (dict(list(words.items())[:: options.every]) for words in cmudict()[:2])
pairs = as_pairs(training)
base = dataclasses.replace(mc.seq2seq.PRESETS["demo"], encoder_layers=((64, 3),) * 6)
print(f"{'model':36}{'validation WER (range)':25}the paper")
for name, (settings, change, paper) in VARIANTS.items():
    rates = [
        error_rate(
            dataclasses.replace(base, total_steps=options.steps, seed=seed, **settings), change
        )
        for seed in range(options.seeds)
    ]
    cell = f"{np.mean(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"
    print(f"{name:36}{cell:25}{paper}", flush=True)
