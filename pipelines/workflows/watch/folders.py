"""Watch folders: run each shot that arrives in them."""

import logging
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from intershot.pipelines.catalogue import Outcome
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.store.summary import Summary
from intershot.pipelines.workflows.run import Run
from intershot.pipelines.workflows.watch.arrivals import Arrivals, is_stray, name_of_shot
from intershot.pipelines.workflows.watch.finished import FinishedShots
from intershot.pipelines.workflows.watch.session import Origin, WatchSession

# So many of the latest finished shots are checked for lost files before they are called complete.
# The older ones are checked afterwards, for this long in each look.
_N_CHECKED_FIRST, _CHECKING_S = 50, 0.02

_LOG = logging.getLogger(__name__)


class FolderWatch:
    """Runs each shot that arrives in the watched folders, on a thread of its own."""

    def __init__(self, session: WatchSession, folders: Sequence[Path], left_out: set[Path]) -> None:
        self._session = session
        self._finished = FinishedShots(session.catalogue, session.config)
        self._kept: list[Outcome] = []
        self._latest = {shot.place for shot in session.catalogue.shots[:_N_CHECKED_FIRST]}
        self._unchecked: list[tuple[Path, Outcome]] = []
        # With several folders, each one's stores go into a folder of the same name.
        self._bases = {it: it if len(folders) == 1 else it.parent for it in folders}
        config, observer = session.config.watch, session.observer
        self._arrivals = [
            Arrivals(folder, left_out, config, observer, partial(self._is_finished, base))
            for folder, base in self._bases.items()
        ]
        self.running: dict[Path, threading.Thread] = {}
        self._has_advised = False

    def look(self) -> None:
        """Look into every folder once, and start as many of its new shots as may run at once."""
        max_running = self._session.config.watch.parallel_shots
        self.running = {path: run for path, run in self.running.items() if run.is_alive()}
        for arrivals in self._arrivals:
            base = self._bases[arrivals.folder]
            campaign = self._session.output / arrivals.folder.relative_to(base)
            for path in arrivals.ready(max_running if len(self.running) < max_running else 0):
                if path not in self.running and len(self.running) < max_running:
                    _LOG.debug("Starting on %s.", path)
                    arguments = path, path.relative_to(base), Origin(campaign, arrivals.take(path))
                    run = threading.Thread(target=self._attempt, args=arguments, daemon=True)
                    self.running[path] = run
                    run.start()
            if arrivals.has_untaken or self.running:
                self._session.note_activity()
        if self._kept:
            self._session.observer.kept(self._kept)
            self._kept = []
            self._session.note_activity()
        self._check_some()

    def _is_finished(self, base: Path, path: Path) -> bool:
        outcome = self._finished.outcome_of(path, name_of_shot(path.relative_to(base)))
        if outcome is None:
            return False
        if outcome.place not in self._latest:
            self._unchecked.append((path, outcome))
        elif not self._finished.is_intact(outcome):
            return False
        self._kept.append(outcome)
        self._session.outcomes[str(path)] = True
        return True

    def _check_some(self) -> None:
        """Check a few more of the older finished shots, and queue any that need a run after all."""
        deadline = time.monotonic() + _CHECKING_S
        while self._unchecked and time.monotonic() < deadline:
            path, outcome = self._unchecked.pop()
            if not self._finished.is_intact(outcome):
                for arrivals in self._arrivals:
                    arrivals.give_back(path)
                self._session.note_activity()

    @property
    def is_checking(self) -> bool:
        return bool(self._unchecked)

    def _attempt(self, path: Path, relative: Path, origin: Origin) -> None:
        session = self._session
        observer = session.observer.for_shot(str(relative))
        if session.config.watch.pattern == "*" and is_stray(path):
            observer.warn("It is in no format that Intershot reads, and is skipped.")
            return

        def run() -> Summary:
            summary = session.run_recorded(
                Run(RunMode.FILE, session.config_for(str(path))),
                name_of_shot(relative),
                observer,
                lambda source: Path(source["path"]).name == path.name,
                origin,
            )
            if summary.n_channels == 1 and len(relative.parts) > 1 and not self._has_advised:
                self._has_advised = True
                observer.warn(
                    "This file of one channel is taken for a shot. If each subfolder is one shot, "
                    "with a file for each channel, set watch.pattern to '*/'."
                )
            return summary

        session.attempt(str(path), run, observer, "The watch tries it again if it changes.")
