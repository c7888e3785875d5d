"""Text to ids and back. Ids 0 to 3 are reserved, and no text is ever read as one of them."""

import io
import json
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from ..ids import BOS, EOS, PAD, UNK
from .corpus import clean

RESERVED = ("", "", "", "<unk>")  # how they are printed
BAR = "▅"  # sentencepiece's own mark for an unknown character: it skips a line that has one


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

    def decode(self, ids: Sequence[int], unknown: Iterable[str] = ()) -> str:
        """The words of `unknown`, while they last, stand in turn for the unknown ids."""
        stand_ins = iter(unknown)
        return "".join(
            next(stand_ins, RESERVED[UNK]) + self.separator if i == UNK else self.written(i)
            for i in ids
            if i >= UNK
        ).removesuffix(self.separator)

    def written(self, i: int) -> str:
        return self.tokens[i] + self.separator

    def labels(self, ids: Sequence[int]) -> list[str]:
        return [self.tokens[i] for i in ids]

    def to_bytes(self) -> bytes:
        return json.dumps(self.tokens[len(RESERVED) :], ensure_ascii=False, indent=0).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Words":
        kind, tokens = cls, json.loads(stored)
        if isinstance(tokens, dict) and tokens.keys() == {"fairseq"}:
            kind, tokens = FairseqWords, tokens["fairseq"]
        if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
            raise ValueError("it is not a list of tokens")
        return kind(tokens)


class FairseqWords(Words):
    """A dictionary of fairseq's. Each entry keeps its spelling, and `x@@` joins the next token."""

    def __init__(self, tokens: Sequence[str]) -> None:
        super().__init__(tokens)
        # A spelling that it lacks reads as the first, and so most frequent, that looks the same.
        self.alike = {clean(token): i for token, i in reversed(self.ids.items())}
        self.has_pieces = any(map(_joins, tokens))

    @staticmethod
    def split(line: str) -> Sequence[str]:
        return line.removeprefix("\ufeff").split()

    def encode(self, line: str) -> list[int]:
        return [self.ids.get(t) or self.alike.get(clean(t), UNK) for t in self.split(line)]

    def written(self, i: int) -> str:
        token = self.tokens[i]
        return token[:-2] if _joins(token) else token + " "

    def words(self, line: str) -> list[list[str]]:
        """The tokens of each word of a line, without the `@@` that join them."""
        words: list[list[str]] = [[]]
        for token in self.split(line):
            joins = self.has_pieces and _joins(token)
            words[-1].append(token[:-2] if joins else token)
            words += [] if joins else [[]]
        return [word for word in words if word]

    def to_bytes(self) -> bytes:
        return b'{"fairseq": ' + super().to_bytes() + b"}"


def _joins(token: str) -> bool:
    return token[1:].endswith("@@")


class Chars(Words):
    """Each character is a token, and so is the space."""

    kind, separator = "chars", ""

    @staticmethod
    def split(line: str) -> Sequence[str]:
        return clean(line)


class Subwords:
    """Byte-pair encoding by sentencepiece: `size` pieces at most, but one for each character."""

    kind, suffix = "subwords", ".model"

    def __init__(self, stored: bytes) -> None:
        import sentencepiece

        self.model = sentencepiece.SentencePieceProcessor()
        self.model.LoadFromSerializedProto(stored)

    @classmethod
    def learn(cls, lines: Sequence[str], min_count: int, size: int) -> Self:
        import sentencepiece

        stored = io.BytesIO()
        alphabet = set().union(*map(clean, lines)) - {" ", "▁"}
        if not alphabet - {BAR}:
            raise ValueError("there is no text to learn subwords from: try --tokenizer chars")
        if (least := len(RESERVED) + len(alphabet) + 1) > size:  # 1 for the space
            logging.getLogger("minicnn").warning(
                f"{len(alphabet):,} characters need {least:,} subwords: that many are used, each a "
                f"single character. Raise --subwords above it, from {size:,}, for longer ones"
            )
        texts = (clean(line).replace(BAR, " ") for line in lines)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(t[i : i + 10_000] for t in texts for i in range(0, len(t), 10_000)),
            model_writer=stored,
            model_type="bpe",
            vocab_size=max(size, least),
            user_defined_symbols=list(alphabet & {BAR}),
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
