"""A small autograd engine with hand-derived backward passes, on NumPy or CuPy."""

import importlib
from typing import TYPE_CHECKING, Any

from . import accel, autograd, backend, checks, models, nn, ops
from .autograd import Tensor, grad, no_grad, op, tensor
from .backend import seed, seeded
from .checks import check_causal, check_padding, gradcheck, hvp, jvp

__version__ = "0.1.0"

if TYPE_CHECKING:
    from . import interop, plots, seq2seq, text
    from .seq2seq import Translator, train
else:

    def __getattr__(name: str) -> Any:
        """The parts that need more than NumPy load on first use."""
        if name in ("bert", "interop", "plots", "seq2seq", "text", "training"):
            return importlib.import_module(f"minicnn.{name}")
        if name in ("Translator", "train"):
            return getattr(importlib.import_module("minicnn.seq2seq"), name)
        raise AttributeError(f"module 'minicnn' has no attribute {name!r}")
