"""The ingest actor: runs the ingest loop on a worker, and answers the client's polls."""

import asyncio
import functools
import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from distributed import Client, Worker, get_client, get_worker

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import (
    InputError,
    IntershotError,
    PeerLostError,
    RunCancelledError,
    RunStoppedError,
    describe,
)
from intershot.pipelines.core.observer import Progress
from intershot.pipelines.engine.ingest import Assignment, Ingest
from intershot.pipelines.engine.raw_write import LandAll, land_recording, land_stored
from intershot.pipelines.engine.stream_sink import land_feed, land_nothing
from intershot.pipelines.engine.telemetry import TOPIC
from intershot.pipelines.streams import is_live, open_feed
from intershot.pipelines.streams.feed import Feed, Handshake
from intershot.pipelines.streams.security import StreamKey
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.system.durable import write_failure
from intershot.pipelines.system.paths import check_visible

# An actor whose client has died must not go on for ever on a shared cluster.
_ABANDONED_S = 60
_MAX_UNREAD_MESSAGES = 1000


@dataclass(frozen=True)
class Report:
    progress: Progress | None
    """None until the store has been read."""
    handshake: Handshake | None
    n_events: int
    waiting_for: str
    messages: list[tuple[bool, str]]
    """Those since the last report, each with whether it is a warning."""
    has_ended: bool
    was_abandoned: bool
    error: IntershotError | None


class _Mailbox:
    def __init__(self) -> None:
        self._messages: deque[tuple[bool, str]] = deque(maxlen=_MAX_UNREAD_MESSAGES)

    def say(self, message: str) -> None:
        self._messages.append((False, message))

    def warn(self, message: str) -> None:
        self._messages.append((True, message))

    def take(self) -> list[tuple[bool, str]]:
        return [self._messages.popleft() for _ in range(len(self._messages))]


class IngestActor:
    """Does nothing until it is told to: Dask may build an actor again by itself after a failure.

    It has one job at a time. For a stream, `await_handshake` may come before `start`.
    """

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._ingest: Ingest | None = None
        self._feed: Feed | None = None
        self._peer_timeout: PeerTimeout | None = None
        self._handshake: Handshake | None = None
        self._mailbox = _Mailbox()
        self._last_poll = time.monotonic()
        self._is_stopping = self._was_abandoned = False
        self._error: IntershotError | None = None

    def await_handshake(self, config: Config, key: StreamKey) -> None:
        """The feed stays open afterwards, since not every stream can be opened twice."""

        def await_handshake() -> None:
            self._handshake = self._open_feed(config, key).await_handshake()

        self._begin(await_handshake, None)

    def start(self, assignment: Assignment, key: StreamKey | None) -> None:
        self._handshake = None
        job = functools.partial(self._fill, get_client(), get_worker(), assignment, key)
        self._begin(job, assignment.store)

    async def poll(self, timeout_s: float) -> Report:
        """Answer when the job ends, or after `timeout_s`.

        A coroutine, since a worker has one thread for the plain methods of all its actors.
        """
        self._last_poll = time.monotonic()
        if self._thread is not None:
            await asyncio.to_thread(self._thread.join, timeout_s)
        # Read first: everything below is final once the thread has ended.
        has_ended = self._thread is None or not self._thread.is_alive()
        ingest = self._ingest
        n_events = ingest.n_events if ingest else 0
        # Waiting for a sender has its own bound, and must not hide workers that are stuck.
        if self._peer_timeout and not (ingest and ingest.has_tasks):
            n_events += self._peer_timeout.n_checks
        return Report(
            progress=ingest.progress if ingest else None,
            handshake=self._handshake,
            n_events=n_events,
            waiting_for=ingest.waiting_for if ingest else "the store",
            messages=self._mailbox.take(),
            has_ended=has_ended,
            was_abandoned=self._was_abandoned or self._thread is None,
            error=self._error,
        )

    async def stop(self, timeout_s: float) -> Report:
        self._is_stopping = True
        report = await self.poll(timeout_s)
        if self._feed is not None and report.has_ended:
            await asyncio.to_thread(self._feed.close)
        return report

    def _should_stop(self) -> bool:
        self._was_abandoned |= time.monotonic() - self._last_poll > _ABANDONED_S
        return self._is_stopping or self._was_abandoned

    def _open_feed(self, config: Config, key: StreamKey) -> Feed:
        def is_cancelled() -> bool:
            return self._should_stop() or bool(self._ingest and self._ingest.ending.is_set())

        self._peer_timeout = PeerTimeout(config.stream.timeout, self._mailbox, is_cancelled)
        self._feed = open_feed(config, key, self._peer_timeout)
        return self._feed

    def _fill(
        self, client: Client, worker: Worker, assignment: Assignment, key: StreamKey | None
    ) -> None:
        check_visible(assignment.staging, assignment.store)
        config = assignment.config
        land: LandAll = functools.partial(land_recording, config.source)
        if key is not None:
            land = functools.partial(land_feed, config, self._feed or self._open_feed(config, key))
        elif config.source.path is None:
            land = land_stored
        elif is_live(config.source.path):
            land = functools.partial(land_nothing, config)
        publish = functools.partial(worker.log_event, TOPIC)
        self._ingest = Ingest(client, assignment, self._mailbox, publish, worker.address)
        try:
            self._error = self._ingest.run(land, self._should_stop)
        except InputError as error:  # too late to be a refusal
            raise RunStoppedError(str(error)) from error

    def _begin(self, job: Callable[[], None], store: Path | None) -> None:
        self._last_poll = time.monotonic()
        self._thread = threading.Thread(
            target=self._run, args=(job, store), name="intershot-ingest", daemon=True
        )
        self._thread.start()

    def _run(self, job: Callable[[], None], store: Path | None) -> None:
        try:
            job()
        except RunCancelledError:
            return
        except IntershotError as error:
            kinds = (InputError, PeerLostError)  # others may not survive pickling
            kind = next((kind for kind in kinds if isinstance(error, kind)), RunStoppedError)
            self._error = kind(describe(error))
        except Exception as error:
            if store is not None and isinstance(error, OSError) and error.errno:
                self._error = write_failure(store, error)
            else:
                logging.getLogger(__name__).exception("The ingest actor failed")
                self._error = RunStoppedError(f"The ingest actor failed: {describe(error)}.")
                self._mailbox.warn(traceback.format_exc())
