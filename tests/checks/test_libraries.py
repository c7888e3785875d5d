"""What holds in every library, and for pairs of NumPy functions."""

import collections
import functools
import math
import subprocess
import sys

import numpy as np
import pytest

import minicnn as mc

from .libraries import cases, in_jax, in_pytorch

pytestmark = pytest.mark.cpu_only
RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(4, 6)), RNG.normal(size=(6, 3))


@pytest.fixture(params=["numpy", "torch", "jax"])
def check(request):
    """gradcheck of a hand-written pair in one library, on a float32 input."""
    library = pytest.importorskip(request.param)

    def run(forward, backward, x):
        x = np.float32(x)
        if library is np:
            forward, backward = (functools.partial(f, np) for f in (forward, backward))
            return mc.gradcheck(forward, x, backward=backward)
        if request.param == "torch":
            return mc.gradcheck(in_pytorch(forward, backward), library.tensor(x))
        return mc.gradcheck(in_jax(forward, backward), library.numpy.asarray(x))

    run.culprit = {"numpy": None, "torch": "Planted", "jax": "planted"}[request.param]
    return run


@pytest.mark.parametrize("bug", cases())
def test_planted_bugs_are_caught_and_their_mended_forms_pass(check, bug):
    forward, right, wrong, x = cases()[bug]
    assert check(forward, right, x).verdict == "pass"
    report = check(forward, wrong, x)
    assert (report.verdict, report.culprit) == ("fail", check.culprit)
    assert ("not linear in g" in str(report)) == ("g" in bug.split())


def test_the_error_is_the_figure_that_a_person_would_compute(check):
    report = check(lambda xp, x: x * x, lambda xp, g, x: 8 / 3 * g * x, X)
    assert report.error == pytest.approx(1 / 3) and "relative error 3.3e-01" in str(report)


def test_a_spike_in_the_gradient_does_not_drown_a_fault(check):
    x = np.where(np.isclose(X, X[0, 0]), 1e-3, X)
    report = check(lambda _, x: 1 / x, lambda _, g, x: -g / x**2 * (1 + 1e-5 * (x > 1.3)), x)
    assert report.verdict == "fail"


def test_a_kink_is_inconclusive(check):
    forward, right, _, x = cases()["wrong on one side of a kink"]
    assert "kink" in check(forward, right, x * (x > 0)).summary


def test_a_slope_that_is_lost_in_the_value_is_no_pass(check):
    report = check(lambda xp, x: 1 + 1e-20 * x * x, lambda xp, g, x: 3e-20 * g * x, X)
    assert report.verdict == "inconclusive"


def test_constants_rounded_to_float32_are_no_fault(check):
    report = check(lambda xp, x: x / 3, lambda xp, g, x: g * 0.33333334, X)
    assert report and "right only to 1e-06" in str(report)


def test_in_float64_they_are():
    assert mc.gradcheck(lambda x: x / 3, X, backward=lambda g, x: g * 0.33333334).verdict == "fail"


def test_a_pair_with_several_inputs_and_outputs():
    def f(p, labels, scale):
        y = p["x"] @ p["w"]
        return scale * y, y[np.arange(4), labels].sum(), y.argmax()

    def backward(g, p, labels, scale, turn=np.transpose):
        dy = scale * g[0] + g[1] * np.eye(3)[labels]
        return {"x": dy @ p["w"].T, "w": turn(p["x"]) @ dy}, None, None

    inputs = {"x": X, "w": W}, np.array([0, 2, 1, 1]), 0.5
    assert mc.gradcheck(f, *inputs, backward=backward)
    wrong = functools.partial(backward, turn=lambda x: x.reshape(6, 4))
    with pytest.raises(AssertionError, match=r"for input 0\['w'\]"):
        mc.checks.assert_gradients(f, *inputs, backward=wrong)


def test_the_gradients_of_a_namedtuple_may_be_a_plain_tuple():
    p = collections.namedtuple("Layer", "x w")(X, W)
    assert mc.gradcheck(lambda p: p.x @ p.w, p, backward=lambda g, p: (g @ W.T, X.T @ g))
    report = mc.gradcheck(lambda p: p.x @ p.w, p, backward=lambda g, p: (g @ W.T, -X.T @ g))
    assert "for input 0.w" in str(report)


def test_a_pair_may_keep_state_write_to_its_arguments_and_draw_from_numpy():
    class Dropout:
        def forward(self, x):
            self.dropped = np.random.rand(*x.shape) < 0.5  # noqa: NPY002
            x[self.dropped] = 0
            return x

        def backward(self, g, x):
            g[self.dropped] = 0
            return g

    layer, x, state = Dropout(), X.copy(), np.random.get_state()  # noqa: NPY002
    assert mc.gradcheck(layer.forward, x, backward=layer.backward)
    np.testing.assert_equal((x, np.random.get_state()), (X, state))  # noqa: NPY002


@pytest.mark.parametrize(
    ("backward", "verdict", "words"),
    [
        (lambda g, x, w: (g @ w.T, None), "inconclusive", "None for input 1"),
        (lambda g, x, w: (None, None), "inconclusive", "None for input"),
        (lambda g, x, w: g @ w.T, "fail", "1 gradients for 2 inputs"),
        (lambda g, x, w: (g @ w.T, g.T @ x), "fail", "a shape of (3, 6)"),
    ],
)
def test_a_pair_that_leaves_something_out(backward, verdict, words):
    report = mc.gradcheck(np.matmul, X, W, backward=backward)
    assert report.verdict == verdict and words in str(report)


def test_a_pair_of_numbers_and_one_with_a_cache():
    assert mc.gradcheck(math.sin, 2.0, backward=lambda g, a: g * math.cos(a))
    assert not mc.gradcheck(np.multiply, X, 0.5, backward=lambda g, x, k: (g * k, g.sum()))
    assert "cache" in mc.gradcheck(lambda x: (x, [x]), X, backward=lambda g, x: -g).summary


def test_a_mask_that_is_hidden_inside_a_pair_is_no_fault():
    def softmax(x):
        x = x - 1e30 * (np.arange(4) == 1)[:, None]
        y = np.exp(x - x.real.max(-1, keepdims=True))
        return y / y.sum(-1, keepdims=True)

    def backward(g, x):
        return softmax(x) * (g - (g * softmax(x)).sum(-1, keepdims=True))

    assert "masked row" in mc.gradcheck(softmax, X, backward=backward).summary
    assert mc.gradcheck(softmax, X, backward=lambda *a: 2 * backward(*a)).verdict == "fail"


@pytest.mark.parametrize(("name", "version"), [("torch", "2.6.0+cpu"), ("jax", "0.4.35")])
def test_a_library_that_is_too_old_is_named(monkeypatch, name, version):
    library = pytest.importorskip(name)
    x = getattr(library, "numpy", library).ones(2)
    monkeypatch.setattr(library, "__version__", version)
    with pytest.raises(ImportError, match=f"need {name} .*, not {version[:3]}"):
        mc.gradcheck(abs, x)


def test_other_libraries_load_only_on_use():
    code = (
        "import minicnn, sys; minicnn.gradcheck(abs, 2.0); print({'torch', 'jax'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
