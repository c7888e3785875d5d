"""Reverse-mode differentiation: tensors, the ops that connect them, and the backward walk."""

from . import primitives
from .graph import Backward, Node
from .recording import Call, Forward, OpResult, is_recording, no_grad, op, raw, watch
from .tensors import Tensor, grad, tensor
