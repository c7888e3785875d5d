"""Teaching a BERT to label texts: reading the tables, choosing the settings, and the stages."""

from pathlib import Path
from typing import Any

import numpy as np

from .. import training
from ..text import Columns, Corpus, File, Pair, read_pairs
from ..training import Folder, Task
from ..training.console import log
from .classification import (
    MAX_TOKENS,
    Classification,
    Distillation,
    FinetuneRecipe,
    Labelled,
    with_trees,
)
from .classifier import Classifier, load
from .reader import Reader

DENSE = "dense"  # the subfolder for the dense classifier that trees are fitted to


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

    With `trees=(K, D)`, trees are fitted to a dense classifier, and then trained to follow it, by
    default for half as long. If `folder` is no classifier of these labels, one is first trained to
    its end, in `out`/dense.
    """
    given = {"training": train, "validation": valid}
    pairs = {name: read_labelled(name, given[name], encoding, columns) for name in given}
    labels, start = choose_labels(*pairs.values()), load(folder, "cpu")
    known = start if isinstance(start, Classifier) and set(labels) == set(start.labels) else None
    labels, config = known.labels if known else labels, start.bert.config
    if (trees := options.get("trees")) and (min(trees) < 1 or not config.trees):
        raise ValueError("fitting takes at least 1x1 trees, and a model with feedforward layers")
    if trees:
        start.altered(trees=trees[0], depth=trees[1])  # too large a forest is refused at once
    rows, held_out = (encode(start, name, pairs[name], labels) for name in pairs)
    data = pairs | {"starting model's": start.state_dict()}

    epoch = len(rows.rows.groups(MAX_TOKENS, max(1, options.get("batch_size", 32))))
    if epochs is not None:
        if not 0 < epochs <= 1e6:
            raise ValueError(f"epochs must be above 0 and at most a million, not {epochs}")
        options.setdefault("total_steps", max(1, round(epochs * epoch)))

    def run(home: File, options: dict[str, Any]) -> None:
        lr, passes = (7e-5, 1) if options.get("trees") else (1e-4, 2)
        lr *= 768 / config.width
        steps = options.get("total_steps", passes * min(max(epoch, 150), 10 * epoch))
        recipe = FinetuneRecipe(
            lr=lr, total_steps=steps, warmup=steps // 10, valid_every=-(-steps // 6)
        )
        training.train(task, Classifier.kind, {"": recipe}, data, home, device=device, **options)

    def task(recipe: FinetuneRecipe, stored: Folder | None) -> Task:
        model = Classifier.load(stored) if stored else None
        if not recipe.trees:
            model = model or known or Classifier(start.bert, start.vocabulary, labels)
            return Classification(model.altered(fills_masks=False), rows, held_out, recipe)
        if not known and not stored:
            log.info(f"first a dense classifier, in {Path(out) / DENSE}")
            run(Path(out) / DENSE, options | {"trees": None, "max_steps": None})
        dense = known or Classifier.load(Path(out) / DENSE, "cpu")
        model = model or with_trees(dense, rows.rows, recipe, *recipe.trees)
        return Distillation(dense, model, rows, held_out, recipe)

    run(out, options)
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
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(label.casefold(), label)) != label and len(label) > 1:
            raise ValueError(f"the labels {other!r} and {label!r} differ only in case: unify them")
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
