import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minicnn as mc
from minicnn import ops
from minicnn.checks.strategies import forests

from ..support import assert_close, assert_same, host, leaves, reference, reference_names


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize("name", reference_names("fff_"))
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-10), (np.float32, 3e-5)])
def test_the_authors_vectors(kernels, name, dtype, atol):
    settings, vectors = reference(name)
    names = "linear_in.weight", "linear_out.weight", "linear_in.bias"
    arrays = [vectors["x"], *(vectors["param." + name] for name in names)]
    x, w_in, w_out, bias = leaves(*(array.astype(dtype) for array in arrays))
    y, rows, logits = ops.hard_tree(x, w_in, w_out.T, bias, trees=settings["trees"])
    y.backward(vectors["grad_y"])
    assert y.dtype == dtype
    assert_same(host(rows) % settings["nodes_per_tree"], vectors["nodes"])
    assert_close(logits, vectors["path_logits"], atol)
    assert_close(y, vectors["y"], atol)
    assert_close(x.grad, vectors["grad_x"], atol)
    for name, parameter in zip(names, (w_in, w_out, bias)):
        assert_close(parameter.grad, vectors["grad." + name], atol)


@given(forests())
def test_it_equals_its_slow_twin(kernels, forest):
    (x, w_in, w_out, bias), K, D = forest
    expected = np.zeros_like(x)
    for t, k in np.ndindex(len(x), K):
        node = 0
        for _ in range(D):
            i = k * (2**D - 1) + node
            logit = w_in[i] @ x[t] + bias[i]
            expected[t] += gelu(logit) * w_out[i]
            node = 2 * node + (2 if logit > 0 else 1)
    assert_close(ops.fast_feedforward(*leaves(x, w_in, w_out, bias), trees=K), expected)


@given(forests())
def test_each_visited_node_is_a_child_of_the_last(forest):
    arrays, K, D = forest
    rows, logits = map(host, ops.hard_tree(*leaves(*arrays), trees=K)[1:])
    nodes = rows - (2**D - 1) * np.arange(K)[:, None]
    assert nodes.shape == (len(arrays[0]), K, D) and not nodes[..., 0].any()
    assert_same(nodes[..., 1:], (2 * nodes + 1 + (logits > 0))[..., :-1])


@given(forests())
def test_unvisited_nodes_neither_matter_nor_learn(kernels, forest):
    (x, *weights), K, D = forest
    parameters = leaves(*weights)
    y, rows, _ = ops.hard_tree(x, *parameters, trees=K)
    y.sum().backward()
    unvisited = np.ones(len(weights[0]), bool)
    unvisited[host(rows)] = False
    for array, parameter in zip(weights, parameters):
        assert not host(parameter.grad)[unvisited].any()
        array[unvisited] = 1e6
    assert_same(ops.hard_tree(x, *leaves(*weights), trees=K)[0], y)


@given(st.integers(1, 40))
def test_depth_one_is_a_dense_layer(kernels, units):
    x, w_in, w_out = np.random.default_rng(units).normal(size=(3, units, 5))
    y = ops.fast_feedforward(*leaves(x, w_in, w_out), trees=units)
    assert_close(y, gelu(x @ w_in.T) @ w_out)


@pytest.mark.cpu_only
def test_a_large_dense_layer_in_pieces():
    x, w = (np.random.default_rng(0).normal(size=shape) for shape in [(3, 700, 512), (1024, 512)])
    assert_close(ops.fast_feedforward(x, w, w, trees=1024), ops.hard_tree(x, w, w, trees=1024)[0])


@pytest.mark.parametrize("mode", [contextlib.nullcontext, mc.accel.disabled])
def test_zero_goes_left(kernels, mode):
    with mode():
        _, nodes, _ = ops.hard_tree(*leaves(np.zeros(2), np.ones((255, 2)), np.ones((255, 2))))
    assert_same(nodes, [2 ** np.arange(8) - 1])


@pytest.mark.parametrize(("K", "D"), [(2, 7), (40, 2), (16, 5)])
def test_many_pieces_give_what_one_does(kernels, monkeypatch, K, D):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(2, 300, 8))
    arrays = x, *rng.normal(size=(2, K * (2**D - 1), 8)), rng.normal(size=K * (2**D - 1))
    whole, split = leaves(*arrays), leaves(*arrays)
    expected = ops.fast_feedforward(*whole, trees=K)
    expected.backward(g)
    monkeypatch.setattr(mc.accel.forests, "PIECE_BYTES", 200)
    monkeypatch.setattr(mc.accel.forests, "THREADED_WORK", 0)
    monkeypatch.setattr(mc.accel.elementwise, "thread_count", lambda: 3)
    y = ops.fast_feedforward(*split, trees=K)
    assert_close(y, expected)
    y.backward(g)
    for a, b in zip(whole, split):
        assert_close(a.grad, b.grad)


@pytest.mark.cpu_only
def test_every_run_gives_the_same_bits(kernels, two_threads):
    rng = np.random.default_rng(0)
    x, w = leaves(*(rng.standard_normal((rows, 256), np.float32) for rows in (20_000, 255)))
    first, second = (mc.grad(ops.fast_feedforward(x, w, w), [x, w], x.data) for _ in range(2))
    for a, b in zip(first, second):
        assert_same(a, b)


def test_no_tokens(kernels):
    x, w = leaves(np.zeros((2, 0, 3)), np.ones((127, 3)))
    ops.fast_feedforward(x, w, w).sum().backward()
    assert x.grad.shape == (2, 0, 3)
    assert_same(w.grad, np.zeros((127, 3)))


@pytest.mark.parametrize(("rows", "trees"), [(4, 1), (7, 2), (7, 0), (0, 1), (7, -1)])
def test_weights_that_are_no_forest_are_refused(rows, trees):
    with pytest.raises(ValueError, match="trees of 2"):
        ops.fast_feedforward(np.ones(2), np.ones((rows, 2)), np.ones((rows, 2)), trees=trees)
