import dataclasses

import numpy as np
import pytest

import minicnn as mc
from minicnn.seq2seq import forced
from minicnn.seq2seq.scoring import score
from minicnn.text import EOS, Chars, FairseqWords, Subwords, Words

from ..support import assert_close, toy_pairs


def untrained(source, target, **switches):
    layers = {"encoder_layers": ((8, 3),), "decoder_layers": ((8, 3),) * 2, "max_target_length": 4}
    model = mc.models.ConvS2S(len(source), len(target), embed_dim=8, **layers)
    return mc.Translator(model.to(dtype=np.float64), source, target, **switches)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("partners", [0, 1])
def test_score_gives_the_log_probabilities_of_the_search(reverse, partners):
    words, switches = Words(list("abcdef")), {"reverse_target": reverse, "replace_unknown": False}
    translator, *others = (untrained(words, words, **switches) for _ in range(1 + partners))
    for each in translator, *others:
        each.model.decoder.fc3.bias.data = np.where(np.arange(10) == 0, -50.0, 0)  # prints nothing
    lines = ["a b c", "", "f"]
    found = translator.n_best(lines, 7, len_penalty=1.5, ensemble=others)
    assert [len({text for text, _ in best}) for best in found] == [7, 0, 7]
    for line, best in zip(lines[::2], found[::2]):
        totals = translator.score([(line, text) for text, _ in best], ensemble=others)
        assert_close(totals, [log_prob for _, log_prob in best])
        ranks = [log_prob / (len(text.split()) + 1) ** 1.5 for text, log_prob in best]
        assert ranks == sorted(ranks, reverse=True)


def test_an_ensemble_needs_the_same_vocabularies():
    translator = untrained(Words(["a", "b"]), Words(["a", "b"]))
    for change in {"source": Words(["b", "a"])}, {"target": Chars("ab")}, {"reverse_target": True}:
        with pytest.raises(ValueError, match=min(change)):
            translator.translate(["a"], ensemble=[dataclasses.replace(translator, **change)])


@pytest.mark.parametrize(
    ("source", "line", "reverse", "expected"),
    [
        (Words(["a"]), "Zoë <unk> x@@", False, "x@@ Zoë <unk>"),
        (Words(["a"]), "Zoë <unk> x@@", True, "<unk> Zoë x@@"),
        (Chars("a"), "AİB", False, "İ A İ"),
        (FairseqWords(["a@@"]), "Z@@ b @@", False, "@@ Zb Zb"),
        (FairseqWords(["@@"]), "Z@@ b c", False, "c Z@@ b"),
        (Subwords.learn(["a b"], 1, 7), "A b", False, "b A A"),
    ],
)
def test_the_most_attended_word_replaces_an_unknown_one(
    monkeypatch, source, line, reverse, expected
):
    def attention(model, batch):
        weights = np.eye(batch.src.shape[1])[None, [2, 0, 1, 0]]
        return {0: weights + 2 * (batch.src == EOS)}

    monkeypatch.setattr(forced, "attention", attention)
    translator = untrained(source, Words(["a"]), lowercase_source=True, reverse_target=reverse)
    translator.model.decoder.fc3.bias.data = np.array([0, 0, 0, 50.0, 0])
    assert translator.translate([line]) == [expected]
    translator.replace_unknown = False
    assert translator.translate([line]) == ["<unk> <unk> <unk>"]


def test_rows_with_one_source_are_several_references(toy_model):
    translator, pairs = mc.Translator.load(toy_model), toy_pairs(30, seed=3)
    right = translator.translate(source for source, _ in pairs)
    rows = [(source, "wrong") for source, _ in pairs[::3]] + list(zip(next(zip(*pairs)), right))
    assert translator.evaluate(rows) == pytest.approx(
        {"bleu": 100, "chrf": 100, "exact_match": 100}
    )


@pytest.mark.parametrize(
    ("line", "tokenizer"),
    [
        ("一只狗在草地上跑。", "zh"),
        ("犬が公園を走っている。", "char"),
        ("สุนัขวิ่งอยู่ในสวน", "char"),
        ("the sign 犬 stands for a dog", "13a"),
        ("good dog", "13a"),
    ],
)
def test_bleu_ranks_output_in_any_script(line, tokenizer):
    perfect, flawed = (score([output], [line]) for output in (line, "x" + line[1:]))
    assert perfect["bleu"] == pytest.approx(100) and 0 < flawed["bleu"] < 99
    assert f"tok:{tokenizer}" in perfect.signature


def test_references_in_fairseqs_pieces_are_joined_like_the_output():
    translator = untrained(Words(["a"]), FairseqWords(["la@@"]))
    translator.model.decoder.fc3.bias.data = np.array([0, 0, 0, 0, 50.0])
    assert translator.translate(["a"]) == ["lalala"]
    assert translator.evaluate([("a", "l@@ ala@@ la")])["exact_match"] == 100


def test_a_model_keeps_its_length_penalty_until_a_search_or_a_run_names_another(tmp_path):
    pairs, lines = toy_pairs(40), ["ein hund"]
    options = {"tokenizer": "words", "max_length": 8, "max_steps": 3}
    long = mc.train(pairs, pairs, tmp_path / "a", "tiny", len_penalty=9, **options)
    assert long.translate(lines) == long.translate(lines, len_penalty=9)
    assert long.translate(lines) != long.translate(lines, len_penalty=0)
    assert long.attention(lines[0])[2] != long.attention(lines[0], len_penalty=0)[2]
    start = {"init": tmp_path / "a", "max_steps": 0}
    assert mc.train(pairs, pairs, tmp_path / "b", **start).len_penalty == 9
    short = mc.train(pairs, pairs, tmp_path / "c", len_penalty=0, **start)
    assert short.translate(lines) == long.translate(lines, len_penalty=0)
