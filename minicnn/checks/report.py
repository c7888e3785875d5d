"""The outcome of a check."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True, repr=False)
class Report:
    """True only if the verdict is "pass". Print it for the reasons."""

    verdict: Verdict
    summary: str
    details: tuple[str, ...] = ()
    culprit: str | None = None  # the name of the op at fault
    error: float = 0.0  # the largest relative difference among those that counted

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return "\n  ".join([f"{self.verdict.upper()}: {self.summary}", *self.details])
