"""Differentiable functions. Each op holds its forward pass, its backward pass and the derivation.

In the docstrings, g is the gradient of the loss with respect to the op's output, and dx is its
gradient with respect to x. Sequences are (batch, time, channels), padded on the right.
"""

from . import methods
from .activations import dropout, gelu, glu, log_softmax, logsumexp, sigmoid, softmax
from .arithmetic import add, divide, matmul, multiply, power, subtract
from .attention import conv_attention, self_attention
from .combine import clip, maximum, minimum, residual, scale_gradient, where
from .conv import causal_conv, glu_conv
from .dense import embedding, linear
from .einstein import einsum
from .elementary import absolute, cos, exp, log, relu, sin, sqrt, tanh
from .losses import cross_entropy
from .norms import layer_norm, weight_norm
from .reductions import cumsum, max, mean, min, sum, var
from .shapes import concatenate, pad, split, stack
from .tree import fast_feedforward, hard_tree
