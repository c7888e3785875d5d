"""A translator's part of a model folder: its settings and its two tokenisers."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from .. import nn
from ..backend import using_device
from ..models.convs2s import FIRST_POSITION, ConvS2S, ConvS2SConfig
from ..text import TOKENIZERS, Tokenizer
from ..training import Contents, Folder, checked
from ..training.files import CONFIG
from .search import check_search

KIND, SIDES = "translator", ("source", "target")


@dataclass
class Settings:
    """config.json. The fields after `model` are those of Translator, under the same names."""

    source: str
    target: str
    model: dict  # type: ignore[type-arg]
    lowercase_source: bool
    reverse_target: bool = False
    replace_unknown: bool = False
    len_penalty: float = 1.0


def contents(model: ConvS2S, source: Tokenizer, target: Tokenizer, **options: Any) -> Contents:
    settings = Settings(source.kind, target.kind, asdict(model.config), **options)
    stored = {side + t.suffix: t.to_bytes() for side, t in zip(SIDES, (source, target))}
    return Contents(KIND, asdict(settings), stored)


def read(folder: Folder, **changes: Any) -> dict[str, Any]:
    """The fields of a Translator, whose model is on the CPU. `changes` are to its ConvS2SConfig."""
    with folder.reading(CONFIG):
        fields = vars(Settings(**checked(Settings, folder.settings)))
        config = ConvS2SConfig(**checked(ConvS2SConfig, fields["model"]) | changes)
        if unknown := {fields[side] for side in SIDES} - TOKENIZERS.keys():
            raise ValueError(f"the tokeniser {min(unknown)!r} is unknown")
        check_search(1, fields["len_penalty"])
    folder.check_shapes(_shapes(config))
    for side, size in zip(SIDES, (config.src_vocab, config.tgt_vocab)):
        kind = TOKENIZERS[fields[side]]
        with folder.reading(side + kind.suffix) as path:
            fields[side] = kind.from_bytes(path.read_bytes())
            if len(fields[side]) != size:
                raise ValueError(f"it has {len(fields[side])} ids, and the model {size}")
    with nn.init.blank(), using_device("cpu"):
        fields["model"] = ConvS2S(**vars(config))
        folder.load_into(fields["model"])
    return fields


def _shapes(config: ConvS2SConfig) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Enough of the weights to hold every size in the settings."""
    E = config.embed_dim
    yield "decoder.fc2.bias", (config.out_embed_dim or E,)
    for side, vocab, length, layers in (
        ("encoder", config.src_vocab, config.max_source_length, config.encoder_layers),
        ("decoder", config.tgt_vocab, config.max_target_length, config.decoder_layers),
    ):
        owner = "encoder" if config.share_embeddings else side
        yield f"{owner}.embed_tokens.weight", (vocab, E)
        yield f"{side}.embed_positions.weight", (length + FIRST_POSITION, E)
        for i, (width, kernel) in enumerate(layers):
            inputs = layers[max(i - 1, 0)][0]
            yield f"{side}.convolutions.{i}.weight_v", (kernel, inputs, 2 * width)
            if config.trees:
                nodes = config.trees[0] * (2 ** min(config.trees[1], 62) - 1)
                yield f"{side}.trees.{i}.w_in", (nodes, width)
