import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minicnn as mc
from minicnn.models.convs2s import DecoderCache
from minicnn.seq2seq import train_step
from minicnn.text import PAD, Batch

from ..support import assert_close, host, reference, section

CASES = ["convs2s_plain", "convs2s_mixed", "convs2s_shared"]


def load(name, dtype=np.float64):
    settings, vectors = reference(name)
    weights = {k: v.astype(dtype) for k, v in section(vectors, "param.").items()}
    return mc.interop.from_fairseq(weights), settings, vectors


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-10), (np.float32, 1e-5)])
def test_outputs_match_fairseq(name, dtype, atol):
    model, _, vectors = load(name, dtype)
    source = model.encoder(vectors["src"])
    logits, attention = model.decoder(vectors["prev"], source)
    assert logits.dtype == dtype
    assert {str(layer) for layer in attention} == section(vectors, "attention.").keys()
    for side, outputs in (
        ("src", {"keys": source.keys, "values": source.values}),
        ("tgt", {"logits": logits} | {f"attention.{i}": a for i, a in attention.items()}),
    ):
        real = vectors[side] != PAD
        for key, output in outputs.items():
            assert_close(host(output)[real], vectors[key][real], atol)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kind", ["grad", "grad_smooth", "grad_scaled"])
def test_gradients_match_fairseq(kernels, name, kind):
    model, settings, vectors = load(name)
    logits = model(vectors["src"], vectors["prev"], scale_encoder_gradient=kind == "grad_scaled")
    smoothing = settings["label_smoothing"] * (kind == "grad_smooth")
    loss = mc.ops.cross_entropy(logits, vectors["tgt"], smoothing, ignore=PAD).sum()
    loss.backward()
    assert_close(loss, vectors["loss_smooth" if smoothing else "loss_nll"])
    expected, parameters = section(vectors, kind + "."), dict(model.named_parameters())
    assert expected.keys() == parameters.keys()
    for key, parameter in parameters.items():
        assert_close(parameter.grad, expected[key])


@pytest.mark.parametrize("shard_size", [1, 10**9])
def test_training_steps_match_fairseq(monkeypatch, shard_size):
    monkeypatch.setattr(mc.training.step, "MIN_SHARD_SIZE", shard_size)
    monkeypatch.setattr(mc.training.step, "thread_count", lambda: 3)
    model, settings, vectors = load("convs2s_plain")
    nag, batch = settings["nag"], Batch(vectors["src"], vectors["tgt"])
    optimizer = mc.nn.Nesterov(model.parameters(), nag["lr"], nag["momentum"], nag["clip_norm"])
    for expected in zip(vectors["nag_loss"], vectors["nag_grad_norm"]):
        loss, norm = train_step(model, optimizer, batch, scale_encoder_gradient=True)
        assert_close([loss * batch.tokens, norm], expected)
    for key, value in model.state_dict().items():
        assert_close(value, vectors["nag_param." + key])


@st.composite
def models_and_batches(draw):
    layers = st.lists(st.tuples(st.integers(2, 6), st.integers(1, 5)), min_size=1, max_size=3)
    decoder, rng = tuple(draw(layers)), np.random.default_rng(draw(st.integers(0, 999)))
    model = mc.models.ConvS2S(
        9,
        8,
        embed_dim=draw(st.integers(2, 5)),
        encoder_layers=tuple(draw(layers)),
        decoder_layers=decoder,
        attention=(*(draw(st.booleans()) for _ in decoder[1:]), True),
        tie_embeddings=draw(st.booleans()),
        trees=draw(st.none() | st.tuples(st.integers(1, 2), st.integers(1, 4))),
        max_source_length=7,
        max_target_length=7,
    )
    # Padding rows and biases must not be zero, or a missing mask could go unnoticed.
    weights = {name: rng.normal(size=p.shape) for name, p in model.named_parameters()}
    model.load_state_dict(weights, keep_dtype=True).eval()
    real = np.arange(7) < rng.integers(1, 8, size=(2, 3, 1))
    return model, *np.where(real, rng.integers(2, 8, size=real.shape), PAD)


@given(models_and_batches())
def test_each_sentence_gets_what_it_gets_alone(case):
    model, src, prev = case
    together = model(src, prev)
    assert_close(model(src[::-1], prev[::-1])[::-1], together)
    for i in range(len(src)):
        alone = model([src[i][src[i] != PAD]], [prev[i][prev[i] != PAD]])[0]
        assert_close(together[i, : len(alone)], alone)


@given(models_and_batches(), st.integers(0, 5))
def test_the_decoder_is_causal(case, t):
    model, src, prev = case
    changed = np.where(np.arange(7) > t, (prev + 1) % 8, prev)
    assert_close(model(src, changed)[:, : t + 1], model(src, prev)[:, : t + 1])


@given(models_and_batches(), st.integers(1, 3))
def test_stepwise_decoding_equals_parallel(case, stride):
    model, src, prev = case
    source, cache = model.encoder(src), DecoderCache()
    steps = [model.decoder(prev[:, t : t + stride], source, cache)[0] for t in range(0, 7, stride)]
    assert_close(mc.ops.concatenate(steps, axis=1), model(src, prev))


def test_the_papers_initialisation():
    model = mc.models.ConvS2S(500, 500, embed_dim=128, dropout=0.2)
    decoder = model.decoder
    for weight, variance in [
        (decoder.embed_tokens.weight, 0.01),
        (decoder.fc1.weight(), 0.8 / 128),
        (decoder.convolutions[0].weight(), 4 * 0.8 / (3 * 256)),
        (decoder.attention[0].in_projection.weight(), 1 / 256),
        (decoder.fc2.weight(), 1 / 256),
        (decoder.fc3.weight(), 0.8 / 128),
    ]:
        assert weight.numpy().var() == pytest.approx(variance, rel=0.03)
    assert_close(decoder.fc1.weight(), decoder.fc1.weight_v, atol=1e-6)
    assert not decoder.embed_tokens.weight.numpy()[PAD].any()


def test_a_sentence_beyond_the_positions_is_an_error():
    model, _, _ = load("convs2s_plain")
    with pytest.raises(ValueError, match="13 tokens are more than this model's 12"):
        model(np.full((1, 13), 4), [[2]])
