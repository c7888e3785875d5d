"""Everything that decides the outcome of a training run, and the named presets."""

from dataclasses import dataclass, fields
from typing import Any

from .. import training
from ..models import ConvS2SConfig
from ..text import TOKENIZERS
from ..training import setting
from .search import MAX_PENALTY

Layers = tuple[tuple[int, int], ...]


@dataclass(frozen=True, kw_only=True)
class Recipe(training.Recipe):
    """Each field is a keyword of `train` and an option of `minicnn train`. Defaults: `iwslt`."""

    tokenizer: str = setting("subwords", "how text is split", tuple(TOKENIZERS))
    target_tokenizer: str | None = setting(None, "if the target's differs", tuple(TOKENIZERS))
    lowercase_source: bool = setting(False, "lower-case the source, also when translating")
    reverse_target: bool = setting(False, "have the model write from right to left")
    subwords: int = setting(4000, "most subwords on each side", low=1, high=1e6)
    min_count: int = setting(1, "rarer words or characters become <unk>", low=1)
    max_length: int = setting(1021, "most tokens in a sentence", low=1, high=1e5)

    embed_dim: int = setting(256, "width of the embeddings", low=2, high=1e5)
    out_embed_dim: int | None = setting(None, "width before the output, if other", low=1, high=1e5)
    encoder_layers: Layers = setting(((256, 3),) * 4, "[COUNTx]WIDTH:KERNEL,... e.g. 4x256:3,512:1")
    decoder_layers: Layers = setting(((256, 3),) * 3, "likewise")
    attention: tuple[bool, ...] | None = setting(None, "which decoder layers attend, e.g. 1,0,1")
    tie_embeddings: bool = setting(False, "use the target embedding as the output matrix")
    share_embeddings: bool = setting(False, "one vocabulary and one embedding for both sides")
    trees: tuple[int, int] | None = setting(None, "KxD: add K trees of D levels to each block")
    dropout: float = setting(0.2, "probability of dropping a value", high=0.99)
    word_dropout: float = setting(0.0, "probability of showing an input token as <unk>", high=0.99)
    consistency: float = setting(0.0, "weight on the divergence between two dropout masks")

    max_tokens: int = setting(2000, "tokens on each side of a batch, with padding", low=1, high=1e6)
    mixed_batches: bool = setting(False, "sort on the longer side alone: steadier, with padding")
    label_smoothing: float = setting(0.1, "probability moved to the wrong tokens", high=1)
    scale_encoder_gradient: bool = setting(True, "as the authors do")
    keep_best: str = setting("loss", "by this measure", ("loss", "bleu", "chrf", "exact_match"))
    len_penalty: float | None = setting(None, "for the model's searches", high=MAX_PENALTY)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share_embeddings and self.target_tokenizer not in (None, self.tokenizer):
            raise ValueError("shared embeddings need the same tokeniser on both sides")
        ConvS2SConfig(2, 2, **self.model_options())  # refuses a bad shape before any work

    def is_hidden(self, name: str) -> bool:
        return name.endswith("weight_v") and ".fc3." not in name

    def model_options(self) -> dict[str, Any]:
        shared = {option.name for option in fields(ConvS2SConfig)} & vars(self).keys()
        limits = dict.fromkeys(("max_source_length", "max_target_length"), self.max_length + 1)
        return {name: getattr(self, name) for name in shared} | limits


SPELLING: dict[str, Any] = {
    "tokenizer": "chars",
    "target_tokenizer": "words",
    "lowercase_source": True,
    "max_length": 100,
    "mixed_batches": True,
}


def shape(width: int, encoder_layers: int, decoder_layers: int, kernel: int = 3) -> dict[str, Any]:
    layer = ((width, kernel),)
    sides = {"encoder_layers": layer * encoder_layers, "decoder_layers": layer * decoder_layers}
    return {"embed_dim": width} | sides


def further(config: ConvS2SConfig) -> Recipe:
    """For a model that is already trained. On a small corpus it is soon at its best."""
    lr = 3e-4 * 256 / config.embed_dim
    return Recipe(lr=lr, warmup=20, total_steps=1000, valid_every=25, dropout=config.dropout)


MULTI30K: dict[str, Any] = {
    **shape(160, 6, 3),
    "tie_embeddings": True,
    "max_length": 200,
    "dropout": 0.15,
    "valid_every": 500,
}

PRESETS = {
    "iwslt": Recipe(),
    "tiny": Recipe(
        subwords=1000,
        **shape(32, 2, 2),
        dropout=0.1,
        lr=1e-2,
        warmup=10,
        total_steps=300,
        max_tokens=1000,
        valid_every=50,
    ),
    # The paper's optimiser and schedule, on the `iwslt` shape.
    "paper": Recipe(
        optimizer="nesterov",
        schedule="plateau",
        lr=0.25,
        clip_norm=0.1,
        label_smoothing=0.0,
        total_steps=1_000_000,
        valid_every=0,
    ),
    "multi30k": Recipe(
        **MULTI30K,
        word_dropout=0.07,
        consistency=1.0,
        optimizer="muon",
        lr=1e-2,
        weight_decay=0.01,
        matrix_decay=0.04,
        warmup=100,
        total_steps=6000,
        average=200,
        len_penalty=0.9,
    ),
    "multi30k-short": Recipe(
        **MULTI30K, word_dropout=0.1, lr=5e-3, weight_decay=0.1, total_steps=5400, keep_best="bleu"
    ),
    "g2p": Recipe(
        **SPELLING,
        **shape(160, 6, 3, kernel=5),
        reverse_target=True,
        dropout=0.09,
        label_smoothing=0.15,
        optimizer="muon",
        lr=1e-2,
        matrix_decay=0.08,
        warmup=200,
        total_steps=4200,
        average=100,
        max_tokens=4000,
        valid_every=500,
        keep_best="exact_match",
    ),
    "demo": Recipe(
        **SPELLING,
        embed_dim=64,
        encoder_layers=((64, 5),) * 6,
        decoder_layers=((64, 3),) * 2,
        dropout=0.0,
        lr=1e-2,
        warmup=100,
        total_steps=3600,
        max_tokens=1000,
        valid_every=600,
    ),
}
