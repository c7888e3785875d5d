import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import minicnn as mc
from minicnn import plots

from .support import assert_same, leaves, read_log


def key(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_users_text_stays_text():
    tokens, svg = ["$x^{$", "<b>&", '"\\frac"'], io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plots.attention({0: np.eye(3)}, tokens, tokens).savefig(svg, format="svg")
    assert set(tokens) <= set(ElementTree.fromstring(svg.getvalue()).itertext())


def test_the_graph_shows_order_and_gradients_and_changes_nothing():
    (p,) = leaves(3.0)
    loss = p * p + p
    figure = plots.graph(loss, {"p": p})
    labels = [text.get_text() for text in figure.axes[0].texts if text.get_text()]
    assert labels == ["1. add\n()  ‖g‖ 1", "2. multiply\n()  ‖g‖ 1", "p\n()  ‖g‖ 7"]
    assert key(figure) == ["an op, numbered in backward order", "a leaf"]
    assert figure._repr_png_()[1:4] == b"PNG"
    loss.backward()
    assert p.grad == 7


def test_the_causal_band():
    figure = plots.causal_band(
        lambda x: mc.ops.causal_conv(x, np.ones((2, 3, 1)), np.zeros(1)), np.ones((2, 5, 3))
    )
    assert_same(1.0 * ~figure.axes[0].images[0].get_array().mask, np.eye(5) + np.eye(5, k=-1))
    assert key(figure) == ["exactly 0: no dependence"]


def test_the_scaling_rules_keep_the_variance():
    figure = plots.variance_by_layer(layers=6, width=64)
    growth, gradients = (
        {line.get_label(): line.get_ydata()[-1] / line.get_ydata()[0] for line in axes.lines}
        for axes in figure.axes
    )
    assert key(figure) == list(growth)
    # Going back, each layer that attends leaves 3/4 of the gradient's variance.
    assert gradients["all rules"] ** (-1 / 6) == pytest.approx(0.75, abs=0.03)
    assert gradients["all rules, no attention"] ** (-1 / 6) == pytest.approx(1, abs=0.03)
    assert growth["all rules"] == pytest.approx(1, abs=0.25)
    assert growth["no √0.5"] > 50 and growth["no √m"] < 0.4
    assert growth["no 4 in the initial variance"] < 0.75


def test_tree_pictures():
    layer = mc.nn.FastFeedForward(2, depth=2)
    layer.load_state_dict({"w_in": np.eye(3, 2), "w_out": np.eye(3, 2), "bias": np.zeros(3)})
    labels = {
        text.get_text(): text.get_position()[0] for text in plots.tree_regions(layer).axes[0].texts
    }
    assert labels["1"] < 0 < labels["2"]
    figure = plots.tree_traffic(layer.routing(np.ones((3, 2))))
    assert figure.axes[0].get_title() == "3 tokens; 50% of leaves dead"
    drawn = figure.axes[0].collections[1].get_facecolors()
    meaning = dict(zip((p.get_facecolor() for p in figure.legends[0].get_patches()), key(figure)))
    assert [meaning[tuple(colour)] == "never visited" for colour in drawn] == [False, True, False]


def test_training_curves(toy_model):
    training, validation = plots.training_curves(toy_model).axes[0].lines
    assert_same(training.get_ydata(), [record["loss"] for record in read_log(toy_model)])
    assert_same(validation.get_xdata(), np.arange(50, 301, 50))
