"""Learning labels, as tasks for the training loop: from the labels alone, or from a dense model."""

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import nn, ops, training
from ..autograd import Tensor, no_grad
from ..backend import Array, default_device, generator, ranks
from ..training import Task, setting
from .batches import Batch, Rows
from .classifier import Classifier
from .trees import fit_trees

MAX_TOKENS = 4096  # in a batch, which bounds the memory that long texts take
SWAPPED = 0.12  # the share of the tokens that are replaced, to show trees words beyond the data


@dataclass(frozen=True, kw_only=True)
class FinetuneRecipe(training.Recipe):
    """`finetune` fits `lr`, `warmup`, `total_steps` and `valid_every` to the model and the data."""

    weight_decay: float = setting(0.01, "each update shrinks the weights by lr times this")
    keep_best: str = setting("accuracy", "by this measure", ("accuracy", "loss"))
    batch_size: int = setting(32, "most texts in a batch", low=1)
    trees: tuple[int, int] | None = setting(None, "KxD: fit K trees of D levels to each layer")
    fit_tokens: int = setting(250_000, "most tokens on which to fit them", low=1)

    def make_optimizer(self, model: Any) -> nn.Optimizer:
        named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if self.optimizer != "adam":
            vars(trained := nn.Module()).update(named)
            return super().make_optimizer(trained)
        betas = 0.9, 0.98 if self.trees else 0.999
        adam = UnevenAdam(named.values(), self.lr, betas, 1e-8, self.clip_norm, self.weight_decay)
        if self.trees:
            adam.factors = {layer.ffn.w_out: 20 for layer in model.bert.layers}
            adam.factors[model.bert.embedding.weight] = 7
        else:  # the lower a layer, the more general what it knows, and the less it should move
            adam.factors = dict.fromkeys(model.head.parameters(), 5)
            for i, layer in enumerate(layers := model.bert.layers[::-1]):
                adam.factors |= dict.fromkeys(layer.parameters(), 0.27 ** (i / len(layers)))
        return adam


class UnevenAdam(nn.Adam):
    """Adam with a factor on the learning rate of some parameters."""

    factors: dict[Tensor, float]

    def rule(self, p: Tensor, *arguments: Any) -> tuple[Array, ...]:
        own = copy.copy(self)  # other threads are moving other parameters
        own.lr *= self.factors.get(p, 1)
        return nn.Adam.rule(own, p, *arguments)


class Labelled(NamedTuple):
    rows: Rows
    labels: Array  # the number of each text's label


def label_loss(model: Classifier, ids: Array, mask: Array, labels: Array) -> Tensor:
    return ops.cross_entropy(model(ids, mask), labels).sum()


class Classification(Task):
    model: Classifier

    def __init__(
        self, model: Classifier, train: Labelled, valid: Labelled, recipe: FinetuneRecipe
    ) -> None:
        self.model, self.train, self.valid, self.recipe = model, train, valid, recipe
        self.loss, self.settings, self.contents = label_loss, {}, model.contents()
        self.width = model.bert.config.width
        self.epoch = len(train.rows.groups(MAX_TOKENS, recipe.batch_size))
        # The lowest sixth of a model has little to learn, and leaving it saves its backward pass.
        layers = model.bert.layers[model.bert.config.layers // 6 :]
        trained = {p for layer in layers for p in layer.parameters()}
        for name, p in model.named_parameters():
            p.requires_grad = p in trained or not name.startswith("bert.")

    def batches(self, start: int) -> Iterator[Batch]:
        (rows, labels), recipe = self.train, self.recipe
        for group in rows.endless(MAX_TOKENS, recipe.batch_size, recipe.seed, start):
            yield Batch(*rows.padded(group), labels[rows.texts[group]])

    def prepare(self, shard: Batch) -> tuple[Array, ...]:
        return shard.ids, shard.mask.astype(int), shard.labels

    def measure(self) -> dict[str, float]:
        rows, labels = self.valid
        logits = self.model.logits(rows, len(labels))
        loss = ops.cross_entropy(logits, labels).mean().item()
        return {"loss": loss, "accuracy": 100 * np.mean(logits.argmax(axis=1) == labels)}


def following_loss(
    model: Classifier, ids: Array, mask: Array, labels: Array, dense: Classifier
) -> Tensor:
    """The squared distances to the dense model's logits and states, and a little of the labels."""
    with no_grad():
        aims = dense.bert.states(ids, mask)
        their_logits = dense.judge(aims[-1], mask)
    states = model.bert.states(ids, mask)
    logits = model.judge(states[-1], mask)
    shares = (mask / mask.sum(axis=1, keepdims=True)).astype(logits.dtype)
    loss = 0.4 * ((logits - their_logits) ** 2).mean(axis=1) + 0.2 * ops.cross_entropy(
        logits, labels
    )
    for miss in map(Tensor.__sub__, states, aims):
        loss = loss + 0.7 * ((miss * miss).mean(axis=2) * shares).sum(axis=1)
    return loss.sum()


class Distillation(Classification):
    """A model with trees learns to follow the dense one, on texts with some words swapped."""

    def __init__(self, dense: Classifier, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.loss, self.settings = following_loss, {"dense": dense.to(default_device()).eval()}
        self.swap = swapper(dense)
        for name, p in self.model.named_parameters():  # a change of the splits would be blind
            p.requires_grad = not name.endswith(("ffn.w_in", "ffn.bias"))

    def prepare(self, shard: Batch) -> tuple[Array, ...]:
        return self.swap(shard.ids), shard.mask, shard.labels


def swapper(model: Classifier) -> Callable[[Array], Array]:
    """A function that puts random words in place of a few of the ids, but never of special ones."""
    words = model.vocabulary.words
    ordinary = np.array([bool(word) for word, _ in words])
    choices = np.flatnonzero([word.isalpha() and can_start for word, can_start in words])

    def swap(ids: Array) -> Array:
        chosen = ordinary[ids] & (generator().random(ids.shape) < SWAPPED)
        return (
            np.where(chosen, generator().choice(choices, ids.shape), ids) if len(choices) else ids
        )

    return swap


def with_trees(dense: Classifier, rows: Rows, recipe: FinetuneRecipe, K: int, D: int) -> Classifier:
    """Trees fitted on the texts, and then on up to seven copies with swapped words."""
    swap, epoch, batches, tokens = swapper(dense), len(rows.groups()), [], 0
    for i, group in enumerate(
        itertools.islice(rows.endless(1024, 1024, recipe.seed, 0), 8 * epoch)
    ):
        ids, mask = rows.padded(group)
        batches.append((swap(ids) if i >= epoch else ids, mask))
        if (tokens := tokens + mask.sum()) >= recipe.fit_tokens:
            break
    # One rank fits for all, since ranks with different numbers of threads would round differently.
    fitted = ranks.rank() == 0 and fit_trees(dense, batches, K, D).state_dict()
    # Dropout would only keep the model from following the dense one.
    no_dropout = dict.fromkeys(("dropout", "attention_dropout", "embedding_dropout"), 0.0)
    return dense.altered(trees=K, depth=D, **no_dropout).load_state_dict(ranks.gather(fitted)[0])
