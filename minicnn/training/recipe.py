"""The settings that any model's training has. A task adds its own in a subclass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from .. import nn
from .typed import checked

LOWEST_PLATEAU_RATE = 1e-4  # the ConvS2S paper stops below it


def setting(default: Any, help: str, choices: Any = None, low: float = 0, high: float = 1e9) -> Any:
    return field(default=default, metadata={"help": help, "choices": choices, "range": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """With the data, it decides the outcome of a run. Each field is an option of the command.

    Declare every field with `setting`. One that is added later must default to the old behaviour,
    since stored runs lack it. Redeclare `keep_best` to offer the task's other measures.
    """

    optimizer: str = setting("adam", "nesterov has momentum 0.99", ("adam", "muon", "nesterov"))
    schedule: str = setting("linear", "of the learning rate", ("linear", "plateau"))
    lr: float = setting(2e-3, "peak learning rate")
    warmup: int = setting(300, "updates until the linear schedule peaks")
    total_steps: int = setting(4500, "updates in the whole schedule", low=1)
    accumulate: int = setting(1, "batches whose gradients make one update", low=1, high=1e4)
    clip_norm: float = setting(1.0, "largest norm of the gradient", low=1e-9, high=math.inf)
    weight_decay: float = setting(0.0, "each update shrinks the weights by lr times this")
    matrix_decay: float = setting(0.0, "with muon, further decay of the hidden matrices alone")
    average: int = setting(1, "keep the weights' moving average over about so many updates", low=1)
    valid_every: int = setting(250, "updates between validations; 0 means one epoch")
    keep_best: str = setting("loss", "by this measure", ("loss",))
    seed: int = setting(1, "for the weights, the batches and dropout", high=2**63)

    def __post_init__(self) -> None:
        vars(self).update(checked(type(self), vars(self)))
        for option in fields(self):
            name, value = option.name, getattr(self, option.name)
            choices, (low, high) = option.metadata["choices"], option.metadata["range"]
            if choices and value not in (*choices, option.default):
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
            if isinstance(value, (int, float)) and not low <= value <= high:
                raise ValueError(f"{name} must be from {low:g} to {high:g}, not {value}")

    def make_optimizer(self, model: nn.Module) -> nn.Optimizer:
        options: dict[str, Any] = {
            "lr": self.lr,
            "clip_norm": self.clip_norm,
            "weight_decay": self.weight_decay,
        }
        if self.optimizer == "nesterov":
            return nn.Nesterov(model.parameters(), **options)
        if self.optimizer == "adam":
            return nn.Adam(model.parameters(), betas=(0.9, 0.98), **options)
        hidden = [p for name, p in model.named_parameters() if p.ndim > 1 and self.is_hidden(name)]
        return nn.Muon(model.parameters(), hidden, self.matrix_decay, betas=(0.9, 0.98), **options)

    def is_hidden(self, name: str) -> bool:
        """Whether Muon updates the matrix of this name. Embeddings and outputs are left to Adam."""
        return "embed" not in name

    def rate(self, step: int, validation_losses: Sequence[float]) -> float:
        """The learning rate of update number `step`, counted from 1."""
        if self.schedule == "plateau":
            return self.lr * nn.shrink_on_plateau(validation_losses)
        return self.lr * nn.warmup_then_linear(step, self.warmup, self.total_steps)

    def converged(self, rate: float) -> bool:
        return self.schedule == "plateau" and rate < min(LOWEST_PLATEAU_RATE, self.lr)
