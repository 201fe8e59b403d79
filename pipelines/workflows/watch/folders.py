"""Watch folders: run each shot that arrives in them."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path

from intershot.pipelines.catalogue import Outcome
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.store.summary import Summary
from intershot.pipelines.workflows.run import Run
from intershot.pipelines.workflows.watch.arrivals import Arrivals, is_stray, name_of_shot
from intershot.pipelines.workflows.watch.finished import FinishedShots
from intershot.pipelines.workflows.watch.session import Origin, WatchSession

_LOG = logging.getLogger(__name__)


class FolderWatch:
    """Runs each shot that arrives in the watched folders, on a thread of its own."""

    def __init__(self, session: WatchSession, folders: Sequence[Path], left_out: set[Path]) -> None:
        self._session = session
        self._finished = FinishedShots(session.catalogue, session.config)
        self._kept: list[Outcome] = []
        self._arrivals = [
            Arrivals(folder, left_out, session.config.watch, session.observer, self._is_finished)
            for folder in folders
        ]
        self.running: dict[Path, threading.Thread] = {}
        self._has_advised = False

    def look(self) -> None:
        """Look into every folder once, and start as many of its new shots as may run at once."""
        max_running = self._session.config.watch.parallel_shots
        self.running = {path: run for path, run in self.running.items() if run.is_alive()}
        for arrivals in self._arrivals:
            # With several folders, each one's stores go into a folder of the same name.
            base = arrivals.folder if len(self._arrivals) == 1 else arrivals.folder.parent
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

    def _is_finished(self, path: Path) -> bool:
        if outcome := self._finished.outcome_of(path):
            self._kept.append(outcome)
            self._session.outcomes[str(path)] = True
        return outcome is not None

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
