"""The import order of docs/architecture.md."""

import ast
import graphlib
import inspect
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import minicnn

PACKAGE = Path(minicnn.__file__).parent
ORDER = (
    "ids backend autograd ops nn models accel checks text training seq2seq bert "
    "interop plots selfcheck course demo cli __main__"
)
ONLY_IN = dict.fromkeys(["cupy", "cupyx", "nvmath", "numba"], ("backend", "accel")) | {
    "mpi4py": ("backend",),
    "torch": ("checks", "interop"),
    "jax": ("checks",),
}


def imports(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def test_each_part_imports_only_from_those_above_it():
    order = ORDER.split()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = {*order[: order.index(part) + 1], "__version__"}
        allowed -= {"models"} if part in ("checks", "text", "training") else set()
        for top, *rest in imports(path):
            assert top != "minicnn" or rest[0] in allowed, f"{path} imports {rest[0]}"
            assert part in ONLY_IN.get(top, [part]), f"{path} imports {top}"


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def test_no_files_import_each_other():
    files = {module_name(path): path for path in PACKAGE.rglob("*.py") if path.stem != "__init__"}
    graph = {
        name: {".".join(parts[:end]) for parts in imports(path) for end in (-1, None)}
        & files.keys()
        for name, path in files.items()
    }
    assert "minicnn.autograd.tensors" in graph["minicnn.autograd.decorator"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_engines_private_members_stay_inside_it():
    private = {
        name
        for name in minicnn.Tensor.__slots__ + tuple(vars(minicnn.Tensor))
        if re.match("_[a-z]", name)
    }
    assert private
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("autograd/*.py")):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        assert not private & {node.attr for node in nodes if isinstance(node, ast.Attribute)}, path


@pytest.mark.parametrize("part", ["autograd", "ops", "nn", "models"])
def test_the_math_has_no_tuning(part):
    sources = [path.read_text(encoding="utf-8") for path in PACKAGE.glob(f"{part}/*.py")]
    assert sources and not re.findall(
        r"\bout=|pieces|parallel_map|aligned_|1 << \d", "".join(sources)
    )


def test_the_readme_quotes_glu_conv_as_it_is():
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    lines = re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1].split("\n")
    assert len(lines) > 8 and all(line in inspect.getsource(minicnn.ops.glu_conv) for line in lines)
