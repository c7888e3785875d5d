import runpy
from pathlib import Path

import numpy as np
import pytest

import minicnn as mc
from minicnn import ops
from minicnn.checks.draws import Draw
from minicnn.selfcheck import op_cases

from ..support import assert_close, assert_same, leaves
from .planted import UNSAFE, plant

pytestmark = pytest.mark.cpu_only
d = Draw(0)
X, V = d(3, 4), d(3, 4)


def test_both_match_pytorch():
    torch = pytest.importorskip("torch")
    F, functional = torch.nn.functional, torch.autograd.functional
    inputs, tangents = ([d(2, 5, 3), d(3, 3, 8), d(8)] for _ in range(2))
    targets = d.ids(4, 2, 5)

    def ours(x, w, b):
        return ops.gelu(ops.layer_norm(ops.glu_conv(x, w, b), b[:4], b[4:])).relu() + x.max()

    def theirs(x, w, b):
        h = F.glu(F.conv1d(x.mT, w.permute(2, 1, 0), b, padding=1).mT)
        return F.gelu(F.layer_norm(h, [4], b[:4], b[4:])).relu() + x.max()

    def their_loss(*a):
        return F.cross_entropy(theirs(*a).mT, torch.tensor(targets))

    pairs = [tuple(map(torch.tensor, arrays)) for arrays in (inputs, tangents)]
    products = mc.hvp(lambda *a: ops.cross_entropy(ours(*a), targets).mean(), inputs, tangents)
    expected = *functional.jvp(theirs, *pairs), *functional.hvp(their_loss, *pairs)[1]
    for actual, wanted in zip([*mc.jvp(ours, inputs, tangents), *products], expected, strict=True):
        assert_close(actual, wanted.numpy())


@pytest.mark.parametrize("name", op_cases(Draw(0)))
def test_every_op_has_a_symmetric_hessian(name):
    f, *inputs = op_cases(draw := Draw(1))[name]

    def loss(*arguments):
        y = f(*arguments)
        return (y[0] if isinstance(y, (tuple, list)) else y).tanh().sum()

    def dot(a, b):
        return sum((x * y).sum() for x, y in zip(a, b) if x is not None)

    floats = [np.asarray(x).dtype.kind == "f" for x in inputs]
    u, v = ([draw(*np.shape(x)) if k else None for x, k in zip(inputs, floats)] for _ in range(2))
    forth, back = dot(u, mc.hvp(loss, inputs, v)), dot(v, mc.hvp(loss, inputs, u))
    assert forth == pytest.approx(back, rel=1e-10, abs=1e-10)


def test_results_keep_their_shape_and_constants_stay_put():
    y, dy = mc.jvp(lambda x, k: {"y": k * x * x, "sign": x > 0}, [np.float32(X), 2], [V, None])
    assert_close(dy["y"], 4 * np.float32(X) * V)
    assert y["y"].dtype == np.float64 and y["sign"].dtype == bool and dy["sign"] is None
    assert mc.hvp(lambda a, b, c: a * a * b + c, [3, 2, 1], [1, 0, None]) == [4, 6, None]
    assert_close(mc.jvp(ops.relu, [[0.0, 1, -1]], [[1, 1, 1]])[1], [0, 1, 0])
    assert mc.jvp(lambda x: x.sqrt(), [0.0], [1.0])[1] == np.inf
    assert np.isnan(mc.jvp(ops.log, [-1.0], [1.0])[1])


def test_parameters_move_where_the_model_reads_them_and_are_put_back():
    (w,) = leaves(X)
    assert_close(mc.hvp(lambda _: (w**3).sum(), [w], [V])[0], 6 * X * V)
    assert_same(w, X)
    assert w.grad is None


@pytest.mark.parametrize("op", UNSAFE)
@pytest.mark.parametrize("product", [mc.jvp, mc.hvp])
def test_an_unsafe_forward_pass_is_refused(op, product):
    with pytest.raises(TypeError, match=f"forward pass of the op '{op.__name__}'"):
        product(lambda x: (op(x.tanh()) * V).sum(), [X], [V])


@pytest.mark.parametrize("pull", [lambda g, x: 2 * g * abs(x), lambda g, x: 2 * g.real * x])
def test_an_unsafe_backward_pass_is_refused_by_hvp_alone(pull):
    @mc.op
    def square(xp, x):
        return x * x, lambda g: (pull(g, x),)

    assert mc.jvp(square, [3.0], [1.0]) == (9, 6)
    with pytest.raises(TypeError, match="backward pass of the op 'square'"):
        mc.hvp(lambda x: square(x).sqrt().exp(), [3.0], [1.0])


@pytest.mark.parametrize(
    ("f", "inputs", "tangents", "words"),
    [
        (lambda x: (x * abs(x.numpy())).sum(), [X], [V], "outside its ops"),
        (lambda x: (x * x.detach()).sum(), [X], [V], "does not give the derivative"),
        (ops.exp, [X], [V], "one number, not 12"),
        (ops.exp, X, V, "must be lists"),
        (ops.exp, [X], [], "1 inputs but 0 tangents"),
        (ops.exp, [X], [V.T], r"its tangent has \(4, 3\)"),
    ],
)
def test_refusals(f, inputs, tangents, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mc.hvp(f, inputs, tangents)


def test_jvp_refuses_a_cut_in_the_graph_and_needs_no_right_backward_pass():
    with pytest.raises(TypeError, match="leaves the graph"):
        mc.jvp(lambda x: x * x.detach(), [X], [V])
    shifted = mc.jvp(lambda x: ops.softmax(x - x.max().detach()), [X], [V])
    assert_close(shifted[1], mc.jvp(ops.softmax, [X], [V])[1])
    assert_close(mc.jvp(plant(ops.exp, np.negative), [X], [V])[1], np.exp(X) * V)


def test_inputs_may_be_containers():
    def f(p):
        return (p["a"] ** 2 * p["b"]).sum()

    inputs, tangents = [{"a": X, "b": V}], [{"a": V, "b": None}]
    assert_close(mc.jvp(f, inputs, tangents)[1], (2 * X * V * V).sum())
    (product,) = mc.hvp(f, inputs, tangents)
    assert_close(product["a"], 2 * V * V)
    with pytest.raises(ValueError, match="a tangent for input 0"):
        mc.jvp(f, inputs, [V])


def test_the_length_of_v_sets_the_sharpness_of_one_and_the_same_model():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/sharpness.py"))
    build, top_eigenvalue = example["build"], example["top_eigenvalue"]
    (w,), curvatures = leaves(np.ones(12)), np.arange(-8.0, 4)
    assert top_eigenvalue(lambda: (w * w * curvatures).sum() / 2, [w]) == pytest.approx(3, 1e-2)

    models = build(weight_norm=False), build(), build(0.1), build(10)
    losses = [example["loss_of"](model) for model in models]
    assert_close([loss().item() for loss in losses], [losses[0]().item()] * 4)
    plain, normed, short, long = map(top_eigenvalue, losses, [m.parameters() for m in models])
    assert normed == pytest.approx(plain, rel=0.05)
    assert short > 5 * normed and long < 0.95 * normed
