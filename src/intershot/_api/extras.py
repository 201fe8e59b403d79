"""What `run` and `watch` write besides a store, if asked: the report and frames."""

import atexit
import ctypes
import hashlib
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

from intershot._api.report_files import (
    has_every_chunk,
    has_same_state,
    read_facts,
    report_paths,
    time_of,
    time_of_last_result,
)
from intershot.pipelines.catalogue.recording import Recorder
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import IntershotError, describe
from intershot.pipelines.core.observer import Listener, Progress
from intershot.pipelines.store.creation import time_of_making
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.summary import Summary, summarise
from intershot.pipelines.system.durable import refusing_unwritable
from intershot.pipelines.system.paths import escape_path

if TYPE_CHECKING:
    from intershot._physics.modes.incremental import IncrementalSearch

# A watch's shots end on threads of their own. Matplotlib is not made for that, and one search at a
# time bounds the memory.
_DRAWING = threading.Lock()
_PREPARED: set[np.dtype[Any]] = set()
_THREAD_NAME = "intershot-report"
_EXIT_S = 10

_LOG = logging.getLogger(__name__)


def prepare_report(sample_types: Sequence[DTypeLike]) -> None:
    """Import the report's modules and load its kernels, so that no report waits for that."""
    with _DRAWING:
        importlib.import_module("intershot._report.page")
        from intershot._physics.search.__main__ import search_once

        for dtype in {np.dtype(it) for it in sample_types} - _PREPARED:
            search_once(np.float32 if dtype == np.float16 else dtype)
            _PREPARED.add(dtype)


def prepare_reports_of_watch(listener: Listener) -> None:
    """Prepare for shots of any usual type. If that fails, each shot's report says why too."""
    with _only_warning(listener, "The reports could not be prepared."):
        prepare_report(["int16", "float32", "float64"])


class Extras:
    """Writes one run's report, as soon as only pairs are left to do, and then its frames.

    With `keeps_report`, an earlier report stays if it is up to date. A user may have redrawn it.
    """

    def __init__(
        self, config: Config, store: Path, listener: Listener, *, keeps_report: bool = False
    ) -> None:
        self._config, self._store, self._listener = config, store, listener
        self._preparing: threading.Thread | None = None
        self._reporting: threading.Thread | None = None
        self._search: IncrementalSearch | None = None
        self._n_chunks_for_search = math.inf
        self._page, self._json = report_paths(store)
        self._keeps_report = keeps_report
        self._earlier_page_ns = time_of(self._page) if keeps_report else 0
        self._has_reported = False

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
        """Write what is left. If the report or the frames fail, for any reason, only warn."""
        for thread in filter(None, [self._preparing, self._reporting]):
            thread.join()
        if self._config.store.report:
            with _only_warning(self._listener, "There is no report."):
                self._finish_report(summary)
        if self._config.frames.time_range is not None:
            with _only_warning(self._listener, "There are no frames."):
                self._write_frames(summary)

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

    def _existing_facts(self) -> dict[str, Any] | None:
        return read_facts(self._store) if self._has_reported or self._keeps_report else None

    def _report_early(self) -> None:
        facts = self._existing_facts()
        if facts is None or not has_every_chunk(facts, summarise(self._store)):
            self._report()

    def _finish_report(self, summary: Summary) -> None:
        if (facts := self._existing_facts()) is None:
            return self._report()
        if not has_same_state(facts, summary):
            if not (summary.complete and has_every_chunk(facts, summary)):
                return self._report()
            from intershot._report import update_state

            update_state(self._json, facts, summary)
        if not self._has_reported:
            self._listener.say(f"Report: {self._page} (kept from before)")
        return None

    def _report(self) -> None:
        from intershot._report import write_report
        from intershot._report.wording import digest

        # `submit-workflow report` writes only the page, and may have been given bad channels.
        keeps_page = self._earlier_page_ns > time_of_last_result(self._store)
        # If this attempt fails half way, nothing outdated must be left to pass for its result.
        for file in [self._json] if keeps_page else [self._json, self._page]:
            with refusing_unwritable(file):
                if file.is_file():
                    file.resolve().unlink()
        with _DRAWING:
            searched = self._search.searched if self._search else None
            page = None if keeps_page else escape_path(self._page)
            facts = write_report(
                escape_path(self._store), page, escape_path(self._json), searched=searched
            )
        self._has_reported = True
        Recorder(self._store, self._listener).enter_report()
        for line in digest(facts).splitlines():
            self._listener.say(line)
        self._listener.say(f"Report: {self._page}{' (kept from before)' if keeps_page else ''}")

    def _write_frames(self, summary: Summary) -> None:
        from intershot._plots.frame_files import find_frames, write_frames

        config = self._config.frames
        made_from = config.model_dump_json(), time_of_making(self._store), summary.chunks
        stamp = hashlib.sha256(repr(made_from).encode()).hexdigest()
        found = find_frames(self._store, config, stamp)
        if found is None:
            with _DRAWING:
                folder, count = write_frames(self._store, config, stamp)
            self._listener.say(f"Frames: {count} in {folder}")
        else:
            self._listener.say(f"Frames: {found[1]} in {found[0]} (kept from before)")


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
def _only_warning(listener: Listener, failure: str) -> Iterator[None]:
    """Keep a failure from ending a watch, and from hiding how the run itself has ended."""
    try:
        yield
    except IntershotError as error:
        listener.warn(f"{failure} {error}")
    except Exception as error:  # noqa: BLE001  (see the docstring)
        _LOG.debug(failure, exc_info=True)
        listener.warn(
            f"{failure} {describe(error).rstrip('.')}. The store is not affected. To try again and "
            "see where this fails, repeat the command with --verbose."
        )
