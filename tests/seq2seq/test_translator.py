import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import minicnn as mc
from minicnn.seq2seq.scoring import score

from ..support import toy_pairs

FORMAT_1 = Path(__file__).parent / "format-1"  # never regenerate it: every release must open it


def test_a_folder_of_format_1_opens_and_resumes(tmp_path):
    assert mc.Translator.load(FORMAT_1).translate(["Ein Hund läuft"]) == ["a dog runs"]
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    resumed = mc.train(toy_pairs(500), toy_pairs(20), folder, resume=True, max_steps=301)
    assert resumed.translate(["katze"]) == ["cat"]


def test_the_batch_size_changes_nothing(toy_model, two_threads):
    translator, lines = mc.Translator.load(toy_model), [s for s, _ in toy_pairs(40, seed=3)]
    lines[3:5] = "", " \t"
    expected = [translator.translate([line])[0] for line in lines]
    assert expected[3:5] == ["", ""] and all(expected[5:])
    for batch_size in None, 1, 7:
        assert translator.translate(lines, batch_size=batch_size) == expected


def test_a_long_line_is_an_error_with_its_number(toy_model):
    with pytest.raises(ValueError, match="line 2 has 31 tokens, and this model takes 30"):
        mc.Translator.load(toy_model).translate(["ein", "ein " * 31])


def test_references_are_scored_as_written(toy_model):
    scores = mc.Translator.load(toy_model).evaluate(
        [("hund", "dog"), ("", ""), ("katze", "Kätzchen")]
    )
    assert scores["exact_match"] == 50
    assert score(["a b c <unk>"], ["a b c zebra"])["exact_match"] == 0


def test_attention_has_a_row_for_each_target_token(toy_model):
    weights, source, target = mc.Translator.load(toy_model).attention("ein hund")
    assert (source, target) == (["▁ein", "▁hund", "</s>"], ["▁a", "▁dog", "</s>"])
    np.testing.assert_allclose([a.sum(axis=1) for a in weights.values()], np.ones((2, 3)), 1e-5)


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "source.model", "target.json"]
)
@pytest.mark.parametrize("damage", ["cut", "emptied", "foreign", "missing"])
def test_a_damaged_file_is_named(tmp_path, name, damage):
    path = shutil.copytree(FORMAT_1, tmp_path / "copy") / name
    content = {"cut": path.read_bytes()[:-9], "emptied": b"", "foreign": b'{"a": 1}'}.get(damage)
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises((ValueError, FileNotFoundError), match=name) as error:
        mc.Translator.load(path.parent)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda c: c.update(format=2), "format is 2"),
        (lambda c: c.update(colour=1), "'colour' is unknown"),
        (lambda c: c["model"].update(colour=1), "colour"),
        (lambda c: c["model"].update(embed_dim=-8), "embed_dim"),
        (lambda c: c["model"].update(embed_dim=10**10), "do not fit"),
    ],
)
def test_a_newer_or_absurd_config_is_refused(tmp_path, change, words):
    path = shutil.copytree(FORMAT_1, tmp_path / "copy") / "config.json"
    change(config := json.loads(path.read_text()))
    path.write_text(json.dumps(config))
    with pytest.raises(ValueError, match=f"config.json.*{words}"):
        mc.Translator.load(path.parent)
