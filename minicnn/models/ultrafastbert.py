"""UltraFastBERT (Belcak and Wattenhofer 2023): BERT with trees for its feedforward layers."""

from typing import Any

import numpy as np

from .. import nn, ops
from ..autograd import Tensor
from ..backend import Array, array_module, keep_mask, to_device

UNSCORED = -100  # the label of a position that is not predicted


def sinusoids(length: int, width: int) -> Array:
    """P[t, 2i] = sin(t ω_i) and P[t, 2i + 1] = cos(t ω_i), where ω_i = 10000^(−2i / width)."""
    angles = np.arange(length)[:, None] * 10000 ** (-np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(length, -1)[:, :width]


class Block(nn.Module):
    """Self-attention, then trees. Each reads a normalised copy of x and adds to x."""

    def __init__(
        self,
        width: int,
        heads: int,
        trees: int,
        depth: int,
        dropout: float,
        norm_eps: float,
        variance: float,
    ) -> None:
        self.heads, self.drop = heads, nn.Dropout(dropout)
        self.norm1 = nn.LayerNorm(width, norm_eps)
        self.query_key_value = nn.Linear(width, 3 * width, bias=False, variance=variance)
        self.dense = nn.Linear(width, width, bias=False, variance=variance)
        self.norm2 = nn.LayerNorm(width, norm_eps)
        self.ffn = nn.FastFeedForward(width, depth, trees, variance) if trees else None

    def forward(self, x: Tensor, mask: Array) -> Tensor:
        (B, T), p = mask.shape, self.drop.p * self.training
        keep = keep_mask(array_module(x.data), (B, self.heads, T, T), p) if p else None
        u = self.query_key_value(self.norm1(x))
        attended, _ = ops.self_attention(u, mask, keep, heads=self.heads, p=p)
        x = x + self.drop(self.dense(attended))
        return x + self.drop(self.ffn(self.norm2(x))) if self.ffn else x


class UltraFastBERT(nn.Module):
    """A masked language model. The defaults are the published UltraFastBERT-1x11-long.

    Depth counts levels, so the paper's "1x11" is trees=1, depth=12. Depth 1 gives a dense layer
    of `trees` units, and trees=0 no feedforward layer at all.
    """

    def __init__(
        self,
        vocab: int = 32768,
        width: int = 768,
        layers: int = 16,
        heads: int = 12,
        trees: int = 1,
        depth: int = 12,
        dropout: float = 0.1,
        norm_eps: float = 1e-12,
        init_std: float = 0.02,
    ) -> None:
        if heads < 1 or width % heads:
            raise ValueError(f"a width of {width} cannot be split among {heads} heads")
        nn.init.check_memory(layers * 2 * width * trees * 2 ** min(depth, 62))
        self.embedding = nn.Embedding(vocab, width, init_std**2, padding=0)
        self.position_scale = nn.init.constant((1,), width**-0.5)
        self.embedding_norm, self.drop = nn.LayerNorm(width, norm_eps), nn.Dropout(dropout)
        self.layers = [
            Block(width, heads, trees, depth, dropout, norm_eps, init_std**2) for _ in range(layers)
        ]
        self.final_norm = nn.LayerNorm(width, norm_eps)

    def encode(self, ids: Any, mask: Any = None) -> Tensor:
        """(B, T, width). The mask is 1 at real tokens; without one, padding is attended to."""
        x = self.embedding(ids)
        if x.ndim != 3:
            raise ValueError(f"token ids must be a (batch, time) array, not {x.shape[:-1]}")
        mask = to_device(np.ones(x.shape[:2]) if mask is None else mask, x.device) != 0
        x = self.drop(self.embedding_norm(x + self.position_scale * sinusoids(*x.shape[1:])))
        for layer in self.layers:
            x = layer(x, mask)
        return self.final_norm(x)

    def forward(self, ids: Any, mask: Any = None) -> Tensor:
        """Logits (B, T, vocab). The output matrix is the embedding."""
        return ops.linear(self.encode(ids, mask), self.embedding.weight)

    def loss(self, ids: Any, labels: Any, mask: Any = None) -> Tensor:
        """The mean cross-entropy where the label is not UNSCORED. Only those logits are formed."""
        labels = to_device(labels, "cpu")
        if labels.shape != np.shape(to_device(ids, "cpu")) or np.all(labels == UNSCORED):
            raise ValueError("the labels need the shape of the ids, and one position to score")
        scored = np.flatnonzero(labels != UNSCORED)
        states = ops.embedding(self.encode(ids, mask).reshape(labels.size, -1), scored)
        logits = ops.linear(states, self.embedding.weight)
        return ops.cross_entropy(logits, labels.ravel()[scored]).mean()
