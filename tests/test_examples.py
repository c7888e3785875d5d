import json
import runpy
import sys
from pathlib import Path

import pytest

import minicnn as mc

from .support import assert_close, reference, section, write_toy_multi30k

pytestmark = pytest.mark.cpu_only
EXAMPLES = Path(__file__).parents[1] / "examples"
RUNS = [  # the command line, something that it prints, and how many times
    ("first_network.py", "step 2000  loss 0.0", 1),
    ("your_own_op.py", "PASS", 1),
    ("bug_hunt.py", "FAIL", 3),
    ("bug_hunt.py --solutions", "PASS", 3),
    ("step_sizes.py", "is best at", 3),
    ("sharpness.py 2", "largest rate", 2),
    ("soft_routing.py", "\n", 3),
    ("cpu_or_gpu.py", "step 100  loss 0.", 1),
    ("translate_raw_text.py data/multi30k/raw 2", "bleu", 1),
    ("next_character.py --steps 2 --width 16", "trees ", 3),
    ("ablations.py --steps 2 --seeds 1 --every 400", " to ", 9),
]


def test_every_example_is_run():
    assert {line.split()[0] for line, *_ in RUNS} == {path.name for path in EXAMPLES.glob("*.py")}


@pytest.mark.parametrize(("line", "printed", "times"), RUNS)
def test_examples(line, printed, times, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", line.split())
    write_toy_multi30k(tmp_path)
    runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
    assert capsys.readouterr().out.count(printed) == times


def test_the_tour(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((EXAMPLES / "tour.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert "egdab" in capsys.readouterr().out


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
