import numpy as np
import pytest

import minicnn as mc
from minicnn.seq2seq import PRESETS, step
from minicnn.seq2seq.consistency import disagreement
from minicnn.seq2seq.data import Dataset
from minicnn.text import EOS, PAD, UNK, Batch

from ..support import assert_close, read_log, toy_pairs

BATCH = Batch(
    np.array([[4, 5, 6, EOS], [7, EOS, PAD, PAD]]), np.array([[8, EOS, PAD], [4, 5, EOS]])
)


def small_model(dropout):
    layers = {"encoder_layers": ((6, 3),), "decoder_layers": ((6, 3),)}
    return mc.models.ConvS2S(9, 9, embed_dim=6, dropout=dropout, **layers).to(dtype=np.float64)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_disagreement_is_the_sum_of_both_divergences(offset):
    p, q = np.array([0.5, 0.25, 0.25]), np.array([0.1, 0.1, 0.8])
    found = disagreement(mc.tensor(np.log([[p, p], [q, p]]) + offset, dtype=np.float64))
    assert_close(found, [p @ np.log(p / q) + q @ np.log(q / p), 0], 1e-9)


def test_the_loss_adds_the_disagreement_at_real_positions_only():
    model, (src, prev, tgt) = small_model(0.3), step.inputs(BATCH, 0.0, twice=True)
    with mc.backend.seeded(1):
        found = step.consistent_loss(model, src, prev, tgt, 0.0, consistency=3.0)
    with mc.backend.seeded(1):
        log_p = model(src, prev).log_softmax(-1).numpy()
    expected = 0.0
    for row, place in np.argwhere(tgt != PAD):
        own, other = log_p[row, place], log_p[(row + 2) % 4, place]
        expected += (3 * np.exp(own) @ (own - other) - own[tgt[row, place]]) / 2
    assert_close(found, expected)


def test_without_dropout_the_loss_is_the_usual_one():
    model = small_model(0.0)
    twice = step.consistent_loss(model, *step.inputs(BATCH, 0.0, twice=True), 0.1, consistency=3.0)
    assert_close(twice, step.summed_loss(model, *step.inputs(BATCH, 0.0), 0.1).numpy())


def test_each_copy_hides_its_own_words():
    long = np.full((1, 200), 4)
    src, prev, tgt = step.inputs(Batch(long, long), 0.5, twice=True)
    assert all(((ids[0] == UNK) != (ids[1] == UNK)).any() for ids in (src, prev))
    assert (tgt == 4).all()


def test_training_with_it_brings_two_masks_closer(tmp_path):
    pairs, found = toy_pairs(200), {}
    for weight in 0.0, 20.0:
        folder, options = tmp_path / str(weight), {"tokenizer": "words", "max_tokens": 200}
        translator = mc.train(
            pairs, pairs[:9], folder, "tiny", total_steps=40, consistency=weight, **options
        )
        batch = Dataset("training", pairs, translator, PRESETS["tiny"]).batch(np.arange(200))
        src, prev, tgt = step.inputs(batch, 0.0, twice=True)
        logits = translator.model.train()(src, prev)
        apart = disagreement(logits.reshape(2, -1, logits.shape[-1])).numpy()
        found[weight] = apart[batch.tgt.ravel() != PAD].mean(), read_log(folder)[-1]["tokens"]
    assert found[20.0][0] < found[0.0][0] / 2 and found[20.0][1] == found[0.0][1]
