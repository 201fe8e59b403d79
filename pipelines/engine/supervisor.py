"""The client's side of a run: keep one ingest actor alive until it has finished."""

import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker
from distributed.client import _current_client

from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import RunCancelledError, RunStoppedError, describe
from intershot.pipelines.core.observer import Observer
from intershot.pipelines.engine.actor import IngestActor, Report
from intershot.pipelines.engine.ingest import Assignment
from intershot.pipelines.store.lease import Lease
from intershot.pipelines.streams.feed import Handshake
from intershot.pipelines.streams.security import StreamKey

Connect = Callable[[int], AbstractContextManager[Client]]
"""Gives a client, for a run with at most this many chunks to do."""
Supervise = Callable[[int], AbstractContextManager["Supervisor"]]

_POLL_S = 0.2
_ACTOR_POLL_S = 1.0
_ANSWER_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 5
_MAX_FRUITLESS_ACTORS = 5
# Dask reports a lost actor in any of these ways, depending on the moment.
_LOSSES = (OSError, RuntimeError, KeyError, CancelledError, KilledWorker)


def has_workers(client: Client, timeout: float) -> bool:
    _check_connected(client)
    try:
        return bool(client.nthreads(callback_timeout=timeout))
    except OSError as error:
        raise RunStoppedError(f"The Dask scheduler is gone: {describe(error)}.") from error


def _check_connected(client: Client) -> None:
    if client.status != "running":
        raise RunStoppedError("The Dask scheduler is gone, or its client was closed.")


@contextmanager
def _as_current(client: Client) -> Iterator[None]:
    """An actor finds its client this way. `Client.as_current` would change Dask's configuration
    for every thread, and for good if two use it at once.
    """
    token = _current_client.set(client)
    try:
        yield
    finally:
        _current_client.reset(token)


class _ActorLostError(Exception):
    pass


class Supervisor:
    """`key` is given for a stream. Close it, so that the actor stops."""

    def __init__(
        self,
        client: Client,
        observer: Observer,
        key: StreamKey | None = None,
        ending: threading.Event | None = None,
    ) -> None:
        self._client, self._observer, self._key = client, observer, key
        self._ending = ending or threading.Event()
        self._handshake: Handshake | None = None
        self._handle: _ActorHandle | None = None

    def await_handshake(self, config: Config) -> Handshake:
        """Wait for a stream's sender to announce its shot, unless it already has."""
        if self._handshake is None:
            report = self._see_through(config, "await_handshake", lambda: config)
            if report.error:
                raise report.error
            assert report.handshake is not None
            self._handshake = report.handshake
        return self._handshake

    def fill(self, config: Config, store: Path, lease: Lease) -> None:
        """Return when every chunk has had its chance."""
        # The new staging folder also shuts out the last actor, should it still be alive.
        report = self._see_through(
            config, "start", lambda: Assignment(config, store, lease.new_staging())
        )
        if report.error:
            lease.check()
            raise report.error

    def close(self) -> None:
        if self._handle is not None:
            self._handle.stop(self._observer)
            self._drop_actor()

    def _see_through(self, config: Config, job: str, make_argument: Callable[[], Any]) -> Report:
        """The report with which a job ends. An actor that is lost is replaced."""
        furthest = n_fruitless = 0
        while True:
            _check_connected(self._client)
            self._handle = self._handle or _ActorHandle(self._client, config.cluster, self._ending)
            try:
                with _as_current(self._client):
                    for report in self._handle.reports(job, make_argument(), self._key):
                        if (reached := self._show(report)) > furthest:
                            furthest, n_fruitless = reached, 0
                return report
            except _ActorLostError as loss:
                self._drop_actor()
                n_fruitless += 1
                if n_fruitless == _MAX_FRUITLESS_ACTORS:
                    raise RunStoppedError(
                        f"The ingest actor was lost {n_fruitless} times with no progress ({loss}). "
                        "Its worker may be running out of memory."
                    ) from loss
                self._observer.warn(
                    f"The ingest actor was lost ({loss}). Another resumes from the store."
                )

    def _show(self, report: Report) -> int:
        """Also gives a count that rises with any progress."""
        for is_warning, message in report.messages:
            (self._observer.warn if is_warning else self._observer.say)(message)
        if report.progress is None:
            return 0
        self._observer.progress(report.progress)
        return report.progress.n_done + (report.progress.n_received or 0)

    def _drop_actor(self) -> None:
        if self._handle is not None:
            self._handle.release()
            self._handle = None


class _ActorHandle:
    """Calls to one actor, each bounded in time and ended early if its worker goes."""

    def __init__(self, client: Client, config: ClusterConfig, ending: threading.Event) -> None:
        self._client, self._config, self._ending = client, config, ending
        key = f"ingest_actor-0{secrets.token_hex(6)}"  # Dask's name for it stops at a digit
        self._future = client.submit(IngestActor, actor=True, key=key, priority=1)
        self._actor: Any = None

    def reports(self, job: str, *arguments: Any) -> Iterator[Report]:
        timeout = self._config.timeout
        try:
            self._actor = self._await_actor()
        except _LOSSES as error:
            raise _ActorLostError(describe(error)) from error
        except ImportError as error:
            raise RunStoppedError(f"The workers lack Intershot: {describe(error)}.") from error
        self._call(job, *arguments)
        n_events = n_idle_polls = 0
        while True:
            report: Report = self._call("poll", _POLL_S)
            if report.has_ended and report.was_abandoned:
                raise _ActorLostError("it had not heard from this process for too long")
            yield report
            if report.has_ended:
                return
            if self._ending.is_set():
                raise RunCancelledError
            n_idle_polls = n_idle_polls + 1 if report.n_events == n_events else 0
            n_events = report.n_events
            if n_idle_polls * _POLL_S > timeout:
                raise RunStoppedError(
                    f"Nothing moved for {timeout:g} s (cluster.timeout) while waiting for "
                    f"{report.waiting_for}."
                )

    def stop(self, observer: Observer) -> None:
        """Give the actor a moment to record the chunks that have just finished."""
        if self._actor is not None and self._client.status == "running":
            try:
                with _as_current(self._client):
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
                    if self._actor._address not in self._client.nthreads(callback_timeout=timeout):
                        raise _ActorLostError("its worker is gone") from None
        except _LOSSES as error:
            raise _ActorLostError(describe(error)) from error
        raise _ActorLostError(f"it did not answer for {timeout:g} s")
