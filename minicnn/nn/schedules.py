"""Learning-rate schedules, as factors on the peak rate. They keep no state, so runs can resume."""

from collections.abc import Sequence

FLOOR = 0.01


def warmup_then_linear(step: int, warmup: int, total: int) -> float:
    """Rise to 1 over `warmup` updates, then fall to FLOOR at update `total` and stay there."""
    if step < warmup:
        return step / warmup
    return max(FLOOR, (total - step) / max(total - warmup, 1))


def shrink_on_plateau(validation_losses: Sequence[float]) -> float:
    """The ConvS2S paper's: 1 while the loss falls, and from then on a tenth per validation."""
    for i in range(1, len(validation_losses)):
        if validation_losses[i] >= validation_losses[i - 1]:
            return 0.1 ** (len(validation_losses) - i)
    return 1.0
