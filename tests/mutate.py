"""Break each built-in backward pass and mask in turn, and see that the suite fails every time.

Run it as `python tests/mutate.py`, on Linux or macOS. It works on a copy of the package.
"""

import ast
import copy
import os
import shutil
import sys
import tempfile
from pathlib import Path

import hypothesis  # noqa: F401  (imported once here, not once for each mutant)
import numba  # noqa: F401
import pytest
import scipy.sparse  # noqa: F401
import scipy.special  # noqa: F401

ROOT = Path(__file__).parents[1]
FUNCTIONS = ast.Lambda, ast.FunctionDef  # part of a backward pass, if they take a gradient
MASKS = [  # file, the code, its mutant
    ("ops/conv.py", "x if mask is None else masked(xp, x, mask[:, :, None])", "x"),
    ("ops/conv.py", "dx if mask is None else masked(xp, dx, mask[:, :, None])", "dx"),
    ("ops/conv.py", "[before, x]", "[x, before]"),
    ("ops/conv.py", "x.shape, reach // 2", "x.shape, (reach + 1) // 2"),
    ("ops/attention.py", "xp.where(real, s, lowest)", "s * 1"),
    ("ops/attention.py", "xp.sqrt(real.sum(", "xp.sqrt((real | True).sum("),
    ("ops/losses.py", "xp.where(scored, g * (", "xp.where(True, g * ("),
    ("ops/losses.py", "xp.where(scored, g.reshape", "xp.where(True, g.reshape"),
    ("ops/losses.py", "xp.where(scored, loss", "xp.where(True, loss"),
    ("ops/tree.py", "logit.real > 0", "logit.real >= 0"),
    ("models/convs2s.py", "convolution(self.drop(x), mask)", "convolution(self.drop(x))"),
    ("models/convs2s.py", "[:, x.shape[1] :]", "[:, : kernel - 1]"),
    ("models/ultrafastbert.py", "x.device) != padding", "x.device) != -1"),
]


def variants(node):
    """A flipped sign, a dropped term or factor, an off-by-one."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub, ast.Mult, ast.Div)):
        yield node.left
    if isinstance(node, ast.AugAssign):
        yield ast.Pass()
    if (
        isinstance(node, ast.UnaryOp)
        and isinstance(node.op, ast.USub)
        and not hasattr(node.operand, "value")
    ):
        yield node.operand
    if isinstance(node, ast.Slice) and node.lower:
        yield ast.Slice(ast.BinOp(node.lower, ast.Add(), ast.Constant(1)), node.upper)
    result = (
        node.body
        if isinstance(node, ast.Lambda)
        else node.value
        if type(node) is ast.Return
        else None
    )
    for i, gradient in enumerate(result.elts if isinstance(result, ast.Tuple) else []):
        if not isinstance(gradient, ast.Constant):
            flipped = copy.deepcopy(node)
            elements = (flipped.body if isinstance(node, ast.Lambda) else flipped.value).elts
            elements[i] = (
                ast.parse(f"(lambda d: d if d is None else -d)({ast.unparse(gradient)})")
                .body[0]
                .value
            )
            yield flipped


def mutants(package):
    """(file, the op's name, a description, the file's new source)"""
    for path in [*sorted(package.glob("ops/*.py")), package / "accel/winograd.py"]:
        source = path.read_text()
        for function in ast.parse(source).body:
            for inner in ast.walk(function):
                arguments = [a.arg for a in inner.args.args] if type(inner) in FUNCTIONS else []
                if {"g", "du", "dn"} & set(arguments):
                    for node in ast.walk(inner):
                        for new in variants(node):
                            what = f"line {node.lineno}: {ast.unparse(node)} → {ast.unparse(new)}"
                            yield path, function.name, what, replaced(source, node, new)
    for name, old, new in MASKS:
        source = (path := package / name).read_text()
        assert old in source, old
        yield path, "masks", f"{old} → {new}", source.replace(old, new)


def replaced(source, node, new):
    lines, text = source.encode().splitlines(keepends=True), ast.unparse(new)
    start = len(b"".join(lines[: node.lineno - 1])) + node.col_offset
    end = len(b"".join(lines[: node.end_lineno - 1])) + node.end_col_offset
    text = f"({text})" if isinstance(new, ast.expr) and not isinstance(new, ast.Slice) else text
    return (source.encode()[:start] + text.encode() + source.encode()[end:]).decode()


def suite_fails(*selection):
    if (child := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        parts = "tests/ops", "tests/models", "tests/autograd", "tests/accel"
        os._exit(pytest.main(["-x", "-n0", "--tb=no", "--assert=plain", *parts, *selection]))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == pytest.ExitCode.TESTS_FAILED


if __name__ == "__main__":
    os.environ["HYPOTHESIS_PROFILE"], sys.dont_write_bytecode, results = "unshrunk", True, []
    with tempfile.TemporaryDirectory() as folder:
        for name in "minicnn", "tests":
            shutil.copytree(ROOT / name, Path(folder) / name)
        shutil.copy(ROOT / "pyproject.toml", folder)
        os.chdir(folder)
        sys.path.insert(0, folder)
        assert not suite_fails(), "the suite must pass before anything is broken"
        for path, name, what, source in list(mutants(Path("minicnn"))):
            original = path.read_text()
            path.write_text(source)
            hint = {"slide": "conv", "slide_in_tiles": "winograd"}.get(name, name)
            results.append(suite_fails("-k", hint) or suite_fails())  # the likely tests first
            path.write_text(original)
            if not results[-1]:
                print(f"SURVIVED in {path.name}, {what}", flush=True)
    print(f"{sum(results)} of {len(results)} mutants were caught")
    sys.exit(not all(results))
