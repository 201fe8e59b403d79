"""What `run` and `watch` write besides a store, if asked: the report and frames."""

import atexit
import ctypes
import hashlib
import importlib
import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from intershot._api.progress import WatchDisplay
from intershot._api.report_files import (
    has_every_chunk,
    has_same_state,
    read_facts,
    report_paths,
    time_of,
    time_of_last_result,
)
from intershot._api.report_jobs import (
    DRAWING,
    ReportPool,
    draw_report,
    prepare_report,
    search_ahead,
)
from intershot.pipelines.catalogue import Catalogue
from intershot.pipelines.catalogue.order import Neighbours
from intershot.pipelines.catalogue.outcome import has_foreign_report
from intershot.pipelines.catalogue.recording import Recorder
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import IntershotError, RunCancelledError, describe
from intershot.pipelines.core.observer import Listener, Progress
from intershot.pipelines.store.creation import time_of_making
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.summary import Summary, summarise
from intershot.pipelines.system.durable import refusing_unwritable

if TYPE_CHECKING:
    from intershot._physics.modes.incremental import IncrementalSearch
    from intershot.pipelines.workflows.watch.session import WatchSession

# A shot's thread changes the next shot's report too. This guards the reports that are written.
_AMENDING = threading.Lock()
_BEING_DRAWN: set[Path] = set()
_THREAD_NAME = "intershot-report"
_EXIT_S = 10

_LOG = logging.getLogger(__name__)


class ReportingDisplay(WatchDisplay):
    """Shows a watch, and has the workers write each shot's report."""

    def __init__(self, config: Config, echo: Callable[[str], None]) -> None:
        super().__init__(echo)
        self._config = config
        self._shot = threading.local()  # each shot starts and ends on a thread of its own

    def prepare(self, session: "WatchSession") -> None:
        self._attach(session)
        # If this fails, each shot's report says why too.
        if self._config.store.report:
            with _only_warning(self, "The reports could not be prepared."):
                # The first worker compiles what the cache lacks, and the others then load that.
                self._pool.warm(1)
                _in_background(partial(self._pool.warm, self._config.watch.parallel_shots))

    def started(self, store: Path) -> "Extras":
        output = self._catalogue.folder
        place = store.relative_to(output if output in store.parents else store.parent)
        listener = self.for_shot(str(place.with_suffix("")))
        self._shot.extras = extras = Extras(
            self._config, store, listener, self._pool, self._catalogue, keeps_report=True
        )
        return extras

    def finished(self, summary: Summary) -> None:
        super().finished(summary)
        self._shot.extras.finish(summary)

    def _attach(self, session: "WatchSession") -> None:
        self._pool = ReportPool(session.client, self._config.cluster, session.ending)
        self._catalogue = session.catalogue
        if self._config.store.report:  # this process words the reports, and compares them
            _in_background(partial(importlib.import_module, "intershot._report"))


class Extras:
    """Writes one run's report, as soon as only pairs are left to do, and then its frames.

    The report is made in this process, unless there is a `pool`. With `keeps_report`, an earlier
    report stays if it is up to date. A user may have redrawn it.
    """

    def __init__(
        self,
        config: Config,
        store: Path,
        listener: Listener,
        pool: ReportPool | None = None,
        catalogue: Catalogue | None = None,
        *,
        keeps_report: bool = False,
    ) -> None:
        self._config, self._store, self._listener = config, store, listener
        self._pool, self._catalogue = pool, catalogue
        self._preparing: threading.Thread | None = None
        self._reporting: threading.Thread | None = None
        self._search: IncrementalSearch | None = None
        self._n_chunks_for_search = 1 if pool else math.inf
        self._page, self._json = report_paths(store)
        self._keeps_report = keeps_report
        self._earlier_page_ns = time_of(self._page) if keeps_report else 0
        self._has_reported = False

    def on_progress(self, progress: Progress) -> None:
        """Use the run's time to prepare the report, and to write it. This does not block."""
        if not self._config.store.report:
            return
        if self._preparing is None and self._pool is None:
            self._preparing = _in_background(self._prepare)
        if self._reporting is not None:
            return
        if progress.only_pairs_are_left:
            self._reporting = _in_background(self._report_early)
        elif progress.n_done + progress.n_lost == progress.n_chunks:
            return  # the report is about to search it all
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

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._store, self._catalogue)

    def _call(self, step: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.call(step, *arguments) if self._pool else step(*arguments)

    def _prepare(self) -> None:
        prepare_report([Store(self._store).dtype("signal")])
        self._neighbours.look()  # the first look into a large folder is the slow one
        self._n_chunks_for_search = 1

    def _search_ahead(self) -> None:
        self._search, self._n_chunks_for_search = self._call(
            search_ahead, self._store, self._search
        )

    def _existing_facts(self) -> dict[str, Any] | None:
        return read_facts(self._store) if self._has_reported or self._keeps_report else None

    def _report_early(self) -> None:
        if self._preparing is not None:
            self._preparing.join()
        facts = self._existing_facts()
        if facts is None or not has_every_chunk(facts, summarise(self._store)):
            self._report()

    def _finish_report(self, summary: Summary) -> None:
        with _AMENDING:
            facts = self._existing_facts()
            is_current = facts is not None and has_same_state(facts, summary)
            if facts and not is_current and summary.complete and has_every_chunk(facts, summary):
                from intershot._report import update_state

                update_state(self._json, facts, summary)
                is_current = True
        if not is_current:
            self._report()
        elif facts and not self._has_reported:
            # A worker may have finished it just as the last command was interrupted.
            for line in [f"Report: {self._page} (kept from before)", *self._enter(facts)[1]]:
                self._listener.say(line)

    def _report(self) -> None:
        from intershot._report.changes import find_shot_before
        from intershot._report.wording import digest

        # The user may have redrawn the page alone, with other bad channels.
        keeps_page = self._earlier_page_ns > time_of_last_result(self._store)
        created = Store(self._store).attributes["created"]
        keeps_page = keeps_page and not has_foreign_report(self._store, created)
        with _AMENDING:
            _BEING_DRAWN.add(self._store)
        try:
            # If this attempt fails half way, nothing outdated must be left to pass for its result.
            for file in [self._json] if keeps_page else [self._json, self._page]:
                with refusing_unwritable(file):
                    if file.is_file():
                        file.resolve().unlink()
            before = find_shot_before(self._store, self._neighbours)
            page = None if keeps_page else self._page
            facts = self._call(draw_report, self._store, page, self._json, self._search, before)
        finally:
            _BEING_DRAWN.discard(self._store)
        self._has_reported = True
        facts, news = self._enter(facts)
        for line in digest(facts).splitlines():
            self._listener.say(line)
        self._listener.say(f"Report: {self._page}{' (kept from before)' if keeps_page else ''}")
        for line in news:
            self._listener.say(line)

    def _enter(self, facts: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Enter a report in the campaign. The record goes last, as the sign that all is done."""
        news: list[str] = []
        with _only_warning(self._listener, "The comparisons may be out of date."):
            with _AMENDING:
                facts, news = self._compare_anew(facts)
            Recorder(self._store, self._listener).enter_report()
        return facts, news

    def _compare_anew(self, facts: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Allow for shots that end out of order, in this report and in the next shot's.

        Return this report's JSON as it is then, and a line on each other report that has changed.
        """
        from intershot._report.changes import amend, describe_changes

        neighbours, news = self._neighbours, list[str]()
        if (own := neighbours.look()) is None:
            return facts, news
        facts = amend(self._store, neighbours.before(own)) or facts
        for later in neighbours.after(own):
            store = later.folder / later.place
            if store in _BEING_DRAWN or not (earlier := read_facts(store)):
                continue
            # An outdated report must not come to look newer than its store's last result.
            is_outdated = time_of(report_paths(store)[1]) < time_of_last_result(store)
            if is_outdated and not has_every_chunk(earlier, summarise(store)):
                continue
            for line in describe_changes(amend(store, neighbours.before(later)) or {}):
                news.append(f"The report of {later.name} is brought up to date. {line}")
        return facts, news

    def _write_frames(self, summary: Summary) -> None:
        from intershot._plots.frame_files import find_frames, write_frames

        config = self._config.frames
        made_from = config.model_dump_json(), time_of_making(self._store), summary.chunks
        stamp = hashlib.sha256(repr(made_from).encode()).hexdigest()
        found = find_frames(self._store, config, stamp)
        if found is None:
            with DRAWING:
                folder, count = write_frames(self._store, config, stamp)
            self._listener.say(f"Frames: {count} in {folder}")
        else:
            self._listener.say(f"Frames: {found[1]} in {found[0]} (kept from before)")


def _in_background(job: Callable[[], object]) -> threading.Thread:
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
    except RunCancelledError:
        _LOG.debug("%s The command is ending.", failure)
    except IntershotError as error:
        listener.warn(f"{failure} {error}")
    except Exception as error:  # noqa: BLE001  (see the docstring)
        _LOG.debug(failure, exc_info=True)
        listener.warn(
            f"{failure} {describe(error).rstrip('.')}. The store is not affected. To try again and "
            "see where this fails, repeat the command with --verbose."
        )
