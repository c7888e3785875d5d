"""Classification as a task for the training loop."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import nn, ops, training
from ..autograd import Tensor
from ..backend import Array, ranks, using_device
from ..text import Columns, Corpus, File, Pair, read_pairs
from ..training import Folder, Task, setting
from ..training.console import log
from .batches import Batch, Rows
from .classifier import Classifier, load
from .reader import Reader, altered
from .trees import fit_trees

MAX_TOKENS = 4096  # in a batch, which bounds the memory that long texts take


@dataclass(frozen=True, kw_only=True)
class FinetuneRecipe(training.Recipe):
    """`finetune` fits `lr`, `warmup`, `total_steps` and `valid_every` to the model and the data."""

    weight_decay: float = setting(0.01, "each update shrinks the weights by lr times this")
    keep_best: str = setting("accuracy", "by this measure", ("accuracy", "loss"))
    batch_size: int = setting(32, "most texts in a batch", low=1)
    trees: tuple[int, int] | None = setting(
        None, "KxD: first fit K trees of D levels to each layer"
    )
    fit_tokens: int = setting(1 << 17, "most tokens of the training texts to fit them on", low=1)

    def make_optimizer(self, model: nn.Module) -> nn.Optimizer:
        trained = nn.Module()
        vars(trained).update((name, p) for name, p in model.named_parameters() if p.requires_grad)
        return super().make_optimizer(trained)


class Labelled(NamedTuple):
    rows: Rows
    labels: Array  # the number of each text's label


def finetune(
    folder: File,
    train: Corpus,
    valid: Corpus,
    out: File,
    *,
    epochs: float | None = None,
    columns: Columns = None,
    device: str | None = None,
    encoding: str = "utf-8",
    **options: Any,
) -> Classifier:
    """Teach the model in `folder` to label texts, keep it in `out`, and return the best one.

    `train` and `valid` are each a table with a header, or a list of (text, label). By default there
    are 2 `epochs`, and up to 20 of a small table. `options` are fields of `FinetuneRecipe`, or
    `max_steps`, `save_every`, `resume` and `overwrite` as in `minicnn.train`.
    """
    given = {"training": train, "validation": valid}
    pairs = {name: read_labelled(name, given[name], encoding, columns) for name in given}
    labels, start = choose_labels(*pairs.values()), load(folder, "cpu")
    if isinstance(start, Classifier) and set(labels) == set(start.labels):
        labels = start.labels
    tables = [encode(start, name, pairs[name], labels) for name in pairs]

    epoch = len(tables[0].rows.groups(MAX_TOKENS, max(1, options.get("batch_size", 32))))
    steps = min(max(2 * epoch, 300), 20 * epoch)
    if epochs is not None:
        if not 0 < epochs <= 1e6:
            raise ValueError(f"epochs must be above 0 and at most a million, not {epochs}")
        options.setdefault("total_steps", max(1, round(epochs * epoch)))
    steps = options.get("total_steps", steps)
    recipe = FinetuneRecipe(
        total_steps=steps,
        warmup=steps // 10,
        valid_every=-(-steps // 6),
        lr=6e-5 * 768 / start.bert.config.width * (2 if options.get("trees") else 1),
    )
    task = functools.partial(Finetuning, start, labels, tables[0], tables[1])
    data = pairs | {"starting model's": start.state_dict()}
    training.train(task, Classifier.kind, {"": recipe}, data, out, device=device, **options)
    return Classifier.load(out, device)


def read_labelled(name: str, corpus: Corpus, encoding: str, columns: Columns) -> list[Pair]:
    pairs = [pair for pair in read_pairs(corpus, encoding, columns, header=True) if any(pair)]
    if unlabelled := [text for text, label in pairs if not label]:
        raise ValueError(f"the {name} text {unlabelled[0][:60]!r} has no label")
    return pairs


def choose_labels(train: list[Pair], valid: list[Pair]) -> tuple[str, ...]:
    labels = sorted({label for text, label in train if text})
    if len(labels) < 2:
        found = f"a single class, {labels[0]!r}" if labels else "no text"
        raise ValueError(f"the training data has {found}: it needs at least two labels")
    if len(labels) > max(20, 0.9 * len(train)):
        raise ValueError(
            f"nearly every training text has a label of its own, such as {labels[0][:40]!r}: "
            "name the column of texts and then that of labels with --columns"
        )
    if unseen := {label for _, label in valid}.difference(labels):
        raise ValueError(f"the validation label {min(unseen)!r} never occurs in the training data")
    return tuple(labels)


def encode(reader: Reader, name: str, pairs: list[Pair], labels: tuple[str, ...]) -> Labelled:
    numbers = {label: i for i, label in enumerate(labels)}
    usable = [(ids, label) for text, label in pairs if (ids := reader.vocabulary.encode(text))]
    if not usable:
        raise ValueError(f"the {name} data has no text")
    rows = reader.rows([ids for ids, _ in usable])
    if len(usable) < len(pairs):
        log.warning(f"{len(pairs) - len(usable):,} {name} rows have no text, and are left out")
    if rows.long:
        about = f"longer than the model's {reader.bert.config.positions} positions"
        log.warning(f"{len(rows.long):,} {name} texts are {about}, and are read in parts")
    return Labelled(rows, np.array([numbers[label] for _, label in usable]))


def summed_loss(model: Classifier, ids: Array, mask: Array, labels: Array) -> Tensor:
    return ops.cross_entropy(model(ids, mask), labels).sum()


class Finetuning(Task):
    model: Classifier

    def __init__(
        self,
        start: Reader,
        labels: tuple[str, ...],
        train: Labelled,
        valid: Labelled,
        recipe: FinetuneRecipe,
        stored: Folder | None,
    ) -> None:
        self.train, self.valid, self.recipe = train, valid, recipe
        model = self.model = Classifier.load(stored) if stored else self.begin(start, labels)
        self.loss, self.settings, self.contents = summed_loss, {}, model.contents()
        self.width = model.bert.config.width
        self.epoch = len(train.rows.groups(MAX_TOKENS, recipe.batch_size))
        # The lowest sixth of a model has little to learn, and leaving it saves its backward pass.
        layers = model.bert.layers[model.bert.config.layers // 6 :]
        trained = {p for layer in layers for p in layer.parameters()}
        for name, p in model.named_parameters():
            p.requires_grad = p in trained or not name.startswith("bert.")

    def begin(self, start: Reader, labels: tuple[str, ...]) -> Classifier:
        with using_device("cpu"):
            bert, rows = altered(start.bert, fills_masks=False), self.train.rows
            if self.recipe.trees and self.recipe.trees != (bert.config.trees, bert.config.depth):
                groups = rows.groups(seed=[self.recipe.seed])
                tokens = np.cumsum([rows.lengths[group].sum() for group in groups])
                groups = groups[: 1 + np.searchsorted(tokens, self.recipe.fit_tokens)]
                fit = functools.partial(fit_trees, bert, list(map(rows.padded, groups)))
                fitted = ranks.gather(ranks.rank() == 0 and fit(*self.recipe.trees).state_dict())
                bert = altered(bert, trees=self.recipe.trees[0], depth=self.recipe.trees[1])
                bert.load_state_dict(fitted[0])
            if isinstance(start, Classifier) and labels == start.labels:
                start.bert = bert
                return start
            return Classifier(bert, start.vocabulary, labels)

    def batches(self, start: int) -> Iterator[Batch]:
        (rows, labels), recipe = self.train, self.recipe
        for group in rows.endless(MAX_TOKENS, recipe.batch_size, recipe.seed, start):
            yield Batch(*rows.padded(group), labels[rows.texts[group]])

    def measure(self) -> dict[str, float]:
        rows, labels = self.valid
        logits = self.model.logits(rows, len(labels))
        loss = ops.cross_entropy(logits, labels).mean().item()
        return {"loss": loss, "accuracy": 100 * np.mean(logits.argmax(axis=1) == labels)}
