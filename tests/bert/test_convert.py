import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import minicnn as mc

from ..support import assert_close, reference, section
from .tiny import WORDS, call, forward, publish

IDS = np.array([[2, 5, 4, 13, 3], [2, 8, 3, 0, 0]])
KINDS = pytest.mark.parametrize("kind", ["bert", "distilbert"])


@KINDS
def test_logits_are_berts(tmp_path, kind):
    expected = forward(kind, IDS, IDS != 0, publish(tmp_path, kind))
    model = mc.interop.load_bert(tmp_path)
    assert_close(model(IDS, (IDS != 0).astype(int)), expected, 1e-5)
    assert model(IDS).dtype == np.float32


def test_old_names_half_precision_and_shards(tmp_path):
    weights = {name: w.astype(np.float16) for name, w in publish(tmp_path).items()}
    (tmp_path / "model.safetensors").unlink()
    for i in range(2):
        shard = {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): w
            for name, w in list(weights.items())[i::2]
        }
        save_file(shard, tmp_path / f"model-0000{i + 1}-of-00002.safetensors")
    assert_close(mc.interop.load_bert(tmp_path)(IDS), forward("bert", IDS, IDS != 0, weights), 1e-5)


@KINDS
def test_a_published_classifier_stays_one(tmp_path, kind):
    pytest.importorskip("tokenizers")
    names = {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate("xyz"))}
    expected = forward(kind, IDS, IDS != 0, publish(tmp_path, kind, 3, **names), 3)
    mc.interop.convert_bert(tmp_path).save(tmp_path / "ours")
    model = mc.bert.Classifier.load(tmp_path / "ours")
    assert_close(model(IDS, IDS != 0), expected, 1e-5)
    assert model.classify(["bad"]) == ["xyz"[expected[1].argmax()]]
    with pytest.raises(ValueError, match="no layer that predicts words"):
        model.bert(IDS)


@pytest.mark.parametrize(("cased", "word"), [(False, "good"), (True, "Good")])
def test_the_tokeniser_keeps_its_case(tmp_path, cased, word):
    pytest.importorskip("tokenizers")
    publish(tmp_path, cased=cased)
    ids = mc.interop.convert_bert(tmp_path).vocabulary.encode("Good films.")
    assert [WORDS[i] for i in ids] == [word, "film", "##s", "."]


def test_ultrafastbert_converts_even_without_a_tokeniser(tmp_path, capsys):
    settings, vectors = reference("ultrafastbert_tiny")
    (tmp_path / "config.json").write_text(json.dumps(settings["config"]))
    save_file(section(vectors, "param."), tmp_path / "model.safetensors")
    assert call(capsys, "convert", "bert", tmp_path, "--out", out := tmp_path / "ours")[0] == 0
    assert_close(mc.interop.load_bert(out)(vectors["input_ids"]), vectors["logits"])
    with pytest.raises(ValueError, match="no tokeniser"):
        mc.bert.load(out).fill(["[MASK]"])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "roberta"}, "'roberta' is not supported"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
        ({"num_hidden_layers": 1}, "more layers"),
        ({"num_hidden_layers": 3}, "layers.2"),
    ],
)
def test_other_models_are_refused_by_name(tmp_path, settings, named):
    publish(tmp_path, **settings)
    with pytest.raises(ValueError, match=named):
        mc.interop.load_bert(tmp_path)


def test_converting_never_replaces_its_input(tmp_path, capsys):
    pytest.importorskip("tokenizers")
    publish(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, *_ = call(capsys, "convert", "bert", tmp_path, "--out", tmp_path, "--overwrite")
    assert "would be lost" in status
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize("missing", ["tokenizers", "huggingface_hub"])
def test_a_missing_extra_is_named(tmp_path, capsys, monkeypatch, missing):
    publish(tmp_path)
    monkeypatch.setitem(sys.modules, missing, None)
    origin = tmp_path if missing == "tokenizers" else "some/model"
    status, *_ = call(capsys, "convert", "bert", origin, "--out", tmp_path / "out")
    assert missing in status and '".[hub]"' in status and not (tmp_path / "out").exists()


def test_an_unreachable_hub_is_named(tmp_path, capsys, monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("no route\nand a long story")

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "snapshot_download", fail)
    status, *_ = call(capsys, "convert", "bert", "some/model", "--out", tmp_path / "out")
    assert status.endswith("hub could not be reached or read: no route")


@pytest.mark.network
@pytest.mark.cpu_only
def test_distilbert_matches_transformers():
    name, line = "distilbert/distilbert-base-uncased", "Paris is the [MASK] of Frânce."
    try:
        ours = mc.interop.convert_bert(name)
    except (OSError, ImportError) as error:
        pytest.skip(str(error))
    assert ours.fill([line]) == ["Paris is the capital of Frânce."]
    pytest.importorskip("torch")
    theirs = pytest.importorskip("transformers")
    inputs = theirs.AutoTokenizer.from_pretrained(name)([line, "Hi"], padding=True)
    assert ours.rows([ours.vocabulary.encode(line)]).rows == inputs["input_ids"][:1]
    ids, mask = (inputs.convert_to_tensors("pt")[key] for key in ("input_ids", "attention_mask"))
    expected = theirs.AutoModelForMaskedLM.from_pretrained(name)(ids, mask).logits.detach().numpy()
    assert_close(ours.bert(ids.numpy(), mask.numpy()), expected, 2e-4)
