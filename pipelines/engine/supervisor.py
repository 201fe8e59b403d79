"""The client's side of a run: keep one ingest actor alive until it has finished its job."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker

from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import RunCancelledError, RunStoppedError, describe
from intershot.pipelines.core.observer import Observer, Progress, Reporter
from intershot.pipelines.engine.actor import ActorStatus, IngestActor
from intershot.pipelines.engine.assignment import Assignment, RunMode
from intershot.pipelines.store.lease import Lease
from intershot.pipelines.streams.feed import Handshake
from intershot.pipelines.streams.security import StreamKey
from intershot.pipelines.streams.timeout import Wait
from intershot.pipelines.system.dask_internals import actor_address, as_current_client

Connect = Callable[[int], AbstractContextManager[Client]]
"""Gives a Dask client, for a run that has at most this many chunks to do."""

ACTOR_KEY = "ingest_actor"
"""The key of each ingest actor in Dask begins with this."""

_POLL_S = 0.4
_ACTOR_POLL_S = 1.0
_ANSWER_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 5
_MAX_LOSSES_WITHOUT_PROGRESS = 5
# Dask reports a lost actor in any of these ways, depending on the moment.
_LOSSES = (OSError, RuntimeError, KeyError, CancelledError, KilledWorker)

_LOG = logging.getLogger(__name__)


class Supervisor:
    """Starts an ingest actor, polls it, and replaces it if it is lost.

    Setting `ending` from another thread stops its job with a RunCancelledError. `on_wait` hears of
    the actor's waits for a sender, which otherwise go to the observer.
    """

    def __init__(
        self,
        connect: Connect,
        observer: Observer,
        *,
        ending: threading.Event | None = None,
        on_wait: Callable[[Wait], None] | None = None,
    ) -> None:
        self._connect, self._observer = connect, observer
        self._ending = ending or threading.Event()
        self._on_wait = on_wait or (lambda wait: observer.say(str(wait)))
        self._connection = ExitStack()
        self._client: Client | None = None
        self._handle: _ActorHandle | None = None
        self._handshake: Handshake | None = None

    def connect(self, n_chunks: int) -> None:
        """Get a cluster for at most this many chunks, unless there is one already."""
        if self._client is None:
            self._client = self._connection.enter_context(self._connect(n_chunks))

    def await_handshake(self, config: Config, key: StreamKey) -> Handshake:
        """Wait for a stream's sender to announce its shot, unless it already has."""
        if self._handshake is None:
            status = self._run_job(config, "await_handshake", lambda: (config, key))
            if status.error:
                raise status.error
            assert status.handshake is not None
            self._handshake = status.handshake
        return self._handshake

    def fill_store(
        self,
        mode: RunMode,
        config: Config,
        store: Path,
        lease: Lease,
        key: StreamKey | None,
        reporter: Reporter | None,
    ) -> None:
        """Have an actor work on the store, and return when every chunk has been tried."""

        def arguments() -> tuple[Assignment]:
            # A new staging folder also shuts out the last actor, should it still be alive.
            return (Assignment(mode, config, store, lease.new_staging(), key),)

        if error := self._run_job(config, "start", arguments, reporter).error:
            lease.check()
            raise error

    def close(self) -> None:
        """Stop the actor, and then let go of the cluster."""
        with self._connection:
            if self._handle is not None:
                self._handle.stop(self._observer)
                self._drop_actor()

    def _run_job(
        self,
        config: Config,
        job: str,
        arguments: Callable[[], tuple[Any, ...]],
        reporter: Reporter | None = None,
    ) -> ActorStatus:
        """Call a method of the actor, and poll until that job ends. A lost actor is replaced."""
        client = self._client
        assert client is not None
        furthest = n_losses = 0
        while True:
            _check_connected(client)
            self._handle = self._handle or _ActorHandle(client, config.cluster, self._ending)
            try:
                with as_current_client(client):
                    for status in self._handle.run(job, arguments(), reporter):
                        self._show(status)
                        if (reached := _steps_taken(status.progress)) > furthest:
                            furthest, n_losses = reached, 0
                return status
            except _ActorLostError as loss:
                self._drop_actor()
                n_losses += 1
                if n_losses == _MAX_LOSSES_WITHOUT_PROGRESS:
                    raise RunStoppedError(
                        f"The ingest actor was lost {n_losses} times with no progress ({loss}). "
                        "Its worker may be running out of memory."
                    ) from loss
                self._observer.warn(
                    f"The ingest actor was lost ({loss}). Another resumes from the store."
                )

    def _show(self, status: ActorStatus) -> None:
        for message in status.messages:
            if isinstance(message, Wait):
                self._on_wait(message)
            elif message.is_warning:
                self._observer.warn(message.text)
            else:
                self._observer.say(message.text)
        if status.progress is not None:
            self._observer.progress(status.progress)

    def _drop_actor(self) -> None:
        if self._handle is not None:
            self._handle.release()
            self._handle = None


def has_workers(client: Client, timeout: float) -> bool:
    _check_connected(client)
    try:
        return bool(client.nthreads(callback_timeout=timeout))
    except OSError as error:
        raise RunStoppedError(f"The Dask scheduler is gone: {describe(error)}.") from error


def _check_connected(client: Client) -> None:
    if client.status != "running":
        raise RunStoppedError("The Dask scheduler is gone, or its client was closed.")


def _steps_taken(progress: Progress | None) -> int:
    if progress is None:
        return 0
    return 2 * progress.n_done + progress.n_awaiting_pairs + (progress.n_received or 0)


class _ActorLostError(Exception):
    pass


class _ActorHandle:
    """Makes the calls to one actor. Each has a timeout, and ends early if the worker goes."""

    def __init__(self, client: Client, config: ClusterConfig, ending: threading.Event) -> None:
        self._client, self._config, self._ending = client, config, ending
        key = f"{ACTOR_KEY}-0{secrets.token_hex(6)}"  # the dashboard cuts a name at a digit
        self._future = client.submit(IngestActor, actor=True, key=key, priority=1)
        self._actor: Any = None

    def run(
        self, job: str, arguments: tuple[Any, ...], reporter: Reporter | None
    ) -> Iterator[ActorStatus]:
        """Start a job, and yield the actor's status after each poll until the job ends."""
        timeout = self._config.timeout
        try:
            self._actor = self._await_actor()
        except _LOSSES as error:
            raise _ActorLostError(describe(error)) from error
        except ImportError as error:
            raise RunStoppedError(f"The workers lack Intershot: {describe(error)}.") from error
        _LOG.debug("Calling %s on the ingest actor %s.", job, self._future.key)
        self._call(job, *arguments)
        n_events = n_idle_polls = 0
        while True:
            is_report_pending = reporter is not None and reporter.is_pending
            status: ActorStatus = self._call("poll", _POLL_S, is_report_pending)
            if status.has_ended and status.was_abandoned:
                raise _ActorLostError("it had not heard from this process for too long")
            if reporter is not None and status.progress is not None:
                reporter.on_progress(status.progress)
            yield status
            if status.has_ended:
                return
            if self._ending.is_set():
                raise RunCancelledError
            n_idle_polls = n_idle_polls + 1 if status.n_events == n_events else 0
            n_events = status.n_events
            if n_idle_polls * _POLL_S > timeout:
                raise RunStoppedError(
                    f"Nothing moved for {timeout:g} s (cluster.timeout) while waiting for "
                    f"{status.waiting_for}."
                )

    def stop(self, observer: Observer) -> None:
        """Give the actor a moment to record the chunks that have just finished."""
        if self._actor is not None and self._client.status == "running":
            try:
                with as_current_client(self._client):
                    self._call("stop", _STOP_TIMEOUT_S, timeout=_STOP_TIMEOUT_S + 1)
            except _ActorLostError as loss:
                observer.warn(f"The last few chunks may be done again on resuming ({loss}).")

    def release(self) -> None:
        self._actor = None
        if self._client.status == "running":
            self._future.cancel()

    def _await_actor(self) -> Any:
        config, busy_s, absent_s = self._config, 0.0, 0.0
        while busy_s < config.timeout and absent_s < config.max_queue_wait:
            with suppress(TimeoutError):
                return self._future.result(_ACTOR_POLL_S)
            if self._ending.is_set():
                raise RunCancelledError
            if has_workers(self._client, config.timeout):
                busy_s += _ACTOR_POLL_S
            else:
                absent_s += _ACTOR_POLL_S
        is_busy = busy_s >= config.timeout
        limit = f"{config.timeout:g} s (cluster.timeout)" if is_busy else config.queue_limit
        raise RunStoppedError(f"No worker was free for the ingest actor within {limit}.")

    def _call(self, method: str, *arguments: Any, timeout: float = _ANSWER_TIMEOUT_S) -> Any:
        # Waits are counted and not clocked, so that a suspended client does not blame the actor.
        try:
            answer = getattr(self._actor, method)(*arguments)
            for _ in range(int(timeout)):
                try:
                    return answer.result(timeout=1)
                except TimeoutError:
                    workers = self._client.nthreads(callback_timeout=timeout)
                    if actor_address(self._actor) not in workers:
                        raise _ActorLostError("its worker is gone") from None
        except _LOSSES as error:
            raise _ActorLostError(describe(error)) from error
        raise _ActorLostError(f"it did not answer for {timeout:g} s")
