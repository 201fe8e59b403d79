"""Waiting for a peer: bounded by `stream.timeout`, and never in silence."""

import math
import time
from collections.abc import Callable

from intershot.pipelines.core.errors import PeerLostError, RunCancelledError
from intershot.pipelines.core.observer import Listener

TICK_S = 0.02
"""How often waiting code looks again."""
TIME_LEFT = ", for another "
_QUIET_S = 1.5
_REMINDER_S = 15.0
# Time for which this process was itself frozen is not held against the peer.
_LONGEST_STEP_S = 1.0


class PeerTimeout:
    def __init__(
        self, timeout: float, listener: Listener, is_cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self.timeout, self.listener, self._is_cancelled = timeout, listener, is_cancelled
        self.n_checks = 0
        """Shows a supervisor that the wait is alive."""
        self._said = ""
        self.renew()

    def renew(self) -> None:
        """Something moved."""
        self.waited_s, self._last_check = 0.0, time.monotonic()
        self._said_at = 0.0

    def check(self, waiting_for: str, at_most_s: float = math.inf) -> None:
        """Call this at least once a second while waiting."""
        timeout = min(self.timeout, at_most_s)
        if self._is_cancelled():
            raise RunCancelledError
        now = time.monotonic()
        self.waited_s += min(now - self._last_check, _LONGEST_STEP_S)
        self._last_check = now
        self.n_checks += 1
        if self.waited_s > timeout:
            setting = " (stream.timeout)" * (timeout == self.timeout)
            raise PeerLostError(
                f"Gave up after {timeout:g} s{setting} of waiting for {waiting_for}."
            )
        pause = _REMINDER_S if waiting_for == self._said else _QUIET_S
        if self.waited_s >= self._said_at + pause:
            self._said, self._said_at = waiting_for, self.waited_s
            left = math.ceil(timeout - self.waited_s)
            self.listener.say(f"Waiting for {waiting_for}{TIME_LEFT}{left} s at most.")

    def sleep(self, waiting_for: str, seconds: float = TICK_S) -> None:
        deadline = time.monotonic() + seconds
        self.check(waiting_for)
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 5 * TICK_S))
            self.check(waiting_for)
