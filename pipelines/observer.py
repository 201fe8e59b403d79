"""How a run tells its user what is happening."""

from typing import Protocol


class Observer(Protocol):
    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def progress(self, n_settled: int, n_lost: int, n_chunks: int) -> None:
        """Called several times a second. Lost chunks are missing or have failed for good."""
