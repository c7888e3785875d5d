import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minicnn as mc
from minicnn.seq2seq import beam_search
from minicnn.text import EOS, PAD

from ..support import assert_close, reference, section

SETTINGS, VECTORS = reference("convs2s_beam")


def log_probabilities(model, src, tokens):
    logits = model([src], [[EOS, *tokens[:-1]]])
    return mc.ops.log_softmax(logits).numpy()[0, range(len(tokens)), tokens]


@pytest.mark.parametrize("search", SETTINGS["searches"], ids=lambda search: search["name"])
def test_hypotheses_match_fairseq(search):
    model = mc.interop.from_fairseq(section(VECTORS, "param."))
    expected = section(VECTORS, search["name"] + ".")
    options = {key: value for key, value in search.items() if key != "name"}
    found = beam_search(model, VECTORS["src"], **options)
    assert_close([[h.score for h in row] for row in found], expected["scores"])
    for i, k in np.ndindex(expected["scores"].shape):
        tokens, length = found[i][k].tokens, expected["lengths"][i, k]
        assert tokens == expected["tokens"][i, k, :length].tolist()
        steps = log_probabilities(model, VECTORS["src"][i], tokens)
        assert_close(steps, expected["token_logprobs"][i, k, :length])


@given(st.integers(0, 999), st.integers(0, 2), st.sampled_from([0.0, 1.0]))
def test_a_beam_with_room_for_everything_is_exhaustive_search(seed, min_len, len_penalty):
    with mc.seeded(seed):
        layers = {"encoder_layers": ((4, 3),), "decoder_layers": ((4, 2),)}
        model = mc.models.ConvS2S(5, 5, embed_dim=4, **layers).to(dtype=np.float64).eval()
    src, scores = [4, 3, EOS], {}
    for length in range(min_len, 3):
        for words in itertools.product([0, 3, 4], repeat=length):
            total = log_probabilities(model, src, [*words, EOS]).sum()
            scores[(*words, EOS)] = total / (length + 1) ** len_penalty
    (found,) = beam_search(model, np.array([src]), 20, min_len, 2, len_penalty)
    assert [tuple(h.tokens) for h in found] == sorted(scores, key=scores.get, reverse=True)
    assert_close([h.score for h in found], sorted(scores.values(), reverse=True))


@given(st.integers(1, 12))
def test_sentences_are_searched_independently(beam):
    model, src = mc.interop.from_fairseq(section(VECTORS, "param.")), VECTORS["src"]
    limits = 1 + np.arange(len(src)) * 2
    for row, limit, together in zip(src, limits, beam_search(model, src, beam, max_len=limits)):
        (alone,) = beam_search(model, row[row != PAD][None], beam, max_len=limit)
        assert [h.tokens for h in alone] == [h.tokens for h in together]


def test_generation_stops_at_the_models_last_position():
    model = mc.interop.from_fairseq(section(VECTORS, "param."))
    model.decoder.fc3.bias.data = np.where(np.arange(11) == EOS, -1e9, 0)
    assert {len(h.tokens) for row in beam_search(model, VECTORS["src"], 2) for h in row} == {12}


def test_search_goes_on_while_a_live_hypothesis_leads():
    """The model is sure of nine words and then EOS, but EOS is its second choice throughout."""
    model = mc.interop.from_fairseq(section(VECTORS, "param."))

    def decoder(prev, source, cache):
        logits = np.zeros((len(prev), 1, 11))
        logits[:, 0, [7, EOS]] = (9, 5) if cache.position < 9 else (0, 9)
        cache.position += 1
        return mc.tensor(logits), {}

    model.decoder.forward = decoder
    for beam in 1, 2, 5:
        assert beam_search(model, VECTORS["src"][:1], beam)[0][0].tokens == [7] * 9 + [EOS]


def test_an_ensemble_averages_probabilities():
    first = mc.interop.from_fairseq(section(VECTORS, "param."))
    layers = {"encoder_layers": ((4, 3),), "decoder_layers": ((4, 2),)}
    models = first, mc.models.ConvS2S(13, 11, embed_dim=4, **layers).to(dtype=np.float64).eval()
    for src, found in zip(VECTORS["src"], beam_search(models, VECTORS["src"][:3], 3, max_len=5)):
        for tokens, score in found:
            p = np.mean([np.exp(log_probabilities(each, src, tokens)) for each in models], axis=0)
            assert_close(score, np.log(p).mean())
