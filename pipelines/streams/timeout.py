"""Wait for a peer, for no longer than `stream.timeout`, and tell the user what is awaited."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from intershot.pipelines.core.errors import PeerLostError, RunCancelledError
from intershot.pipelines.core.observer import Listener

TICK_S = 0.02
"""How often code that waits should look again."""

_FIRST_NOTICE_S = 1.5
_REMINDER_S = 15.0
# Time for which this process was itself frozen is not held against the peer.
_LONGEST_STEP_S = 1.0


@dataclass(frozen=True)
class Wait:
    """A notice that a peer is keeping us waiting."""

    waiting_for: str
    seconds_left: int | None = None

    def __str__(self) -> str:
        if self.seconds_left is None:
            return f"Waiting for {self.waiting_for}"
        return f"Waiting for {self.waiting_for}, for another {self.seconds_left} s at most."


class PeerTimeout:
    """Counts the time since a peer last made progress, and raises once that is too long.

    Its notices go to `on_wait`, or else to the listener.
    """

    def __init__(
        self,
        timeout: float,
        listener: Listener,
        is_cancelled: Callable[[], bool] = lambda: False,
        *,
        on_wait: Callable[[Wait], None] | None = None,
    ) -> None:
        self.timeout, self.listener, self._is_cancelled = timeout, listener, is_cancelled
        self._on_wait = on_wait or (lambda wait: listener.say(str(wait)))
        self.n_checks = 0
        """A count that shows a supervisor that the wait is alive."""
        self._last_notice = ""
        self.renew()

    def renew(self) -> None:
        """Start counting again, because the peer has made progress."""
        self.waited_s, self._last_check = 0.0, time.monotonic()
        self._noticed_at = 0.0

    def check(self, waiting_for: str, at_most_s: float = math.inf) -> None:
        """Raise if the wait is cancelled or has timed out. Call it at least once a second."""
        timeout = min(self.timeout, at_most_s)
        if self._is_cancelled():
            raise RunCancelledError
        now = time.monotonic()
        self.waited_s += min(now - self._last_check, _LONGEST_STEP_S)
        self._last_check = now
        self.n_checks += 1
        if self.waited_s > timeout:
            setting = " (stream.timeout)" if timeout == self.timeout else ""
            raise PeerLostError(
                f"Gave up after {timeout:g} s{setting} of waiting for {waiting_for}."
            )
        pause = _REMINDER_S if waiting_for == self._last_notice else _FIRST_NOTICE_S
        if self.waited_s >= self._noticed_at + pause:
            self._last_notice, self._noticed_at = waiting_for, self.waited_s
            self._on_wait(Wait(waiting_for, math.ceil(timeout - self.waited_s)))

    def sleep(self, waiting_for: str, seconds: float = TICK_S) -> None:
        """Sleep, and check the timeout meanwhile."""
        deadline = time.monotonic() + seconds
        self.check(waiting_for)
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 5 * TICK_S))
            self.check(waiting_for)
