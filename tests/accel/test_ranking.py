import subprocess
import sys

import numpy as np
import pytest

import minicnn as mc
from minicnn.backend import array_module
from minicnn.backend.ranking import best_continuations
from minicnn.text import EOS, PAD

from ..support import assert_close

pytestmark = pytest.mark.accel


@pytest.mark.parametrize("V", [5, 1536, 1700])
@pytest.mark.parametrize(("live", "k"), [(1, 5), (4, 4), (1, 1), (30, 30)])
def test_the_best_continuations_are_those_of_a_full_sort(V, live, k):
    rng = np.random.default_rng(V)
    x, totals = rng.standard_normal((2, live, V)), -rng.random((2, live))
    x[0, :, [PAD, EOS]] += 30  # they lead, and so does the rest of one's lane
    x[0, :, EOS::512] += 5
    x[1, :, -1] += 5
    totals[1, 1:2] = -np.inf
    expected = totals[:, :, None] + x - np.log(np.exp(x).sum(axis=2, keepdims=True))
    logits = mc.tensor(x + 1000, dtype=np.float64).data
    endings, scores, places = best_continuations(array_module(logits), logits, totals, k)
    assert_close(endings, expected[:, :, EOS])
    expected[:, :, [PAD, EOS]] = -np.inf
    assert_close(np.sort(scores), np.sort(expected.reshape(2, -1))[:, -k:])
    real = scores > -np.inf
    assert_close(np.take_along_axis(expected.reshape(2, -1), places, 1)[real], scores[real])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_damaged_weights_are_named():
    layers = {"encoder_layers": ((4, 3),), "decoder_layers": ((4, 2),), "max_target_length": 4}
    model = mc.models.ConvS2S(5, 1100, embed_dim=4, **layers).eval()
    model.decoder.fc3.bias.data = np.full(1100, np.nan)
    with pytest.raises(FloatingPointError, match="damaged"):
        mc.seq2seq.beam_search(model, np.array([[4, EOS]]))


@pytest.mark.cpu_only
def test_one_sentence_does_not_load_numba():
    code = """if True:
        import sys, numpy as np, minicnn as mc
        words = mc.text.Words(list(map(str, range(60_000))))
        model = mc.models.ConvS2S(len(words), len(words), embed_dim=8, max_target_length=4)
        assert mc.Translator(model, words, words).translate(["1 2"])[0]
        assert "numba" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
