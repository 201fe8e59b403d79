"""What `run` and `watch` write besides a store, if asked: the report and frames."""

import atexit
import ctypes
import importlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener, Progress
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.summary import Summary
from intershot.pipelines.system.paths import escape_path, store_name

if TYPE_CHECKING:
    from intershot._physics.modes.incremental import IncrementalSearch

# A watch's shots end on threads of their own. Matplotlib is not made for that, and one search at a
# time bounds the memory.
_DRAWING = threading.Lock()
_PREPARED: set[np.dtype[Any]] = set()
_THREAD_NAME = "intershot-report"
_EXIT_S = 10

_LOG = logging.getLogger(__name__)


def report_paths(store: Path) -> tuple[Path, Path]:
    """Name the report's page and its JSON, which lie beside the store."""
    name = store_name(store)
    return store.with_name(f"{name}.report.html"), store.with_name(f"{name}.report.json")


def prepare_report(sample_types: Sequence[DTypeLike]) -> None:
    """Import the report's modules and load its kernels, so that no report waits for that."""
    with _DRAWING:
        importlib.import_module("intershot._report.page")
        from intershot._physics.search.__main__ import search_once

        for dtype in {np.dtype(it) for it in sample_types} - _PREPARED:
            search_once(np.float32 if dtype == np.float16 else dtype)
            _PREPARED.add(dtype)


class Extras:
    """Writes one run's report, as soon as only pairs are left to do, and then its frames."""

    def __init__(self, config: Config, store: Path, listener: Listener) -> None:
        self._config, self._store, self._listener = config, store, listener
        self._preparing: threading.Thread | None = None
        self._reporting: threading.Thread | None = None
        self._search: IncrementalSearch | None = None
        self._n_chunks_for_search = math.inf
        self._early_facts: dict[str, Any] | None = None

    def on_progress(self, progress: Progress) -> None:
        """Use the run's time to prepare the report, and to write it. This does not block."""
        if not self._config.store.report:
            return
        if self._preparing is None:
            self._preparing = _in_background(self._prepare)
        if self._reporting is not None:
            return
        if progress.only_pairs_are_left:
            self._reporting = _in_background(self._report_early)
        elif progress.n_done + progress.n_awaiting_pairs >= self._n_chunks_for_search:
            self._n_chunks_for_search = math.inf
            self._preparing = _in_background(self._search_ahead)

    @property
    def is_pending(self) -> bool:
        return self._config.store.report and (self._reporting is None or self._reporting.is_alive())

    def finish(self, summary: Summary) -> None:
        """Write what is left. If the report or the frames are refused, only warn."""
        for thread in filter(None, [self._preparing, self._reporting]):
            thread.join()
        if self._config.store.report:
            from intershot._report import update_state
            from intershot._report.findings import covers_whole_shot

            with _drawing(self._listener, "There is no report."):
                facts = self._early_facts
                if facts and covers_whole_shot(facts) and summary.complete:
                    update_state(report_paths(self._store)[1], facts, summary)
                else:
                    self._report()
        if self._config.frames.time_range is not None:
            from intershot._plots.frame_files import write_frames

            with _drawing(self._listener, "There are no frames."):
                folder, count = write_frames(self._store, self._config.frames)
                self._listener.say(f"Frames: {count} in {folder}")

    def _prepare(self) -> None:
        prepare_report([Store(self._store).dtype("signal")])
        from intershot._physics.modes.incremental import IncrementalSearch

        self._search, self._n_chunks_for_search = IncrementalSearch(), 1

    def _search_ahead(self) -> None:
        from intershot._reader.view import View
        from intershot._report.findings import open_for_report

        assert self._search is not None
        with _DRAWING:
            view = View.whole(open_for_report(escape_path(self._store), mask=True, bad_channels=()))
            self._n_chunks_for_search = self._search.advance(view)

    def _report_early(self) -> None:
        with _DRAWING:
            self._early_facts = self._report()

    def _report(self) -> dict[str, Any]:
        from intershot._report import write_report
        from intershot._report.wording import digest

        page, json = report_paths(self._store)
        searched = self._search.searched if self._search else None
        facts = write_report(
            escape_path(self._store), escape_path(page), escape_path(json), searched=searched
        )
        for line in digest(facts).splitlines():
            self._listener.say(line)
        self._listener.say(f"Report: {page}")
        return facts


def _in_background(job: Callable[[], None]) -> threading.Thread:
    """Start a job that only saves time. The report at the run's end meets any error again."""

    def run() -> None:
        try:
            job()
        except Exception:  # noqa: BLE001  (see the docstring)
            _LOG.debug("The report is left to the end of the run.", exc_info=True)

    # A daemon does not hold up Ctrl-C, and the report's files appear whole or not at all.
    thread = threading.Thread(target=run, name=_THREAD_NAME, daemon=True)
    thread.start()
    return thread


@atexit.register
def _interrupt_background_jobs() -> None:
    """End the jobs of an interrupted run. One that is inside SciPy's C++ would abort the exit."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and thread.ident is not None:
            ident, interrupt = ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, interrupt)
            thread.join(_EXIT_S)


@contextmanager
def _drawing(listener: Listener, failure: str) -> Iterator[None]:
    try:
        with _DRAWING:
            yield
    except InputError as error:
        listener.warn(f"{failure} {error}")
