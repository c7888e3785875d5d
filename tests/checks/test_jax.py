import numpy as np
import pytest

import minicnn as mc

from .libraries import in_jax

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.cpu_only
RNG = np.random.default_rng(0)
X, TABLE, KERNEL = (jnp.asarray(RNG.normal(size=size)) for size in [(4, 6), (9, 2), (3, 2, 2)])
IDS, LENGTHS = jnp.asarray(RNG.integers(9, size=(2, 4))), jnp.array([4, 2])
sine = in_jax(lambda xp, x: xp.sin(x), lambda xp, g, x: g * xp.cos(x))
wrong = in_jax(lambda xp, x: xp.sin(x), lambda xp, g, x: g * xp.cos(x) * 1.00001)


def convolve(x, padding):
    """It refuses a float64 input, since its kernel is a float32."""
    layout = "NWC", "WIO", "NWC"
    return jax.lax.conv_general_dilated(x, KERNEL, (1,), [padding], dimension_numbers=layout)


@pytest.mark.parametrize(
    ("f", "is_named"),
    [
        (lambda op, x: jax.jit(lambda x: x + op(x * X))(x), True),
        (lambda op, x: op(x.astype(jnp.float32)), True),
        (lambda op, x: op(convolve(x.reshape(2, 6, 2), (1, 1))), True),
        (lambda op, x: {"a": op(x), "b": (x > 0, None)}, True),
        (lambda op, x: op(x) if x[0, 0] > 0 else x, False),
    ],
)
def test_right_rules_pass_and_wrong_ones_fail(f, is_named):
    mc.checks.assert_gradients(lambda x: f(sine, x), X)
    report = mc.gradcheck(lambda x: f(wrong, x), X)
    assert (report.verdict, report.culprit) == ("fail", "planted" if is_named else None)
    assert jnp.ones(1).dtype == X.dtype == jnp.float32


def test_constants_that_are_rounded_to_bfloat16_are_no_fault():
    for factor, verdict in (1 / 3, "pass"), (1 / 2, "fail"):
        third = in_jax(lambda _, x: x / 3, lambda _, g, x, factor=factor: g * factor)
        assert mc.gradcheck(lambda x, f=third: f(x.astype(jnp.bfloat16)), X).verdict == verdict


def test_a_custom_jvp_is_named():
    @jax.custom_jvp
    def double(x):
        return 2 * x

    double.defjvp(lambda x, dx: (2 * x[0], dx[0]))
    assert mc.gradcheck(lambda x: x + 1e-20 * double(x), X).culprit == "double"


def test_a_leaf_of_a_pytree_is_named():
    def f(p, key):
        return p["a"] * jax.lax.stop_gradient(p["b"].args[0]), key

    report = mc.gradcheck(f, {"a": X, "b": jax.tree_util.Partial(abs, X)}, jax.random.key(0))
    assert report.verdict == "fail" and "for input 0['b']" in str(report)


def test_numpy_inputs_to_a_function_of_jax():
    assert mc.gradcheck(wrong, np.asarray(X)).culprit == "planted"


def test_a_wholly_masked_row_is_inconclusive():
    mask = -1e30 * (np.arange(4) == 1)[:, None]
    assert "masked row" in mc.gradcheck(lambda x: jax.nn.softmax(x + mask) + x, X).summary


def test_dropout_from_a_key_is_no_leak():
    def drop(ids, lengths):
        return ids * jax.random.bernoulli(jax.random.key(0), 0.5, ids.shape)

    report = mc.check_padding(drop, IDS + 1, LENGTHS)
    assert report and "f is random" in str(report)


def test_masks():
    def masked(ids, lengths):
        real = np.arange(ids.shape[1]) < np.asarray(lengths)[:, None]
        return convolve(TABLE[ids] * real[..., None], (1, 1))

    assert mc.check_causal(lambda x: convolve(x, (2, 0)), TABLE[IDS])
    assert mc.check_causal(lambda ids: convolve(TABLE[ids], (2, 0)), IDS)
    assert mc.check_causal(lambda ids: convolve(TABLE[ids], (1, 1)), IDS).verdict == "fail"
    assert mc.check_padding(jax.jit(lambda ids, n: TABLE[ids]), IDS, LENGTHS)
    assert mc.check_padding(masked, IDS, LENGTHS)
    assert mc.check_padding(lambda ids, n: masked(ids, n + 1), IDS, LENGTHS).verdict == "fail"
