"""What a model, or an ensemble, makes of translations that it is given."""

from collections.abc import Sequence

import numpy as np

from .. import ops
from ..autograd import Tensor, no_grad
from ..backend import Array, to_device
from ..models import ConvS2S
from ..text import PAD, Batch
from .search import mixed

BATCH_TOKENS = 1000


@no_grad()
def log_probabilities(models: Sequence[ConvS2S], batch: Batch) -> Array:
    """ln p(target | source) for each pair."""
    logits = Tensor.wrap(mixed([model(batch.src, batch.prev) for model in models]))
    losses = ops.cross_entropy(logits, batch.tgt, ignore=PAD).numpy()
    return -losses.sum(axis=1, dtype=np.float64)


@no_grad()
def attention(model: ConvS2S, batch: Batch) -> dict[int, Array]:
    """Each attending layer's weights: (pairs, target, source)."""
    _, weights = model.decoder(batch.prev, model.encoder(batch.src))
    return {layer: to_device(a, "cpu") for layer, a in weights.items()}
