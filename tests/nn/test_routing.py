import numpy as np

from minicnn import nn

from ..support import assert_close, assert_same


def test_the_statistics_of_a_tree_worked_by_hand():
    layer = nn.FastFeedForward(2, depth=3)
    w_in = np.array([[3.0, 4]] + [[0, 1]] * 6)
    layer.load_state_dict({"w_in": w_in, "w_out": w_in, "bias": np.zeros(7)})
    routing = layer.routing(np.array([[1.0, 1], [2, 3], [-5, 1]]))
    assert_same(routing.nodes[:, 0], [[0, 2, 6], [0, 2, 6], [0, 1, 4]])
    assert_same(routing.logits[:, 0, 0], [7, 18, -11])
    assert_close(routing.margins[:, 0, 0], [1.4, 3.6, 2.2], atol=1e-6)
    assert_same(routing.visits, [[3, 1, 2, 0, 1, 0, 2]])
    assert routing.dead_leaves == 0.5


def test_rebalancing_revives_starved_leaves():
    layer, x = (
        nn.FastFeedForward(8, depth=4, trees=2),
        np.random.default_rng(0).normal(size=(400, 8)),
    )
    layer.bias.data = np.full(30, -3.0)
    assert layer.routing(x).dead_leaves > 0.8
    for _ in range(200):
        layer.routing(x).rebalance(0.1)
    assert layer.routing(x).visits[:, 7:].min() > 35


def test_rebalancing_on_no_tokens_changes_nothing():
    layer = nn.FastFeedForward(2, depth=3)
    before = layer.bias.numpy()
    layer.routing(np.zeros((0, 2))).rebalance()
    assert_same(layer.bias, before)
