import collections

import numpy as np
import pytest

import minicnn as mc
from minicnn import nn

from ..support import assert_close, assert_same, host, leaves


def test_a_small_network_learns_xor():
    x, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    model = nn.Sequential(nn.Linear(2, 8), mc.ops.tanh, nn.Linear(8, 2))
    optimizer = nn.Adam(model.parameters(), lr=0.05)
    for _ in range(100):
        optimizer.zero_grad()
        mc.ops.cross_entropy(model(x), y).mean().backward()
        optimizer.step()
    assert_same(model(x).numpy().argmax(1), y)


def test_adam_follows_the_paper():
    gradients = np.random.default_rng(0).normal(size=(4, 600_000))  # enough for threads
    parameters, theta, m, v = leaves(*np.zeros((2, 600_000))), 0, 0, 0
    optimizer = nn.Adam(parameters, lr=0.1, betas=(0.8, 0.9), eps=0.01)
    for t, g in enumerate(gradients, 1):
        optimizer.zero_grad()
        (parameters[0] + parameters[1]).backward(g)
        optimizer.step()
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        theta -= 0.1 * (m / (1 - 0.8**t)) / (np.sqrt(v / (1 - 0.9**t)) + 0.01)
    assert_close(parameters[1], theta, atol=1e-14)


def test_nesterov_follows_fairseq_when_the_rate_changes():
    (p,), theta, u, last = leaves(0.0), 0, 0, 0.25
    optimizer = nn.Nesterov([p], momentum=0.9)
    for optimizer.lr, g in [(0.25, 1.0), (0.25, -3.0), (0.025, 2.0)]:
        optimizer.zero_grad()
        (p * g).backward()
        optimizer.step()
        u, last = u * optimizer.lr / last, optimizer.lr
        theta, u = theta + 0.81 * u - 1.9 * last * g, 0.9 * u - last * g
    assert_close(p, theta, atol=1e-14)


@pytest.mark.parametrize("shape", [(3, 6), (6, 3), (2, 3, 3), (3, 1, 6)])
def test_muon_steps_along_the_gradients_singular_vectors_about_equally(shape):
    flat = np.random.default_rng(0).normal(size=shape).reshape(-1, shape[-1])
    left, _, right = np.linalg.svd(flat, full_matrices=False)
    matrix, other = leaves(np.zeros(shape), np.zeros(shape))
    (matrix + other).backward((left * [20, 4, 1] @ right).reshape(shape))
    nn.Muon([matrix, other], [matrix], lr=1).step()
    in_that_basis = left.T @ matrix.numpy().reshape(flat.shape) @ right.T / (-0.2 * np.sqrt(6))
    assert_close(in_that_basis, np.eye(3), atol=0.33)
    assert_close(in_that_basis * (1 - np.eye(3)), 0 * in_that_basis)
    assert_close(other, -np.sign(host(other.grad)), atol=1e-5)  # Adam's first step


def test_weight_decay():
    (p,) = leaves([2.0])
    (p * 0).backward()
    nn.Adam([p], lr=0.5, weight_decay=0.2).step()
    assert p.item() == 1.8


def test_matrix_decay_spares_the_other_parameters():
    layer = nn.Linear(1, 1)
    layer.weight.data, layer.bias.data = np.full((1, 1), 2.0), np.full(1, 2.0)
    (layer(np.ones(1)) * 0).backward()
    recipe = mc.training.Recipe(optimizer="muon", lr=0.5, weight_decay=0.2, matrix_decay=0.4)
    recipe.make_optimizer(layer).step()
    assert (layer.weight.item(), layer.bias.item()) == pytest.approx((1.4, 1.8))


def test_a_step_between_forward_and_backward_leaves_the_graph_right():
    (p,) = leaves([3.0])
    earlier = p * p
    (p * 1).backward()
    nn.Nesterov([p], lr=1, momentum=0).step()
    assert p.item() == 2
    assert_same(mc.grad(earlier, [p])[0], [6])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(bad):
    a, b = leaves([1.0], [2.0])
    (a + b * bad).backward()
    with pytest.raises(FloatingPointError):
        nn.Adam([a, b]).step()
    assert (a.item(), b.item()) == (1, 2)


def test_schedules():
    rates = [nn.warmup_then_linear(step, 10, 110) for step in (1, 10, 60, 110, 999)]
    assert rates == [0.1, 1, 0.5, 0.01, 0.01]
    losses = [5, 4, 4.5, 3, 2]
    assert_close([nn.shrink_on_plateau(losses[:n]) for n in range(6)], [1, 1, 1, 0.1, 0.01, 0.001])


def test_the_cached_weight_follows_its_parameters():
    layer = nn.NormedLinear(2, 2)
    with mc.no_grad():
        before = layer.weight()
        layer.weight_g *= 2
        assert_close(layer.weight(), 2 * before, atol=1e-6)


def test_modules_find_shared_and_nested_parameters_once():
    shared = nn.Linear(2, 3)
    model = nn.Sequential(shared, nn.Sequential(nn.Dropout(0.5), shared))
    assert list(model.state_dict()) == ["steps.0.weight", "steps.0.bias"]
    assert not any(module.training for _, module in model.eval().named_modules())
    assert repr(model).splitlines() == [
        "Sequential()  9 parameters",
        "  steps.0: Linear(weight (3, 2), bias (3,))  9 parameters",
        "  steps.1: Sequential()  9 parameters",
        "    steps.0: Dropout()",
    ]


def test_weights_that_do_not_fit_change_nothing():
    layer = nn.Linear(2, 3)
    with pytest.raises(ValueError, match="bias has shape"):
        layer.load_state_dict({"weight": np.zeros((3, 2)), "bias": np.zeros(4)})
    assert layer.weight.numpy().all()


def test_a_tree_too_deep_for_memory_is_refused():
    with pytest.raises(MemoryError, match="do not fit"):
        nn.FastFeedForward(768, depth=40)


def test_a_late_parameter_takes_adams_first_step_also_after_resuming():
    early, late = leaves([0.0], [0.0])
    optimizer, names = nn.Adam([early, late], lr=0.01), {early: "early", late: "late"}
    for _ in range(100):
        optimizer.zero_grad()
        early.sum().backward()
        optimizer.step()
    state, resumed = optimizer.state_dict(names), nn.Adam([early, late], lr=0.01)
    resumed.load_state_dict(names, state, 100)
    late.sum().backward()
    resumed.step()
    assert_close([early.item(), late.item()], [-1.01, -0.01], atol=1e-7)
    del state["updates"]  # as format 1 stores it
    resumed.load_state_dict(names, state, 100)
    assert resumed.updates == {early: 100, late: 100}


def test_a_training_step_leaves_an_unused_parameter_alone():
    model = mc.models.ConvS2S(9, 9, embed_dim=4, encoder_layers=((4, 3),), decoder_layers=((4, 3),))
    (model.unused,), ids = leaves(np.float32([1])), np.array([[4, 2]])
    optimizer = nn.Adam(model.parameters(), weight_decay=1)
    mc.seq2seq.train_step(model, optimizer, mc.text.Batch(ids, ids))
    assert (optimizer.updates[model.unused], model.unused.item()) == (0, 1)


@pytest.mark.parametrize("size", [1e19, 1e30])
@pytest.mark.parametrize("clip_norm", [1, np.inf])
def test_a_huge_gradient_is_finite(size, clip_norm):
    (p,) = leaves(np.zeros(100, np.float32))
    optimizer = nn.Adam([p], lr=0.5, clip_norm=clip_norm)
    for _ in range(6):
        optimizer.zero_grad()
        (p * size).sum().backward()
        assert float(optimizer.gradient_norm()) == pytest.approx(10 * size)
        optimizer.step()
    assert p.dtype == np.float32
    assert_close(p, np.full(100, -3), atol=1e-5)


def test_plain_arrays_on_a_module_are_saved_and_loaded():
    def module(value):
        model = nn.Sequential(nn.Linear(1, 1))
        model.mean, model.steps[0].counts = np.full(2, value), {"seen": (np.full(1, value, int),)}
        return model

    saved, loaded = module(3.0), module(0.0)
    state = saved.state_dict()
    saved.mean += 1
    loaded.load_state_dict(state).mean += 2
    assert loaded.mean.tolist() == [5, 5] and loaded.steps[0].counts["seen"][0] == 3
    assert state["mean"].tolist() == [3, 3] and len(loaded.parameters()) == 2


def test_modules_in_a_deque_are_found_and_in_a_set_refused():
    model = nn.Module()
    model.layers = collections.deque([nn.Linear(1, 1, variance=0.0)])
    assert model.state_dict()["layers.0.weight"] == 0
    model.layers = set(model.layers)
    with pytest.raises(TypeError, match="layers is a set"):
        model.state_dict()


def test_an_optimiser_may_be_made_before_its_model_moves():
    p = mc.tensor(1.0, requires_grad=True, device="cpu")
    model = nn.Module()
    model.p, optimizer = p, nn.Adam([p], lr=0.5)
    model.to(mc.backend.default_device())
    (p * 2).backward()
    optimizer.step()
    assert mc.backend.is_array(p.data) and p.item() == pytest.approx(0.5)


def test_a_rule_under_another_name_is_not_ignored():
    with pytest.raises(TypeError, match="rule"):
        type("Mine", (nn.Adam,), {"update": print})(leaves(1.0))
