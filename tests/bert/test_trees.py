import numpy as np
import pytest

import minicnn as mc
from minicnn.bert import forest
from minicnn.bert.classification import UnevenAdam
from minicnn.bert.trees import what_matters

from ..support import assert_close, assert_same, leaves

pytestmark = pytest.mark.cpu_only
IDS = np.random.default_rng(0).integers(20, size=(300, 8))
BATCHES = [(part, part != 0) for part in np.split(IDS[20:], 2)]


def classifier(classic):
    bert = mc.models.UltraFastBERT(20, 16, 2, 2, 32, 1, init_std=0.2, classic=classic)
    return mc.bert.Classifier(bert, None, ["a", "b"]).eval()


def test_depth_and_polishing_each_explain_more_than_a_linear_map():
    x = np.random.default_rng(0).normal(size=(9000, 4)).astype(np.float32)
    y = x + abs(x[:, ::-1]) - 0.8
    seen = x[:8000], y[:8000], np.ones(8000, np.float32)

    def error(layer):
        return np.mean((mc.ops.fast_feedforward(x, *layer, 3).numpy() - y)[8000:] ** 2)

    grown = forest.grow(*seen, 3, 6)
    assert error(grown) < 0.7 * min(error(forest.grow(*seen, 3, 2)), np.var(y - x))
    assert error(forest.polish(grown, *seen, 3)) < 0.9 * error(grown)


@pytest.mark.parametrize("classic", [False, True])
def test_the_fitted_model_follows_the_dense_one_on_new_text(classic):
    before = (dense := classifier(classic)).state_dict()
    fitted = mc.bert.fit_trees(dense, BATCHES, 4, 5)
    for name, weight in dense.state_dict().items():
        assert_same(weight, before[name])

    def error(model):
        return np.mean((model.bert.encode(IDS[:20]) - dense.bert.encode(IDS[:20])).numpy() ** 2)

    assert error(fitted) < 0.4 * error(dense.altered(trees=0))


def test_in_the_last_layer_the_direction_of_the_head_matters():
    model = classifier(False)
    line = np.subtract(*model.head.weight.numpy())
    expected = np.eye(16) + 6 * 16 * np.outer(line, line) / (line @ line)
    assert_close(what_matters(model, BATCHES)[-1], expected, 1e-3)


def test_identical_tokens_give_small_weights():
    x = np.full((40, 8), 0.1, np.float32)
    assert all(abs(w).max() < 100 for w in forest.fit_forest(x, x, np.ones(40, np.float32), 2, 4))


def test_uneven_adam_moves_the_chosen_parameters_further():
    slow, fast = leaves([0.0], [0.0])
    (slow + fast).backward()
    adam = UnevenAdam([slow, fast], lr=0.1)
    adam.factors = {fast: 3}
    adam.step()
    assert_close([slow.item(), fast.item()], [-0.1, -0.3], 1e-7)
