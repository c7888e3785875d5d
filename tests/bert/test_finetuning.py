import csv
import json

import numpy as np
import pytest

import minicnn as mc
from minicnn.bert.batches import Rows

from ..support import assert_close, assert_same, read_log
from .tiny import call, reviews

TRAIN, VALID = reviews(200), reviews(40, seed=1)


@pytest.mark.parametrize("trees", [(), ("--trees", "2x3")])
def test_finetune_and_classify(converted, tmp_path, capsys, trees):
    train, valid, lines, out = (tmp_path / name for name in ("a.csv", "b.jsonl", "in", "out"))
    with train.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows(row[::-1] for row in [("text", "label"), *TRAIN])
    valid.write_text("".join(json.dumps({"text": a, "label": b}) + "\n" for a, b in VALID))
    files = "--train", train, "--valid", valid, "--out", out
    assert call(capsys, "finetune", converted, *files, *trees)[0] == 0
    assert read_log(out)[-1]["valid_accuracy"] == 100
    assert mc.bert.load(out).bert.config.depth == (3 if trees else 1)

    lines.write_text("the film is great\n\nawful\n" + "a bad film " * 8)
    status, labels, errors = call(capsys, "classify", out, lines)
    assert (status, labels) == (0, ["yes", "", "no", "no"])
    assert "line 4 has 26 tokens, more than the model's 12 positions" in errors
    first, second = json.loads(call(capsys, "classify", out, lines, "--top", 5)[1][0])
    assert first["label"] == "yes" and first["probability"] + second[
        "probability"
    ] == pytest.approx(1)
    assert "holds a classifier, not a language model" in call(capsys, "fill-mask", out, lines)[0]


@pytest.mark.cpu_only
@pytest.mark.parametrize("trees", [None, (2, 2)])
def test_finetuning_resumes_to_the_bit(converted, tmp_path, trees):
    def run(name, steps):
        options = {"trees": trees, "max_steps": steps, "resume": True}
        return mc.bert.finetune(converted, TRAIN, VALID, tmp_path / name, **options).state_dict()

    run("broken", 5)
    for one, other in zip(run("broken", 11).values(), run("whole", 11).values(), strict=True):
        assert_same(one, other)


def test_a_classifier_keeps_its_head_only_for_the_same_labels(converted, tmp_path):
    first = mc.bert.finetune(converted, TRAIN, VALID, tmp_path / "first", max_steps=2)
    same = mc.bert.finetune(tmp_path / "first", VALID, VALID, tmp_path / "same", max_steps=0)
    assert_same(same.head.weight, first.head.weight)
    other = [*VALID, ("a film", "maybe")]
    new = mc.bert.finetune(tmp_path / "first", other, VALID, tmp_path / "new", max_steps=0)
    assert new.labels == ("maybe", "no", "yes")


@pytest.mark.parametrize(
    ("train", "valid", "message"),
    [
        ([("good", "yes"), ("fine", "yes")], VALID, "a single class, 'yes'"),
        (TRAIN, [("a film", "maybe")], "label 'maybe' never occurs"),
        ([*TRAIN, ("a film", "")], VALID, "'a film' has no label"),
        ([("yes", f"film {i}") for i in range(30)], VALID, "--columns"),
        (TRAIN, [], "validation data has no text"),
    ],
)
def test_bad_labels_are_refused_before_any_work(converted, tmp_path, train, valid, message):
    with pytest.raises(ValueError, match=message):
        mc.bert.finetune(converted, train, valid, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_label_does_not_depend_on_the_other_lines(converted):
    start, lines = mc.bert.load(converted), ["good", "the film is a bad film"]
    model = mc.bert.Classifier(start.bert, start.vocabulary, ["a", "b"]).eval()
    alone = [model.probabilities([line])[0]["a"] for line in lines]
    assert_close([found["a"] for found in model.probabilities(lines)], alone, 1e-6)


def test_long_texts_are_cut_evenly_and_lose_nothing():
    rows = Rows([range(1, 8), [], [9]], 5, before=[-1], after=[-2])
    assert rows.rows == [[-1, 1, 2, -2], [-1, 3, 4, -2], [-1, 5, 6, 7, -2], [-1, 9, -2]]
    assert (rows.texts.tolist(), rows.long) == ([0, 0, 0, 2], {0: 9})
    assert sorted(np.concatenate(rows.groups(8, 1, seed=[0]))) == [0, 1, 2, 3]


def test_trees_follow_the_classifier_that_they_are_given(converted, tmp_path):
    options = {"trees": (2, 2), "total_steps": 40, "max_steps": 0}
    first = mc.bert.finetune(converted, TRAIN, VALID, tmp_path / "a", **options)
    assert len(read_log(tmp_path / "a/dense")) == 40
    second = mc.bert.finetune(tmp_path / "a/dense", TRAIN, VALID, tmp_path / "b", **options)
    assert not (tmp_path / "b/dense").exists()
    for one, other in zip(first.parameters(), second.parameters(), strict=True):
        assert_close(one, other, 1e-6 if first.device == "gpu" else 0)


def test_labels_that_differ_only_in_case_are_refused():
    with pytest.raises(ValueError, match="'Good' and 'good'"):
        mc.bert.finetuning.choose_labels([("a", "good"), ("b", "Good"), ("c", "bad")], [])
