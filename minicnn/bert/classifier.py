"""Labelling texts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import nn, ops
from ..autograd import Tensor
from ..backend import Array, to_device
from ..models import UltraFastBERT
from ..text import File
from ..training import Folder, check_type
from .batches import Rows
from .language_model import LanguageModel
from .reader import Reader, Remark, warn
from .vocabulary import Vocabulary


class Classifier(Reader):
    """A BERT, the mean of its states over a text, and a linear layer with a logit for each label.

    Published classifiers read the first state instead, through a `pooler`: "tanh" or "relu".
    """

    kind = "classifier"

    def __init__(
        self,
        bert: UltraFastBERT,
        vocabulary: Vocabulary | None,
        labels: Sequence[str],
        pooler: str | None = None,
    ) -> None:
        super().__init__(bert, vocabulary)
        if pooler not in (None, "tanh", "relu"):
            raise ValueError(f"the pooler must be tanh or relu, not {pooler!r}")
        self.labels, self.pooler = check_type("labels", labels, tuple[str, ...]), pooler
        width, dtype = bert.config.width, bert.embedding.weight.dtype
        self.pool = nn.Linear(width, width) if pooler else None
        self.head = nn.Linear(width, len(labels), variance=0.1 / width).to(dtype=dtype)

    def options(self) -> dict[str, Any]:
        return {"labels": self.labels, "pooler": self.pooler}

    def forward(self, ids: Any, mask: Any) -> Tensor:
        """Logits (B, labels)."""
        return self.judge(self.bert.encode(ids, mask), mask)

    def judge(self, states: Tensor, mask: Any) -> Tensor:
        if self.pool and self.pooler:
            return self.head(getattr(self.pool(states[:, 0]), self.pooler)())
        real = to_device(mask, states.device).astype(states.dtype)[:, None]
        return self.head(((real / real.sum(axis=2, keepdims=True)) @ states)[:, 0])

    def logits(self, rows: Rows, texts: int, progress: Callable[[int], Any] = int) -> Array:
        """(texts, labels). The parts of a long text count by their length."""
        found = np.zeros((len(rows.rows), len(self.labels)))

        def run(group: Array) -> None:
            found[group] = self(*rows.padded(group)).numpy()
            progress(len(group))

        self.over(rows, run)
        shares = rows.lengths / np.bincount(rows.texts, rows.lengths)[rows.texts]
        np.add.at(total := np.zeros((texts, len(self.labels))), rows.texts, shares[:, None] * found)
        return total

    def probabilities(
        self, lines: Sequence[str], on_long: Remark = warn, progress: Callable[[int], Any] = int
    ) -> list[dict[str, float]]:
        """For each line, the probability of each label, the best first. None for a blank line."""
        if isinstance(lines, str):
            raise ValueError("give a list of lines, not one string")
        texts = [self.vocabulary.encode(line) for line in lines]
        chances = ops.softmax(self.logits(self.rows(texts, on_long), len(texts), progress)).numpy()
        return [
            {self.labels[i]: float(p[i]) for i in np.argsort(-p, kind="stable")} if ids else {}
            for ids, p in zip(texts, chances)
        ]

    def classify(self, lines: Sequence[str], on_long: Remark = warn) -> list[str]:
        """The likeliest label for each line, and "" for a blank one."""
        return [next(iter(found), "") for found in self.probabilities(lines, on_long)]


def load(folder: File, device: str | None = None) -> LanguageModel | Classifier:
    """Whichever of the two the folder holds."""
    opened = Folder(folder, LanguageModel.kind, Classifier.kind)
    return (Classifier if opened.kind == Classifier.kind else LanguageModel).load(opened, device)
