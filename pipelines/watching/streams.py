"""Receive one shot after another from a stream's address."""

import re
import time
from contextlib import closing, nullcontext

from intershot.pipelines.errors import IntershotError
from intershot.pipelines.live.announcement import Announcement
from intershot.pipelines.live.patience import TIME_LEFT, CalledOffError, PeerLostError
from intershot.pipelines.observer import Observer, Progress
from intershot.pipelines.stream_shot import receive_shot
from intershot.pipelines.streaming.security import StreamKey
from intershot.pipelines.summary import Summary
from intershot.pipelines.supervisor import Supervisor
from intershot.pipelines.watching.day import Day

_PAUSE_S = 1.0
_LONGEST_RETRY_S = 60.0


class StreamWatch:
    def __init__(self, day: Day, location: str, key: StreamKey) -> None:
        self._day, self._location, self._key = day, location, key
        self._trouble = self._last_identity = ""
        self._retry_s, self._next_retry = _PAUSE_S, 0.0
        self._said: set[str] = set()

    def run(self) -> None:
        """Until the day ends. An actor is always waiting, so that a shot finds one."""
        day = self._day
        while not day.ending.is_set():
            observer = _BetweenShots(day.observer.for_shot(self._location), self._said)
            try:
                with closing(Supervisor(day.client, observer, self._key, day.ending)) as supervisor:
                    announcement = supervisor.greet(day.config_for(self._location)).announcement
                    self._trouble = ""
                    if self._is_due(announcement):
                        self._attempt(supervisor, announcement, observer)
                        continue
            except (CalledOffError, PeerLostError):
                continue
            except IntershotError as error:
                if str(error) != self._trouble:
                    observer.warn(f"{error} The watch goes on asking.")
                self._trouble = str(error)
            day.ending.wait(_PAUSE_S)

    @property
    def trouble(self) -> str:
        """Why the address is of no use at the moment, if it is not."""
        return self._trouble

    def _is_due(self, announcement: Announcement) -> bool:
        """A shot that is still offered after its run is tried again, ever less often."""
        if announcement.identity != self._last_identity:
            self._last_identity, self._retry_s = announcement.identity, _PAUSE_S
            return True
        return time.monotonic() >= self._next_retry

    def _attempt(
        self, supervisor: Supervisor, announcement: Announcement, between: "_BetweenShots"
    ) -> None:
        day = self._day
        # The ID comes from a peer, and must not choose the folder.
        name = re.sub(r"[^\w.+-]|^[.-]", "_", announcement.shot_id, flags=re.ASCII)
        observer = between.shot = day.observer.for_shot(name)

        self._said.clear()
        identity = announcement.identity
        with day.reserve(name, lambda _, source: source["identity"] == identity) as store:
            config = day.config_for(self._location, store)

            def run() -> Summary:
                return receive_shot(
                    config, store, lambda _: nullcontext(supervisor), observer, overwrite=False
                )

            day.attempt(str(store), run, observer, "The watch tries it again while it is offered.")
        self._next_retry = time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s, _LONGEST_RETRY_S)


class _BetweenShots:
    """Until there is a shot, says each reason for waiting once, and not all day."""

    def __init__(self, stream: Observer, said: set[str]) -> None:
        self._stream, self._said = stream, said
        self.shot: Observer | None = None

    def say(self, message: str) -> None:
        if self.shot is not None:
            self.shot.say(message)
        elif (reason := message.partition(TIME_LEFT)[0]) not in self._said:
            self._said.add(reason)
            self._stream.say(reason)

    def warn(self, message: str) -> None:
        (self.shot or self._stream).warn(message)

    def progress(self, progress: Progress) -> None:
        (self.shot or self._stream).progress(progress)
