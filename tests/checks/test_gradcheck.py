import collections
import dataclasses

import numpy as np
import pytest

import minicnn as mc
from minicnn import checks, ops
from minicnn.autograd import raw

from ..support import assert_close, leaves
from .planted import UNSAFE, awkward, bugs, faint, magnitude, one_element, plant

pytestmark = pytest.mark.cpu_only  # the planted ops call SciPy
X = np.random.default_rng(0).normal(size=(3, 5))


def small_model(**options):
    layers = {"encoder_layers": ((6, 3),) * 3, "decoder_layers": ((6, 3),) * 3}
    model = mc.models.ConvS2S(9, 9, embed_dim=6, trees=(2, 3), **layers | options)
    return model, np.array([[4, 5, 6, 2], [7, 2, 1, 1]]), np.array([[2, 4, 5], [2, 8, 1]])


@pytest.mark.parametrize("bug", bugs())
@pytest.mark.parametrize("seed", range(5))
def test_planted_bugs_are_caught_and_named(bug, seed):
    op, inputs = bugs(seed)[bug]
    report = mc.gradcheck(op, *inputs, seed=seed)
    assert (report.verdict, report.culprit, bool(report)) == ("fail", op.__name__, False)
    assert len(str(report).splitlines()) <= 10 and "planted.py:" in str(report)


@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("flipped sign", "sign is flipped"),
        ("missing √0.5", "√2"),
        ("all zeros", "all zeros"),
        ("transpose", "wrong places"),
        ("one element off by 1e-9", "worst element: [1, 0, 0]"),
    ],
)
def test_hints(bug, words):
    op, inputs = bugs()[bug]
    assert words in str(mc.gradcheck(op, *inputs))


def test_one_wrong_element_is_found_in_a_large_input():
    x = np.random.default_rng(0).normal(size=(128, 512))
    assert "[42, 341]" in str(mc.gradcheck(plant(ops.exp, one_element(1e-9)), x))


@pytest.mark.parametrize(("name", "position"), [("conv_attention", 2), ("glu", 0), ("residual", 1)])
def test_the_culprit_is_named_inside_a_deep_model(monkeypatch, name, position):
    monkeypatch.setattr(ops, name, plant(getattr(ops, name), one_element(1e-9), position))
    assert mc.gradcheck(*small_model()).culprit == "planted"


@pytest.mark.parametrize(
    "f",
    [
        lambda x, wrong: x + 1e-30 * wrong(x),
        lambda x, wrong: ops.softmax(ops.where(X > 0, wrong(x), -np.inf)),
        lambda x, wrong: wrong(x).relu().relu(),
    ],
)
def test_a_fault_on_a_faint_masked_or_kinked_branch(f):
    assert mc.gradcheck(lambda x: f(x, ops.tanh), X)
    wrong = plant(ops.tanh, lambda dx: dx * (1 + 1e-9))
    assert mc.gradcheck(lambda x: f(x, wrong), X).culprit == "planted"


@pytest.mark.parametrize(("size", "scale"), [(1e-40, 1), (1e-12, 1), (1e12, 1), (1, 1e-8)])
def test_sensitivity_does_not_depend_on_magnitude(size, scale):
    wrong = plant(faint, lambda dx: dx * (1 + 1e-9))
    assert mc.gradcheck(lambda x: faint(x, size=size), X * scale)
    assert mc.gradcheck(lambda x: wrong(x, size=size), X * scale).culprit == "planted"


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * x.numpy(),
        lambda x: x * abs(x.numpy()),
        lambda x: x + x.detach(),
        lambda x: mc.tensor(x.numpy()),
        lambda x: x * float(x.sum()),
    ],
)
def test_a_path_that_leaves_the_graph(f):
    report = mc.gradcheck(f, X)
    assert (report.verdict, report.culprit) == ("fail", None)


@pytest.mark.parametrize("start", range(0, 1000, 250))  # in shares, for several workers
def test_correct_ops_in_awkward_places_never_fail(start):
    verdicts = collections.Counter()
    for seed in range(start, start + 250):
        f, inputs = awkward(seed)
        report = mc.gradcheck(f, *inputs, seed=seed)
        assert report.verdict != "fail", (seed, report)
        verdicts[report.verdict] += 1
    assert verdicts["inconclusive"] <= 5


@pytest.mark.parametrize("op", UNSAFE)
def test_ops_unsafe_for_complex_input_are_neither_blamed_nor_cleared_wrongly(op):
    report = mc.gradcheck(lambda x: op(x.tanh() * 2).exp(), X)
    assert report and f"'{op.__name__}' is not safe for complex" in str(report)
    for damage in np.zeros_like, one_element(1e-6):
        assert mc.gradcheck(plant(op, damage), X).culprit == "planted"


@pytest.mark.parametrize(
    ("f", "inputs"),
    [
        (ops.relu, [[1.0, 0.0]]),
        (magnitude, [[1.0, 0.0]]),
        (lambda x: x.max(), [[2.0, 2.0, 1.0]]),
        (lambda x: x.sqrt(), [[0.0, 1.0]]),
        (ops.fast_feedforward, [[1.0, 1.0], [[1.0, -1], [1, 2], [3, 4]], X[:, :2]]),
    ],
)
def test_a_kink_or_a_tie_is_inconclusive(f, inputs):
    report = mc.gradcheck(f, *inputs)
    assert report.verdict == "inconclusive" and "kink" in report.summary


def test_a_kink_does_not_excuse_a_fault():
    assert mc.gradcheck(plant(ops.relu, np.negative), [1.0, 0.0]).culprit == "planted"


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (ops.tanh, np.zeros((0, 2))),
        (lambda ids: mc.tensor(ids), np.arange(3)),
        (lambda x: mc.tensor(1.0), X),
        (lambda x: x * np.random.default_rng().random(), X),
        (ops.log, -abs(X)),
    ],
)
def test_a_check_that_compared_nothing_is_no_pass(f, x):
    assert mc.gradcheck(f, x).verdict == "inconclusive"


def test_a_gradient_of_the_wrong_shape_or_a_nan_is_a_failure():
    for damage in np.transpose, lambda dx: dx * np.nan:
        assert mc.gradcheck(plant(ops.tanh, damage), X).culprit == "planted"


def test_a_module_is_checked_with_dropout_and_left_as_it_was():
    model, src, prev = small_model(dropout=0.3)
    before = [p.data for p in model.parameters()]
    state = mc.backend.generator().bit_generator.state
    with mc.no_grad():
        assert mc.gradcheck(model, src, prev).error < 1e-13
    assert all(p.data is old and p.grad is None for p, old in zip(model.parameters(), before))
    assert model.training and mc.backend.generator().bit_generator.state == state
    report = mc.gradcheck(lambda: model(src, prev, scale_encoder_gradient=True))
    assert report.culprit == "scale_gradient"


def test_closed_over_parameters_are_checked():
    (w,) = leaves(X.astype(np.float32))
    assert mc.gradcheck(lambda x: x * w, X)
    assert mc.gradcheck(lambda x: x * w * w.numpy(), X).verdict == "fail"
    assert "parameter w" in str(mc.gradcheck(lambda x: x * w.numpy(), X))


@pytest.mark.parametrize(
    "options", [{"method": "central"}, {"method": "richardson"}, {"full": True}]
)
def test_other_modes(options):
    checks.assert_gradients(lambda x: ops.softmax(x @ x.T), X, **options)
    with pytest.raises(AssertionError, match="'planted' is wrong"):
        checks.assert_gradients(plant(ops.softmax, one_element(1e-5)), X, **options)


@pytest.mark.parametrize(
    ("op", "x"),
    [
        (ops.softmax, [[0.3, -0.5, 1, -1e9]]),
        (ops.log, [1e-13, 0.5, 1]),
        (mc.op(lambda xp, x: (1 / x, lambda g: (-g / x**2,))), [1e-9, 0.5]),
        (mc.op(lambda xp, x: (x.clip(-1, 1), lambda g: (g * (abs(x) < 1),))), [90.0, -200]),
        (ops.exp, [40.0, -30, 20]),
    ],
)
def test_inputs_that_span_many_magnitudes(op, x):
    assert mc.gradcheck(op, x)
    assert mc.gradcheck(plant(op, lambda dx: 2 * dx), x).culprit == "planted"


def test_a_fault_in_the_smallest_of_very_unequal_gradients():
    assert mc.gradcheck(plant(ops.exp, one_element(1)), [40.0, -30, 20]).culprit == "planted"


@pytest.mark.parametrize("seed", range(4))
def test_a_backward_pass_must_be_linear_in_g(seed):
    total = mc.op(lambda xp, x: (x.sum(), lambda g: (abs(g) + 0 * x,)))
    assert mc.gradcheck(total, X, seed=seed).verdict == "fail"


def test_arguments_and_results_of_other_shapes():
    def accumulate(x):
        x += x.tanh()
        return x

    assert mc.gradcheck(accumulate, X) and mc.gradcheck(lambda x: x * x, 3.0)
    assert mc.gradcheck(ops.cross_entropy, X, np.arange(3), 0.1)
    assert mc.gradcheck(ops.concatenate, [X, X[:1]])
    assert mc.gradcheck(lambda x: (x * 2, {"cut": [x * x.numpy()]}), X).verdict == "fail"


def test_running_statistics_are_left_as_they_were():
    class Tracking(mc.nn.Module):
        def forward(self, x):
            self.mean, self.calls = 0.9 * self.mean + x.detach(), self.calls + 1
            self.seen += 1
            return x.tanh()

    model, mean = Tracking(), mc.tensor(0.0)
    model.mean, model.calls, model.seen = mean, 0, np.zeros(1)
    assert mc.gradcheck(lambda x: model(x), X)
    assert (model.mean is mean, model.calls, model.seen[0]) == (True, 0, 0)


def test_jacobian():
    assert_close(checks.jacobian(lambda v: X @ v, X[0]), X)


@pytest.mark.parametrize("mask", [-1e5, -1e9])
def test_a_wholly_masked_row_is_no_fault(mask):
    rows = np.random.default_rng(0).normal(size=(20, 3))
    verdicts = [mc.gradcheck(lambda x: ops.softmax(x + mask), x).verdict for x in rows]
    assert "fail" not in verdicts


@pytest.mark.parametrize("value", [-1e14, -1e30, np.finfo(float).min])
def test_a_row_that_swallows_the_steps_is_inconclusive_and_hides_no_fault(value):
    mask = np.array([[0], [value], [0]])
    for f in lambda x: ops.softmax(x + mask).T @ x, lambda x: ops.softmax((x + mask).T, axis=0):
        report = mc.gradcheck(f, X)
        assert report.verdict == "inconclusive" and "masked row" in report.summary
    assert mc.gradcheck(ops.softmax, X + mask).verdict != "fail"
    assert mc.gradcheck(lambda x: ops.softmax(ops.where(mask == 0, x, value)), X)
    wrong = plant(ops.softmax, lambda dx: dx * 1.00001)
    assert mc.gradcheck(lambda x: wrong(x + mask), X).culprit == "planted"


@mc.op
def cholesky(xp, a):
    """It reads one triangle of a, and spreads the gradient over both."""
    inverse = xp.linalg.inv(factor := xp.linalg.cholesky(a))

    def backward(g):
        s = inverse.T @ (factor.T @ g * (xp.tri(len(a)) - xp.eye(len(a)) / 2)) @ inverse
        return ((s + s.T) / 2,)

    return factor, backward


@mc.op
def strict_cholesky(xp, a):
    assert xp.allclose(a, a.T)
    return raw(cholesky)(xp, a)


@mc.op
def symmetric_inverse(xp, a):
    y = xp.linalg.inv(a)
    return y, lambda g: (-y @ g @ y,)


@pytest.mark.parametrize("op", [cholesky, strict_cholesky, symmetric_inverse])
@pytest.mark.parametrize("scale", [1, 10])
def test_an_op_is_blamed_only_along_directions_that_its_input_can_take(op, scale):
    checks.assert_gradients(lambda x: op(x @ x.T), scale * X)
    wrong = plant(op, lambda dx: dx * 1.00001)
    assert mc.gradcheck(lambda x: wrong(x @ x.T), scale * X).culprit == "planted"


def test_a_symmetric_input_stays_symmetric_only_if_the_op_reads_one_triangle():
    report = mc.gradcheck(cholesky, X @ X.T)
    assert report and "kept symmetric" in str(report)
    assert mc.gradcheck(plant(cholesky, lambda dx: dx * 1.00001), X @ X.T).culprit == "planted"
    assert mc.gradcheck(plant(ops.tanh, np.transpose), X @ X.T).culprit == "planted"


def test_a_forward_function_without_its_decorator_is_no_pass():
    def square(xp, x):
        return x * x, lambda g: (g,)

    for f in square, lambda x: square(np, x), lambda x: (np.sin(x), abs), np.cumsum:
        report = mc.gradcheck(f, X)
        assert report.verdict == "inconclusive" and "@mc.op" in report.summary


Pair = collections.namedtuple("Pair", "count w")
Frozen = dataclasses.make_dataclass("Frozen", ["w"], frozen=True)


@pytest.mark.parametrize(
    ("nest", "take", "name"),
    [
        ({"w": X}, lambda p: p["w"], "input 1['w']"),
        (Pair(1, X), lambda p: p.w, "input 1.w"),
        ([{"a": (Frozen(X),)}], lambda p: p[0]["a"][0].w, "input 1[0]['a'][0].w"),
    ],
)
def test_a_leaf_of_a_container_is_checked_and_named(nest, take, name):
    assert mc.gradcheck(lambda x, p: x * take(p), X, nest)
    assert f"for {name}," in str(mc.gradcheck(lambda x, p: x * take(p).detach(), X, nest))
    assert take(nest) is X


@pytest.mark.parametrize("inputs", [(1.3, 1.8), (np.array(-1.84), np.array([-0.47, -1.2]))])
def test_an_input_with_no_slope_is_no_reason_to_doubt_the_complex_step(inputs):
    report = mc.gradcheck(ops.minimum, *inputs)
    assert report and not report.details


def test_the_sweep_shows_the_order_of_each_method():
    sweep = checks.step_size_sweep(ops.tanh, X)
    assert sweep["complex"][sweep["h"] < 1e-9].max() < 1e-15
    assert sweep["richardson"].min() < sweep["central"].min() < 1e-9 < 1e-4 < sweep["central"][0]
    assert sweep["central"][-4] / sweep["central"][-7] == pytest.approx(100, rel=0.05)


@np.errstate(all="ignore")
def test_the_first_op_to_make_a_nan_or_an_infinity_is_named():
    (x,) = leaves([0.0, 1.0])
    with checks.detect_nonfinite():
        ops.softmax(ops.where(x > 0, x, -np.inf)).backward(np.ones(2))
        x + -float("inf")
        ((x - 5) ** 2).sum().backward()
        with pytest.raises(FloatingPointError, match="forward pass of the op 'log' made a NaN"):
            (x - 2).log().exp()
        y = (x * 1).sqrt().sum()
    with pytest.raises(FloatingPointError, match="backward pass of the op 'power' made an inf"):
        y.backward()
