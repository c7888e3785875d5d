"""Differentiable functions. Each op holds its forward pass, its backward pass and the derivation.

In the docstrings, g is the gradient of the loss with respect to the op's output, and dx is its
gradient with respect to x. Sequences are (batch, time, channels), padded on the right.
"""

from ..autograd.primitives import (
    absolute,
    add,
    divide,
    exp,
    log,
    matmul,
    multiply,
    power,
    relu,
    subtract,
    tanh,
)
from .activations import dropout, gelu, glu, log_softmax, sigmoid, softmax
from .attention import conv_attention, self_attention
from .combine import concatenate, residual, scale_gradient, stack, where
from .conv import causal_conv, glu_conv
from .dense import embedding, linear
from .losses import cross_entropy
from .norms import layer_norm, weight_norm
from .tree import fast_feedforward, hard_tree
