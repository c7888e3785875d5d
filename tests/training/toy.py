"""A task that is not translation: on which side of a line does a point lie?"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import minicnn as mc
from minicnn import training

from ..support import host

POINTS = np.random.default_rng(0).standard_normal((64, 2), np.float32)
SIDES = (POINTS.sum(axis=1) > 0) ^ (np.arange(64) % 32 == 0).astype(int)  # two are wrong


@dataclass(frozen=True, kw_only=True)
class Recipe(training.Recipe):
    size: int = training.setting(8, "points in a batch")
    keep_best: str = training.setting("loss", "by this measure", ("loss", "accuracy"))


class Points(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    @property
    def tokens(self):
        return len(self.y)

    def split(self, parts):
        return [self]


def summed_loss(model, x, y):
    return mc.ops.cross_entropy(model(x), y).sum()


class Sides(training.Task):
    def __init__(self, recipe, stored):
        self.model, self.loss, self.settings = mc.nn.Linear(2, 2), summed_loss, {}
        self.size, self.width, self.epoch = recipe.size, 2, len(POINTS) // recipe.size
        name = f"seed-{recipe.seed}.txt"
        self.contents = training.Contents("classifier", {"name": name}, {name: name.encode()})

    def batches(self, start):
        for i in itertools.count(start):
            yield Points(*(a[i % self.epoch * self.size :][: self.size] for a in (POINTS, SIDES)))

    def measure(self):
        right = host(self.model(POINTS).data).argmax(axis=1) == SIDES
        return {
            "loss": float(summed_loss(self.model, POINTS, SIDES)) / 64,
            "accuracy": right.mean(),
        }


def train(out, steps, task=Sides, **options):
    presets = {"toy": Recipe(lr=0.05, warmup=0, total_steps=100, valid_every=4)}
    training.train(task, "classifier", presets, {"toy": POINTS}, out, max_steps=steps, **options)
    return opened(out)


def opened(path):
    """All that a user of the folder would read, in a form that compares."""
    folder = training.Folder(path, "classifier")
    with folder.reading(folder.settings["name"]) as file:
        return file.read_text(), {name: w.tolist() for name, w in folder.weights.items()}
