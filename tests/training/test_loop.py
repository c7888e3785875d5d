import os
import signal
import sys
import types

import numpy as np
import pytest

from minicnn.backend import ranks
from minicnn.training import checkpoint, files

from ..support import read_log
from .toy import Sides, opened, train


def latest(folder):
    return {name: w.tolist() for name, w in checkpoint.load(folder)[0]["weights"].items()}


def scripted(name, *values):
    """A task whose validations give these values in turn."""
    results = iter(values)
    return type("Scripted", (Sides,), {"measure": lambda _: {"loss": 1.0, name: next(results)}})


def stopped_by(number, batch):
    class Stopped(Sides):
        def batches(self, start):
            for i, points in enumerate(super().batches(start), start + 1):
                if i == batch:
                    signal.raise_signal(number)
                yield points

    return Stopped


def test_any_task_is_learned_and_only_begun_once(tmp_path):
    calls = []

    def task(recipe, stored):
        calls.append(stored and {name: w.tolist() for name, w in stored.weights.items()})
        return Sides(recipe, stored)

    train(tmp_path, 5, task, keep_best="accuracy")
    before = latest(tmp_path)
    train(tmp_path, None, task, resume=True)
    assert calls == [None, before] and read_log(tmp_path)[-1]["valid_accuracy"] > 0.9


def test_the_highest_accuracy_is_kept(tmp_path):
    best = train(tmp_path / "a", 12, scripted("accuracy", 0.5, 0.9, 0.7), keep_best="accuracy")
    assert best == train(tmp_path / "b", 8)


def test_a_stop_between_validations_leaves_the_better_weights(tmp_path, caplog):
    caplog.set_level("INFO")
    assert train(tmp_path / "a", 7)[1] == latest(tmp_path / "a")
    assert "valid_loss" in read_log(tmp_path / "a")[-1] and "these weights" in caplog.text
    assert train(tmp_path / "b", 7, scripted("loss", 1, 2)) == train(tmp_path / "c", 4)
    assert "earlier weights" in caplog.text


def test_that_validation_is_forgotten_on_resuming(tmp_path):
    """Else it would stay the best, and the plateau schedule would count it."""
    train(tmp_path / "a", 6, scripted("loss", 2, 1), schedule="plateau")
    resumed = train(tmp_path / "a", 12, scripted("loss", 3, 4), resume=True)
    assert resumed == train(tmp_path / "b", 12, scripted("loss", 2, 3, 4), schedule="plateau")
    logs = [[line | {"seconds": 0} for line in read_log(tmp_path / name)] for name in "ab"]
    assert logs[0] == logs[1]


def test_ctrl_c_validates_too(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, 50, stopped_by(signal.SIGINT, 7))
    assert opened(tmp_path)[1] == latest(tmp_path) and len(read_log(tmp_path)) == 7


def test_accumulated_batches_are_one_large_batch(tmp_path):
    train(tmp_path / "a", 3, size=4, accumulate=4, valid_every=0)
    train(tmp_path / "a", 6, resume=True)
    train(tmp_path / "b", 6, size=16, valid_every=0)
    for a, b in zip(read_log(tmp_path / "a"), read_log(tmp_path / "b"), strict=True):
        assert a | {"seconds": 0} == pytest.approx(b | {"seconds": 0}, rel=1e-5)


def test_the_average_is_kept_and_leaves_training_alone(tmp_path):
    w = [train(tmp_path / str(step), step)[1] for step in range(1, 6)]
    train(tmp_path / "mean", 2, average=3)
    for name, kept in train(tmp_path / "mean", 5, resume=True)[1].items():
        shares = [4 / 27, 4 / 27, 4 / 27, 2 / 9, 1 / 3]
        np.testing.assert_allclose(kept, np.average([x[name] for x in w], 0, shares), atol=1e-6)
    assert latest(tmp_path / "mean") == w[-1]


def test_a_lower_rate_is_advised_only_if_the_weights_exploded(tmp_path):
    with pytest.raises(FloatingPointError, match="validation loss is not finite$"):
        train(tmp_path / "a", 4, scripted("loss", np.nan))
    with pytest.raises(FloatingPointError, match=r"grown to \S+e\+0\d, so try a lower --lr"):
        train(tmp_path / "b", 1, scripted("loss", np.nan), lr=1e9)


def test_a_run_that_ends_in_nonsense_fails(tmp_path):
    with pytest.raises(FloatingPointError, match="step 6: no validation loss was below 30"):
        train(tmp_path / "a", 6, scripted("loss", 1e3, 1e17))
    assert train(tmp_path / "b", 6, scripted("loss", 1, 1e17)) == train(tmp_path / "c", 4)


def test_a_deleted_log_goes_on_with_each_step_once(tmp_path):
    train(tmp_path, 0)
    assert read_log(tmp_path) == []
    train(tmp_path, 5, resume=True)
    (tmp_path / files.LOG).unlink()
    train(tmp_path, 7, resume=True)
    assert [line["step"] for line in read_log(tmp_path)] == [5, 6, 7]


@pytest.mark.parametrize("bad", [{"lr": "0.1"}, {"warmup": 1.5}, {"seed": True}, {"average": 0}])
def test_settings_are_checked(tmp_path, bad):
    with pytest.raises(ValueError, match=min(bad)):
        train(tmp_path, 1, **bad)


def test_under_open_mpi_a_kill_loses_little(tmp_path, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    monkeypatch.setattr("minicnn.training.loop.SHARE_FOR_SAVING", 1)
    with pytest.raises(StopIteration):
        train(tmp_path, 50, scripted("loss", 1))
    assert checkpoint.load(tmp_path)[1].step == 7


@pytest.mark.parametrize(
    ("variables", "launched"),
    [
        ({"SLURM_STEP_NUM_TASKS": "2"}, True),
        ({"PMIX_RANK": "1"}, True),
        ({"PMI_SIZE": "2", "SLURM_STEP_NUM_TASKS": "1"}, True),
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}, False),  # a batch script, with no srun
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PTY_PORT": "1"}, False),
        ({"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"}, False),
    ],
)
def test_launchers_are_recognised(monkeypatch, variables, launched):
    world = types.SimpleNamespace(size=2)
    monkeypatch.setattr(ranks, "_mpi", lambda: types.SimpleNamespace(COMM_WORLD=world))
    monkeypatch.setattr(os, "environ", variables)
    assert ranks.count() == 1 + launched
    if launched:
        world.size = 1
        with pytest.raises(ValueError, match="MPI does not connect them"):
            ranks.count()


def test_ranks_with_other_options_are_not_joined(tmp_path, monkeypatch):
    requests = []
    monkeypatch.setattr(ranks, "gather", lambda value: requests.append(value) or [requests[0]])
    train(tmp_path, 0)
    with pytest.raises(ValueError, match="their options or data differ"):
        train(tmp_path, 0, lr=0.5)


def test_mpi4py_without_a_library_is_one_line(tmp_path, monkeypatch):
    (tmp_path / "mpi4py.py").write_text("raise RuntimeError('cannot load MPI library\\nlibmpi.so')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mpi4py", raising=False)
    monkeypatch.setenv("PMI_SIZE", "2")
    with pytest.raises(ValueError, match=r"\(cannot load MPI library\)"):
        train(tmp_path, 1)
    assert not (tmp_path / files.CONFIG).exists()
