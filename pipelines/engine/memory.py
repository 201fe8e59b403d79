"""Bound the memory of a worker's tasks, whichever shots they belong to."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction


class MemoryBudget:
    """Admits tasks in the order of their arrival, while their shares of the memory fit."""

    def __init__(self) -> None:
        self._used = Fraction(0)
        self._queue: deque[object] = deque()
        self._changes = threading.Condition()

    @contextmanager
    def reserve(self, share: Fraction) -> Iterator[None]:
        """Hold a share of at most 1. If a task hangs, the supervisor's timeout ends the run."""
        ticket = object()
        with self._changes:
            self._queue.append(ticket)
            # Without the order, a shot of small chunks could keep out one of large chunks.
            self._changes.wait_for(lambda: self._queue[0] is ticket and self._used + share <= 1)
            self._queue.popleft()
            self._used += share
            self._changes.notify_all()
        try:
            yield
        finally:
            with self._changes:
                self._used -= share
                self._changes.notify_all()
