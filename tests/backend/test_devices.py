import sys
import types

import numpy as np
import pytest

import minicnn as mc
from minicnn.backend import DeviceError, using_device

from ..support import assert_close, assert_same, leaves, toy_pairs

SHAPE = {"embed_dim": 8, "encoder_layers": ((8, 3),), "decoder_layers": ((8, 3),), "trees": (2, 7)}


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("cupy", "words"),
    [(None, "needs CuPy"), (types.SimpleNamespace(is_available=lambda: False), "driver")],
)
def test_a_missing_gpu_is_one_clear_sentence(monkeypatch, cupy, words):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    mc.backend.cupy.cache_clear()
    with pytest.raises(DeviceError, match=words):
        mc.tensor([1.0]).to("gpu")


def test_tensors_speak_array_and_dlpack():
    x = mc.tensor([1.0, 2.0], device="cpu")
    assert np.asarray(x).tolist() == np.from_dlpack(x).tolist() == [1, 2]
    assert not np.shares_memory(np.from_dlpack(x), x.numpy())
    with pytest.raises(BufferError, match="copy"):
        x.__dlpack__(copy=False)


def test_indices_out_of_range_fail_alike():
    with pytest.raises(IndexError):
        mc.tensor([1.0, 2.0])[np.array([2])]


@pytest.mark.gpu_only
def test_mixed_devices_are_refused_and_transfers_have_gradients():
    x = mc.tensor([1.0, 2.0], requires_grad=True, device="cpu")
    with pytest.raises(DeviceError, match="CPU and GPU"):
        x + leaves([1.0])[0]
    (x.to("gpu") * 3).sum().backward()
    assert isinstance(x.grad, np.ndarray) and x.grad.tolist() == [3, 3]


@pytest.mark.gpu_only
def test_a_seed_gives_the_same_weights_on_both():
    states = []
    for device in "cpu", "gpu":
        with using_device(device), mc.seeded(3):
            model = mc.models.ConvS2S(9, 9, **SHAPE)
        assert model.device == device
        states.append(model.state_dict())
    for name in states[0]:
        assert_same(states[0][name], states[1][name])


@pytest.mark.gpu_only
def test_a_run_moves_between_devices(tmp_path):
    def train(folder, device, steps):
        pairs, options = toy_pairs(60), {"dropout": 0.0, "valid_every": 2, "lr": 1e-3}
        return mc.train(
            pairs,
            pairs,
            tmp_path / folder,
            "tiny",
            device=device,
            max_steps=steps,
            resume=True,
            **options,
        )

    expected = train("cpu", "cpu", 6)
    train("both", "gpu", 2)
    train("both", "cpu", 4)
    moved = train("both", "gpu", 6)
    assert moved.model.device == "gpu" and len(moved.translate(["ein hund", "katze"])) == 2
    assert_close(moved.model([[5, 2]], [[2, 6]]), expected.model([[5, 2]], [[2, 6]]), atol=1e-4)


@pytest.mark.gpu_only
def test_gradcheck_holds_the_gpu_against_the_cpu():
    @mc.op
    def wrong_on_the_gpu(xp, x):
        factor = 2 if xp is np else 3
        return factor * x, lambda g: (factor * g,)

    assert mc.gradcheck(wrong_on_the_gpu, np.ones(3)).culprit == "wrong_on_the_gpu"
