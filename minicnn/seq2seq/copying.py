"""Source words to write in place of unknown target words, as in the paper."""

from collections.abc import Callable, Sequence

import numpy as np

from ..models import ConvS2S
from ..text import PAD, UNK, Batch, Chars, FairseqWords, Sentences, Tokenizer, by_length, clean
from . import forced

Encode = Callable[[str], list[int]]


def copied_words(
    models: Sequence[ConvS2S], source: Tokenizer, encode: Encode, pairs: list[tuple[str, list[int]]]
) -> list[list[str]]:
    """For each (source line, target ids), the most attended word at each unknown id."""
    copies: list[list[str]] = [[] for _ in pairs]
    rows = np.flatnonzero([UNK in ids for _, ids in pairs])
    src = Sentences(encode(pairs[row][0]) for row in rows)
    tgt = Sentences(pairs[row][1] for row in rows)
    for group in by_length(src.lengths, tgt.lengths, forced.BATCH_TOKENS):
        batch = Batch(src.padded(group), tgt.padded(group))
        weights = np.sum([a for each in models for a in forced.attention(each, batch).values()], 0)
        before_eos = batch.src[:, None, 1:] != PAD
        attended = np.where(before_eos, weights[:, :, :-1], -1).argmax(axis=2)
        for row, places, ids in zip(rows[group], attended, batch.tgt):
            words = _words(source, encode, pairs[row][0])
            copies[row] = [words[place] for place in places[ids == UNK]]
    return copies


def _words(source: Tokenizer, encode: Encode, line: str) -> list[str]:
    """For each token of a line, the word that it is part of, as the user wrote it."""
    if isinstance(source, Chars):  # a space on its own encodes to nothing
        return [char for char in clean(line) for _ in range(len(encode(char)) or 1)]
    if isinstance(source, FairseqWords):
        return ["".join(pieces) for pieces in source.words(line) for _ in pieces]
    return [word for word in clean(line).split() for _ in encode(word)]
