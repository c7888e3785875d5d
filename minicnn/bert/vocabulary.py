"""Text to ids: by subwords that we learn, or by the tokeniser of a published model."""

import functools
import importlib
import json
from collections.abc import Sequence
from typing import Any

from ..ids import BOS, UNK
from ..text import Subwords, clean

MASK = "[MASK]"


def hub_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ImportError(
            f'published models need {name}, of the extra "hub": pip install ".[hub]" in a clone'
        ) from None


class Learned:
    """Our own subwords. The id that translation leaves unused stands for a mask."""

    file, mask = "subwords.model", BOS
    before: Sequence[int] = ()
    after: Sequence[int] = ()

    def __init__(self, stored: bytes) -> None:
        self.stored, self.subwords = stored, Subwords(stored)
        self.size = len(self.subwords)

    def encode(self, text: str) -> list[int]:
        return self.subwords.encode(text)

    def encode_after_mask(self, text: str) -> list[int]:
        """Without the space that sentencepiece imagines before a text. U+10FFFF is no character."""
        ids = self.encode("\U0010ffff" + text)
        return ids[ids.index(UNK) + 1 :]

    @functools.cached_property
    def words(self) -> list[tuple[str, bool]]:
        """For each id, its text (none for a special id) and whether it can follow a space."""
        pieces = self.subwords.labels(range(UNK + 1, self.size))
        return [("", False)] * (UNK + 1) + [(p.removeprefix("▁"), p[0] == "▁") for p in pieces]


class Published:
    """A tokenizer.json of Hugging Face, with the ids that it puts before and after a text."""

    file = "tokenizer.json"

    def __init__(self, stored: bytes) -> None:
        whole = json.dumps(json.loads(stored) | {"padding": None, "truncation": None})
        editable = hub_module("tokenizers").Tokenizer.from_str(whole)
        known = [word for word in (MASK, "<mask>") if json.dumps(word) in whole]
        if not known:
            raise ValueError(f"it has no token {MASK}")
        editable.add_special_tokens(known[:1])
        # From version 1 on, a tokeniser is compiled before use; `transformers` still needs 0.x.
        self.stored, self.tokenizer = stored, getattr(editable, "compile", lambda: editable)()
        self.size = self.tokenizer.get_vocab_size()
        self.mask = self.tokenizer.token_to_id(known[0])
        ids = list(self.tokenizer.encode(known[0]).ids)
        self.before, self.after = ids[: ids.index(self.mask)], ids[ids.index(self.mask) + 1 :]

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(clean(text), add_special_tokens=False).ids)

    encode_after_mask = encode

    @functools.cached_property
    def words(self) -> list[tuple[str, bool]]:
        pieces = [self.tokenizer.decode([i]).strip() for i in range(self.size)]
        return [(piece.removeprefix("##"), not piece.startswith("##")) for piece in pieces]


Vocabulary = Learned | Published
