"""UltraFastBERT as its authors store it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import nn
from ..backend import Array
from ..models import UltraFastBERT
from ..text import File
from ..training import files

# Their code can build many other models. Loading one of those would give wrong numbers.
REQUIRED = {
    "intermed_type": "fff",
    "nonlin": "GELU",
    "norm": "LayerNorm",
    "norm_scheme": "pre",
    "ffn_layer_frequency": 1,
    "tie_weights": True,
    "attention.type": "self-attention",
    "attention.sequence_op": "torch-softmax",
    "attention.causal_attention": False,
    "attention.rotary_embedding": False,
    "embedding.pos_embedding": "scaled-sinusoidal",
}
RENAMED = {
    "decoder.weight": "embedding.weight",  # tied: a file may hold either name, or both
    "encoder.": "",
    "embedding.word_embedding": "embedding",
    "embedding.pos_embedding.scale_factor": "position_scale",
    "embedding.norm": "embedding_norm",
    "attn.self_attention.": "",
    "attn.": "",
    "linear_in.weight": "w_in",
    "linear_in.bias": "bias",
    "linear_out.weight": "w_out",
}


def from_ultrafastbert(weights: Mapping[str, Array], config: Mapping[str, Any]) -> UltraFastBERT:
    """The model in eval mode, in the weights' dtype, from a state dict and a parsed config.json."""
    return _blank_model(config).load_state_dict(translate_weights(weights), keep_dtype=True).eval()


def load_ultrafastbert(folder: File) -> UltraFastBERT:
    """The same from a folder as the authors publish it: config.json and model.safetensors."""
    with files.reading(Path(folder) / files.CONFIG) as path:
        model = _blank_model(json.loads(path.read_bytes()))
    with files.reading(Path(folder) / files.WEIGHTS) as path:
        weights = translate_weights(files.read_arrays(path)[0])
        return model.load_state_dict(weights, keep_dtype=True).eval()


def translate_weights(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Their names and layout to ours."""
    ours = {}
    for name, array in weights.items():
        for old, new in RENAMED.items():
            name = name.replace(old, new)
        if not name.endswith("norm_factor"):  # the constant 1/√d
            ours[name] = array.T if name.endswith("w_out") else array
    return ours


def _blank_model(config: Mapping[str, Any]) -> UltraFastBERT:
    arch = config["arch"]
    for key, needed in REQUIRED.items():
        group, _, name = key.rpartition(".")
        if (found := (arch[group] if group else arch).get(name, needed)) != needed:
            raise ValueError(f"only {key} = {needed!r} is supported, and this model has {found!r}")
    with nn.init.blank():
        return UltraFastBERT(
            vocab=arch["embedding"]["vocab_size"],
            width=arch["hidden_size"],
            layers=arch["num_transformer_layers"],
            heads=arch["attention"]["num_attention_heads"],
            trees=arch["intermed_size"],
            depth=arch["intermed_depth"] + 1,
            dropout=arch["hidden_dropout_prob"],
            attention_dropout=arch["attention"].get("dropout_prob"),
            embedding_dropout=arch["embedding"].get("dropout_prob"),
            positions=arch["embedding"].get("max_seq_length", 128),
            padding=arch["embedding"].get("pad_token_id") or 0,
            norm_eps=float(arch["norm_eps"]),
        )
