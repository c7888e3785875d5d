import gzip
import json
import os
import resource
import subprocess

import pytest

import minicnn as mc
from minicnn import demo

from ..support import MINICNN, assert_refused, read_log, run, toy_pairs, write_pairs
from .calling import call


def test_train_translate_evaluate(tmp_path):
    data, out = write_pairs(tmp_path, toy_pairs(800)), tmp_path / "model"
    (table := tmp_path / "valid.tsv").write_text("hund\tdog\nein hund und grün\ta dog and green\n")
    options = (
        "--preset tiny --trees 2x3 --encoder-layers 2x32:3,16:2 --attention 0,1 --max-steps 200"
    )
    options = *options.split(), "--device=cpu"
    trained = call("train", "--train", *data, "--valid", table, "--out", out, *options)
    assert (trained.returncode, trained.stdout) == (0, "") and "training" in trained.stderr
    config = mc.Translator.load(out).model.config
    assert (config.trees, config.attention) == ((2, 3), (False, True))
    assert config.encoder_layers == ((32, 3), (32, 3), (16, 2))
    assert call("translate", out, "--beam", 2, data[0]).stdout.count("\n") == 800
    scores = json.loads(call("evaluate", out, *data, "--json").stdout)
    assert min(scores["bleu"], scores["chrf"], scores["exact_match"]) > 80


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_one_line_out_for_each_line_in_in_any_locale(toy_model, pack):
    lines = "\ufeffein hund\r\n\r\ngru\u0308n\u2028katze\rläuft\n" + "ein " * 40 + "\nhund"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run("translate", toy_model, input=pack(lines.encode()), env=ascii_only)
    assert result.stdout == "a dog\n\ngreen cat runs\n\ndog\n"
    assert_refused(result, "line 4 has 40 tokens")


def test_a_typed_line_is_answered_at_once_and_a_closed_pipe_is_quiet(toy_model):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*MINICNN, "translate", toy_model], text=True, **pipes) as process:
        for line, answer in ("hund", "dog"), ("ein " * 40, ""), ("katze", "cat"):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == answer + "\n"
        process.stdout.close()
        print("hund", file=process.stdin, flush=True)
        assert process.wait(timeout=30) == 141
        assert "line 2" in (errors := process.stderr.read()) and "Error" not in errors


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("translate {model} {tmp}/none.txt", "none.txt"),
        ("translate {tmp}/nowhere", "config.json"),
        ("translate {model} {tmp}/latin", "--encoding"),
        ("translate {model} --encoding klingon", "klingon"),
        ("translate {model} --beam 1000000", "beam"),
        ("translate {model} --batch-size 0", "batch size"),
        ("translate {model} /dev/zero", "/dev/zero"),
        ("evaluate {model} {tmp}/train.de {tmp}/short", "has 1"),
        ("evaluate {model} /dev/null /dev/null", "0 references"),
        ("train {data} --out {model}", "already holds a model"),
        ("train {data} --out {tmp}/train.de", "train.de"),
        ("train {data} --out {tmp}/new --trees many", "4x3"),
        ("train {data} --out {tmp}/new --max-tokens -5", "max_tokens"),
        ("train {data} --out {tmp}/new --colour red", "--colour"),
        ("convert fairseq {model}/model.safetensors {tmp}/short x --out {tmp}/new", "line 1"),
    ],
)
def test_mistakes_get_one_line(toy_model, tmp_path, arguments, mention):
    source, target = write_pairs(tmp_path, toy_pairs(9))
    (tmp_path / "latin").write_bytes("grün\n".encode("latin-1"))
    (tmp_path / "short").write_text("dog\n")
    data = f"--train {source} {target} --valid {source} {target}"
    arguments = arguments.format(model=toy_model, tmp=tmp_path, data=data).split()
    assert_refused(call(*arguments), mention)
    assert not (tmp_path / "new").exists()


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("options", "mention"),
    [("--trees 1x40", "do not fit"), ("--embed-dim 100000 --max-length 6000", "minicnn: ")],
)
def test_a_model_beyond_the_memory_gets_one_line(tmp_path, options, mention):
    data = write_pairs(tmp_path, toy_pairs(9))
    arguments = "--train", *data, "--valid", *data, "--out", tmp_path / "new", *options.split()
    few_threads = os.environ | {"OMP_NUM_THREADS": "2"}  # each one reserves address space
    assert_refused(run("train", *arguments, preexec_fn=cap_memory, env=few_threads), mention)
    assert not (tmp_path / "new").exists()


@pytest.mark.cpu_only
def test_the_demo(tmp_path, monkeypatch):
    every_fifth_word = [dict([*part.items()][::5]) for part in demo.cmudict()]
    monkeypatch.setattr(demo, "cmudict", lambda: every_fifth_word)
    result = call("demo", "--out", tmp_path, "--max-steps", 300)
    wer = json.loads((tmp_path / "metrics.json").read_text())["wer"]
    assert 30 < wer < 85 and f"{wer:.1f}%" in result.stdout
    assert all(
        (tmp_path / name).read_bytes()[1:4] == b"PNG" for name in ("loss.png", "attention.png")
    )
    assert run("translate", tmp_path, input="Bat\n").stdout == "B AE T\n"


@pytest.mark.cpu_only
def test_the_demo_resumes_with_its_stored_recipe(tmp_path, monkeypatch):
    words = {"bat": ["B AE T"], "tab": ["T AE B"]}
    monkeypatch.setattr(demo, "cmudict", lambda: (words, words, words))
    monkeypatch.setattr(demo, "SHOWN", 1)
    demo.demo(tmp_path, max_steps=1, resume=True, embed_dim=8)
    demo.demo(tmp_path, max_steps=2, resume=True)
    model = mc.Translator.load(tmp_path).model
    assert len(read_log(tmp_path)) == 2 and model.config.encoder_layers == ((64, 5),) * 6


def test_check():
    result = call("check")
    assert result.returncode == 0 and result.stdout.count(" pass") > 40
