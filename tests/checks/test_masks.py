import numpy as np
import pytest
from hypothesis import given

import minicnn as mc
from minicnn import ops
from minicnn.checks.strategies import sequences

from .planted import plant

pytestmark = pytest.mark.cpu_only
RNG = np.random.default_rng(0)
X, W, B, TABLE = (RNG.normal(size=size) for size in [(2, 6, 4), (3, 4, 4), 4, (9, 4)])
IDS, LENGTHS = RNG.integers(9, size=(2, 6)), np.array([6, 3])
FROM_4_TO_1 = np.outer(np.arange(6) == 1, np.arange(6) == 4)


def real(x, lengths):
    return (np.arange(x.shape[1]) < lengths[:, None])[..., None]


def mean(x, lengths):
    return (x * real(x, lengths)).sum(1) / lengths[:, None]


@given(sequences())
def test_sound_functions_pass(sequence):
    x, lengths = sequence
    assert mc.check_causal(lambda x: ops.dropout(np.tri(x.shape[1]) @ x, 0.5), x)
    assert mc.check_padding(lambda x, n: ops.dropout(x, 0.5) * mean(x, n)[:, None], x, lengths)
    assert mc.check_padding(lambda x, n: x * mean(x, n)[:, None], x.astype(np.float32), lengths)


def test_a_shift_that_cancels_is_no_leak():
    assert mc.check_causal(lambda x: ops.softmax(x - x.max()), X)


@pytest.mark.parametrize("strength", [1, 1e-10])
def test_a_leak_is_located(strength):
    def f(x):
        return x + strength * (FROM_4_TO_1 @ x)

    for report in mc.check_causal(f, X), mc.check_causal(lambda i: f(ops.embedding(TABLE, i)), IDS):
        assert report.verdict == "fail"
        assert "input position 4 reaches output position 1" in report.summary


def test_a_leak_through_a_hard_decision_has_no_jacobian_and_is_found():
    def f(x):
        return ops.where(FROM_4_TO_1 @ x > 3, x, -x)

    assert not mc.checks.jacobian(f, X)[:, 1, :, :, 4].any()
    assert "input position 4" in mc.check_causal(f, X).summary


def test_a_leak_in_the_backward_pass_alone():
    wrong = plant(ops.causal_conv, lambda dx: np.roll(dx, 1, 1))
    report = mc.check_causal(lambda x: wrong(x, W, B), X)
    assert "input position 5 gets a gradient from output position 4" in report.summary


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x, n: ops.glu_conv(x, W, B), "position 3 reaches output position 2 of sentence 1"),
        (lambda x, n: x.max(1), "the output of sentence 1"),
        (lambda x, n: (x * real(x, n)).mean(1), "the amount of padding"),
    ],
)
def test_padding_leaks(f, words):
    for report in (
        mc.check_padding(f, X, LENGTHS),
        mc.check_padding(lambda ids, n: f(ops.embedding(TABLE, ids), n), IDS, LENGTHS),
    ):
        assert report.verdict == "fail" and words in report.summary


def test_a_bias_that_leaks_from_padding_when_every_sentence_is_padded():
    def f(x, lengths):
        return ops.glu_conv(x * real(x, lengths) + 1, W, B)

    assert "amount of padding" in mc.check_padding(f, X, np.array([4, 3])).summary


def test_a_function_may_trim_its_output_or_insist_on_its_length():
    def fixed(x, lengths):
        assert x.shape[1] == 6
        return x

    assert mc.check_padding(lambda x, lengths: x[:, : max(lengths)], X, np.array([4, 2]))
    assert "no other length" in str(mc.check_padding(fixed, X, LENGTHS))


@pytest.mark.parametrize("banned", [-1e30, -np.inf])
def test_a_banned_logit_hides_no_leak(banned):
    def f(mixing):
        return lambda ids: mixing @ mc.tensor(TABLE[ids.numpy()]) + np.array([0, 0, 0, banned])

    assert mc.check_causal(f(np.tri(6)), mc.tensor(IDS))
    assert mc.check_causal(f(np.tri(6).T), mc.tensor(IDS)).verdict == "fail"


def test_leaks_in_a_second_output_or_through_the_pad_id():
    assert mc.check_causal(lambda x: (x, np.tri(6).T @ x), X).verdict == "fail"
    assert mc.check_causal(lambda i: i / (i != 1).sum(), IDS + 900).verdict == "fail"


def test_nothing_hidden_is_no_pass():
    assert mc.check_causal(ops.tanh, X[:, :1]).verdict == "inconclusive"
    assert mc.check_padding(mean, X, np.array([6, 6])).verdict == "inconclusive"
    assert mc.check_causal(lambda i: ops.embedding(TABLE, i), 0 * IDS).verdict == "inconclusive"


def test_each_sentence_is_compared_with_itself_alone():
    x = abs(X) * np.array([-1, 1])[:, None, None]  # only the short sentence is positive
    report = mc.check_padding(lambda x, n: (x * real(x, n)).min(1), x, LENGTHS)
    assert report.verdict == "fail" and "the output of sentence 1" in report.summary
    assert mc.check_padding(lambda x, n: ops.where(real(x, n), x, 1e9).min(1), x, LENGTHS)


def test_sentences_may_mix_if_their_padding_stays_out():
    def centre(x, lengths):
        return x - (x * real(x, lengths)).sum((0, 1)) / lengths.sum()

    def loss(x, lengths):
        return (x * real(x, lengths)).sum() / lengths.sum()

    for f in centre, loss, lambda x, n: x * X[:, :1]:
        report = mc.check_padding(f, X, LENGTHS)
        assert report and "amount" in report.summary


class Bag(mc.nn.Module):
    def __init__(self, masks, rate=0.0):
        self.masks, self.dropout = masks, mc.nn.Dropout(rate)

    def forward(self, ids, lengths):
        x = self.dropout(ops.embedding(TABLE, ids))
        return (x * (ids != 0)[..., None] if self.masks else x).sum(1)


def test_a_model_may_know_the_padding_by_its_id():
    ids = np.where(real(IDS, LENGTHS)[..., 0], IDS % 8 + 1, 0)
    report = mc.check_padding(Bag(masks=True), ids, LENGTHS)
    assert report and "relies on the padding's id, 0" in str(report)
    assert mc.check_padding(Bag(masks=False), ids, LENGTHS).verdict == "fail"
    assert mc.check_padding(Bag(masks=True), ids + 1 - (ids > 0), LENGTHS).verdict == "fail"
    assert mc.check_padding(Bag(True, 0.5), ids, LENGTHS).verdict == "inconclusive"
    assert mc.check_padding(Bag(False, 0.5), ids, LENGTHS).verdict == "fail"


def test_dropout_in_a_module_does_not_hide_that_the_amount_of_padding_counts():
    dropout = mc.nn.Dropout(0.5)
    report = mc.check_padding(lambda x, n: dropout(x * real(x, n)).mean(1), X, LENGTHS)
    assert report.verdict == "fail" and "amount" in report.summary and dropout.training
