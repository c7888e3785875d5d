"""What a computation takes from the host, noted so that a GPU can repeat it alone."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol


class Rehearsal(Protocol):
    def upload(self, constant: Any) -> Any:
        """The GPU's lasting copy of a host array."""

    def key(self) -> Any:
        """The place on the GPU that will hold the next random key."""

    def check(self, array: Any, test: Callable[[Any], None]) -> None:
        """Have `test` see the host's copy of this array before each repetition."""


rehearsal: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)
