"""The ingest actor: it runs the ingest loop on a worker, and answers the supervisor's polls."""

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
from intershot.pipelines.engine.assignment import Assignment, RunMode
from intershot.pipelines.engine.ingest import Ingest, WriteChunks
from intershot.pipelines.engine.raw_write import ingest_file, ingest_stored
from intershot.pipelines.engine.stream_sink import ingest_stream, ingest_without_sender
from intershot.pipelines.engine.telemetry import TOPIC, Telemetry
from intershot.pipelines.streams import open_feed
from intershot.pipelines.streams.feed import Feed, Handshake
from intershot.pipelines.streams.security import StreamKey
from intershot.pipelines.streams.timeout import PeerTimeout, Wait
from intershot.pipelines.system.durable import write_failure
from intershot.pipelines.system.paths import check_visible

# An actor whose client has died must not go on for ever on a shared cluster.
_ABANDONED_S = 60
_MAX_UNREAD_MESSAGES = 1000

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Message:
    """A line for the user, on its way from the actor to the client."""

    text: str
    is_warning: bool


@dataclass(frozen=True)
class ActorStatus:
    """The actor's answer to a poll."""

    progress: Progress | None
    """None until the actor has read the store."""
    handshake: Handshake | None
    n_events: int
    """A count that stops rising when the run has stalled."""
    waiting_for: str
    messages: list[Message | Wait]
    """What the actor has had to say since the last poll."""
    has_ended: bool
    was_abandoned: bool
    error: IntershotError | None


class IngestActor:
    """Does one job at a time, on a thread of its own: `await_handshake` or `start`.

    Its constructor starts nothing, because Dask may build an actor again after a failure.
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
        """Begin to wait for a sender. The feed then stays open, as some cannot be opened twice."""

        def job() -> None:
            self._handshake = self._open_feed(config, key).await_handshake()

        self._start_thread(job, None)

    def start(self, assignment: Assignment) -> None:
        """Begin to fill a store."""
        self._handshake = None
        job = functools.partial(self._fill_store, get_client(), get_worker(), assignment)
        self._start_thread(job, assignment.store)

    async def poll(self, timeout_s: float, is_report_pending: bool = False) -> ActorStatus:
        """Answer when the job ends, or after `timeout_s`.

        It is a coroutine because a worker has one thread for the plain methods of all its actors.
        """
        self._last_poll = time.monotonic()
        if self._ingest is not None:
            self._ingest.is_report_pending = is_report_pending
        if self._thread is not None:
            await asyncio.to_thread(self._thread.join, timeout_s)
        # This is read first, since everything below is final once the thread has ended.
        has_ended = self._thread is None or not self._thread.is_alive()
        ingest = self._ingest
        n_events = ingest.n_events if ingest else 0
        # Waiting for a sender has its own timeout, but must not hide workers that are stuck.
        if self._peer_timeout and not (ingest and ingest.has_tasks):
            n_events += self._peer_timeout.n_checks
        return ActorStatus(
            progress=ingest.progress if ingest else None,
            handshake=self._handshake,
            n_events=n_events,
            waiting_for=ingest.waiting_for if ingest else "the store",
            messages=self._mailbox.take(),
            has_ended=has_ended,
            was_abandoned=self._was_abandoned or self._thread is None,
            error=self._error,
        )

    async def stop(self, timeout_s: float) -> ActorStatus:
        self._is_stopping = True
        status = await self.poll(timeout_s)
        if self._feed is not None and status.has_ended:
            await asyncio.to_thread(self._feed.close)
        return status

    def _fill_store(self, client: Client, worker: Worker, assignment: Assignment) -> None:
        store, staging = assignment.store, assignment.staging
        check_visible(staging, store)
        write_chunks = self._input_for(assignment)
        send = functools.partial(worker.log_event, TOPIC)
        telemetry = Telemetry(store, staging, worker.address, send, self._mailbox)
        self._ingest = Ingest(client, assignment, self._mailbox, telemetry)
        _LOG.debug("The ingest actor on %s is filling %s.", worker.address, store)
        try:
            self._error = self._ingest.run(write_chunks, self._should_stop)
        except InputError as error:  # the store may have changed, so this is no longer a refusal
            raise RunStoppedError(str(error)) from error

    def _input_for(self, assignment: Assignment) -> WriteChunks:
        config = assignment.config
        match assignment.mode:
            case RunMode.FILE:
                return functools.partial(ingest_file, config.source)
            case RunMode.STREAM:
                assert assignment.stream_key is not None
                feed = self._feed or self._open_feed(config, assignment.stream_key)
                return functools.partial(ingest_stream, config, feed)
            case RunMode.FILL:
                return ingest_stored
            case RunMode.CATCH_UP:
                return functools.partial(ingest_without_sender, config)

    def _open_feed(self, config: Config, key: StreamKey) -> Feed:
        def is_cancelled() -> bool:
            return self._should_stop() or bool(self._ingest and self._ingest.ending.is_set())

        self._peer_timeout = PeerTimeout(
            config.stream.timeout, self._mailbox, is_cancelled, on_wait=self._mailbox.put
        )
        self._feed = open_feed(config, key, self._peer_timeout)
        return self._feed

    def _should_stop(self) -> bool:
        self._was_abandoned |= time.monotonic() - self._last_poll > _ABANDONED_S
        return self._is_stopping or self._was_abandoned

    def _start_thread(self, job: Callable[[], None], store: Path | None) -> None:
        self._last_poll = time.monotonic()
        self._thread = threading.Thread(
            target=self._run_job, args=(job, store), name="intershot-ingest", daemon=True
        )
        self._thread.start()

    def _run_job(self, job: Callable[[], None], store: Path | None) -> None:
        """Run the job, and keep any error in a form that can travel to the client."""
        try:
            job()
        except RunCancelledError:
            return
        except IntershotError as error:
            kinds = (InputError, PeerLostError)  # other classes may not survive pickling
            kind = next((kind for kind in kinds if isinstance(error, kind)), RunStoppedError)
            self._error = kind(describe(error))
        except Exception as error:  # noqa: BLE001  (the client raises it)
            if store is not None and isinstance(error, OSError) and error.errno:
                self._error = write_failure(store, error)
            else:
                _LOG.exception("The ingest actor failed")
                self._error = RunStoppedError(f"The ingest actor failed: {describe(error)}.")
                self._mailbox.warn(traceback.format_exc())


class _Mailbox:
    """A listener that keeps its messages until the next poll."""

    def __init__(self) -> None:
        self._messages: deque[Message | Wait] = deque(maxlen=_MAX_UNREAD_MESSAGES)

    def say(self, message: str) -> None:
        self.put(Message(message, is_warning=False))

    def warn(self, message: str) -> None:
        self.put(Message(message, is_warning=True))

    def put(self, message: Message | Wait) -> None:
        self._messages.append(message)

    def take(self) -> list[Message | Wait]:
        return [self._messages.popleft() for _ in range(len(self._messages))]
