"""The ingest actor: runs the ingest loop on a worker, and answers the client's polls."""

import logging
import threading
import time
import traceback
from collections import deque
from dataclasses import dataclass

from distributed import Client, get_client

from intershot.pipelines.errors import IntershotError, RunStoppedError, describe
from intershot.pipelines.ingest import Assignment, Ingest
from intershot.pipelines.store.durable import write_failure

# An actor whose client has died must not go on for ever on a shared cluster.
_ABANDONED_S = 60
_MAX_UNREAD_WARNINGS = 1000


@dataclass(frozen=True)
class Report:
    n_settled: int | None
    """None until the store has been read."""
    n_lost: int
    n_events: int
    waiting_for: str
    warnings: list[str]
    """Those since the last report."""
    has_ended: bool
    was_abandoned: bool
    error: str | None


class IngestActor:
    """Does nothing until `start`: Dask may build an actor again by itself after a failure."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._ingest: Ingest | None = None
        self._warnings: deque[str] = deque(maxlen=_MAX_UNREAD_WARNINGS)
        self._last_poll = time.monotonic()
        self._is_stopping = self._was_abandoned = False
        self._error: str | None = None

    def start(self, assignment: Assignment) -> None:
        self._last_poll = time.monotonic()
        self._thread = threading.Thread(
            target=self._run, args=(get_client(), assignment), name="intershot-ingest", daemon=True
        )
        self._thread.start()

    def poll(self, patience_s: float) -> Report:
        """Answer when the loop ends, or after `patience_s`."""
        self._last_poll = time.monotonic()
        if self._thread is not None:
            self._thread.join(patience_s)
        # Read first: everything below is final once the thread has ended.
        has_ended = self._thread is None or not self._thread.is_alive()
        return Report(
            n_settled=self._ingest.n_settled if self._ingest else None,
            n_lost=self._ingest.n_lost if self._ingest else 0,
            n_events=self._ingest.n_events if self._ingest else 0,
            waiting_for=self._ingest.waiting_for if self._ingest else "the store",
            warnings=[self._warnings.popleft() for _ in range(len(self._warnings))],
            has_ended=has_ended,
            was_abandoned=self._was_abandoned or self._thread is None,
            error=self._error,
        )

    def stop(self, patience_s: float) -> Report:
        self._is_stopping = True
        return self.poll(patience_s)

    def _should_stop(self) -> bool:
        self._was_abandoned = time.monotonic() - self._last_poll > _ABANDONED_S
        return self._is_stopping or self._was_abandoned

    def _run(self, client: Client, assignment: Assignment) -> None:
        try:
            if not assignment.staging.is_dir():
                raise RunStoppedError(
                    f"The workers cannot see {assignment.store}: put it on a shared disk."
                )
            self._ingest = Ingest(client, assignment, self._warnings.append)
            self._ingest.run(self._should_stop)
        except IntershotError as error:
            self._error = describe(error)
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                self._error = describe(write_failure(assignment.store, error))
            else:
                logging.getLogger(__name__).exception("The ingest actor failed")
                self._error = f"The ingest actor failed: {describe(error)}."
                self._warnings.append(traceback.format_exc())
