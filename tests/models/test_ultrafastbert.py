import copy
import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import minicnn as mc
from minicnn.interop.ultrafastbert import translate_weights

from ..support import assert_close, assert_same, reference, section

SETTINGS, VECTORS = reference("ultrafastbert_tiny")
WEIGHTS, IDS, MASK = section(VECTORS, "param."), VECTORS["input_ids"], VECTORS["attention_mask"]


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_outputs_match_the_authors(dtype, atol):
    weights = {name: array.astype(dtype) for name, array in WEIGHTS.items()}
    model = mc.interop.from_ultrafastbert(weights, SETTINGS["config"])
    with mc.nn.record_routings() as routings:
        logits = model(IDS, MASK)
    assert logits.dtype == dtype and len(routings) == 2
    assert_close(logits, VECTORS["logits"], atol)
    assert_close(model(IDS, np.ones_like(IDS)), VECTORS["logits_no_mask"], atol)
    assert_close(model.encode(IDS, MASK), VECTORS["hidden_final"], atol)
    for layer, routing in enumerate(routings):
        assert_same(routing.nodes, VECTORS[f"nodes.{layer}"].reshape(-1, 1, 4))


def test_without_a_mask_padding_is_not_attended_to():
    model = mc.interop.from_ultrafastbert(WEIGHTS, SETTINGS["config"])
    assert not MASK.all()
    assert_close(model(IDS), VECTORS["logits"])
    assert_close(model.loss(IDS, VECTORS["labels"]), VECTORS["loss"])


@pytest.mark.parametrize("where", ["nowhere", "attention", "embedding", "hidden"])
def test_each_dropout_rate_of_a_configuration_counts(where):
    arch = (config := copy.deepcopy(SETTINGS["config"]))["arch"]
    arch["hidden_dropout_prob"] = 0.5 * (where == "hidden")
    for part in "attention", "embedding":
        arch[part]["dropout_prob"] = 0.5 * (where == part)
    logits = mc.interop.from_ultrafastbert(WEIGHTS, config).train()(IDS, MASK)
    assert np.allclose(logits.numpy(), VECTORS["logits"]) == (where == "nowhere")


def test_the_classic_model_passes_the_checks_and_has_a_last_position():
    model = mc.models.UltraFastBERT(9, 4, 1, 2, 2, 2, classic=True, positions=4, init_std=0.5)
    ids = np.array([[3, 4, 5, 6], [7, 8, 0, 0]])
    assert mc.gradcheck(lambda: model.loss(ids, ids))
    assert_close(model.eval()(ids)[1, :2], model(ids[1:, :2])[0], 1e-5)
    with pytest.raises(ValueError, match="5 tokens are more than the model's 4 positions"):
        model(np.ones((1, 5), int))


def test_gradients_match_the_authors(kernels):
    model = mc.interop.from_ultrafastbert(WEIGHTS, SETTINGS["config"])
    loss = model.loss(IDS, VECTORS["labels"], MASK)
    loss.backward()
    assert_close(loss, VECTORS["loss"])
    expected = translate_weights(section(VECTORS, "grad."))
    for name, parameter in model.named_parameters():
        assert_close(parameter.grad, expected[name])


@pytest.mark.parametrize("dropped", ["decoder.weight", "encoder.embedding.word_embedding.weight"])
def test_a_published_folder_may_store_the_tied_matrix_once(tmp_path, dropped):
    (tmp_path / "config.json").write_text(json.dumps(SETTINGS["config"]))
    save_file({k: v for k, v in WEIGHTS.items() if k != dropped}, tmp_path / "model.safetensors")
    assert_close(mc.interop.load_ultrafastbert(tmp_path)(IDS, MASK), VECTORS["logits"])


def test_another_architecture_is_refused():
    config = copy.deepcopy(SETTINGS["config"])
    config["arch"]["attention"]["rotary_embedding"] = True
    with pytest.raises(ValueError, match="attention.rotary_embedding"):
        mc.interop.from_ultrafastbert(WEIGHTS, config)
