"""Layers that own parameters, and the optimisers that train them."""

from . import init
from .layers import (
    CausalGLUConv,
    Dropout,
    Embedding,
    FastFeedForward,
    GLUConv,
    LayerNorm,
    Linear,
    NormedLinear,
    Sequential,
)
from .module import Module
from .optimizers import SGD, Adam, Muon, Nesterov, Optimizer
from .routing import Routing, record_routings
from .schedules import shrink_on_plateau, warmup_then_linear
