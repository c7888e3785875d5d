"""UltraFastBERT (Belcak and Wattenhofer 2023): BERT with trees for its feedforward layers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import nn, ops
from ..autograd import Tensor
from ..backend import Array, array_module, keep_mask, to_device

UNSCORED = -100  # the label of a position that is not predicted


@dataclass(frozen=True)
class BertConfig:
    """The defaults are the published UltraFastBERT-1x11-long.

    Depth counts levels, so the paper's "1x11" is trees=1, depth=12. Depth 1 gives a dense layer
    of `trees` units, and trees=0 no feedforward layer at all. With `classic` it is the BERT of
    Devlin et al. (2019): learned positions, biases, norms after the sums, a layer more at the end.
    """

    vocab: int = 32768
    width: int = 768
    layers: int = 16
    heads: int = 12
    trees: int = 1
    depth: int = 12
    dropout: float = 0.1
    norm_eps: float = 1e-12
    init_std: float = 0.02
    attention_dropout: float | None = None  # None: as `dropout`
    embedding_dropout: float | None = None
    classic: bool = False
    positions: int = 128  # that it is trained on. Only sinusoids go on beyond them
    padding: int = 0  # its token id
    fills_masks: bool = True  # False if its last layers were trained for something else


def sinusoids(length: int, width: int) -> Array:
    """P[t, 2i] = sin(t ω_i) and P[t, 2i + 1] = cos(t ω_i), where ω_i = 10000^(−2i / width)."""
    angles = np.arange(length)[:, None] * 10000 ** (-np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(length, -1)[:, :width]


class Block(nn.Module):
    """Self-attention, then trees. Each adds to x, with a norm before it or after the sum."""

    def __init__(self, c: BertConfig) -> None:
        self.config, self.drop, variance = c, nn.Dropout(c.dropout), c.init_std**2
        self.norm1, self.norm2 = (nn.LayerNorm(c.width, c.norm_eps) for _ in range(2))
        self.query_key_value = nn.Linear(c.width, 3 * c.width, c.classic, variance)
        self.dense = nn.Linear(c.width, c.width, c.classic, variance)
        self.ffn: Any = nn.FastFeedForward(c.width, c.depth, c.trees, variance) if c.trees else None
        self.ffn_bias = nn.init.constant((c.width,), 0) if c.classic else None

    def attended(self, x: Tensor, mask: Array) -> Tensor:
        c, (B, T) = self.config, mask.shape
        p = self.training * (c.dropout if c.attention_dropout is None else c.attention_dropout)
        keep = keep_mask(array_module(x.data), (B, c.heads, T, T), p) if p else None
        u = self.query_key_value(x if c.classic else self.norm1(x))
        x = x + self.drop(self.dense(ops.self_attention(u, mask, keep, heads=c.heads, p=p)[0]))
        return self.norm1(x) if c.classic else x

    def feedforward(self, x: Tensor) -> Tensor:
        y = self.ffn(x) + self.ffn_bias if self.config.classic else self.ffn(self.norm2(x))
        return self.drop(y)

    def forward(self, x: Tensor, mask: Array) -> Tensor:
        x = self.attended(x, mask)
        x = x + self.feedforward(x) if self.config.trees else x
        return self.norm2(x) if self.config.classic else x


class UltraFastBERT(nn.Module):
    """A masked language model. The arguments are the fields of `BertConfig`."""

    def __init__(self, *first: Any, **settings: Any) -> None:
        c = self.config = BertConfig(*first, **settings)
        if c.heads < 1 or c.width % c.heads:
            raise ValueError(f"a width of {c.width} cannot be split among {c.heads} heads")
        nn.init.check_memory(c.layers * 2 * c.width * c.trees * 2 ** min(c.depth, 62))
        self.embedding = nn.Embedding(c.vocab, c.width, c.init_std**2, c.padding)
        if c.classic:
            self.positions = nn.init.normal((c.positions, c.width), c.init_std**2)
        else:
            self.position_scale = nn.init.constant((1,), c.width**-0.5)
        self.embedding_norm = nn.LayerNorm(c.width, c.norm_eps)
        self.drop = nn.Dropout(c.dropout if c.embedding_dropout is None else c.embedding_dropout)
        self.layers = [Block(c) for _ in range(c.layers)]
        if c.fills_masks or not c.classic:
            self.final_norm = nn.LayerNorm(c.width, c.norm_eps)
        if c.fills_masks and c.classic:
            self.transform = nn.Linear(c.width, c.width, variance=c.init_std**2)
            self.output_bias = nn.init.constant((c.vocab,), 0)

    def embed(self, ids: Any) -> Tensor:
        c, x = self.config, self.embedding(ids)
        if x.ndim != 3:
            raise ValueError(f"token ids must be a (batch, time) array, not {x.shape[:-1]}")
        if (T := x.shape[1]) > c.positions and c.classic:
            raise ValueError(f"{T} tokens are more than the model's {c.positions} positions")
        where = self.positions[:T] if c.classic else self.position_scale * sinusoids(T, c.width)
        return self.drop(self.embedding_norm(x + where))

    def states(self, ids: Any, mask: Any = None) -> list[Tensor]:
        """(B, T, width) after each layer. The mask is 0 at padding: by default, at its id."""
        x, padding = self.embed(ids), self.config.padding if mask is None else 0
        mask = to_device(ids if mask is None else mask, x.device) != padding
        early = [x := layer(x, mask) for layer in self.layers][:-1]
        return [*early, x if self.config.classic else self.final_norm(x)]

    def encode(self, ids: Any, mask: Any = None) -> Tensor:
        return self.states(ids, mask)[-1]

    def predict(self, states: Tensor) -> Tensor:
        """Logits (..., vocab) for states from `encode`. The output matrix is the embedding."""
        if not self.config.fills_masks:
            raise ValueError("this model has no layer that predicts words: it can only encode")
        if not self.config.classic:
            return ops.linear(states, self.embedding.weight)
        states = self.final_norm(ops.gelu(self.transform(states)))
        return ops.linear(states, self.embedding.weight, self.output_bias)

    def forward(self, ids: Any, mask: Any = None, at: Array | None = None) -> Tensor:
        """Logits (B, T, vocab), or only the rows of those at the flat positions `at`."""
        x = self.encode(ids, mask)
        return self.predict(x if at is None else ops.embedding(x.reshape(-1, x.shape[2]), at))

    def loss(self, ids: Any, labels: Any, mask: Any = None) -> Tensor:
        """The mean cross-entropy where the label is not UNSCORED. Only those logits are formed."""
        labels = to_device(labels, "cpu")
        if labels.shape != np.shape(to_device(ids, "cpu")) or np.all(labels == UNSCORED):
            raise ValueError("the labels need the shape of the ids, and one position to score")
        scored = np.flatnonzero(labels != UNSCORED)
        return ops.cross_entropy(self(ids, mask, scored), labels.ravel()[scored]).mean()
