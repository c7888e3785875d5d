"""Reverse-mode differentiation: tensors, the ops that connect them, and the backward walk."""

from . import primitives
from .decorator import Call, Forward, OpResult, is_recording, no_grad, op, raw, recording, watch
from .graph import Backward, Node
from .tensors import Tensor, grad, tensor
