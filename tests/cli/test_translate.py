import json
import os
import resource
import subprocess
import sys

import pytest

from minicnn.cli import main

from ..support import MINICNN, assert_refused
from .calling import call


def test_n_best_score_and_evaluate_agree(toy_model, tmp_path):
    (lines := tmp_path / "in").write_text("ein hund\n\n")
    options = "--ensemble", toy_model, "--len-penalty", 1.2, "--n-best", 3, "--json"
    result = call("translate", toy_model, lines, *options)
    found, blank = (json.loads(line)["translations"] for line in result.stdout.splitlines())
    assert (len(found), found[0]["text"], blank, result.stderr) == (3, "a dog", [], "")

    table = tmp_path / "a.csv"
    table.write_text(f"id;en;de\n1;a dog;ein hund\n;;\n2;{'a ' * 40};ein\n3;a cat;ein hund\n")
    result = call("score", toy_model, table, "--columns", "de,en")
    right, empty, too_long, wrong = result.stdout.splitlines()
    assert float(wrong) < float(right) == pytest.approx(found[0]["log_prob"], abs=1e-4)
    assert (result.returncode, empty, too_long) == (1, "", "") and "has 40 tokens" in result.stderr
    scores = json.loads(call("evaluate", toy_model, table, "--columns=3,2", "--json").stdout)
    assert scores["exact_match"] == 50 and "tok:13a" in scores["signature"]


def test_unknown_input_is_counted(toy_model, tmp_path):
    (lines := tmp_path / "in").write_text("ein hund\n" * 9 + "KATZE\n")
    result = call("translate", toy_model, lines)
    assert result.returncode == 0 and "1 of 19 input tokens" in result.stderr
    assert "line 10" in result.stderr
    lines.write_text("hund\tDOG\n")
    assert "1 of 1 target tokens" in call("score", toy_model, lines).stderr


def test_a_closed_input_is_named(toy_model, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert_refused(call("translate", toy_model), "standard input is closed")


def test_the_input_cannot_be_the_output(toy_model, tmp_path, monkeypatch):
    (lines := tmp_path / "in").write_text("hund\n")
    with lines.open("a") as appended, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", appended)
        with pytest.raises(SystemExit, match="also the output"):
            main(["translate", str(toy_model), str(lines)])
    assert lines.read_text() == "hund\n"


@pytest.mark.cpu_only
def test_lost_results_are_a_failure_and_lost_remarks_are_not(toy_model, tmp_path):
    def translate(lines, **options):
        unbuffered = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        command = [*MINICNN, "translate", toy_model]
        return subprocess.run(command, input=lines, env=unbuffered, timeout=60, **options)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    with (tmp_path / "out").open("wb") as out:
        cut = translate(b"hund\n" * 9, stdout=out, stderr=subprocess.PIPE, preexec_fn=fill_disk)
    assert (cut.returncode, cut.stderr) == (1, b"minicnn: standard output: File too large\n")
    reader, writer = os.pipe()
    os.close(reader)
    unheard = translate(b"KATZE\nhund\n", stdout=subprocess.PIPE, stderr=writer)
    os.close(writer)
    assert unheard.returncode == 0 and unheard.stdout.endswith(b"\ndog\n")
