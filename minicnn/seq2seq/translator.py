"""A model with its tokenisers: text in, text out, and the folder that stores them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from .. import accel, training
from ..backend import Array, default_device, parallel_map, thread_count
from ..models import ConvS2S
from ..text import (
    EOS,
    Batch,
    Columns,
    Corpus,
    FairseqWords,
    File,
    Sentences,
    Tokenizer,
    Words,
    by_length,
    clean,
    read_pairs,
)
from . import forced, storage
from .copying import copied_words
from .scoring import Scores, score
from .search import beam_search, check_search

BATCH_ROWS = 400  # hypotheses searched at a time: enough for fast products, few enough for cache
LONG_JOB = 4000  # hypotheses, which repay the loading of Numba
OnTooLong: TypeAlias = Callable[[int, str], None] | None
OnProgress: TypeAlias = Callable[[int], Any] | None


class Translation(NamedTuple):
    text: str
    log_prob: float  # summed over its tokens, the end of the sentence included


@dataclass
class Translator:
    model: ConvS2S
    source: Tokenizer
    target: Tokenizer
    lowercase_source: bool = False
    reverse_target: bool = False
    replace_unknown: bool = True  # write the most attended source word in place of <unk>
    len_penalty: float = 1.0  # for a search that is given none

    def __post_init__(self) -> None:
        sizes = self.model.config.src_vocab, self.model.config.tgt_vocab
        for side, tokenizer, size in zip(storage.SIDES, (self.source, self.target), sizes):
            if len(tokenizer) != size:
                raise ValueError(
                    f"the {side} vocabulary has {len(tokenizer)} ids, the model {size}"
                )

    def encode(self, line: str) -> list[int]:
        return self.source.encode(line.lower() if self.lowercase_source else line)

    def turn(self, target: list[Any]) -> list[Any]:
        """From reading order to the order in which the model writes, or back."""
        return target[::-1] if self.reverse_target else target

    def translate(self, lines: Iterable[str], *search: Any, **options: Any) -> list[str]:
        """One translation for each line; a blank line stays blank. The options are `n_best`'s."""
        return [best[0].text if best else "" for best in self.n_best(lines, 1, *search, **options)]

    def n_best(
        self,
        lines: Iterable[str],
        n: int,
        beam: int = 5,
        batch_size: int | None = None,
        on_too_long: OnTooLong = None,
        progress: OnProgress = None,
        len_penalty: float | None = None,
        ensemble: Sequence["Translator"] = (),
    ) -> list[list[Translation]]:
        """Up to n different translations of each line, best first, from a beam of at least n.

        They are ranked by log_prob / length ** len_penalty. The probabilities are the mean of this
        model's and those of `ensemble`. A line beyond the model's length is a ValueError. With
        `on_too_long` it is reported to that function instead, with its number, and gets none, like
        a blank line. `progress` is told of finished lines.
        """
        if isinstance(lines, str):
            raise TypeError("translate takes a list of lines: wrap a single one in [ ]")
        for name, count in ("batch size", batch_size), ("number of translations", n):
            if count is not None and count < 1:
                raise ValueError(f"the {name} must be at least 1, not {count}")
        len_penalty = self.len_penalty if len_penalty is None else len_penalty
        check_search(beam, len_penalty)
        check_search(beam := max(beam, n), len_penalty)
        lines, models = list(lines), self._models(ensemble)
        sentences = Sentences(map(self.encode, lines))
        lengths, limit = sentences.lengths, min(m.config.max_source_length for m in models)
        wanted = np.flatnonzero((lengths > 1) & _fitting(lengths, limit, on_too_long))
        results: list[list[Translation]] = [[] for _ in lines]

        def translate_batch(batch: Array) -> None:
            chosen = wanted[batch]
            src, max_len = sentences.padded(chosen), _longest_output(lengths[chosen])
            found = beam_search(models, src, beam, max_len=max_len, len_penalty=len_penalty)
            # Different tokens can spell the same text, so any of the beam may be needed.
            kept = [(i, h) for i, row in zip(chosen, found) for h in row[: beam if n > 1 else 1]]
            texts = self._texts(models, [(lines[i], h.tokens[:-1]) for i, h in kept])
            for (i, h), text in zip(kept, texts):
                if len(results[i]) < n and all(text != other.text for other in results[i]):
                    results[i].append(Translation(text, h.score * len(h.tokens) ** len_penalty))
            if progress:
                progress(len(chosen))

        size = batch_size or min(BATCH_ROWS // beam, max(8, len(wanted) // thread_count() + 1))
        # A sentence of over 32 tokens counts as several, which bounds the memory.
        batches = by_length(lengths[wanted].clip(32), lengths[wanted], 32 * size)
        with accel.sustained() if len(wanted) * beam >= LONG_JOB else accel.brief():
            parallel_map(translate_batch, batches[::-1], worthwhile=self.model.device == "cpu")
        return results

    def score(
        self,
        pairs: Corpus,
        encoding: str = "utf-8",
        columns: Columns = None,
        on_too_long: OnTooLong = None,
        progress: OnProgress = None,
        ensemble: Sequence["Translator"] = (),
    ) -> list[float | None]:
        """The `log_prob` of each target given its source; None for a blank or over-long pair."""
        loaded, models = read_pairs(pairs, encoding, columns, cleaned=False), self._models(ensemble)
        src = Sentences(self.encode(source) for source, _ in loaded)
        tgt = Sentences(self.turn(self.target.encode(target)) for _, target in loaded)
        fits = _fitting(src.lengths, min(m.config.max_source_length for m in models), on_too_long)
        limit = min(m.config.max_target_length for m in models)
        fits &= _fitting(tgt.lengths * fits, limit, on_too_long)
        wanted = np.flatnonzero(fits & (src.lengths + tgt.lengths > 2))
        results: dict[int, float] = {}

        def score_batch(batch: Array) -> None:
            chosen = wanted[batch]
            totals = forced.log_probabilities(models, Batch(src.padded(chosen), tgt.padded(chosen)))
            results.update(zip(chosen.tolist(), totals.tolist()))
            if progress:
                progress(len(chosen))

        batches = by_length(src.lengths[wanted], tgt.lengths[wanted], forced.BATCH_TOKENS)
        parallel_map(score_batch, batches, worthwhile=self.model.device == "cpu")
        return [results.get(i) for i in range(len(loaded))]

    def evaluate(
        self,
        pairs: Corpus,
        tokenize: str | None = None,
        encoding: str = "utf-8",
        columns: Columns = None,
        **options: Any,
    ) -> Scores:
        """Translate the sources, with the options of `translate`, and score them by the targets.

        Rows with the same source are several references for one translation.
        """
        loaded = read_pairs(pairs, encoding, columns, cleaned=False)
        if isinstance(self.target, FairseqWords):
            loaded = [(a, " ".join(map("".join, self.target.words(b)))) for a, b in loaded]
        first_rows: dict[str, int] = {}
        references: dict[int, list[str]] = {}
        for row, (source, target) in enumerate(loaded):
            if source or target:  # a blank line is not a pair
                first = first_rows.setdefault(clean(source), row) if source else row
                references.setdefault(first, []).append(target)
        sources = [source if row in references else "" for row, (source, _) in enumerate(loaded)]
        translations = self.translate(sources, **options)
        return score([translations[row] for row in references], [*references.values()], tokenize)

    def attention(
        self,
        line: str,
        beam: int = 5,
        len_penalty: float | None = None,
        ensemble: Sequence["Translator"] = (),
    ) -> tuple[dict[int, Array], list[str], list[str]]:
        """Translate a line: each layer's (target, source) weights, and the tokens of both sides.

        The target is in the order in which the model writes it.
        """
        src = np.array([[*self.encode(line), EOS]])
        limit, models = _longest_output(src.size), self._models(ensemble)
        len_penalty = self.len_penalty if len_penalty is None else len_penalty
        tgt = beam_search(models, src, beam, max_len=limit, len_penalty=len_penalty)[0][0].tokens
        weights = forced.attention(self.model, Batch(src, np.array([tgt])))
        labels = self.source.labels(src[0, :-1].tolist()), self.target.labels(tgt[:-1])
        return {n: a[0] for n, a in weights.items()}, [*labels[0], "</s>"], [*labels[1], "</s>"]

    def _models(self, ensemble: Sequence["Translator"]) -> list[ConvS2S]:
        for other in ensemble:
            for side in storage.SIDES:
                ours, theirs = getattr(self, side), getattr(other, side)
                if (ours.kind, _labels(ours)) != (theirs.kind, _labels(theirs)):
                    raise ValueError(f"an ensemble's {side} vocabularies differ")
            for name in "lowercase_source", "reverse_target":
                if getattr(self, name) != getattr(other, name):
                    raise ValueError(f"the models of an ensemble differ in {name}")
        return [each.model.eval() for each in (self, *ensemble)]

    def _texts(self, models: list[ConvS2S], pairs: list[tuple[str, list[int]]]) -> list[str]:
        """The text of each (source line, ids as the model wrote them)."""
        if not (self.replace_unknown and isinstance(self.target, Words)):
            return [self.target.decode(self.turn(ids)).strip() for _, ids in pairs]
        copies = copied_words(models, self.source, self.encode, pairs)
        return [
            self.target.decode(self.turn(ids), self.turn(words)).strip()
            for (_, ids), words in zip(pairs, copies)
        ]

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


def _longest_output(source_length: int | Array) -> Array:
    return np.maximum(200, 3 * source_length)


def _labels(tokenizer: Tokenizer) -> list[str]:
    return tokenizer.labels(range(len(tokenizer)))


def _fitting(lengths: Array, limit: int, on_too_long: OnTooLong) -> Array:
    for i in np.flatnonzero(lengths > limit).tolist():
        problem = f"has {lengths[i] - 1} tokens, and this model takes {limit - 1}"
        if on_too_long is None:
            raise ValueError(f"line {i + 1} {problem}")
        on_too_long(i + 1, problem)
    return lengths <= limit
