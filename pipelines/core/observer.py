"""How a run tells its user what is happening."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Progress:
    n_done: int
    n_chunks: int | None
    """None while a stream's length is unknown."""
    n_lost: int = 0
    """Missing, or failed for good."""
    n_received: int | None = None
    """For a stream: the chunks that are durable here, done or not."""


class Listener(Protocol):
    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...


class Observer(Listener, Protocol):
    def progress(self, progress: Progress) -> None:
        """Called several times a second."""
