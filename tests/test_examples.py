"""Each example shows what it says that it shows."""

import ast
import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import minicnn as mc

from .support import assert_close, read_log, reference, section, write_toy_multi30k
from .test_docs import shorten_presets

EXAMPLES = Path(__file__).parents[1] / "examples"
cpu_only = pytest.mark.cpu_only


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs a command line, and gives what it printed and the script's variables."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", line.split())
        names = runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
        return capsys.readouterr().out, names

    return run


def numbers(pattern, text):
    return np.array(re.findall(pattern, text, re.M), float)


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.*py*")} <= set(globals())


@cpu_only
def test_first_network(example):
    out, _ = example("first_network.py")
    first, *_, last = numbers(r"loss (\S+)  accuracy (\d+)%", out)
    assert first[1] < 70 and last[1] == 100 and last[0] < 0.1


def test_your_own_op(example):
    out, names = example("your_own_op.py")
    assert re.findall(r"^(\(.*?\)) PASS", out, re.M) == ["(5,)", "(3, 5)", "(2, 3, 5)"]
    assert_close(names["rms_norm"]([3.0, 4.0], [1.0, 2.0], eps=0), np.array([3, 8]) / 12.5**0.5)


def test_bug_hunt(example):
    out, _ = example("bug_hunt.py")
    assert re.findall(r"^FAIL.*'(\w+)'", out, re.M) == ["average", "delay", "pick"]
    assert "times a constant, 2\n" in out and "worst element: [4]" in out
    out, _ = example("bug_hunt.py --solutions")
    assert re.findall(r"^[A-Z]+", out, re.M) == ["PASS"] * 3


@cpu_only
def test_step_sizes(example):
    out, _ = example("step_sizes.py")
    central, richardson, complex_step = numbers(r"best at h = (\S+), with error (\S+)", out)
    assert 1e-7 < central[0] < richardson[0] < 1e-2
    assert complex_step[1] < 1e-14 < richardson[1] < central[1] < 1e-8
    assert Path("step_sizes.png").read_bytes()[1:4] == b"PNG"


@cpu_only
def test_sharpness(example):
    out, _ = example("sharpness.py 0.1")
    plain, short = numbers(r"loss (\S+)  λ +(\S+)  largest rate (\S+)", out)
    assert plain[0] == short[0] and short[1] > 5 * plain[1] > 0
    assert plain[2] == pytest.approx(2 / plain[1], abs=0.01)


@cpu_only
def test_soft_routing(example):
    out, _ = example("soft_routing.py")
    (of_zero,) = numbers(r"error of (\S+)", out)
    penalty, soft, hard = numbers(r"^ +(\S+) +(\S+) +(\S+)$", out).T
    assert penalty[0] == 0 and hard[0] > 5 * of_zero > 100 * soft[0]
    assert np.all(np.diff(hard - soft) < 0) and np.all(np.diff(soft) > 0)
    assert soft[-1] < hard[-1] < of_zero


@cpu_only
def test_cpu_or_gpu(example):
    out, _ = example("cpu_or_gpu.py")
    losses = numbers(r"loss (\S+)", out)
    assert out.startswith("on the cpu") and len(losses) == 5 and losses[0] > 2 and losses[-1] < 0.5


@pytest.mark.gpu_only
def test_the_two_devices_print_the_same_losses(example):
    on_gpu, _ = example("cpu_or_gpu.py")
    with mc.backend.using_device("cpu"):
        on_cpu, _ = example("cpu_or_gpu.py")
    assert on_gpu.startswith("on the gpu") and on_cpu.startswith("on the cpu")
    assert on_gpu.splitlines()[1:] == on_cpu.splitlines()[1:] and on_gpu.count("loss") == 5


@cpu_only
def test_translate_raw_text(example, monkeypatch):
    shorten_presets(monkeypatch)
    write_toy_multi30k(Path())
    for steps in 1, 2:  # the second run goes on from the first
        out, names = example(f"translate_raw_text.py data/multi30k/raw {steps}")
        log = read_log(Path("runs/de-en"))
        assert [record["step"] for record in log] == [1, 2][:steps]
    *_, translation, scores = out.splitlines()
    assert [translation] == mc.Translator.load("runs/de-en").translate([names["sentence"]])
    assert 0 <= ast.literal_eval(scores)["bleu"] <= 100
    assert Path("runs/de-en/attention.png").read_bytes()[1:4] == b"PNG"


@cpu_only
def test_next_character(example):
    out, names = example("next_character.py --steps 10 --width 16")
    dense, forests = (numbers(rf"^{kind} \S+ +(\S+)", out) for kind in ("dense", "trees"))
    assert (len(dense), len(forests)) == (5, 3)
    assert max(*dense, *forests) < np.log2(len(names["alphabet"]))  # all beat an even guess
    assert all(abs(K * (2**D - 1) - 1023) < 16 for K, D in names["FORESTS"])
    assert Path("next_character.png").read_bytes()[1:4] == b"PNG"


@cpu_only
def test_ablations(example, monkeypatch):
    losses, step = [], mc.seq2seq.train_step
    monkeypatch.setattr(mc.seq2seq, "train_step", lambda *a: losses.append(step(*a)[0]))
    out, names = example("ablations.py --steps 1 --seeds 1 --every 2000")
    assert len(set(losses)) == len(names["VARIANTS"]) == 9  # each variant is another model
    for name in names["VARIANTS"]:
        ((mean, low, high),) = numbers(rf"^{name} +(\S+) \((\S+) to (\S+)\)", out)
        assert 0 <= low <= mean <= high <= 100


@cpu_only
def test_tour(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, shown = {}, []
    for cell in json.loads((EXAMPLES / "tour.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            *lines, last = "".join(cell["source"]).split("\n")  # a notebook shows the last value
            exec("\n".join(lines), names)
            shown.append(eval(last, names))
    _, gradient, report, band, traffic, attention = shown
    assert gradient.shape == (3, 2) and gradient.all()
    assert report.culprit == "cube" and "times a constant, 0.666667" in str(report)
    assert not np.triu(~band.axes[0].images[0].get_array().mask, 1).any()
    assert len(traffic.axes[0].collections[1].get_offsets()) == 31
    looks = [axes.images[0].get_array()[:6].argmax(1).tolist() for axes in attention.axes[:-1]]
    assert [5, 4, 3, 2, 1, 0] in looks
    out = capsys.readouterr().out
    assert "PASS" in out and "['egdab', 'efac']" in out


@cpu_only
def test_soft_routing_matches_the_authors():
    _, vectors = reference("leaf_fff")
    tree = runpy.run_path(str(EXAMPLES / "soft_routing.py"))["LeafTree"](6, 4, 5, depth=3)
    tree.load_state_dict(section(vectors, "param."), keep_dtype=True)
    x = mc.tensor(vectors["x"], requires_grad=True)
    assert_close(tree(x, hard=True), vectors["y_hard"])
    for y, key, prefix, g in (
        (tree(x), "y_soft", "grad", vectors["grad_y"]),
        (tree.entropy(x), "entropy", "grad_entropy", [1.0] * 7),
    ):
        assert_close(y, vectors[key])
        expected = section(vectors, prefix + ".")
        gradients = mc.grad(y, [x, *(getattr(tree, name) for name in expected)], g)
        for actual, wanted in zip(gradients, [vectors[prefix + "_x"], *expected.values()]):
            assert_close(actual, wanted)
