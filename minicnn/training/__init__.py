"""Training for any model: the step, the loop, resuming, and the model folder."""

from . import step
