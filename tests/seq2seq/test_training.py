import errno
import functools
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import minicnn as mc
from minicnn.cli import main
from minicnn.training import checkpoint, files

from ..support import MINICNN, read_log, toy_pairs, write_pairs

PAIRS = toy_pairs(400)
QUICK = {"tokenizer": "words", "max_tokens": 200, "max_length": 20, "valid_every": 6}


def train(folder, steps, pairs=PAIRS, **options):
    return mc.train(pairs, PAIRS[:20], folder, "tiny", max_steps=steps, **QUICK | options)


def stored(folder):
    return files.read_arrays(folder / files.CHECKPOINT)[0]


def assert_same_run(a, b):
    assert (a / files.WEIGHTS).read_bytes() == (b / files.WEIGHTS).read_bytes()
    arrays = [stored(folder) for folder in (a, b)]
    assert all(np.array_equal(arrays[0][name], arrays[1][name]) for name in arrays[0])
    logs = [[record | {"seconds": 0} for record in read_log(folder)] for folder in (a, b)]
    assert logs[0] == logs[1]


def command(tmp_path, *options):
    paths = write_pairs(tmp_path, PAIRS), write_pairs(tmp_path, PAIRS[:20], "valid")
    quick = [f"--{key.replace('_', '-')}={value}" for key, value in QUICK.items()]
    data = "--train", *paths[0], "--valid", *paths[1], "--out", tmp_path / "run"
    return [*MINICNN, "train", *data, "--preset=tiny", "--device=cpu", *quick, *options]


def wait_for_log(folder, steps):
    deadline, log = time.time() + 60, folder / files.LOG
    while not (log.exists() and log.read_text().count("\n") >= steps):
        assert time.time() < deadline
        time.sleep(0.005)


def test_the_toy_language_is_learned(toy_model):
    scores = mc.Translator.load(toy_model).evaluate(toy_pairs(100, seed=2))
    assert scores["exact_match"] > 90
    log = read_log(toy_model)
    assert [record["step"] for record in log] == list(range(1, 301))
    assert all(
        a["tokens"] < b["tokens"] and a["seconds"] < b["seconds"] for a, b in zip(log, log[1:])
    )


def test_a_model_that_writes_backwards_is_read_forwards(tmp_path):
    train(tmp_path, 300, reverse_target=True, valid_every=300, max_tokens=1000, device="cpu")
    translator = mc.Translator.load(tmp_path)
    assert translator.evaluate(toy_pairs(100, seed=2))["exact_match"] > 70
    source, target = next(
        pair for pair in PAIRS if len(set(pair[1].split())) == 2 == len(pair[1].split())
    )
    assert translator.attention(source)[2] == [*target.split()[::-1], "</s>"]


def test_mixed_batches_hold_targets_of_many_lengths(tmp_path):
    pairs = [("ein " * 4, "a " * (1 + i % 4)) for i in range(160)]
    counts = {}
    for mixed in False, True:
        train(tmp_path / str(mixed), 4, pairs, mixed_batches=mixed)
        counts[mixed] = np.diff([0] + [r["tokens"] for r in read_log(tmp_path / str(mixed))])
    assert sorted(counts[False]) == [80, 120, 160, 200]
    assert sum(counts[True]) == 560 and np.ptp(counts[True]) < 40


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "options",
    [
        {"word_dropout": 0.1, "mixed_batches": True, "reverse_target": True},
        {"optimizer": "muon", "weight_decay": 0.1, "average": 5, "accumulate": 2},
        {"consistency": 2.0, "word_dropout": 0.1, "share_embeddings": True, "len_penalty": 1.5},
        {"tokenizer": "subwords", "trees": (2, 3), "tie_embeddings": True, "max_tokens": 900},
        {"optimizer": "nesterov", "schedule": "plateau", "lr": 0.25, "valid_every": 2},
    ],
)
def test_stopping_and_resuming_changes_no_bit(two_threads, tmp_path, monkeypatch, options):
    monkeypatch.setattr(mc.training.step, "MIN_SHARD_SIZE", 8192)  # the larger batches get shards
    train(tmp_path / "straight", 20, **options)
    train(tmp_path / "resumed", 7, **options)
    mc.train(PAIRS, PAIRS[:20], tmp_path / "resumed", max_steps=20, resume=True)
    assert_same_run(tmp_path / "straight", tmp_path / "resumed")


def test_the_model_is_the_best_at_a_scheduled_validation(tmp_path, monkeypatch):
    losses = iter([3.0, 1.0, 2.0, 1.5, 3.0, 1.0])
    monkeypatch.setattr(mc.seq2seq.training, "mean_loss", lambda *_: next(losses))
    longer, at_the_best = train(tmp_path / "a", 20), train(tmp_path / "b", 12)
    latest = stored(tmp_path / "a")["decoder.fc3.bias"]
    best = [t.model.decoder.fc3.bias.numpy() for t in (longer, at_the_best)]
    assert np.allclose(*best, atol=1e-5) and not np.allclose(best[0], latest, atol=1e-5)


def test_the_papers_schedule_ends_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(mc.seq2seq.training, "mean_loss", lambda *_: 1.0)
    train(tmp_path, None, optimizer="nesterov", schedule="plateau", lr=0.25, valid_every=1)
    assert [r["lr"] for r in read_log(tmp_path)] == pytest.approx(
        [0.25, 0.25, 0.025, 2.5e-3, 2.5e-4]
    )


def test_a_model_is_not_overwritten_unasked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    train(tmp_path, 3)
    with pytest.raises(FileExistsError, match="--overwrite"):
        train(tmp_path, 1)
    with pytest.raises(ValueError, match="no pair"):
        train(tmp_path, 1, pairs=[("", "x")], overwrite=True)
    assert len(read_log(tmp_path)) == 3
    train(tmp_path, 1, overwrite=True)
    assert len(read_log(tmp_path)) == 1 and (tmp_path / "notes.txt").exists()
    (tmp_path / files.CHECKPOINT).unlink()
    with pytest.raises(FileNotFoundError, match=files.CHECKPOINT):
        train(tmp_path, 2, resume=True)


def test_resume_leaves_a_foreign_folder_alone_and_recovers_its_own(tmp_path):
    (tmp_path / files.CONFIG).write_text("mine")
    with pytest.raises(FileExistsError):
        train(tmp_path, 1, resume=True)
    train(folder := tmp_path / "run", 0)
    for path in set(folder.iterdir()) - {folder / files.CHECKPOINT}:  # as an early crash leaves it
        path.unlink()
    train(folder, 2, resume=True)
    assert len(read_log(folder)) == 2 and (tmp_path / files.CONFIG).read_text() == "mine"


def test_resuming_something_else_says_what_differs(tmp_path):
    train(tmp_path, 1)
    with pytest.raises(
        ValueError, match="embed_dim was 32, not 16; the training data differs. With"
    ):
        train(tmp_path, 2, pairs=PAIRS[1:], embed_dim=16, resume=True)


def test_a_run_starts_from_another_model(tmp_path, toy_model, caplog):
    origin = shutil.copytree(toy_model, tmp_path / "origin")
    pairs = [(source, target.replace("dog", "cat")) for source, target in PAIRS]
    options = {"init": origin, "dropout": 0.0, "lr": 3e-3, "warmup": 1, "max_tokens": 200}
    before = mc.train(pairs, pairs[:20], tmp_path / "run", max_steps=0, **options)
    assert before.translate(["ein hund"]) == ["a dog"] and before.model.config.dropout == 0
    with pytest.raises(ValueError, match="embed_dim is 32 in .*origin, so it cannot be 16"):
        mc.train(pairs, pairs, tmp_path / "other", init=origin, embed_dim=16)
    train(tmp_path / "new", 1)
    with pytest.raises(ValueError, match="the initial model's data differs"):
        mc.train(PAIRS, PAIRS[:20], tmp_path / "new", init=origin, resume=True)
    mc.train(
        [("HUND", "DOG"), ("ein " * 40, "a")],
        pairs,
        origin,
        init=origin,
        overwrite=True,
        max_steps=1,
    )
    assert "over 30 tokens" in caplog.text and "target tokens are unknown" in caplog.text
    shutil.rmtree(origin)
    after = mc.train(pairs, pairs[:20], tmp_path / "run", max_steps=60, resume=True, device="cpu")
    assert after.translate(["ein hund"]) == ["a cat"]


def test_a_trained_model_goes_on_gently_unless_a_preset_is_named(tmp_path, toy_model):
    for preset, expected in (None, (2.4e-3, 25, 0.1)), ("iwslt", (2e-3, 250, 0.2)):
        mc.train(
            PAIRS, PAIRS[:9], out := tmp_path / str(preset), preset, init=toy_model, max_steps=0
        )
        recipe = checkpoint.load(out)[1].recipe
        assert (recipe["lr"], recipe["valid_every"], recipe["dropout"]) == pytest.approx(expected)


def test_one_vocabulary_and_one_matrix_serve_both_sides(tmp_path):
    train(tmp_path, 2, share_embeddings=True, tie_embeddings=True)
    translator = mc.train(PAIRS, PAIRS[:20], tmp_path, max_steps=3, resume=True)
    encoder, decoder = translator.model.encoder, translator.model.decoder
    assert encoder.embed_tokens.weight is decoder.embed_tokens.weight is decoder.fc3.weight
    assert translator.source.ids == translator.target.ids and len(translator.source.ids) == 16


def test_columns_and_the_output_width_reach_the_model(tmp_path):
    (table := tmp_path / "pairs.csv").write_text("id,en,de\n1,dog,hund\n2,cat,katze\n")
    options = "--preset tiny --tokenizer words --columns de,en --out-embed-dim 7 --max-steps 1"
    with pytest.raises(SystemExit) as exit:
        main(f"train --train {table} --valid {table} --out {tmp_path} {options}".split())
    translator = mc.Translator.load(tmp_path)
    assert not exit.value.code and translator.model.decoder.fc2.bias.shape == (7,)
    assert list(translator.source.ids) == ["hund", "katze"]


def test_a_closed_stderr_does_not_end_training(tmp_path):
    with subprocess.Popen(command(tmp_path, "--max-steps=3"), stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert process.returncode == 0 and mc.Translator.load(tmp_path / "run")
    assert len(read_log(tmp_path / "run")) == 3


def test_empty_and_long_pairs_are_reported_and_left_out_whole(tmp_path, caplog):
    pairs = [("ein", "a"), ("allein", " "), ("ein " * 21, "a"), ("hund", "dog")]
    translator = train(tmp_path, 1, pairs)
    assert "1 training pairs with an empty side (number 2)" in caplog.text
    assert "1 training pairs with over 20 tokens (number 3)" in caplog.text
    assert read_log(tmp_path)[0]["tokens"] == 4 and "allein" not in translator.source.ids


@pytest.mark.parametrize(
    "bad",
    [
        {"max_tokens": -1},
        {"dropout": 1.0},
        {"lr": float("nan")},
        {"trees": (0, 3)},
        {"encoder_layers": ((0, 3),)},
        {"attention": (True,)},
        {"tokenizer": "bytes"},
        {"min_count": 10**6},
        {"share_embeddings": True, "target_tokenizer": "chars"},
        {"tie_embeddings": True, "out_embed_dim": 8},
        {"no_such_setting": 1},
        {"trees": (1, 50)},
        {"encoder_layers": ((9000, 3),) * 999},
    ],
)
def test_absurd_settings_are_refused_before_anything_is_written(tmp_path, bad):
    with pytest.raises((ValueError, TypeError, MemoryError)):
        train(tmp_path / "run", 1, **bad)
    assert not (tmp_path / "run").exists()


def test_divergence_never_reaches_the_folder(tmp_path):
    with pytest.raises(FloatingPointError, match="diverged"):
        train(tmp_path, 50, optimizer="nesterov", lr=1e9, clip_norm=np.inf, save_every=1)
    assert all(np.isfinite(array).all() for array in stored(tmp_path).values())
    assert all(np.isfinite(record["loss"]) for record in read_log(tmp_path))
    assert all(
        np.isfinite(w).all() for w in mc.Translator.load(tmp_path).model.state_dict().values()
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize("writes_left", range(3))
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, writes_left):
    train(tmp_path / "run", 2)
    successes = iter(range(writes_left))

    def fsync(_):
        if next(successes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*safetensors"):
        patch.setattr(os, "fsync", fsync)
        train(tmp_path / "run", 9, resume=True, save_every=1)
    assert mc.Translator.load(tmp_path / "run") and not list(tmp_path.rglob("*.partial"))
    train(tmp_path / "run", 9, resume=True)
    train(tmp_path / "straight", 9)
    assert_same_run(tmp_path / "run", tmp_path / "straight")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP])
def test_a_signal_saves_and_exits(tmp_path, number):
    arguments = command(tmp_path, "--max-steps=100000", "--save-every=100000")
    no_nohup = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, preexec_fn=no_nohup
    ) as process:
        wait_for_log(tmp_path / "run", 3)
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode and "--resume" in errors and "Traceback" not in errors
    assert checkpoint.load(tmp_path / "run")[1].step == len(read_log(tmp_path / "run"))


@pytest.mark.cpu_only
def test_twenty_kills_lose_only_the_steps_since_the_last_save(tmp_path):
    folder, rng, logged = tmp_path / "run", random.Random(0), 1
    options = QUICK | {"max_steps": 100_000, "save_every": 1, "resume": True}
    context = multiprocessing.get_context("forkserver")  # which imports only once
    context.set_forkserver_preload(["minicnn.seq2seq", "filelock", "tqdm", "pytest", "numba"])
    for _ in range(20):
        process = context.Process(
            None, mc.train, None, (PAIRS, PAIRS[:20], folder, "tiny"), options
        )
        process.start()
        try:
            wait_for_log(folder, logged + 1)
            time.sleep(rng.random() / 50)
        finally:
            process.kill()
            process.join()
        logged = (folder / files.LOG).read_text().count("\n")
        assert checkpoint.load(folder)[1].step >= logged - 1
        assert mc.Translator.load(folder)
    train(folder, logged + 1, resume=True)
    train(tmp_path / "straight", logged + 1)
    assert_same_run(folder, tmp_path / "straight")


@pytest.fixture
def mpiexec():
    pytest.importorskip("mpi4py")
    beside_python = Path(MINICNN[0]).parent
    if not (path := shutil.which("mpiexec", path=beside_python) or shutil.which("mpiexec")):
        pytest.skip("needs mpiexec")
    return [path, "-n", "2"]


@pytest.mark.cpu_only
@pytest.mark.parametrize("max_tokens", [200, 7])  # with 7, some batches hold one sentence
def test_two_ranks_match_one_process(tmp_path, mpiexec, max_tokens):
    options = {"max_tokens": max_tokens, "dropout": 0.0, "optimizer": "nesterov"}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    for steps in 7, 20:
        more = f"--max-steps={steps}", "--resume"
        subprocess.run(mpiexec + command(tmp_path, *flags, *more), check=True, timeout=120)
    train(tmp_path / "one", 20, **options)
    one, two = (stored(tmp_path / name) for name in ("one", "run"))
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=1e-5)
    logs = [
        [(r["loss"], r["tokens"]) for r in read_log(tmp_path / name)] for name in ("one", "run")
    ]
    np.testing.assert_allclose(*logs, rtol=1e-5)


@pytest.mark.cpu_only
@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "1 / 0"])
def test_a_rank_that_dies_ends_the_job(tmp_path, mpiexec, death):
    script = f"""if True:
        import os, minicnn as mc
        from minicnn.training.loop import Run
        if mc.backend.ranks.rank() == 1:
            Run.rate = lambda self: {death} if self.progress.step == 3 else 0.01
        pairs = {json.dumps(PAIRS[:20])}
        mc.train(pairs, pairs, {str(tmp_path)!r}, "tiny", save_every=1)
    """
    result = subprocess.run([*mpiexec, MINICNN[0], "-c", script], capture_output=True, timeout=60)
    assert result.returncode != 0 and checkpoint.load(tmp_path)[1].step == 3
