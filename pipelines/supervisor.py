"""The client's side of a run: keep one ingest actor alive until it has finished."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker

from intershot.pipelines.actor import IngestActor, Report
from intershot.pipelines.config import Config
from intershot.pipelines.errors import RunStoppedError, describe
from intershot.pipelines.ingest import Assignment
from intershot.pipelines.observer import Observer
from intershot.pipelines.store.claim import Claim

_POLL_S = 0.2
_ANSWER_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 5
_MAX_FRUITLESS_ACTORS = 5
# Dask reports a lost actor in any of these ways, depending on the moment.
_LOSSES = (OSError, RuntimeError, KeyError, CancelledError, KilledWorker)


class _ActorLostError(Exception):
    pass


class _StalledError(RunStoppedError):
    pass


def supervise(
    client: Client, config: Config, store: Path, claim: Claim, n_chunks: int, observer: Observer
) -> None:
    """Return when every chunk has had its chance. An actor that is lost is replaced."""
    most_settled = n_fruitless = 0
    while True:
        if client.status != "running":
            raise RunStoppedError(f"The Dask client is {client.status}.")
        # The new staging folder also shuts out the last actor, should it still be alive.
        handle = _ActorHandle(client, Assignment(config, store, claim.new_staging()))
        try:
            with client.as_current():
                for report in handle.reports():
                    for warning in report.warnings:
                        observer.warn(warning)
                    if report.n_settled is not None:
                        observer.progress(report.n_settled, report.n_lost, n_chunks)
                        if report.n_settled > most_settled:
                            most_settled, n_fruitless = report.n_settled, 0
                    if report.has_ended and report.error:
                        claim.check()
                        raise RunStoppedError(report.error)
            return
        except _ActorLostError as loss:
            n_fruitless += 1
            if n_fruitless == _MAX_FRUITLESS_ACTORS:
                raise RunStoppedError(
                    f"The ingest actor was lost {n_fruitless} times with no progress ({loss}). "
                    "Its worker may be running out of memory."
                ) from loss
            observer.warn(f"The ingest actor was lost ({loss}). Another resumes from the store.")
        except (KeyboardInterrupt, _StalledError):
            handle.stop(observer)
            raise
        finally:
            handle.release()


class _ActorHandle:
    """Calls to one actor, each bounded in time and ended early if its worker goes."""

    def __init__(self, client: Client, assignment: Assignment) -> None:
        self._client, self._assignment = client, assignment
        key = f"ingest_actor-{assignment.staging.name}"
        self._future = client.submit(IngestActor, actor=True, key=key, priority=1)
        self._actor: Any = None

    def reports(self) -> Iterator[Report]:
        timeout = self._assignment.config.cluster.timeout
        try:
            self._actor = self._future.result(timeout)
        except TimeoutError:
            raise RunStoppedError(
                f"No worker was free for the ingest actor within {timeout:g} s (cluster.timeout)."
            ) from None
        except _LOSSES as error:
            raise _ActorLostError(describe(error)) from error
        except ImportError as error:
            raise RunStoppedError(f"The workers lack Intershot: {describe(error)}.") from error
        self._call("start", self._assignment)
        n_events = n_idle_polls = 0
        while True:
            report: Report = self._call("poll", _POLL_S)
            if report.has_ended and report.was_abandoned:
                raise _ActorLostError("it had not heard from this process for too long")
            yield report
            if report.has_ended:
                return
            n_idle_polls = n_idle_polls + 1 if report.n_events == n_events else 0
            n_events = report.n_events
            if n_idle_polls * _POLL_S > timeout:
                raise _StalledError(
                    f"Nothing moved for {timeout:g} s (cluster.timeout) while waiting for "
                    f"{report.waiting_for}."
                )

    def stop(self, observer: Observer) -> None:
        """Give the actor a moment to record the chunks that have just finished."""
        if self._actor is not None:
            try:
                self._call("stop", _STOP_TIMEOUT_S, timeout=_STOP_TIMEOUT_S + 1)
            except _ActorLostError as loss:
                observer.warn(f"The last few chunks may be done again on resuming ({loss}).")

    def release(self) -> None:
        self._actor = None
        if self._client.status == "running":
            self._future.cancel()

    def _call(self, method: str, argument: Any, timeout: float = _ANSWER_TIMEOUT_S) -> Any:
        # Waits are counted and not clocked, so that a suspended client does not blame the actor.
        try:
            answer = getattr(self._actor, method)(argument)
            for _ in range(int(timeout)):
                try:
                    return answer.result(timeout=1)
                except TimeoutError:
                    if self._actor._address not in self._client.nthreads(callback_timeout=timeout):
                        raise _ActorLostError("its worker is gone") from None
        except _LOSSES as error:
            raise _ActorLostError(describe(error)) from error
        raise _ActorLostError(f"it did not answer for {timeout:g} s")
