"""Analyse a list of shots on one warm cluster, as a watch would if they all came at once."""

import os
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.catalogue import Catalogue, Outcome, State
from intershot.pipelines.catalogue.outcome import as_outcome, read_outcome
from intershot.pipelines.catalogue.query import list_campaign
from intershot.pipelines.catalogue.record import new_record
from intershot.pipelines.catalogue.recording import judge
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener, Observer, Progress
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.engine.supervisor import has_workers
from intershot.pipelines.readers.channel_tables import check_tables
from intershot.pipelines.readers.mdsplus.connection import Address, is_mdsplus
from intershot.pipelines.store.resuming import StoreConflictError
from intershot.pipelines.store.summary import IncompleteRunError, Summary
from intershot.pipelines.streams import is_live
from intershot.pipelines.system.locations import is_url
from intershot.pipelines.workflows.run import Run, with_pinned_input
from intershot.pipelines.workflows.watch import check_output_folder
from intershot.pipelines.workflows.watch.arrivals import (
    Arrivals,
    has_name_of_shot,
    is_shot,
    is_stray,
    name_of_shot,
)
from intershot.pipelines.workflows.watch.finished import FinishedShots
from intershot.pipelines.workflows.watch.session import Origin, WatchSession

_TICK_S = 0.5
_EXIT_S = 15.0
_REMEDY = "Choose another output, or give overwrite=True."


@dataclass
class Job:
    """One shot of the list, and what has become of it."""

    config: Config
    name: str
    store: Path | None = None
    error: Exception | None = None

    @property
    def location(self) -> str:
        return str(self.config.source.path)

    @property
    def has_ended(self) -> bool:
        return self.store is not None or self.error is not None


def shots_in(folder: Path, config: Config, output: Path, listener: Listener) -> list[Path]:
    """List a campaign's stores or, in a folder that has none, the shots that a watch would take."""
    if not folder.is_dir() or is_shot(folder):
        return [folder]
    if folder.resolve().is_relative_to(output):
        raise InputError(f"The output {output} holds the input {folder}. Choose another.")
    # The output may lie inside the folder, which may be named through a link.
    real, own = folder.resolve(), set()
    if output.is_relative_to(real):
        own.add(folder / output.relative_to(real))
    shots = list_campaign(folder)[0]
    paths = [it.store for it in shots if it.store and own.isdisjoint(it.store.parents)]
    files = Arrivals(folder, own, config.watch, listener).untaken()
    if paths:
        known = {*map(str, paths), *(it.input for it in shots if it.has_store)}
        if others := [it for it in files if str(it) not in known and has_name_of_shot(it)]:
            listener.warn(
                f"{folder} holds stores, and only those are analysed. To analyse its other files, "
                f"such as {others[0].relative_to(folder)}, give a list or a pattern."
            )
    else:
        paths = [path for path in files if config.watch.pattern != "*" or not is_stray(path)]
    if not paths:
        raise InputError(f"There is no shot in {folder}.")
    return paths


def plan_jobs(configs: Sequence[Config], output: Path, folder: Path | None) -> list[Job]:
    """Name each shot's store, and refuse what concerns them all. Nothing is written.

    The stores keep the subfolders that the inputs have in `folder`. Without one, they have
    subfolders only if that is needed to tell them apart.
    """
    check_output_folder(output)
    make_window(configs[0].stft)
    check_tables(configs[0].source)
    by_location = {str(config.source.path): config for config in configs}
    if live := next(filter(is_live, by_location), None):
        raise InputError(f"{live} is a stream, which is for `run` or `watch`.")
    paths = {location: _as_path(location) for location in by_location}
    if own := next(
        (it for it in paths.values() if it.parent == output and it.suffix == ".zarr"), 0
    ):
        raise InputError(f"The output {output} holds the input {own}. Choose another.")
    is_ambiguous = max(Counter(path.name for path in paths.values()).values()) > 1
    if folder is None and is_ambiguous:
        folder = Path(os.path.commonpath([path.parent for path in paths.values()]))
    names = (path.relative_to(folder or path.parent) for path in paths.values())
    return [
        Job(config, name_of_shot(name) if name.name else "shot")
        for config, name in zip(by_location.values(), names, strict=True)
    ]


def mark_finished(jobs: Sequence[Job], catalogue: Catalogue) -> None:
    """Give their stores to the jobs that an earlier call has finished."""
    catalogue.refresh()
    finished = FinishedShots(catalogue, jobs[0].config)
    for job in jobs:
        outcome = finished.outcome_of(Path(job.location), job.name)
        if outcome and finished.is_intact(outcome):
            job.store = outcome.store


def run_jobs(
    jobs: Sequence[Job], session: WatchSession, observer: Observer, *, overwrite: bool
) -> None:
    """Run the jobs that have not ended, several at a time and in their order."""
    session.remedy = _REMEDY
    # Shots without numbers are ordered by these times, so no two may be the same.
    start = time.time()
    queue = deque((job, start + 1e-3 * n) for n, job in enumerate(jobs) if not job.has_ended)
    handled = [job for job in jobs if job.has_ended]

    def work() -> None:
        while not session.ending.is_set():
            try:
                job, came = queue.popleft()
            except IndexError:
                return
            listener = session.observer.for_shot(job.name)
            run = _runner(job, session, listener, Origin(came=came), overwrite=overwrite)
            session.attempt(job.location, run, listener, "The other shots go on.")
            handled.append(job)

    def show() -> None:
        ended = list(handled)
        n_wrong = sum(job.error is not None for job in ended)
        observer.progress(Progress(len(ended) - n_wrong, len(jobs), n_lost=n_wrong))

    n_threads = min(len(queue), session.config.watch.parallel_shots)
    threads = [threading.Thread(target=work, daemon=True) for _ in range(n_threads)]
    try:
        for thread in threads:
            thread.start()
        # Each run has its own timeouts, which bound this wait.
        while alive := next(filter(threading.Thread.is_alive, threads), None):
            show()
            has_workers(session.client, session.config.cluster.timeout)  # raises if it is gone
            alive.join(_TICK_S)
        show()
    finally:
        session.ending.set()
        deadline = time.monotonic() + _EXIT_S
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(0.0, deadline - time.monotonic()))


def outcomes_of(jobs: Sequence[Job], catalogue: Catalogue) -> list[Outcome]:
    """Give each job's outcome. One that was refused is so here, whichever store was in its way."""
    catalogue.refresh()
    unfinished = {it.input: it for it in catalogue.shots[::-1] if it.state is not State.COMPLETE}
    outcomes = []
    for job in jobs:
        found = _outcome_at(job.store, catalogue) if job.store else None
        error = job.error or InputError("Its store is gone.")
        state, reason = judge(error)
        if isinstance(error, StoreConflictError):
            reason = error.with_remedy(_REMEDY)
        elif found is None:
            found = unfinished.get(job.location)
        record = new_record(state, job.location, time.time()) | {"reason": reason}
        outcomes.append(found or as_outcome(catalogue.folder, f"{job.name}.zarr", record))
    return outcomes


def _outcome_at(store: Path, catalogue: Catalogue) -> Outcome | None:
    if catalogue.folder not in store.parents:  # a link has led it out of the output
        return read_outcome(store.parent, store.name)
    return catalogue.at(str(store.relative_to(catalogue.folder)))


def _runner(
    job: Job, session: WatchSession, listener: Observer, origin: Origin, *, overwrite: bool
) -> Callable[[], Summary]:
    name = _as_path(job.location).name

    def run() -> Summary:
        try:
            summary = session.run_recorded(
                Run(RunMode.FILE, with_pinned_input(job.config), overwrite),
                job.name,
                listener,
                lambda source: _as_path(source["path"]).name == name,
                origin,
            )
        except Exception as error:
            job.error = error
            job.store = error.summary.store if isinstance(error, IncompleteRunError) else None
            raise
        job.store = summary.store
        return summary

    return run


def _as_path(location: str) -> Path:
    """Make a path of any input, whose last part names its shot. A URL's cannot lead upwards."""
    if not is_url(location):
        return Path(os.path.normpath(location))
    if is_mdsplus(location):
        address = Address.parse(location)
        return Path("/", f"{address.tree}_{address.shot or 0}")
    parts = re.split("[/=]", location.partition(":")[2])
    return Path("/", *(re.sub(r"[^\w.+-]|^\.", "_", part) for part in parts if part))
