"""The code in the README and the manual runs, and prints what they say."""

import contextlib
import dataclasses
import doctest
import io
import re
import runpy
import shlex
from pathlib import Path
from unittest import mock

import pytest
from safetensors.numpy import save_file

from minicnn.accel import without_numba
from minicnn.cli import main
from minicnn.course import LESSONS
from minicnn.seq2seq import PRESETS
from minicnn.text import datasets, read_lines

from .bert.tiny import publish, reviews
from .support import reference, section, write_toy_multi30k

pytestmark = pytest.mark.cpu_only
ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT).as_posix()): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
CHAPTERS = [name for name in PAGES if re.match("docs/math/(?!symbols|differences)", name)]
COMMAND = r"^(?:echo (.*) \| )?minicnn (.*?)(?: > (\S+))?(?: +#.*)?$"
TRAINS = "train", "demo", "pretrain", "finetune"


def steps(page):
    """(kind, code) for each block of Python on the page, and for each `minicnn` command."""
    for kind, code in re.findall(r"```(\w*)\n(.*?)```", PAGES[page], re.DOTALL):
        assert kind in ("python", "pycon", "py", "sh", "math", "text", "json"), f"{page}: {kind}"
        if kind == "py":  # a fragment, about the reader's own objects or a download
            compile(code, page, "exec")
        elif kind == "sh":
            yield from (("sh", x) for x in re.findall(COMMAND, code.replace("\\\n", ""), re.M))
        elif kind in ("python", "pycon"):
            yield kind, code


WITH_CODE = [
    page for page in PAGES if re.search(r"```py(thon|con)|```sh[^`]*\bminicnn ", PAGES[page])
]


def shorten_presets(monkeypatch):
    """An untrained model writes on to the longest length allowed, which takes seconds."""
    for name, recipe in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, dataclasses.replace(recipe, max_length=40))


def run_command(piped, line, redirected):
    words = shlex.split(line)
    briefly = ["--max-steps", "2"] * (words[0] in TRAINS)
    Path("piped").write_text(piped.strip('"') + "\n", encoding="utf-8")
    with (
        Path("piped").open() as stdin,
        mock.patch("sys.stdin", stdin),
        # `check` would compile every kernel, as its own test in tests/cli does.
        without_numba() if words == ["check"] else contextlib.nullcontext(),
        contextlib.redirect_stdout(io.StringIO()) as out,
        pytest.raises(SystemExit) as end,
    ):
        main([*words, *briefly])
    assert not end.value.code, line
    if "--out" in words:
        assert Path(words[words.index("--out") + 1], "model.safetensors").exists(), line
    else:
        assert out.getvalue().strip(), f"{line} printed nothing"
    if redirected:
        Path(redirected).write_text(out.getvalue(), encoding="utf-8")


@pytest.mark.parametrize("page", WITH_CODE)
def test_code_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets, "read_lines", lambda path: read_lines(path)[::500])  # CMUdict
    shorten_presets(monkeypatch)
    write_toy_multi30k(tmp_path)
    save_file(section(reference("convs2s_beam")[1], "param."), "model.safetensors")
    for name, size in ("dict.de.txt", 9), ("dict.en.txt", 7):
        Path(name).write_text("".join(f"word{i} 1\n" for i in range(size)))

    names, runner = {}, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert (found := list(steps(page)))
    for kind, code in found:
        if kind == "python":
            exec(code, names)
        elif kind == "pycon":
            example = doctest.DocTestParser().get_doctest(code, names, page, None, 0)
            failed, attempted = runner.run(example, clear_globs=False)
            assert attempted and not failed
            names = example.globs
        else:
            run_command(*code)


def test_berts_commands(tmp_path, monkeypatch):
    """A tiny model lies in a folder with the published one's name, so nothing is downloaded."""
    pytest.importorskip("tokenizers")
    monkeypatch.chdir(tmp_path)
    block = re.search(r"^minicnn convert bert.*?```", PAGES["docs/bert.md"], re.S | re.M)[0]
    convert, *others = re.findall(COMMAND, block, re.M)
    name = Path(re.match(r"convert bert (\S+)", convert[1])[1])
    name.parent.mkdir()
    publish(name, "distilbert")
    for file in "train.tsv", "dev.tsv":
        Path(file).write_text("".join(f"{text}\t{label}\n" for text, label in reviews(16)))
    for file in "reviews.txt", "a.txt", "b.txt":
        Path(file).write_text("".join(f"{text}\n" for text, _ in reviews(16)))
    for command in convert, *others:
        run_command(*command)
    assert {"fill-mask", "finetune", "classify", "pretrain"} <= {x[1].split()[0] for x in others}


def test_the_pages_that_teach_have_code_that_runs():
    guides = "index", "checks", "trees", "training", "commands", "bert"
    assert {"README.md", *CHAPTERS, *(f"docs/{name}.md" for name in guides)} <= set(WITH_CODE)


def test_links_lead_somewhere():
    links = [
        ((ROOT / page).parent / target, anchor, name)
        for page, text in PAGES.items()
        for target, anchor, name in re.findall(r'\]\(([\w./-]+)(?:#(\S+))?(?: "(\w+)")?\)', text)
    ]
    assert len(links) > len(PAGES)
    for path, anchor, name in links:
        assert path.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text(encoding="utf-8").lower(), re.M)
            anchors = [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]
            assert anchor in anchors, path
        if name:  # the site shows this definition in the link's place
            assert re.search(rf"^(def|class) {name}\b", path.read_text(encoding="utf-8"), re.M)


def symbols(page):
    formulas = " ".join(map("".join, re.findall(r"```math(.*?)```|\$`(.*?)`\$", PAGES[page], re.S)))
    formulas = re.sub(r"\\(mathrm|text|mathbb)\{.*?\}|\^\{(in|out)\}", "", formulas)
    greek = r"\\(?:var)?(?:alpha|beta|gamma|delta|epsilon|eta|theta|lambda|mu|sigma|[pP]hi)\b"
    return {
        *re.findall(greek, formulas),
        *re.findall("[a-zA-Z]", re.sub(r"\\[a-zA-Z]+", "", formulas)),
    }


@pytest.mark.parametrize("page", CHAPTERS)
def test_a_chapter_keeps_to_the_symbols_and_answers_its_exercises(page):
    assert set() < symbols(page) <= symbols("docs/math/symbols.md")
    _, *exercises = re.split(r"(?m)^\*\*\d\.\*\* ", PAGES[page].partition("## Exercises")[2])
    assert exercises and all(re.search(r"<details.*\n\n.+\n</details>", x, re.S) for x in exercises)


def test_the_book_names_every_script():
    book = " ".join(PAGES[page] for page in CHAPTERS)
    assert [name for name in LESSONS if f"`{name}`" not in book] == []


def test_the_diagrams_show_the_numbers_of_the_worked_examples():
    shown = {
        "windows_and_gate": {"y = A σ(B) = −1", "dA = 0.5", "dB = −0.5"},
        "causal_shift": {"123", "234", "100"},
        "query_and_values": {"context\nc = √4 · 4 = 8", "dq = 2.079", "dz = 2"},
        "one_path": {"y =\n(2.796, 1.796)", "δ = −0.083"},
    }
    for draw in runpy.run_path(str(ROOT / "docs/diagrams.py"))["DIAGRAMS"]:
        assert shown.pop(draw.__name__) <= {text.get_text() for text in draw().axes[0].texts}
    assert not shown


def test_ci_runs_the_readmes_test_command():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in PAGES["README.md"]
