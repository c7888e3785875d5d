"""The code in the README and the manual runs, and prints what they say."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from .support import reference, run, section, write_toy_multi30k

pytestmark = pytest.mark.cpu_only
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy_multi30k(tmp_path)
    save_file(section(reference("convs2s_beam")[1], "param."), "model.safetensors")
    for name, size in ("dict.de.txt", 9), ("dict.en.txt", 7):
        Path(name).write_text("".join(f"word{i} 1\n" for i in range(size)))

    names, runner = {}, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for kind, code in re.findall(
        r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL
    ):
        if kind == "python":
            exec(code, names)
        elif kind == "pycon":
            example = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            assert runner.run(example, clear_globs=False).failed == 0
            names = example.globs
        elif kind == "sh":
            for piped, line in re.findall(
                r"^(?:echo (.*) \| )?minicnn (.*)", code.replace("\\\n", ""), re.M
            ):
                briefly = ["--max-steps", "2"] * line.startswith(("train", "demo"))
                result = run(*shlex.split(line), *briefly, input=piped.strip('"'))
                assert result.returncode == 0, (line, result.stderr)


def test_ci_runs_the_readmes_test_command():
    assert (ROOT / ".ci/run").read_text().splitlines()[-1] in PAGES[0].read_text(encoding="utf-8")
