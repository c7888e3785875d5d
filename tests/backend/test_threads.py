import multiprocessing
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import minicnn as mc
from minicnn import backend


def test_parallel_map_keeps_order_context_and_the_blas_setting(two_threads):
    threads = backend.thread_count()
    with mc.no_grad():
        results = backend.parallel_map(lambda i: (i, mc.autograd.is_recording()), range(20))
    assert results == [(i, False) for i in range(20)]
    with pytest.raises(ZeroDivisionError):
        backend.parallel_map(lambda i: 1 / i, range(4))
    assert backend.thread_count() == threads


def test_the_first_map_of_a_process_gives_the_blas_its_threads_back():
    code = """if True:
        import time, minicnn.backend as b
        before = b.thread_count()
        assert b.parallel_map(lambda _: time.sleep(0.01) or b.thread_count(), range(2)) == [1, 1]
        assert b.thread_count() == before
    """
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True
    )


def meet_in_two_threads():
    barrier = threading.Barrier(2, timeout=20)
    return sorted(backend.parallel_map(lambda _: barrier.wait(), range(2)))


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_in_either_thread_stops_the_work_and_is_raised(monkeypatch, in_caller):
    monkeypatch.setattr(backend.threads, "thread_count", lambda: 2)
    caller, barrier, done = threading.current_thread(), threading.Barrier(2, timeout=20), []

    def work(i):
        if i < 2:
            barrier.wait()
        if (threading.current_thread() is caller) == in_caller:
            raise KeyError
        time.sleep(0.05)
        done.append(i)

    with pytest.raises(KeyError):
        backend.parallel_map(work, range(100))
    assert 1 <= len(done) < 99
    assert meet_in_two_threads() == [0, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_threads_of_its_own(monkeypatch):
    monkeypatch.setattr(backend.threads, "thread_count", lambda: 2)
    meet_in_two_threads()
    child = multiprocessing.get_context("fork").Process(target=meet_in_two_threads, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize("shape", [(0, 3), (1, 999), (1000, 7)])
def test_pieces_cover_each_row_once(shape):
    rows = np.arange(shape[0])
    parts = [rows[piece] for piece in backend.pieces(np.empty(shape), 500)]
    assert np.concatenate(parts).tolist() == rows.tolist()


def test_seeded_blocks_repeat_and_leave_the_outer_stream_alone():
    def draw():
        return backend.generator().random()

    mc.seed(5)
    expected = draw()
    mc.seed(5)
    with mc.seeded(1, 2):
        first = draw()
    with mc.seeded(1, 2):
        assert draw() == first
    assert draw() == expected != first


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_share_limits_the_threads(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(backend.threads, "CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert backend.threads.usable_cores.__wrapped__() == cores
    monkeypatch.setattr(backend.threads, "usable_cores", lambda: 1)
    assert backend.thread_count() == 1


def test_a_large_block_is_reused_only_when_no_array_is_left_on_it():
    def block():
        return backend.memory.aligned_empty((9 << 20,), np.dtype("f"))

    view = block()[5:].reshape(1, -1)
    assert not np.shares_memory(other := block(), view)
    place = view.ctypes.data
    del view
    assert block()[5:].ctypes.data == place != other[5:].ctypes.data
