"""The gradient laboratory: checks of backward passes and of masks, and forward mode."""

from .forward import hvp, jvp
from .gradients import assert_gradients, gradcheck, jacobian, step_size_sweep
from .masks import check_causal, check_padding
from .nonfinite import detect_nonfinite
from .report import Report
