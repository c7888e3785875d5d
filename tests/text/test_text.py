import gzip
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minicnn import text
from minicnn.text import EOS, PAD, UNK, corpus

from ..support import write_pairs

PAIRS = [("ein grüner Hund", "a green dog"), ("Öl $x$ <b>", "oil @@"), ("zwei Kätzchen", "kittens")]
CLEAN = "".join(source + "\n" for source, _ in PAIRS)
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "no final newline": CLEAN[:-1].encode(),
    "blank lines at the end": (CLEAN + "\n \n").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    **{
        repr(space): CLEAN.replace(" ", space).encode()
        for space in ["\t", "\xa0", "  ", "\u2028", "\x85", "\f", "\r"]
    },
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("block_bytes", [1, 1000])
def test_files_as_people_save_them(tmp_path, monkeypatch, form, block_bytes):
    monkeypatch.setattr(corpus, "BLOCK_BYTES", block_bytes)
    source, target = write_pairs(tmp_path, PAIRS)
    source.write_bytes(SAVED[form])
    assert text.read_pairs([source, target]) == PAIRS


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_not_guessed(tmp_path, encoding):
    (path := tmp_path / "old.txt").write_bytes(CLEAN.encode(encoding))
    with pytest.raises(ValueError, match="old.txt.*--encoding"):
        text.read_lines(path)
    assert text.read_lines(path, encoding) == CLEAN.splitlines()


def test_unequal_files_are_refused_with_names_and_counts(tmp_path):
    source, target = write_pairs(tmp_path, PAIRS)
    target.write_text("one\ntwo\n")
    with pytest.raises(ValueError, match=r"train.de has 3 lines but .*train.en has 2"):
        text.read_pairs([source, target])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (SAVED["gzip"][:-12], "damaged gzip"),
        (b"ok\n" + b"x" * 2_000_000, "line 2 is over"),
        (b"a\rb\r", "CR alone"),
        (b"PK\3\4\x14\0\0\0", "zip archive"),
        (CLEAN.encode("utf-16"), "is UTF-16"),
        (b"a\nb\n\xfc\n", "in line 3"),
    ],
    ids=["cut gzip", "long line", "old Mac", "zip", "UTF-16", "Latin-1"],
)
def test_damaged_and_absurd_files(tmp_path, content, words):
    (path := tmp_path / "bad").write_bytes(content)
    with pytest.raises(ValueError, match=words):
        text.read_lines(path)


@pytest.mark.parametrize("kind", text.TOKENIZERS.values())
def test_reserved_spellings_stay_ordinary_text(kind):
    lines = ["<unk> </s> <pad> <s>", "a@@ b @@", "Ünï ① ﬁ", "\\t bos"]
    tokenizer = kind.from_bytes(kind.learn(lines, min_count=1, size=60).to_bytes())
    for line in lines:
        assert min(tokenizer.encode(line)) > UNK
        assert tokenizer.decode([*tokenizer.encode(line), EOS]) == line
    assert UNK in tokenizer.encode("猫")


def test_rare_words_are_unknown():
    words = text.Words.learn(["b a b", "c a b"], min_count=2, size=0)
    assert words.encode("a b c") == [5, 4, UNK]


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30))), st.integers(1, 100))
def test_batches_hold_each_pair_once_and_respect_the_limit(lengths, max_tokens):
    lengths = np.array(lengths, int).reshape(-1, 2)
    batches = text.by_length(*lengths.T, max_tokens, np.random.default_rng(0))
    assert sorted(i for batch in batches for i in batch) == list(range(len(lengths)))
    assert all(len(b) == 1 or len(b) * lengths[b].max() <= max_tokens for b in batches)


def test_the_decoder_input_is_the_target_shifted():
    ids = text.Sentences([[7, 8], [], [9]]).padded(np.array([2, 0]))
    assert ids.tolist() == [[9, EOS, PAD], [7, 8, EOS]]
    assert text.Batch(ids, ids).prev.tolist() == [[EOS, 9, PAD], [EOS, 7, 8]]


@pytest.mark.cpu_only
def test_the_cmudict_split():
    from minicnn.text.datasets import cmudict

    train, valid, test = cmudict()
    assert len(test) == 12_355 and not test.keys() & (train.keys() | valid.keys())
    assert (train | valid | test)["read"] == ["R EH D", "R IY D"]


@pytest.mark.parametrize(
    "lines",
    [["a▅b c", "▅"], ["x" * 10_001 + "y"], ["".join(map(chr, range(0x4E00, 0x4F00)))]],
    ids=["sentencepiece's own mark", "long line", "large alphabet"],
)
def test_subwords_know_every_character_of_their_text(lines):
    tokenizer = text.Subwords.learn(lines, min_count=1, size=20)
    assert [tokenizer.decode(tokenizer.encode(line)) for line in lines] == lines
