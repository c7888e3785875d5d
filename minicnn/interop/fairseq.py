"""ConvS2S as fairseq stores it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn
from ..backend import Array
from ..models.convs2s import FIRST_POSITION, ConvS2S
from ..seq2seq import Translator
from ..text import FairseqWords, File, read_lines
from ..training import files
from .pickled import read_checkpoint

SKIPS = "residual connections that skip layers, or are left out, are not supported"


def from_fairseq(weights: Mapping[str, Array]) -> ConvS2S:
    """A ConvS2S in eval mode from the state dict of fairseq's `fconv`, whose shapes tell all.

    It computes in the weights' dtype; float16 is widened to float32.
    """
    markers = ("version", "_linearized_weight", "_float_tensor")
    arrays = {name: np.asarray(w) for name, w in weights.items() if not name.endswith(markers)}

    if any(".adaptive_softmax." in name for name in arrays):
        raise ValueError("adaptive softmax is not supported")

    def shape(name: str) -> tuple[int, ...]:
        if name not in arrays:
            raise ValueError(f"these are not the weights of fairseq's fconv: {name} is missing")
        return arrays[name].shape

    def layers(side: str) -> tuple[tuple[int, int], ...]:
        count = sum(bool(re.fullmatch(rf"{side}\.convolutions\.\d+\.bias", n)) for n in arrays)
        kernels = [shape(f"{side}.convolutions.{i}.weight_v") for i in range(max(count, 1))]
        for i, (_, inputs, outputs) in enumerate(kernels):
            # A residual from the layer before is projected exactly where the width changes.
            expected = () if outputs == 2 * inputs else (outputs // 2, inputs)
            if getattr(arrays.get(f"{side}.projections.{i}.weight_v"), "shape", ()) != expected:
                raise ValueError(f"{SKIPS} ({side} layer {i + 1} has one)")
            _norm_by_output(arrays, f"{side}.convolutions.{i}")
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
    """A translator from a `.safetensors` state dict or a `.pt` checkpoint, and its dictionaries.

    It prints `<unk>` where fairseq does, until its `replace_unknown` is set.
    """
    with files.reading(Path(weights)) as path:
        stored = files.read_arrays(path)[0] if path.suffix == ".safetensors" else _checkpoint(path)
        model = from_fairseq(stored)
    source, target = map(_dictionary, (source_dictionary, target_dictionary))
    return Translator(model, source, target, replace_unknown=False)


def _norm_by_output(arrays: dict[str, Array], convolution: str) -> None:
    """fairseq's first release had a gain for each tap of a kernel, not for each output."""
    v, g = (arrays.get(f"{convolution}.weight_{part}") for part in "vg")
    if v is not None and g is not None and g.shape == (len(v), 1, 1):
        v = v.astype(np.promote_types(v.dtype, np.float32))
        w = g * v / np.linalg.norm(v, axis=(1, 2), keepdims=True)
        arrays[f"{convolution}.weight_v"] = w
        arrays[f"{convolution}.weight_g"] = np.linalg.norm(w, axis=(0, 1), keepdims=True)


def _checkpoint(path: Path) -> dict[str, Array]:
    stored, attributes = read_checkpoint(path)
    if not isinstance(stored, dict) or not isinstance(state := stored.get("model", stored), dict):
        raise ValueError("it holds no state dict")
    config = stored.get("cfg")
    for settings in (
        *attributes,
        stored.get("args"),
        isinstance(config, dict) and config.get("model"),
    ):
        if isinstance(settings, dict):
            _check_settings(settings)
    tensors = {name: w.detach() for name, w in state.items() if hasattr(w, "detach")}
    return {k: (w if w.element_size() == 8 else w.float()).numpy() for k, w in tensors.items()}


def _check_settings(settings: dict[str, Any]) -> None:
    """Refuse what changes the model's results but leaves no trace in its weights."""
    for name in "encoder_layers", "decoder_layers":
        # A layer is (width, kernel), or (width, kernel, how far back its residual comes from).
        layers = str(settings.get(name))
        reaches = re.findall(r"[(\[][\d*]+,\d+,(-?\d+),?[)\]]", layers.replace(" ", ""))
        if set(reaches) - {"1"}:
            raise ValueError(f"{SKIPS} ({name} is {layers})")
    if settings.get("normalization_constant", 0.5) != 0.5:
        raise ValueError("a normalization_constant other than 0.5 is not supported")


def _dictionary(path: File) -> FairseqWords:
    tokens = []
    for number, line in enumerate(read_lines(path), 1):
        line = line.removeprefix("\ufeff") if number == 1 else line
        if entry := re.fullmatch(r"(.*)[ \t][-+]?\d+( #fairseq:overwrite)?\s*", line):
            tokens.append(entry[1].strip(" \t"))
        elif line.strip():
            raise ValueError(f'{path}: line {number} is not "word count"')
    return FairseqWords(tokens)
