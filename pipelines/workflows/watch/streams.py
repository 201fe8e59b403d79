"""Watch a stream's address for one shot after another, and finish those that were left."""

import re
import time
from contextlib import closing

from intershot.pipelines.catalogue import State
from intershot.pipelines.core.errors import (
    InputError,
    IntershotError,
    PeerLostError,
    RunCancelledError,
)
from intershot.pipelines.core.observer import Observer, Progress
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.engine.supervisor import Supervisor
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.summary import Summary
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.security import StreamKey
from intershot.pipelines.streams.stored import recorded_stream
from intershot.pipelines.streams.timeout import Wait
from intershot.pipelines.workflows.run import Run
from intershot.pipelines.workflows.watch.session import WatchSession

_PAUSE_S = 1.0
_LONGEST_RETRY_S = 60.0


class StreamWatch:
    """Receives every shot that is offered at one address."""

    def __init__(self, session: WatchSession, location: str, key: StreamKey) -> None:
        self._session, self._location, self._key = session, location, key
        self.trouble = ""
        """Why the address is of no use at the moment, or "" if it works."""
        self._last_identity = ""
        self._retry_s, self._next_retry = _PAUSE_S, 0.0
        self._said: set[str] = set()

    def run(self) -> None:
        """Receive shots until the watch ends. An actor is always waiting for the next."""
        session = self._session
        config = session.config_for(self._location)
        while not session.ending.is_set():
            observer = _BetweenShots(session.observer.for_shot(self._location), self._said)
            try:
                with closing(session.supervisor(observer, observer.on_wait)) as supervisor:
                    supervisor.connect(MAX_CHUNKS)
                    announcement = supervisor.await_handshake(config, self._key).announcement
                    self.trouble = ""
                    if self._is_due(announcement):
                        self._attempt(supervisor, announcement, observer)
                        continue
            except (RunCancelledError, PeerLostError):
                continue
            except IntershotError as error:
                if str(error) != self.trouble:
                    observer.warn(f"{error} The watch goes on asking.")
                self.trouble = str(error)
            session.ending.wait(_PAUSE_S)

    def _is_due(self, announcement: Announcement) -> bool:
        """Take a new shot at once, and one that is still offered after its run ever less often."""
        if announcement.identity != self._last_identity:
            self._last_identity, self._retry_s = announcement.identity, _PAUSE_S
            return True
        return time.monotonic() >= self._next_retry

    def _attempt(
        self, supervisor: Supervisor, announcement: Announcement, between: "_BetweenShots"
    ) -> None:
        session, identity = self._session, announcement.identity
        # The ID comes from a peer, and must not choose the folder.
        name = re.sub(r"[^\w.+-]|^[.-]", "_", announcement.shot_id, flags=re.ASCII)
        observer = between.shot = session.observer.for_shot(name)
        self._said.clear()
        with session.reserve(
            name, lambda _, it: it["identity"] == identity, self._location
        ) as store:
            config = session.config_for(self._location, store)
            run = Run(RunMode.STREAM, config, stream_key=self._key)
            session.attempt(
                str(store),
                lambda: session.execute(run, supervisor, observer),
                observer,
                "The watch tries it again while it is offered.",
            )
        self._next_retry = time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s, _LONGEST_RETRY_S)


class _BetweenShots:
    """An observer that says each thing only once while there is no shot, and not all day."""

    def __init__(self, stream: Observer, said: set[str]) -> None:
        self._stream, self._said = stream, said
        self.shot: Observer | None = None

    def on_wait(self, wait: Wait) -> None:
        # Between shots a watch waits for ever, so there is no time left to tell of.
        self.say(str(wait if self.shot else Wait(wait.waiting_for)))

    def say(self, message: str) -> None:
        if self.shot is not None:
            self.shot.say(message)
        elif message not in self._said:
            self._said.add(message)
            self._stream.say(message)

    def warn(self, message: str) -> None:
        (self.shot or self._stream).warn(message)

    def progress(self, progress: Progress) -> None:
        (self.shot or self._stream).progress(progress)


def find_unfinished(session: WatchSession) -> list[Store]:
    """List the streamed shots that an earlier watch left unfinished in the output folder."""
    found = []
    for shot in session.catalogue.shots[::-1]:
        try:
            if shot.state is State.UNREADABLE:
                session.observer.warn(shot.reason)
            elif shot.is_from_stream and shot.state is not State.COMPLETE:
                found.append(Store(shot.folder / shot.place))
        except InputError as error:
            session.observer.warn(str(error))
    return found


def catch_up(session: WatchSession, stores: list[Store]) -> None:
    """Analyse what these stores have received, since their senders may never come again."""
    for store in stores:
        if not session.ending.is_set():
            _catch_up_on(session, store)


def _catch_up_on(session: WatchSession, store: Store) -> None:
    observer = session.observer.for_shot(store.path.stem)

    def run() -> Summary:
        with session.hold(store.path):
            config = session.config_for(store.attributes["source"]["path"], store.path)
            config = config.changed("stream", shot_id=recorded_stream(store)[0].shot_id)
            supervisor = session.supervisor(observer)
            return session.execute(Run(RunMode.CATCH_UP, config), supervisor, observer)

    next_step = "The watch fills the gaps if the shot is offered again."
    session.attempt(str(store.path), run, observer, next_step)
