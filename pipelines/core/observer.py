"""How a run tells its user what is happening."""

import logging
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Progress:
    n_done: int
    n_chunks: int | None
    """The number of chunks in all, or None while a stream's length is unknown."""
    n_lost: int = 0
    """The number of chunks that are missing, or have failed for good."""
    n_received: int | None = None
    """The number of a stream's chunks that are durable here, whether analysed or not."""
    n_awaiting_pairs: int = 0
    """The number of chunks that have their per-channel results, and lack only their pairs."""
    only_pairs_are_left: bool = False
    """Whether the input has ended, and everything is durable but the pairs of those chunks."""


class Listener(Protocol):
    """Takes the messages that are meant for the user. Details for debugging go to `logging`."""

    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...


class Observer(Listener, Protocol):
    def progress(self, progress: Progress) -> None:
        """Hear how far the run is. This is called about twice a second."""


class Reporter(Protocol):
    """Writes a shot's report in the client's process, while the store is still being filled."""

    def on_progress(self, progress: Progress) -> None:
        """Hear how far the run is. This must not block."""

    @property
    def is_pending(self) -> bool:
        """Whether the report is yet to be written, so that the pairs should leave it a core."""


def is_verbose() -> bool:
    """Tell whether the user has asked for Intershot's own steps, as `--verbose` does.

    A level that is only inherited does not count: a program that logs everything has not asked for
    a plugin on its workers, or to lose its progress bar.
    """
    return logging.NOTSET < logging.getLogger("intershot").level <= logging.DEBUG
