"""Convolutional sequence to sequence learning (Gehring et al. 2017).

Parameters have the names and shapes that they have in fairseq, the authors' code.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .. import nn, ops
from ..autograd import Tensor
from ..backend import Array, array_module, as_array, to_device
from ..ids import PAD

FIRST_POSITION = 2  # fairseq leaves rows 0 and 1 of a position table unused


@dataclass(frozen=True)
class ConvS2SConfig:
    """The shape of a model. A layer is (width, kernel); lengths count the end-of-sentence token."""

    src_vocab: int
    tgt_vocab: int
    embed_dim: int = 256
    encoder_layers: tuple[tuple[int, int], ...] = ((256, 3),) * 4
    decoder_layers: tuple[tuple[int, int], ...] = ((256, 3),) * 3
    attention: tuple[bool, ...] | None = None  # for each decoder layer; None means all of them
    out_embed_dim: int | None = None  # None means embed_dim
    tie_embeddings: bool = False  # the target embedding is also the output matrix
    trees: tuple[int, int] | None = None  # (K, D): a fast feedforward sublayer in each block
    dropout: float = 0.1
    max_source_length: int = 1022
    max_target_length: int = 1022
    share_embeddings: bool = False  # both sides have one vocabulary, and one table for it

    def __post_init__(self) -> None:
        for side in self.encoder_layers, self.decoder_layers:
            if not side or any(len(layer) != 2 or min(layer) < 1 for layer in side):
                raise ValueError(f"layers must be one or more positive (width, kernel), not {side}")
        for name in "src_vocab", "tgt_vocab", "embed_dim", "max_source_length", "max_target_length":
            if getattr(self, name) < 2:
                raise ValueError(f"{name} must be at least 2, not {getattr(self, name)}")
        if len(self.attends) != len(self.decoder_layers) or not any(self.attends):
            raise ValueError("attention needs a flag for each decoder layer, at least one true")
        if self.tie_embeddings and self.out_embed_dim not in (None, self.embed_dim):
            raise ValueError("tied embeddings need out_embed_dim to equal embed_dim")
        if self.share_embeddings and self.src_vocab != self.tgt_vocab:
            raise ValueError("shared embeddings need the same vocabulary on both sides")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {self.dropout}")

    @property
    def least_weights(self) -> int:
        """The embeddings, convolutions and trees: enough to refuse a model before building it."""
        rows = self.src_vocab + self.tgt_vocab + self.max_source_length + self.max_target_length
        K, D = self.trees or (0, 0)
        layers, nodes = self.encoder_layers + self.decoder_layers, K * 2 ** min(D, 62)
        return int(rows * self.embed_dim + sum(2 * C * (k * C + nodes) for C, k in layers))

    @property
    def attends(self) -> tuple[bool, ...]:
        return (True,) * len(self.decoder_layers) if self.attention is None else self.attention


class Encoded(NamedTuple):
    """What the decoder needs of a batch of sources."""

    keys: Tensor  # (B, S, E)
    values: Tensor  # (B, S, E)
    mask: Array  # (B, S), True at real tokens

    def select(self, sentences: Array) -> "Encoded":
        return Encoded(self.keys[sentences], self.values[sentences], self.mask[sentences])


@dataclass
class DecoderCache:
    """For decoding step by step: the last kernel − 1 inputs of each convolution."""

    position: int = 0
    pasts: dict[int, Array] = field(default_factory=dict)

    def exchange(self, layer: int, x: Array, kernel: int) -> Array:
        """Return the inputs before x, and remember those that the next step will need."""
        xp = array_module(x)
        if (past := self.pasts.get(layer)) is None:
            past = xp.zeros((len(x), kernel - 1, x.shape[2]), x.dtype)
        self.pasts[layer] = xp.concatenate([past, x], axis=1)[:, x.shape[1] :]
        return past

    def select(self, rows: Array) -> None:
        self.pasts = {layer: past[rows] for layer, past in self.pasts.items()}


class Stack(nn.Module):
    """What the encoder and the decoder share: embeddings, and residual blocks of convolutions."""

    def __init__(
        self,
        config: ConvS2SConfig,
        vocab: int,
        max_length: int,
        layers: tuple[tuple[int, int], ...],
        convolution: type[nn.GLUConv],
        outputs: int,
    ) -> None:
        E, keep = config.embed_dim, 1 - config.dropout
        self.max_length = max_length
        self.drop = nn.Dropout(config.dropout)
        self.embed_tokens = nn.Embedding(vocab, E, padding=PAD)
        self.embed_positions = nn.Embedding(max_length + FIRST_POSITION, E, padding=PAD)
        previous = layers[0][0]
        self.fc1 = nn.NormedLinear(E, previous, keep)
        self.convolutions, self.projections, self.trees = [], {}, {}
        for layer, (width, kernel) in enumerate(layers):
            self.convolutions.append(convolution(previous, width, kernel, keep))
            if width != previous:
                self.projections[layer] = nn.NormedLinear(previous, width)
            if config.trees:
                self.trees[layer] = nn.FastFeedForward(width, config.trees[1], config.trees[0])
            previous = width
        self.fc2 = nn.NormedLinear(previous, outputs)

    def embed(self, ids: Array, positions: Array, width: int) -> Tensor:
        if width > self.max_length and (length := int(positions.max()) + 1) > self.max_length:
            raise ValueError(f"{length} tokens are more than this model's {self.max_length}")
        places = ops.dense.lookup(self.embed_positions.weight, positions + FIRST_POSITION)
        return self.drop(self.embed_tokens(ids) + places)

    def close_block(self, layer: int, h: Tensor, x: Tensor) -> Tensor:
        """Add the block's input x to its result h; then apply the block's trees, if any."""
        x = ops.residual(h, self.projections[layer](x) if layer in self.projections else x)
        # No √0.5 here: new trees add only a few percent to the variance.
        return x + self.drop(self.trees[layer](x)) if self.trees else x


class Encoder(Stack):
    def __init__(self, config: ConvS2SConfig) -> None:
        shape = config.src_vocab, config.max_source_length, config.encoder_layers
        super().__init__(config, *shape, nn.GLUConv, config.embed_dim)

    def forward(self, src: Any, gradient_scale: float = 1.0) -> Encoded:
        src = _id_matrix(src)
        mask = src != PAD
        e = self.embed(src, mask.cumsum(axis=1) - 1, src.shape[1])  # only real tokens are numbered
        mask = to_device(mask, e.device)
        x = self.fc1(e)
        for layer, convolution in enumerate(self.convolutions):
            x = self.close_block(layer, convolution(self.drop(x), mask), x)
        z = self.fc2(x)
        if gradient_scale != 1:
            z = ops.scale_gradient(z, factor=gradient_scale)
        return Encoded(z, ops.residual(z, e), mask)


class Attention(nn.Module):
    def __init__(self, width: int, embed_dim: int) -> None:
        self.in_projection = nn.NormedLinear(width, embed_dim)
        self.out_projection = nn.NormedLinear(embed_dim, width)

    def forward(self, h: Tensor, e: Tensor, source: Encoded) -> tuple[Tensor, Array]:
        # In beam search a source has several hypotheses. They are just more queries on its keys.
        by_source = len(source.mask), -1, e.shape[2]
        d = self.in_projection(h)
        c, weights = ops.conv_attention(d.reshape(by_source), e.reshape(by_source), *source)
        return ops.residual(self.out_projection(c.reshape(e.shape)), h), weights


class TiedOutput(nn.Module):
    """Scores each word by its embedding, with no weight norm."""

    def __init__(self, embedding: nn.Embedding) -> None:
        self.weight = embedding.weight
        self.bias = nn.init.uniform(self.weight.shape[:1], self.weight.shape[1] ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class Decoder(Stack):
    def __init__(self, config: ConvS2SConfig) -> None:
        shape = config.tgt_vocab, config.max_target_length, config.decoder_layers
        outputs = config.out_embed_dim or config.embed_dim
        super().__init__(config, *shape, nn.CausalGLUConv, outputs)
        self.attention = {
            layer: Attention(width, config.embed_dim)
            for layer, (width, _) in enumerate(config.decoder_layers)
            if config.attends[layer]
        }
        self.fc3 = (
            TiedOutput(self.embed_tokens)
            if config.tie_embeddings
            else nn.NormedLinear(outputs, config.tgt_vocab, 1 - config.dropout)
        )

    def forward(
        self, prev: Any, source: Encoded, cache: DecoderCache | None = None
    ) -> tuple[Tensor, dict[int, Array]]:
        """The logits, and each attending layer's weights. With a cache, give only new tokens."""
        prev = _id_matrix(prev)
        end = prev.shape[1] + (cache.position if cache else 0)
        e = self.embed(prev, np.arange(end - prev.shape[1], end), end)
        x, weights = self.fc1(e), {}
        for layer, convolution in enumerate(self.convolutions):
            h = self.drop(x)
            h = convolution(h, cache and cache.exchange(layer, h.data, len(convolution.weight_v)))
            if layer in self.attention:
                h, weights[layer] = self.attention[layer](h, e, source)
            x = self.close_block(layer, h, x)
        if cache:
            cache.position = end
        return self.fc3(self.drop(self.fc2(x))), weights


class ConvS2S(nn.Module):
    """`ConvS2S(src_vocab, tgt_vocab, **options)`, with the options of `ConvS2SConfig`."""

    def __init__(self, src_vocab: int, tgt_vocab: int, **options: Any) -> None:
        self.config = ConvS2SConfig(src_vocab, tgt_vocab, **options)
        nn.init.check_memory(self.config.least_weights)
        self.encoder, self.decoder = Encoder(self.config), Decoder(self.config)
        if self.config.share_embeddings:
            self.encoder.embed_tokens = self.decoder.embed_tokens

    def forward(self, src: Any, prev: Any, scale_encoder_gradient: bool = False) -> Tensor:
        """Logits (B, T, V) for the token after each of prev (B, T), given src (B, S).

        `scale_encoder_gradient` divides the encoder's gradient by twice the number of attending
        layers, as the authors train. What `backward` then gives is not the true gradient.
        """
        if len(src) != len(prev):
            raise ValueError(f"there are {len(src)} sources but {len(prev)} targets")
        scale = 1 / (2 * len(self.decoder.attention)) if scale_encoder_gradient else 1.0
        return self.decoder(prev, self.encoder(src, scale))[0]


def _id_matrix(ids: Any) -> Array:
    ids = ids.data if isinstance(ids, Tensor) else as_array(ids)
    if ids.ndim != 2 or ids.size == 0:
        raise ValueError(f"token ids must be a non-empty (batch, time) array, not {ids.shape}")
    return ids
