"""ConvS2S as fairseq stores it."""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn
from ..backend import Array
from ..models.convs2s import FIRST_POSITION, ConvS2S
from ..seq2seq import Translator
from ..text import File, Words, clean, read_lines
from ..training import files


def from_fairseq(weights: Mapping[str, Array]) -> ConvS2S:
    """A ConvS2S in eval mode from the state dict of fairseq's `fconv`, whose shapes tell all.

    It computes in the weights' dtype; float16 is widened to float32.
    """
    markers = ("version", "_linearized_weight", "_float_tensor")
    arrays = {name: np.asarray(w) for name, w in weights.items() if not name.endswith(markers)}

    def shape(name: str) -> tuple[int, ...]:
        if name not in arrays:
            raise ValueError(f"these are not the weights of fairseq's fconv: {name} is missing")
        return arrays[name].shape

    def layers(side: str) -> tuple[tuple[int, int], ...]:
        count = sum(bool(re.fullmatch(rf"{side}\.convolutions\.\d+\.bias", n)) for n in arrays)
        kernels = [shape(f"{side}.convolutions.{i}.weight_v") for i in range(max(count, 1))]
        return tuple((outputs // 2, kernel) for kernel, _, outputs in kernels)

    (src_vocab, embed_dim), decoder = shape("encoder.embed_tokens.weight"), layers("decoder")
    copy = arrays.pop("decoder.fc3.weight", None)
    if copy is not None and not np.array_equal(copy, arrays.get("decoder.embed_tokens.weight", 0)):
        raise ValueError("decoder.fc3.weight should be a copy of the target embedding, but is not")
    with nn.init.blank():
        model = ConvS2S(
            src_vocab,
            shape("decoder.embed_tokens.weight")[0],
            embed_dim=embed_dim,
            encoder_layers=layers("encoder"),
            decoder_layers=decoder,
            attention=tuple(
                f"decoder.attention.{i}.in_projection.bias" in arrays for i in range(len(decoder))
            ),
            out_embed_dim=shape("decoder.fc2.bias")[0],
            tie_embeddings="decoder.fc3.weight_v" not in arrays,
            max_source_length=shape("encoder.embed_positions.weight")[0] - FIRST_POSITION,
            max_target_length=shape("decoder.embed_positions.weight")[0] - FIRST_POSITION,
        )
    return model.load_state_dict(arrays, keep_dtype=True).eval()


def convert_fairseq(weights: File, source_dictionary: File, target_dictionary: File) -> Translator:
    """A translator from a `.safetensors` state dict or a `.pt` checkpoint, and its dictionaries."""
    with files.reading(Path(weights)) as path:
        stored = files.read_arrays(path)[0] if path.suffix == ".safetensors" else _checkpoint(path)
        model = from_fairseq(stored)
    return Translator(model, _dictionary(source_dictionary), _dictionary(target_dictionary))


def _checkpoint(path: Path) -> dict[str, Array]:
    try:
        import torch
    except ImportError:
        raise ValueError("install PyTorch to open it, or give a .safetensors file") from None
    # weights_only admits tensors and plain data, so the file cannot run code.
    with torch.serialization.safe_globals([argparse.Namespace]):
        try:
            stored: Any = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise ValueError("it is not a checkpoint of only tensors and plain settings") from error
    tensors = {name: w for name, w in stored.get("model", stored).items() if torch.is_tensor(w)}
    return {k: (w if w.dtype == torch.float64 else w.float()).numpy() for k, w in tensors.items()}


def _dictionary(path: File) -> Words:
    tokens = []
    for number, line in enumerate(map(clean, read_lines(path)), 1):
        if entry := re.fullmatch(r"(\S+) \d+( #fairseq:overwrite)?", line):
            tokens.append(entry[1])
        elif line:
            raise ValueError(f'{path}: line {number} is not "word count"')
    return Words(tokens)
