import numpy as np
import pytest

import minicnn as mc
from minicnn.accel import replay
from minicnn.seq2seq import train_step
from minicnn.text import Batch

from ..support import assert_close, assert_same, device_calls

pytestmark = [pytest.mark.gpu_only, pytest.mark.accel]
SHAPE = {"embed_dim": 8, "encoder_layers": ((8, 3),) * 4, "decoder_layers": ((8, 3),) * 3}


def trainer(**options):
    with mc.seeded(0):
        model = mc.models.ConvS2S(9, 9, max_source_length=9, max_target_length=9, **SHAPE | options)
    optimizer = mc.nn.Nesterov(model.parameters(), 0.1, 0.5, clip_norm=0.5)
    return model, lambda batch, *more: train_step(model, optimizer, batch, *more)


def batch(seed, length=4):
    rng = np.random.default_rng(seed)
    ids = rng.integers(4, 9, (2, 3, length))
    ids[:, seed % 3, 1 + seed % length :] = mc.text.PAD
    return Batch(*ids)


def graphs(model):
    return [graph for graph in replay._stages[model].graphs.values() if graph]


@pytest.mark.parametrize("options", [{}, {"trees": (2, 3), "tie_embeddings": True}])
def test_replayed_steps_equal_eager_ones_whatever_changes_between_them(options):
    def run():
        model, step = trainer(**options)
        losses = [step(batch(i, 4 + i % 2), 0.1, True, 0.2) for i in range(5)]
        model.decoder.drop.p = 0.5
        model.encoder.fc1.bias.data = np.ones(8)
        losses += [step(batch(i), 0.1, True, 0.2) for i in range(2)]
        model.eval().encoder.fc2.bias.requires_grad = False
        losses += [step(batch(i), smoothing) for i, smoothing in enumerate([0.1, 0.1, 0.3])]
        return model, losses

    model, losses = run()
    with mc.accel.disabled():
        _, expected = run()
    assert len(graphs(model)) == 2
    assert_close(losses, expected, atol=2e-5)


def test_any_kind_of_setting_and_any_kind_of_id_is_followed():
    def loss(model, ids, mask):
        return (model.act(model.table(ids)) * model.scales[0] * mask[..., None]).sum()

    def run():
        with mc.seeded(0):
            model, losses = mc.nn.Module(), []
            model.table, model.act, model.scales = mc.nn.Embedding(9, 3), mc.ops.tanh, [1.0]
        optimizer, ids = mc.nn.SGD(model.parameters()), batch(0).src.astype(np.int32)
        for model.act, model.scales[0] in (mc.ops.tanh, 1.0), (mc.ops.exp, 1.0), (mc.ops.exp, 5.0):
            for mask in ids > 5, ids < 7:
                losses.append(
                    mc.training.step.update(model, optimizer, [Batch(ids, mask)], loss, 8)
                )
        return model, losses

    model, losses = run()
    with mc.accel.disabled():
        np.testing.assert_allclose(losses, run()[1], rtol=1e-4)
    assert len(graphs(model)) == 3


@pytest.mark.parametrize("make", [mc.nn.Adam, mc.nn.Nesterov])
def test_a_warm_step_makes_few_calls_and_waits_once(make):
    model, _ = trainer(trees=(1, 3))
    optimizer = make(model.parameters(), lr=0.01, clip_norm=1)
    for seed in range(3):
        with device_calls() as counts:
            train_step(model, optimizer, batch(seed), 0.1, True, 0.1)
    assert counts["graphs"] == counts["waits"] == 1 and counts["calls"] <= 20


def test_what_a_user_holds_never_changes():
    model, step = trainer()
    step(batch(0)), step(batch(1))
    held = model.decoder.fc2.weight_v.detach()
    before, y = held.numpy().copy(), model.eval()([[4, 2]], [[2]])
    model.train(), step(batch(2)), step(batch(3))
    assert_same(held, before)
    with mc.no_grad():
        assert abs(model.eval()([[4, 2]], [[2]]) - y).max() > 1e-3


def test_a_replay_still_refuses_bad_ids_and_a_gradient_that_is_not_finite():
    model, step = trainer()
    step(batch(0)), step(batch(1))
    for side in range(2):
        (bad := batch(2))[side][0, -1] = 9
        with pytest.raises(IndexError, match="one is 9"):
            step(bad)
    model.decoder.fc2.bias.data = np.full(8, np.nan)
    before = model.encoder.fc1.bias.numpy()
    with pytest.raises(FloatingPointError):
        step(batch(3))
    assert_same(model.encoder.fc1.bias, before)


def test_the_graphs_are_bounded(monkeypatch):
    monkeypatch.setattr(replay, "MAX_GRAPHS", 2)
    model, step = trainer()
    for length in 2, 3, 4, 5, 5:
        step(batch(0, length))
    assert [graph.inputs[0].shape[1] for graph in graphs(model)] == [3, 5]
    monkeypatch.setattr(replay, "MEMORY_SHARE", 0)
    step(batch(0, 6)), step(batch(0, 6))
    assert [graph.inputs[0].shape[1] for graph in graphs(model)] == [3, 5]


@pytest.mark.parametrize("fault", ["reads on the host", "draws on the host", "differs"])
def test_a_step_that_cannot_be_reproduced_is_never_replayed(fault):
    def loss(model, src, tgt):
        factor = {
            "reads on the host": lambda: float(src.sum()),
            "draws on the host": lambda: mc.backend.generator().random(),
            "differs": lambda: 1.0 if isinstance(src, np.ndarray) else 1.01,
        }[fault]()
        return model(src, tgt).tanh().sum() * factor

    def run():
        model, _ = trainer()
        optimizer = mc.nn.SGD(model.parameters())
        return model, [
            mc.training.step.update(model, optimizer, [batch(i)], loss, 8) for i in range(3)
        ]

    model, losses = run()
    with mc.accel.disabled():
        np.testing.assert_allclose(losses, run()[1], rtol=1e-4)
    assert not graphs(model)


def test_beam_search_makes_few_calls_and_waits_once_for_each_token():
    model, src = trainer()[0].eval(), batch(0).src
    costs = []
    for length in 3, 3, 7:
        with device_calls() as counts:
            mc.seq2seq.beam_search(model, src, min_len=length, max_len=length)
        costs.append(counts)
    assert costs[2]["waits"] - costs[1]["waits"] == 4
    assert costs[2]["calls"] - costs[1]["calls"] <= 4 * 200


@pytest.mark.parametrize("depth", [2, 9])
def test_a_tree_layer_takes_three_calls_and_no_wait(depth):
    layer, x = mc.nn.FastFeedForward(40, depth, trees=2), mc.tensor(np.ones((2, 3, 40), np.float32))
    layer(x)
    with device_calls() as counts:
        layer(x)
    assert counts["calls"] == 3 and counts["waits"] == 0
