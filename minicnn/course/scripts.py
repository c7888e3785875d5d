"""The script that a learner gets."""

import ast
import inspect
import textwrap
from typing import Any, cast

from .lessons import LESSONS, Lesson
from .plain import KEPT_APART, Rewriter, assign, mentions

SCRIPT = '''\
"""{title}

{task}

For an answer: minicnn exercise {name} --solution
"""

import sys

import numpy as np

import minicnn as mc
{helpers}

@mc.op
def {function}(xp, {inputs}):  # xp is NumPy, or CuPy on a GPU
{forward}

    def backward({g}):
{backward}

    return {output}, backward


rng = np.random.default_rng(0)
{values}
{check}
sys.exit(0 if report else 1)
'''
GRADIENTS = "report = mc.gradcheck({function}, {inputs})\nprint(report)"
LEAKS = """{leak}
print(report)
if report and not np.allclose({function}({inputs}).numpy(), expected.numpy()):
    sys.exit("FAIL: nothing leaks now, but the output is not that of minicnn's own op")"""
WRITE = (
    "Write `backward`. It gets {g}, the gradient of the loss with respect to the output, and "
    "returns the gradient for each input. "
)


def script(name: str, solved: bool = False) -> str:
    """The exercise of this name. Run, it prints the checker's report, and fails until solved."""
    if name not in LESSONS:
        raise ValueError(f"there is no exercise {name!r}: see minicnn exercise --list")
    lesson = LESSONS[name]
    forward, output, g, backward = passes(lesson, rewriter := Rewriter(lesson.case))
    if not solved and not lesson.fault:
        backward = [f"d{x} = xp.zeros_like({x})  # yours to write" for x in floats(lesson)]
    gradients = [f"d{x}" if x in floats(lesson) else "None" for x in lesson.inputs]
    backward.append("return " + (", ".join(gradients) if gradients[1:] else f"({gradients[0]},)"))
    derivation = docstring(lesson.op) if solved and not lesson.fault else []

    function, inputs = lesson.name or lesson.op.__name__, ", ".join(lesson.inputs)
    values = {x: f"rng.normal(size={shape})" for x, shape in floats(lesson).items()}
    advice = "" if lesson.fault else WRITE.format(g=g)
    advice += "Run this file until it says PASS."
    if any(".real" in line for line in forward):
        advice += " You can read past `.real`: the checker runs the op on complex numbers."
    check = LEAKS if lesson.check else GRADIENTS
    text = SCRIPT.format(
        name=name,
        title=lesson.title,
        task="\n\n".join(textwrap.fill(part, 96) for part in (lesson.task, advice)),
        helpers=helpers("\n".join(forward + backward), rewriter),
        function=function,
        inputs=inputs,
        forward=indented(derivation + forward, 1),
        g=g,
        backward=indented(backward, 2),
        output=output,
        values="\n".join(f"{x} = {value}" for x, value in (lesson.inputs | values).items()),
        check=check.format(function=function, inputs=inputs, leak=lesson.check),
    )
    return text.replace(*lesson.fault) if lesson.fault and not solved else text


def floats(lesson: Lesson) -> dict[str, Any]:
    return {x: shape for x, shape in lesson.inputs.items() if isinstance(shape, tuple)}


def passes(lesson: Lesson, rewriter: Rewriter) -> tuple[list[str], str, str, list[str]]:
    """The forward lines and their output; the name of its gradient, and the backward lines."""
    *steps, inner, last = rewriter.load(lesson.op).body
    while not isinstance(inner, ast.FunctionDef):  # lines that only shape the extra outputs
        inner = steps.pop()
    forward, output = rewriter.body(steps), rewriter.visit(last.value.elts[0])
    if not isinstance(output, ast.Name):
        forward.append(assign(ast.Name("y"), output))
        output = ast.Name("y")
    *steps, last = cast(Any, inner.body)
    steps += [assign(ast.Name(f"d{x}"), dx) for x, dx in zip(floats(lesson), last.value.elts)]
    backward = rewriter.body(steps)

    def is_needed(line: Any) -> bool:
        target = line.targets[0] if isinstance(line, ast.Assign) else None
        return not isinstance(target, ast.Name) or used.count(target.id) > 1

    used = mentions([*forward, output, *backward])
    lines = [ast.unparse(line) for line in forward if is_needed(line)]
    return lines, ast.unparse(output), inner.args.args[0].arg, [*map(ast.unparse, backward)]


def helpers(code: str, rewriter: Rewriter) -> str:
    """The definitions that this code needs."""
    text = "from minicnn.backend import normal_cdf\n" * ("normal_cdf(" in code)
    text += "\nSQRT_HALF = 0.5**0.5\n" * ("SQRT_HALF" in code)
    for name in KEPT_APART[1:]:
        if f"{name}(" in code:
            node = rewriter.load(function := rewriter.scope[name])
            lines = [*docstring(function), *map(ast.unparse, rewriter.body(node.body))]
            parameters = ", ".join(a.arg for a in node.args.args)
            text += f"\n\ndef {name}({parameters}):\n{indented(lines, 1)}\n"
    return text


def docstring(function: Any) -> list[str]:
    text = inspect.getdoc(function)
    return [f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'] if text else []


def indented(lines: list[str], depth: int) -> str:
    return textwrap.indent("\n".join(lines), "    " * depth)
