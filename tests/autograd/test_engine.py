import copy
import gc
import math
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import minicnn as mc

from ..support import assert_close, assert_same, leaves


def test_shared_subgraphs_add_their_gradients():
    (x,) = leaves([1.5, -2.0])
    y = x * x
    (y * y + y + x).sum().backward()
    assert_close(x.grad, 4 * x.numpy() ** 3 + 2 * x.numpy() + 1)


def test_a_ladder_of_diamonds_is_walked_once():
    (x,) = leaves(1.0)
    y = x
    for _ in range(200):
        y = y + y
    y.backward()
    assert x.grad == 2.0**200


@pytest.mark.parametrize("key", [[0, 0, 2], np.array([0, 0, -1]), ((0, 0, 2),)])
def test_repeated_indices_add(key):
    (x,) = leaves([1.0, 2.0, 3.0])
    x[key].backward(np.array([1.0, 10.0, 100.0]))
    assert_same(x.grad, [11, 0, 100])


def test_zero_dimensional_and_empty_arrays():
    scalar, empty, row = leaves(2.0, np.zeros((0, 3)), np.ones(3))
    ((scalar * empty + row).tanh().sum() + scalar**3).backward()
    assert_same(scalar.grad, 12)
    assert_same(empty.grad, np.zeros((0, 3)))
    assert_same(row.grad, np.zeros(3))


@pytest.mark.parametrize("run_backward", [True, False])
def test_a_long_chain_is_walked_and_freed_without_recursion(run_backward):
    (x,) = leaves(0.0)
    y = x
    for _ in range(100_000):
        y = y + x
    if run_backward:
        y.backward()
        assert x.grad == 100_001
    alive = weakref.ref(x)
    del x, y
    assert alive() is None


def test_a_second_backward_is_an_error_that_changes_nothing():
    (x,) = leaves([3.0])
    y = x * x
    y.backward()
    fresh = x * 2
    with pytest.raises(RuntimeError, match="keep_graph"):
        (y + fresh).backward()
    assert_same(x.grad, [6])
    fresh.backward()
    assert_same(x.grad, [8])


def test_a_kept_graph_accumulates():
    (x,) = leaves([3.0])
    y = x * x
    y.backward(keep_graph=True)
    y.backward()
    assert_same(x.grad, [12])


def test_changes_between_forward_and_backward_do_not_reach_the_gradient():
    source, constant, picks = np.array([1.0, 2.0]), np.array([3.0, 4.0]), [0, 0]
    (x,) = leaves(source)
    y = (x * x * constant)[picks]
    source[:], constant[:], picks[1] = 9, 9, 1
    x.data = np.zeros(2)
    y.sum().backward()
    assert_same(x.grad, [12, 0])


def test_an_unrecorded_op_does_not_alias_the_callers_array():
    array = np.ones(2)
    same = mc.ops.scale_gradient(array, factor=1.0)
    array[:] = 5
    assert same.numpy().tolist() == [1, 1]


@pytest.mark.cpu_only
def test_arrays_in_a_graph_are_read_only():
    (x,) = leaves([1.0])
    for array in (
        x.numpy(),
        x.data,
        x.exp().numpy(),
        copy.deepcopy(x).data,
        pickle.loads(pickle.dumps(x)).data,
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 2


def test_each_gradient_owns_its_memory():
    a, b = leaves([1.0], [2.0])
    upstream = np.ones(1)
    (a + b).backward(upstream)
    a.grad *= 5
    assert_same(b.grad, [1])
    assert upstream[0] == 1


def test_updating_a_parameter_in_place():
    (p,) = parameters = leaves([1.0])
    with pytest.raises(RuntimeError, match="no_grad"):
        p -= 1
    with mc.no_grad():
        p -= 0.25
    assert p is parameters[0] and p.requires_grad and p.item() == 0.75


@pytest.mark.parametrize("other", [2, 0.5, np.sqrt(0.5), np.arange(1, 3), np.ones(2), True])
def test_float32_stays_float32(other):
    (x,) = leaves(np.ones(2, np.float32))
    y = ((other * x + other) / other - other).mean() + (x**other).sum()
    y.backward()
    assert y.dtype == x.grad.dtype == np.float32


@pytest.mark.parametrize("values", [np.arange(3), np.arange(3.0), np.float32(2)])
@pytest.mark.parametrize("number", [3, -0.3])
def test_a_python_number_acts_as_it_does_in_numpy(values, number):
    x = mc.tensor(values)
    for f in lambda x: x * number, lambda x: number * x, lambda x: x + number, lambda x: number + x:
        assert f(x).dtype == f(values).dtype
        assert_same(f(x), f(values))


def test_mixed_tensors_compute_wide_and_keep_their_own_gradient_dtype():
    narrow, wide = leaves(np.ones(2, np.float32), np.ones(2))
    y = (narrow * wide).sum()
    y.backward()
    assert (y.dtype, narrow.grad.dtype, wide.grad.dtype) == (np.float64, np.float32, np.float64)


def test_graphs_are_freed_without_the_cycle_collector():
    model = mc.models.ConvS2S(9, 9, embed_dim=4, trees=(1, 2), encoder_layers=((4, 3),))
    model([[4, 2]], [[2, 5]]).sum().backward()  # first use imports modules, which makes cycles
    gc.collect()
    gc.disable()
    try:
        model([[4, 2]], [[2, 5]]).sum().backward()
        model([[4, 2]], [[2, 5]])
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_no_grad_records_nothing():
    (x,) = leaves(1.0)
    with mc.no_grad():
        y = x * 2
    with pytest.raises(RuntimeError, match="no_grad"):
        y.backward()
    assert (x * 2).requires_grad


def test_grad_reaches_intermediates_and_sets_nothing():
    x, unused = leaves(3.0, 1.0)
    h = x * x
    dh, dx, none = mc.grad(h * h, [h, x, unused])
    assert (dh, dx, none, x.grad) == (18, 108, None, None)


@pytest.mark.parametrize("upstream", [None, np.ones(3), 1.0])
def test_the_upstream_gradient_must_fit(upstream):
    with pytest.raises(ValueError, match="upstream"):
        (leaves([1.0, 2.0])[0] * 2).backward(upstream)


def test_numpy_functions_do_not_drop_the_graph_silently():
    (x,) = leaves([1.0])
    for function in np.exp, np.sum, lambda x: np.concatenate([x, x]), lambda x: x + [x]:
        with pytest.raises(TypeError):
            function(x)


@pytest.mark.parametrize(
    "backward",
    [
        lambda g: (g.sum(),),
        lambda g: (g[None],),
        lambda g: (None,),
        lambda g: (g, g),
        lambda g: g,
        lambda g: ([1.0, 1.0],),
    ],
)
def test_a_malformed_gradient_names_the_op(backward):
    @mc.op
    def mine(xp, x):
        return x + 1, backward

    x, other = leaves([1.0, 2.0], 1.0)
    with pytest.raises((TypeError, ValueError), match="'mine'"):
        (mine(x) * other).sum().backward()
    assert x.grad is None and other.grad is None


@pytest.mark.cpu_only
def test_an_op_cannot_write_to_its_inputs_or_to_g():
    @mc.op
    def scribble(xp, x, *, early):
        if early:
            x *= 2
        return x * 1, lambda g: (xp.multiply(g, 2, out=g),)

    with pytest.raises(ValueError, match="'scribble'"):
        scribble(np.ones(2), early=True)
    with pytest.raises(ValueError, match="'scribble'"):
        scribble(*leaves([1.0]), early=False).backward()


def test_the_op_contract():
    @mc.op
    def scale(xp, x, shift=None, *, by):
        return x * by, lambda g: (g * by, None), "extra"

    (x,) = leaves(np.ones(1, np.float32))
    y, extra = scale(x, by=math.sqrt(4))
    y.backward()
    assert (y.item(), x.grad.item(), extra) == (2, 2, "extra")
    with pytest.raises(TypeError, match="'scale' turned float32 into float64"):
        scale(x, by=np.sqrt(0.5))
    with pytest.raises(TypeError, match="'scale' got a tensor in by"):
        scale(x, by=x)


def test_importing_loads_numpy_alone():
    code = "import sys, minicnn; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"scipy", "numba", "cupy", "matplotlib", "safetensors", "tqdm", "torch"}


def test_importing_changes_nothing_in_the_process():
    code = """if True:
        import ctypes, os, threading, tracemalloc, warnings, numpy, numpy.random
        def state():
            return [*warnings.filters], dict(os.environ), threading.active_count(), numpy.geterr()
        before, ctypes.CDLL = state(), None
        tracemalloc.start()
        import minicnn
        assert state() == before and tracemalloc.get_traced_memory()[1] < 20 << 20
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", "fd")
def test_the_first_gradient_runs_few_lines(dtype):
    (x,), lines, package = leaves(np.ones(2, dtype)), set(), str(Path(mc.__file__).parent)

    def note(frame, event, _):
        if frame.f_code.co_filename.startswith(package):
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return note

    before = sys.gettrace()
    sys.settrace(note)
    try:
        (x * x).sum().backward()
    finally:
        sys.settrace(before)
    assert 30 < len(lines) <= 100


def test_inputs_given_by_name_get_their_gradients():
    x, w, b = leaves(np.ones((1, 2, 2)), np.ones((2, 2)), np.ones(2))
    mc.ops.linear(x, w, b=b).sum().backward()
    mc.ops.linear(b=b, w=w, x=x).sum().backward()
    assert_same(b.grad, [4, 4])
    assert_same(w.grad, np.full((2, 2), 4))
    (dx,) = mc.grad(mc.ops.glu_conv(x, w[None], mask=[[1, 0]]).sum(), [x])
    assert dx[0, 0].all() and not dx[0, 1].any()


def test_an_op_may_leave_out_the_gradient_of_a_named_constant():
    @mc.op
    def weigh(xp, x, weights, axis=None):
        return (x * weights).sum(axis), lambda g: (g * weights,)

    x, w = leaves([1.0, 2.0], [3.0, 4.0])
    assert_same(mc.grad(weigh(x, weights=w.numpy(), axis=0), [x])[0], [3, 4])
    with pytest.raises(ValueError, match="'weigh'.*input 1"):
        weigh(x, weights=w).backward()


def test_a_list_of_tensors_does_not_cut_the_graph_silently():
    a, b = leaves(2.0, 3.0)
    for mistake in mc.tensor, mc.ops.exp, lambda parts: mc.ops.stack([parts, parts]):
        for parts in [a * b, 1.0], ([a], [b]):
            with pytest.raises(TypeError, match="ops.stack"):
                mistake(parts)
    assert_same(mc.tensor([a.detach(), b.detach()]), [2, 3])


def test_complex_numbers_are_for_the_complex_step_alone():
    for mistake in lambda: mc.tensor(3 + 4j), lambda: mc.tensor(1.0) * 1j, lambda: mc.ops.relu(1j):
        with pytest.raises(TypeError, match="complex step"):
            mistake()
    with mc.backend.complex_step():
        assert abs(mc.tensor(-3 + 1e-20j, device="cpu")).item() == 3 - 1e-20j


def test_no_grad_follows_a_generator_and_not_its_caller():
    (x,), seen = leaves(1.0), []

    @mc.no_grad()
    def steps():
        try:
            seen.append((yield (x * 2).requires_grad))
            yield (x * 2).requires_grad
        finally:
            seen.append((x * 2).requires_grad)

    running = steps()
    assert (next(running), (x * 2).requires_grad, running.send("sent")) == (False, True, False)
    running.close()
    assert seen == ["sent", False] and list(steps()) == [False, False]

    async def later():
        pass

    with pytest.raises(TypeError, match="async"):
        mc.no_grad()(later)
