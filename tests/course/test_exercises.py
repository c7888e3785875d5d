import ast
import functools
import re

import numpy as np
import pytest

import minicnn as mc
from minicnn import course
from minicnn.cli import main
from minicnn.course import LESSONS
from minicnn.course.plain import Rewriter
from minicnn.course.scripts import passes

from ..support import assert_close

script = functools.cache(course.script)


def attempt(code, capsys):
    """The exit status, all that was said, and the script's variables."""
    with pytest.raises(SystemExit) as end:
        exec(code, names := {})
    return end.value.code, f"{capsys.readouterr().out}{end.value.code}", names


@pytest.mark.parametrize("name", LESSONS)
def test_the_blank_fails_and_the_solution_passes(name, capsys):
    status, said, _ = attempt(script(name), capsys)
    assert status == 1 and said.startswith("FAIL")
    assert LESSONS[name].fault or "hint: the gradient is all zeros" in said
    status, said, _ = attempt(script(name, solved=True), capsys)
    assert status == 0 and said.startswith("PASS")


@pytest.mark.parametrize("name", [name for name in LESSONS if not LESSONS[name].fault])
@mc.accel.without_numba()
def test_each_exercise_is_still_a_case_of_its_op(name, capsys):
    lesson = LESSONS[name]
    passes(lesson, rewriter := Rewriter(lesson.case))
    assert not rewriter.unused, "the op no longer has the code that these rules are for"

    *_, names = attempt(script(name, solved=True), capsys)
    inputs = [names[x] for x in lesson.inputs]
    original = {
        "sum": lambda x: mc.ops.sum(x, 1),
        "embedding": mc.ops.embedding,
        "cross-entropy": mc.ops.cross_entropy,
        "convolution": lambda p, w, b: mc.ops.causal_conv(p, w, b)[:, len(w) - 1 :],
    }.get(name, lesson.op)(*inputs)
    expected = original[0] if isinstance(original, tuple) else original
    assert_close(names[lesson.name or lesson.op.__name__](*inputs), expected, atol=1e-12)


@pytest.mark.parametrize("name", LESSONS)
def test_scripts_are_short_and_plain(name):
    blank, solved = script(name), script(name, solved=True)
    assert len(blank.splitlines()) < 75 and max(map(len, solved.splitlines())) <= 100
    assert not re.search(r"@kernel|@tunable|raw\(|Array|Floats|raise |backend\.\w", solved)
    if fault := LESSONS[name].fault:
        assert solved.count(fault[0]) == 1
        assert sum(a != b for a, b in zip(blank.split("\n"), solved.split("\n"), strict=True)) == 1
    else:  # the answer is neither in `backward` nor in a spare function
        tree = ast.parse(blank)
        functions = {f.name: f for f in ast.walk(tree) if isinstance(f, ast.FunctionDef)}
        assert all("= xp.zeros_like(" in ast.unparse(x) for x in functions["backward"].body[:-1])
        assert set(functions) <= {x.id for x in ast.walk(tree) if isinstance(x, ast.Name)}


WRONG = [  # the exercise, a piece of its solution, a learner's version of that, and what is said
    ("multiply", "da = g * b", "da = b", "not linear in g"),
    ("divide", "db = -(", "db = (", "the sign is flipped"),
    ("tanh", "return (dx,)", "return dx", "must return a tuple"),
    ("broadcast", "da = unbroadcast(g, a.shape)", "da = g", "must return shape (3, 1) for input 0"),
    ("linear", "db = g.sum(0)", "db = g.mean(0)", "times a constant, 0.2"),
    ("linear", "dw = g.T @ x", "dw = (x.T @ g).reshape(w.shape)", "a transpose or a shift?"),
    ("embedding", "xp.add.at(dtable, ids, g)", "dtable[ids] = g", "worst element: [2, "),
    ("softmax", "(g * y).sum(-1, keepdims=True)", "g * y", "for input 0, x"),
    ("cross-entropy", "[at_targets] -= g", "[at_targets] -= 1", "not linear in g"),
    ("layer-norm", "dn - mean_dn - ", "dn - ", "for input 0, x"),
    ("glu", "(g * s, g * y * (1 - s))", "(g * y * (1 - s), g * s)", "in the wrong places"),
    ("causal-conv", "dx = dp[:, r:]", "dx = dp[:, :-r]", "for input 0, x"),
    ("glu-conv", "xp.where(mask[:, :, None], dx, 0)", "dx", "it should give +0\n"),
    ("attention", "SQRT_HALF * dq", "dq", "times a constant, 1.41421 = √2"),
    ("attention", "dv = (root_m * a).mT", "dv = a.mT", "for input 3, v"),
    ("tree", "xp, active, g,", "xp, logits, g,", "for input 2, w_out"),
    ("leak-future", "[before, x]", "[before[:, :1], x, before[:, :1]]", "position 4 reaches"),
    ("leak-future", "[before, x]", "[before, before[:, :1], x[:, :-1]]", "nothing leaks now, but"),
    ("leak-scores", "-np.inf", "-10", "position 4 reaches"),
]


@pytest.mark.parametrize(("name", "right", "wrong", "hint"), WRONG)
def test_a_wrong_answer_gets_a_fitting_hint(name, right, wrong, hint, capsys):
    before, found, after = script(name, solved=True).rpartition(right)
    assert found
    status, said, _ = attempt(before + wrong + after, capsys)
    assert status and hint in said


def command(*arguments):
    with pytest.raises(SystemExit) as end:
        main(["exercise", *arguments])
    return end.value.code


def test_the_command(capsys):
    assert not command("--list")
    rows = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    assert rows == [[name, lesson.title] for name, lesson in LESSONS.items()]
    assert not command("glu") and capsys.readouterr().out == script("glu")
    assert not command("--solution", "glu") and capsys.readouterr().out == script("glu", True)
    assert "no exercise 'gul'" in command("gul")
    for arguments in [], ["--solution"], ["--list", "glu"], ["--list", "--solution"]:
        assert "either --list or the NAME" in command(*arguments)


def test_another_right_answer_passes(capsys):
    mended = script("leak-padding").replace("+ T] = x\n", "+ T] = x * mask[..., None]\n")
    status, _, names = attempt(mended, capsys)
    assert status == 0 and not np.all(names["mask"])
