import numpy as np
import pytest

import minicnn as mc
from minicnn.bert import trees

from ..support import assert_close, assert_same

pytestmark = pytest.mark.cpu_only


def test_conjugate_gradients_reach_the_least_squares_solution():
    rng = np.random.default_rng(0)
    rows, active = rng.integers(2, size=(50, 2)) + [0, 2], rng.normal(size=(50, 2))
    y, weight, w_out = rng.normal(size=(50, 3)), rng.uniform(1, 2, 50), rng.normal(size=(4, 3))
    np.put_along_axis(S := np.zeros((50, 4)), rows, active, axis=1)
    best = np.linalg.solve(S.T * weight @ S + trees.RIDGE * np.eye(4), S.T * weight @ y)
    assert_close(w_out + trees.least_squares(active, rows, y - S @ w_out, weight, w_out), best)


def test_deeper_trees_explain_more_than_any_linear_map():
    x = np.random.default_rng(0).normal(size=(4000, 4)).astype(np.float32)
    y, errors = x + abs(x[:, ::-1]) - 0.8, []
    for depth in 2, 6:
        layer = trees.grow(x[:3000], y[:3000], np.ones(3000, np.float32), 3, depth)
        errors.append(np.mean((mc.ops.fast_feedforward(x, *layer, 3).numpy() - y)[3000:] ** 2))
    assert errors[1] < 0.5 * min(errors[0], np.var(y - x))


@pytest.mark.parametrize("classic", [False, True])
def test_the_fitted_model_follows_the_dense_one_on_new_text(classic):
    dense = mc.models.UltraFastBERT(20, 16, 2, 2, 32, 1, init_std=0.2, classic=classic).eval()
    ids, before = np.random.default_rng(0).integers(20, size=(300, 8)), dense.state_dict()
    fitted = mc.bert.fit_trees(dense, [(part, part != 0) for part in np.split(ids[20:], 2)], 4, 5)
    for name, weight in dense.state_dict().items():
        assert_same(weight, before[name])

    def error(model):
        return np.mean((model.encode(ids[:20]) - dense.encode(ids[:20])).numpy() ** 2)

    assert error(fitted) < 0.4 * error(mc.bert.reader.altered(dense, trees=0))


def test_identical_tokens_give_finite_trees():
    x = np.full((40, 8), 0.1, np.float32)
    assert all(abs(w).max() < 100 for w in trees.grow(x, x, np.ones(40, np.float32), 2, 4))
