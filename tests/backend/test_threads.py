import numpy as np
import pytest

import minicnn as mc
from minicnn import backend


def test_parallel_map_keeps_order_context_and_the_blas_setting():
    threads = backend.thread_count()
    with mc.no_grad():
        results = backend.parallel_map(lambda i: (i, mc.autograd.is_recording()), range(20))
    assert results == [(i, False) for i in range(20)]
    with pytest.raises(ZeroDivisionError):
        backend.parallel_map(lambda i: 1 / i, range(4))
    assert backend.thread_count() == threads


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
