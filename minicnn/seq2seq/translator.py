"""A model with its tokenisers: text in, text out, and the folder that stores them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from .. import training
from ..autograd import no_grad
from ..backend import Array, default_device, parallel_map, thread_count, to_device
from ..models import ConvS2S
from ..text import EOS, Corpus, File, Sentences, Tokenizer, by_length, read_pairs
from . import storage
from .scoring import score
from .search import beam_search, check_beam

BATCH_ROWS = 400  # hypotheses searched at a time: enough for fast products, few enough for cache


@dataclass
class Translator:
    model: ConvS2S
    source: Tokenizer
    target: Tokenizer
    lowercase_source: bool = False
    reverse_target: bool = False

    def __post_init__(self) -> None:
        sizes = self.model.config.src_vocab, self.model.config.tgt_vocab
        for side, tokenizer, size in zip(storage.SIDES, (self.source, self.target), sizes):
            if len(tokenizer) != size:
                raise ValueError(
                    f"the {side} vocabulary has {len(tokenizer)} ids, the model {size}"
                )

    def encode(self, line: str) -> list[int]:
        return self.source.encode(line.lower() if self.lowercase_source else line)

    def turn(self, target: list[int]) -> list[int]:
        """From reading order to the order in which the model writes, or back."""
        return target[::-1] if self.reverse_target else target

    def translate(
        self,
        lines: Iterable[str],
        beam: int = 5,
        batch_size: int | None = None,
        on_too_long: Callable[[int, str], None] | None = None,
        progress: Callable[[int], Any] | None = None,
    ) -> list[str]:
        """One translation for each line; a blank line stays blank.

        A line beyond the model's length is a ValueError. With `on_too_long` it is reported to that
        function instead, with its number, and left blank. `progress` is told of finished lines.
        """
        if isinstance(lines, str):
            raise TypeError("translate takes a list of lines: wrap a single one in [ ]")
        check_beam(beam)
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"the batch size must be at least 1, not {batch_size}")
        sentences = Sentences(map(self.encode, lines))
        lengths, limit = sentences.lengths, self.model.config.max_source_length
        for i in np.flatnonzero(lengths > limit).tolist():
            problem = f"has {lengths[i] - 1} tokens, and this model takes {limit - 1}"
            if on_too_long is None:
                raise ValueError(f"line {i + 1} {problem}")
            on_too_long(i + 1, problem)
        wanted = np.flatnonzero((lengths > 1) & (lengths <= limit))
        translations = [""] * len(lengths)

        def translate_batch(batch: Array) -> None:
            chosen = wanted[batch]
            max_len = np.maximum(200, 3 * lengths[chosen])
            found = beam_search(self.model, sentences.padded(chosen), beam, max_len=max_len)
            for i, (best, *_) in zip(chosen, found):
                translations[i] = self.target.decode(self.turn(best.tokens[:-1])).strip()
            if progress:
                progress(len(chosen))

        size = batch_size or min(BATCH_ROWS // beam, max(8, len(wanted) // thread_count() + 1))
        # A sentence of over 32 tokens counts as several, which bounds the memory.
        batches = by_length(lengths[wanted].clip(32), lengths[wanted], 32 * size)
        self.model.eval()
        parallel_map(translate_batch, batches[::-1], worthwhile=self.model.device == "cpu")
        return translations

    def evaluate(
        self, pairs: Corpus, tokenize: str = "13a", encoding: str = "utf-8", **options: Any
    ) -> dict[str, float]:
        """Translate the sources, with the options of `translate`, and score them by the targets."""
        loaded = read_pairs(pairs, encoding)
        translations = self.translate([source for source, _ in loaded], **options)
        kept = [i for i, pair in enumerate(loaded) if any(pair)]  # a blank line is not a pair
        return score([translations[i] for i in kept], [loaded[i][1] for i in kept], tokenize)

    @no_grad()
    def attention(self, line: str, beam: int = 5) -> tuple[dict[int, Array], list[str], list[str]]:
        """Translate a line: each layer's (target, source) weights, and the tokens of both sides.

        The target is in the order in which the model writes it.
        """
        src = [*self.encode(line), EOS]
        tgt = beam_search(self.model.eval(), np.array([src]), beam)[0][0].tokens
        _, weights = self.model.decoder([[EOS, *tgt[:-1]]], self.model.encoder([src]))
        by_layer = {layer: to_device(a[0], "cpu") for layer, a in weights.items()}
        labels = self.source.labels(src[:-1]), self.target.labels(tgt[:-1])
        return by_layer, [*labels[0], "</s>"], [*labels[1], "</s>"]

    def contents(self) -> training.Contents:
        return storage.contents(**{field.name: getattr(self, field.name) for field in fields(self)})

    def save(self, folder: File, overwrite: bool = False, inputs: Iterable[File] = ()) -> None:
        """Write a model folder, unless that would cost one of the files `inputs`."""
        training.save(folder, self.contents(), self.model, overwrite, inputs)

    @classmethod
    def load(cls, folder: File, device: str | None = None) -> Self:
        """Open a model folder."""
        translator = cls(**storage.read(training.Folder(folder, storage.KIND)))
        translator.model.to(device or default_device()).eval()
        return translator
