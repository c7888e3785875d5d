"""BERT and DistilBERT as Hugging Face publishes them."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn
from ..backend import Array
from ..bert import Classifier, LanguageModel, load
from ..bert.vocabulary import Published, hub_module
from ..models import UltraFastBERT
from ..text import File, read_lines
from ..training import files
from ..training.console import log
from .ultrafastbert import load_ultrafastbert

# Our setting: BERT's key, DistilBERT's key, and what holds if a file has neither.
SETTINGS: dict[str, tuple[Any, ...]] = {
    "vocab": ("vocab_size", "vocab_size", 30522),
    "width": ("hidden_size", "dim", 768),
    "layers": ("num_hidden_layers", "n_layers", 12),
    "heads": ("num_attention_heads", "n_heads", 12),
    "trees": ("intermediate_size", "hidden_dim", 3072),
    "dropout": ("hidden_dropout_prob", "dropout", 0.1),
    "attention_dropout": ("attention_probs_dropout_prob", "attention_dropout", 0.1),
    "norm_eps": ("layer_norm_eps", "", 1e-12),
    "positions": ("max_position_embeddings", "max_position_embeddings", 512),
    "padding": ("pad_token_id", "pad_token_id", 0),
}
# Any other value would give wrong numbers.
REQUIRED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "tie_word_embeddings": True,
}
# Their names and ours, replaced in this order.
RENAMED = {
    r"^(distil)?bert\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"embeddings\.word_embeddings|cls\.predictions\.decoder(?=\.weight)": "embedding",
    r"vocab_projector\.weight": "embedding.weight",
    r"embeddings\.position_embeddings\.weight": "positions",
    r"embeddings\.LayerNorm": "embedding_norm",
    r"(encoder|transformer)\.layer": "layers",
    r"attention\.(self\.)?([qkv])[a-z_]+": r"\2",
    r"attention\.(output\.dense|out_lin)": "dense",
    r"attention\.output\.LayerNorm|sa_layer_norm": "norm1",
    r"output\.LayerNorm|output_layer_norm": "norm2",
    r"(intermediate\.dense|ffn\.lin1)\.weight": "ffn.w_in",
    r"(intermediate\.dense|ffn\.lin1)\.bias": "ffn.bias",
    r"(output\.dense|ffn\.lin2)\.weight": "ffn.w_out",
    r"(output\.dense|ffn\.lin2)\.bias": "ffn_bias",
    r"cls\.predictions\.transform\.dense|vocab_transform": "transform",
    r"cls\.predictions\.transform\.LayerNorm|vocab_layer_norm": "final_norm",
    r"(cls\.predictions(\.decoder)?|vocab_projector)\.bias": "output_bias",
    r"pooler\.dense|pre_classifier": "pool",
    r"^classifier": "head",
}
SPECIAL = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
TOKENIZER_FILES = "tokenizer.json", "tokenizer_config.json", "vocab.txt"


def load_bert(name_or_folder: File) -> UltraFastBERT:
    """A BERT, DistilBERT or UltraFastBERT in eval mode: `model(ids, mask)` gives its logits.

    The folder is as its makers publish it, or one of ours. A name is looked up on Hugging Face.
    """
    folder = _find(name_or_folder)
    return (load(folder) if "format" in _config(folder) else _read(folder, None)).bert


def convert_bert(name_or_folder: File) -> LanguageModel | Classifier:
    """The same with its tokeniser, ready to `save`. A published classifier stays one."""
    folder = _find(name_or_folder)
    if "format" in _config(folder):
        raise ValueError(f"{folder} is a minicnn model folder already")
    return _read(folder, _tokenizer(folder))


def _find(name: File) -> Path:
    if (folder := Path(name)).is_dir():
        return folder
    if folder.exists() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", os.fspath(name)):
        raise FileNotFoundError(f"{name} is neither a folder nor a model's name on Hugging Face")
    hub = hub_module("huggingface_hub")

    def fetch(*patterns: str) -> Path:
        try:
            return Path(hub.snapshot_download(os.fspath(name), allow_patterns=list(patterns)))
        except Exception as error:
            unknown = isinstance(error, hub.errors.RepositoryNotFoundError)
            why = "has no such model for you" if unknown else "could not be reached or read"
            cause = str(error).strip().split("\n")[0]
            raise OSError(f"{name} is no folder, and the Hugging Face hub {why}: {cause}") from None

    _config(fetch(files.CONFIG))  # another architecture is refused before its weights come
    return fetch(files.CONFIG, files.WEIGHTS, "model-*.safetensors", *TOKENIZER_FILES)


def _config(folder: Path) -> dict[str, Any]:
    with files.reading(folder / files.CONFIG) as path:
        config = dict(json.loads(path.read_bytes()))
    if "format" in config or "arch" in config:  # ours, or UltraFastBERT's
        return config
    if (kind := config.get("model_type")) not in ("bert", "distilbert"):
        raise ValueError(
            f"the architecture {kind!r} is not supported: only bert, distilbert and UltraFastBERT"
        )
    for key, needed in REQUIRED.items():
        if (found := config.get(key, needed)) != needed:
            raise ValueError(f"only {key} = {needed!r} is supported, and this model has {found!r}")
    return {key: value for key, value in config.items() if value is not None}


def _read(folder: Path, vocabulary: Published | None) -> LanguageModel | Classifier:
    if "arch" in (config := _config(folder)):
        return LanguageModel(load_ultrafastbert(folder), vocabulary)
    distilled = config["model_type"] == "distilbert"
    weights: dict[str, Array] = {}
    for path in sorted(folder.glob("model-*.safetensors")) or [folder / files.WEIGHTS]:
        with files.reading(path):
            weights |= files.read_arrays(path)[0]
    with files.reading(path), nn.init.blank():
        settings = {ours: config.get(keys[distilled], keys[2]) for ours, keys in SETTINGS.items()}
        weights = _translate(weights, settings["heads"])
        fills_masks = "transform.weight" in weights
        bert = UltraFastBERT(**settings, depth=1, classic=True, fills_masks=fills_masks)
        reader: LanguageModel | Classifier = LanguageModel(bert, vocabulary)
        count = len(weights.get("head.bias", ()))
        if count > 1 and _labels_whole_texts(config):
            labels = [config.get("id2label", {}).get(str(i), f"LABEL_{i}") for i in range(count)]
            reader = Classifier(bert, vocabulary, labels, "relu" if distilled else "tanh")
        if any(name.startswith(f"layers.{len(bert.layers)}.") for name in weights):
            raise ValueError(f"it has more layers than the {len(bert.layers)} in {files.CONFIG}")
        ours = {name: weights[name.removeprefix("bert.")] for name, _ in reader.named_parameters()}
        return reader.load_state_dict(ours, keep_dtype=True).eval()


def _labels_whole_texts(config: dict[str, Any]) -> bool:
    one_label = config.get("problem_type") in (None, "single_label_classification")
    return one_label and "ForSequenceClassification" in str(config.get("architectures"))


def _translate(theirs: dict[str, Array], heads: int) -> dict[str, Array]:
    weights = {}
    for name, array in theirs.items():
        for old, new in RENAMED.items():
            name = re.sub(old, new, name)
        array = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
        weights[name] = array.T if name.endswith("w_out") else array
    for name in [name for name in weights if ".q." in name]:  # ours go head by head
        parts = [weights.pop(name.replace(".q.", f".{letter}.")) for letter in "qkv"]
        by_head = np.stack([part.reshape(heads, -1) for part in parts], axis=1)
        weights[name.replace(".q.", ".query_key_value.")] = by_head.reshape(-1, *parts[0].shape[1:])
    if (segments := weights.get("embeddings.token_type_embeddings.weight")) is not None:
        weights["positions"] = weights["positions"] + segments[0]  # every text is a first segment
    return weights


def _tokenizer(folder: Path) -> Published | None:
    whole, settings, words = (folder / name for name in TOKENIZER_FILES)
    if not whole.exists() and not words.exists():
        log.warning(f"{folder} has no tokenizer.json or vocab.txt: the model takes only ids")
        return None
    tokenizers, options = hub_module("tokenizers"), {}
    if whole.exists():
        with files.reading(whole):
            return Published(whole.read_bytes())
    if settings.exists():
        with files.reading(settings):
            options = dict(json.loads(settings.read_bytes()))
    with files.reading(words):
        if not re.match(r"(Distil)?BertTok", kind := options.get("tokenizer_class", "BertTok")):
            raise ValueError(f"the tokeniser {kind} is not supported")
        ids = {word.rstrip("\r"): i for i, word in enumerate(read_lines(words))}
        model = tokenizers.models.WordPiece(ids, unk_token="[UNK]", max_input_chars_per_word=100)
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.add_special_tokens([word for word in SPECIAL if word in ids])
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        )
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = tokenizers.decoders.WordPiece()
        ends = {
            "type": "BertProcessing",
            "cls": ["[CLS]", ids["[CLS]"]],
            "sep": ["[SEP]", ids["[SEP]"]],
        }
        return Published(
            json.dumps(json.loads(tokenizer.to_str()) | {"post_processor": ends}).encode()
        )
