"""Filling masks."""

from collections.abc import Sequence

import numpy as np

from .. import ops
from ..backend import Array
from .reader import Reader, Remark, warn
from .vocabulary import MASK

Guesses = list[tuple[str, float]]  # words and their probabilities, the best first


class LanguageModel(Reader):
    """A BERT that predicts hidden words. `bert` is the model itself."""

    kind = "language model"

    def fill(self, lines: Sequence[str], on_long: Remark = warn) -> list[str]:
        """The lines, with the best word for each [MASK] and all else as it was."""
        return list(map(filled, lines, self.guess(lines, 1, on_long)))

    def guess(
        self, lines: Sequence[str], top: int = 5, on_long: Remark = warn
    ) -> list[list[Guesses]]:
        """For each [MASK] of each line, the `top` likeliest words. All are guessed at once.

        Special tokens are never offered, and nor is the end of a word after a space.
        """
        if isinstance(lines, str) or top < 1:
            raise ValueError("masks are filled in a list of lines, with at least 1 guess for each")
        if not self.bert.config.fills_masks:
            raise ValueError("this model was published without the layer that predicts words")
        vocabulary, parts = self.vocabulary, [line.split(MASK) for line in lines]
        rows = self.rows([self._encode(texts) for texts in parts], on_long)
        words, can_start = zip(*vocabulary.words)
        anywhere = np.array([bool(word) for word in words])
        allowed = anywhere, anywhere & can_start

        spaced = (not text[-1:].strip() for texts in parts for text in texts[:-1])
        kinds = [[int(next(spaced)) for i in row if i == vocabulary.mask] for row in rows.rows]
        found: list[list[Guesses]] = [[] for _ in rows.rows]

        def guess_group(group: Array) -> None:
            ids, mask = rows.padded(group)
            hidden = np.flatnonzero(mask & (ids == vocabulary.mask))
            chances = ops.softmax(self.bert(ids, mask, hidden)).numpy() if len(hidden) else ()
            for (row, kind), p in zip([(r, k) for r in group for k in kinds[r]], chances):
                offered = np.flatnonzero(allowed[kind])
                best = offered[np.argsort(-p[offered], kind="stable")[:top]]
                found[row].append([(words[i], float(p[i])) for i in best])

        self.over(rows, guess_group)
        answers: list[list[Guesses]] = [[] for _ in lines]
        for line, guesses in zip(rows.texts, found):
            answers[line] += guesses
        return answers

    def _encode(self, texts: Sequence[str]) -> list[int]:
        """The texts with a mask between each two, and nothing if there is no mask."""
        vocabulary, ids = self.vocabulary, []
        for i, text in enumerate(texts if len(texts) > 1 else ()):
            own = vocabulary.encode_after_mask(text) if i else vocabulary.encode(text)
            ids += [vocabulary.mask] * bool(i) + [id for id in own if id != vocabulary.mask]
        return ids


def filled(line: str, guesses: Sequence[Guesses]) -> str:
    first, *others = line.split(MASK)
    return first + "".join(best[0][0] + text for best, text in zip(guesses, others, strict=True))
