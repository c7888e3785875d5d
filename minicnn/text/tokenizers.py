"""Text to ids and back. Ids 0 to 3 are reserved, and no text is ever read as one of them."""

import io
import json
from collections import Counter
from collections.abc import Sequence
from typing import Self

from ..ids import BOS, EOS, PAD, UNK
from .corpus import clean

RESERVED = ("", "", "", "<unk>")  # how they are printed


class Words:
    """Splits at white space. Words seen fewer than `min_count` times become unknown."""

    kind, suffix, separator = "words", ".json", " "

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = [*RESERVED, *tokens]
        self.ids = {token: i for i, token in enumerate(tokens, len(RESERVED))}

    @staticmethod
    def split(line: str) -> Sequence[str]:
        return clean(line).split()

    @classmethod
    def learn(cls, lines: Sequence[str], min_count: int, size: int) -> Self:
        counts = Counter(token for line in lines for token in cls.split(line))
        frequent = [token for token, count in counts.items() if count >= min_count]
        if not frequent:
            raise ValueError(f"none of the {cls.kind} occurs {min_count} times: lower --min-count")
        return cls(sorted(frequent, key=lambda token: (-counts[token], token)))

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, line: str) -> list[int]:
        return [self.ids.get(token, UNK) for token in self.split(line)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.separator.join(self.tokens[i] for i in ids if i >= UNK)

    def labels(self, ids: Sequence[int]) -> list[str]:
        return [self.tokens[i] for i in ids]

    def to_bytes(self) -> bytes:
        return json.dumps(self.tokens[len(RESERVED) :], ensure_ascii=False, indent=0).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        tokens = json.loads(stored)
        if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
            raise ValueError("it is not a list of tokens")
        return cls(tokens)


class Chars(Words):
    """Each character is a token, and so is the space."""

    kind, separator = "chars", ""

    @staticmethod
    def split(line: str) -> Sequence[str]:
        return clean(line)


class Subwords:
    """Byte-pair encoding by sentencepiece, with at most `size` pieces."""

    kind, suffix = "subwords", ".model"

    def __init__(self, stored: bytes) -> None:
        import sentencepiece

        self.model = sentencepiece.SentencePieceProcessor()
        self.model.LoadFromSerializedProto(stored)

    @classmethod
    def learn(cls, lines: Sequence[str], min_count: int, size: int) -> Self:
        import sentencepiece

        stored = io.BytesIO()
        alphabet = set().union(*map(clean, lines))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(clean(line)[:10_000] for line in lines),
            model_writer=stored,
            model_type="bpe",
            vocab_size=max(size, len(alphabet) + len(RESERVED) + 1),
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            max_sentence_length=1 << 16,
            # Cleaned text has no tab, so it cannot spell these names.
            bos_piece="\tbos",
            pad_piece="\tpad",
            eos_piece="\teos",
            unk_piece="\tunk",
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
            unk_surface=RESERVED[UNK],
            minloglevel=2,
        )
        return cls(stored.getvalue())

    def __len__(self) -> int:
        return self.model.get_piece_size()

    def encode(self, line: str) -> list[int]:
        return self.model.encode(clean(line))

    def decode(self, ids: Sequence[int]) -> str:
        return self.model.decode(list(ids))

    def labels(self, ids: Sequence[int]) -> list[str]:
        return [RESERVED[i] if i <= UNK else self.model.id_to_piece(i) for i in ids]

    def to_bytes(self) -> bytes:
        return self.model.serialized_model_proto()

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(stored)


Tokenizer = Words | Subwords
TOKENIZERS: dict[str, type[Tokenizer]] = {"words": Words, "chars": Chars, "subwords": Subwords}
