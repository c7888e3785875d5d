import json

import numpy as np
import pytest
from scipy.special import softmax

import minicnn as mc

from ..support import assert_same, read_log
from .tiny import WORDS, call, forward, publish

TEXT = ["red fox runs.", "", "blue whale swims.", "green frog jumps."] * 20
SMALL = {"width": 32, "layers": 1, "max_tokens": 100, "total_steps": 150, "warmup": 10}


def test_guesses_are_the_likeliest_words_that_fit(converted, tmp_path):
    ids = np.array([[WORDS.index(w) for w in ("[CLS]", "a", "[MASK]", "film", "[MASK]", "[SEP]")]])
    chances = softmax(forward("bert", ids, ids != 0, publish(tmp_path))[0], axis=1)
    (found,) = mc.bert.LanguageModel.load(converted).guess(["a [MASK] film[MASK]"], top=99)
    for guesses, p, banned in zip(found, chances[[2, 4]], ("##s", ""), strict=True):
        order = [i for i in np.argsort(-p) if i > 4 and WORDS[i] != banned]
        assert [word for word, _ in guesses] == [WORDS[i].strip("#") for i in order]
        np.testing.assert_allclose([chance for _, chance in guesses], p[order], rtol=1e-4)


def test_one_line_out_for_each_line_in(converted, tmp_path, capsys):
    long = "a film " * 9 + "[MASK] is [MASK]"
    lines = ["The  [MASK]!", "", "no mask " * 20, long]
    (path := tmp_path / "in").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    status, out, errors = call(capsys, "fill-mask", converted, path)
    records = [
        line and json.loads(line)
        for line in call(capsys, "fill-mask", converted, path, "--top", 2)[1]
    ]
    best = [guesses[0]["word"] for record in records if record for guesses in record["masks"]]
    assert status == 0 and out == "\n".join(lines).replace("[MASK]", "{}").format(*best).split("\n")
    assert [record and record["text"] for record in records] == out
    assert len(best) == 3 and len(records[0]["masks"][0]) == 2
    assert "line 4 has 23 tokens, more than the model's 12 positions" in errors


def test_pretraining_learns_to_fill_masks(tmp_path, capsys):
    (path := tmp_path / "text").write_text("\n".join(TEXT))
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in SMALL.items()]
    files = "--train", path, "--valid", path, "--out", tmp_path / "m"
    assert call(capsys, "pretrain", *files, "--preset=tiny", "--trees=2x3", *flags)[0] == 0
    model = mc.bert.LanguageModel.load(tmp_path / "m")
    assert (model.bert.config.trees, model.bert.config.depth) == (2, 3)
    filled = model.fill(["red [MASK] runs.", "green frog [MASK].", "blue whale swims[MASK]"])
    assert filled == [TEXT[0], TEXT[3], TEXT[2]]
    first, *_, last = read_log(tmp_path / "m")
    assert last["valid_loss"] < first["loss"] / 4


@pytest.mark.cpu_only
def test_pretraining_resumes_to_the_bit(tmp_path):
    def run(name, steps):
        options = SMALL | {"dropout": 0.1, "max_steps": steps, "resume": True}
        return mc.bert.pretrain(TEXT, TEXT, tmp_path / name, "tiny", **options).state_dict()

    run("broken", 5)
    for one, other in zip(run("broken", 9).values(), run("whole", 9).values(), strict=True):
        assert_same(one, other)


def test_empty_text_is_refused(tmp_path):
    with pytest.raises(ValueError, match="validation text is empty"):
        mc.bert.pretrain(TEXT, [" "], tmp_path)
