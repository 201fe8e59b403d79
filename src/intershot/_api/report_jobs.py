"""The heavy steps of a run's report, and the pool that takes them to a cluster's workers.

A single run calls the steps in its own process, which has nothing else to do. A watch and
`run_many` have many shots at once, and give the steps to a `ReportPool`.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from distributed import Client, KilledWorker, get_worker
from numpy.typing import DTypeLike

from intershot.pipelines.catalogue import Outcome
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import RunCancelledError, RunStoppedError, describe
from intershot.pipelines.engine.supervisor import ACTOR_KEY
from intershot.pipelines.engine.warm_up import COMPILING_TOPIC
from intershot.pipelines.store.reading import Store
from intershot.pipelines.system.paths import check_visible, escape_path

if TYPE_CHECKING:
    from intershot._physics.modes.incremental import IncrementalSearch

Result = TypeVar("Result")

# Matplotlib is not made for several threads, and one search at a time bounds a process's memory.
DRAWING = threading.Lock()
_PREPARED: set[np.dtype[Any]] = set()

_POLL_S = 0.25
# A report gives no sign of progress, and a large shot's may take longer than `cluster.timeout`.
_LONGEST_REPORT_S = 3600.0
# A report goes ahead of the chunks' tasks, which would otherwise keep every thread to themselves.
_PRIORITY = 1000
# An ingest actor gives up the GIL at each of its many system calls, and a drawing thread returns it
# only after the switch interval. Python's usual 5 ms would be lost at every one of them.
_SWITCH_INTERVAL_S = 2e-4
# Two steps that overlapped would leave that interval behind.
_STEPPING = threading.Lock()


def prepare_report(sample_types: Sequence[DTypeLike]) -> None:
    """Import the report's modules and load its kernels, so that no report waits for that."""
    with DRAWING:
        from intershot._physics.search.__main__ import search_once
        from intershot._report import page

        page.prepare()
        for dtype in {np.dtype(it) for it in sample_types} - _PREPARED:
            search_once(np.float32 if dtype == np.float16 else dtype)
            _PREPARED.add(dtype)


def search_ahead(
    store: Path, search: "IncrementalSearch | None"
) -> tuple["IncrementalSearch", int]:
    """Search what a running shot has, and say with how many finished chunks it may have more."""
    prepare_report([Store(store).dtype("signal")])
    from intershot._physics.modes.incremental import IncrementalSearch
    from intershot._reader.view import View
    from intershot._report.findings import open_for_report

    search = search or IncrementalSearch()
    with DRAWING:
        view = View.whole(open_for_report(escape_path(store), mask=True, bad_channels=()))
        return search, search.advance(view)


def draw_report(
    store: Path,
    page: Path | None,
    json: Path,
    search: "IncrementalSearch | None",
    before: Outcome | None,
) -> dict[str, Any]:
    from intershot._report import write_report

    check_visible(store)
    with DRAWING:
        return write_report(
            escape_path(store),
            None if page is None else escape_path(page),
            escape_path(json),
            searched=search.searched if search else None,
            find_before=lambda _: before,
        )


class ReportPool:
    """Runs the steps of many shots' reports on a cluster's workers. Any thread may call it.

    A worker gets one step at a time, so its other thread stays free for chunks and for starting an
    actor. A worker that holds an ingest actor gets one only if they all do.
    """

    def __init__(self, client: Client, config: ClusterConfig, ending: threading.Event) -> None:
        self._client, self._config, self._ending = client, config, ending
        self._busy: set[str] = set()
        self._warm: set[str] = set()
        self._changes = threading.Condition()

    def warm(self, n_workers: int) -> None:
        """Prepare workers for shots of any usual type, until this many or all of them are."""
        types, n_lacking = ["int16", "float32", "float64"], max(0, n_workers - len(self._warm))
        cold = [it for it in self._count_actors() if it not in self._warm][:n_lacking]
        for worker in cold:
            self._call_on(worker, prepare_report, types)

    def call(self, step: Callable[..., Result], *arguments: Any) -> Result:
        """Wait for a worker, and return what the step gives there."""
        with self._worker() as worker:
            return self._call_on(worker, step, *arguments)

    def _call_on(self, worker: str, step: Callable[..., Result], *arguments: Any) -> Result:
        future = self._client.submit(
            _run_step,
            _Step(step, arguments),
            key=f"report-0{time.time_ns():x}{threading.get_ident():x}",
            workers=[worker],
            allow_other_workers=True,  # should that one die
            priority=_PRIORITY,
        )
        limit = max(_LONGEST_REPORT_S, self._config.timeout)
        deadline = time.monotonic() + limit
        try:
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(_POLL_S)
                if self._ending.is_set() and not future.done():
                    raise RunCancelledError
                if time.monotonic() > deadline:
                    raise RunStoppedError(f"No worker had written it after {limit:g} s.")
            result: Result = future.result(self._config.timeout)
        except (CancelledError, KilledWorker) as error:
            raise RunStoppedError(f"Its worker was lost: {describe(error)}.") from error
        finally:
            if self._client.status == "running":
                future.cancel()
        self._warm.add(worker)
        return result

    @contextmanager
    def _worker(self) -> Iterator[str]:
        last_had_workers = time.monotonic()
        with self._changes:
            while True:
                if self._ending.is_set():
                    raise RunCancelledError
                n_actors = self._count_actors()
                fit = [it for it, count in n_actors.items() if count == 0] or n_actors
                if free := [it for it in fit if it not in self._busy]:
                    break
                if n_actors:  # each step that is under way has its own bound
                    last_had_workers = time.monotonic()
                elif time.monotonic() > last_had_workers + self._config.max_queue_wait:
                    raise RunStoppedError(f"There was no worker for {self._config.queue_limit}.")
                self._changes.wait(_POLL_S)
            worker = min(free, key=lambda it: (it not in self._warm, n_actors[it]))
            self._busy.add(worker)
        try:
            yield worker
        finally:
            with self._changes:
                self._busy.remove(worker)
                self._changes.notify_all()

    def _count_actors(self) -> dict[str, int]:
        if self._client.status != "running":
            raise RunStoppedError("The Dask scheduler is gone, or its client was closed.")

        async def ask() -> Any:
            return await self._client.has_what()

        held = self._client.sync(ask, callback_timeout=self._config.timeout)
        return {
            it: sum(str(key).startswith(ACTOR_KEY) for key in keys) for it, keys in held.items()
        }


class _Step:
    """A call that Dask passes on as it is, without looking into its arguments."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments


def _run_step(step: _Step) -> Any:
    from intershot._physics.compiling import compiling_search_on_all_cores

    announce = partial(get_worker().log_event, COMPILING_TOPIC)
    with _STEPPING, compiling_search_on_all_cores(announce):
        usual_interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        try:
            return step.function(*step.arguments)
        finally:
            sys.setswitchinterval(usual_interval)
