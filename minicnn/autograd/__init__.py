"""Reverse-mode differentiation: tensors, the ops that connect them, and the backward walk."""

from .decorator import Call, OpResult, is_recording, no_grad, op, raw, recording, watch, watchers
from .graph import Backward, Node
from .tensors import Tensor, grad, tensor
