"""Run each shot that arrives in the watched folders."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from intershot.pipelines.observer import Observer
from intershot.pipelines.shot import run_shot
from intershot.pipelines.store.identity import OtherInputError
from intershot.pipelines.summary import Summary
from intershot.pipelines.watching.arrivals import Arrivals
from intershot.pipelines.watching.day import Day


class FolderWatch:
    def __init__(self, day: Day, folders: Sequence[Path], left_out: set[Path]) -> None:
        self._day = day
        self._arrivals = [Arrivals(it, left_out, day.config.watch, day.observer) for it in folders]
        self.running: dict[Path, threading.Thread] = {}

    def look(self) -> None:
        day = self._day
        self.running = {path: run for path, run in self.running.items() if run.is_alive()}
        for arrivals in self._arrivals:
            for path in arrivals.ready():
                if path not in self.running and len(self.running) < day.config.watch.parallel_shots:
                    arrivals.take(path)
                    is_alone = len(self._arrivals) == 1
                    relative = path.relative_to(
                        arrivals.folder if is_alone else arrivals.folder.parent
                    )
                    self.running[path] = threading.Thread(
                        target=self._attempt, args=(path, relative), daemon=True
                    )
                    self.running[path].start()
            if arrivals.has_untaken or self.running:
                day.note_activity()

    def _attempt(self, path: Path, relative: Path) -> None:
        observer = self._day.observer.for_shot(str(relative))
        # The number in shot.22289 is no suffix.
        name = str(relative if relative.suffix[1:].isdigit() else relative.with_suffix(""))
        then = "The watch tries it again if it changes."
        self._day.attempt(str(path), lambda: self._run(path, name, observer), observer, then)

    def _run(self, path: Path, name: str, observer: Observer) -> Summary:
        day = self._day
        of_other_samples: list[Path] = []
        while True:
            with day.reserve(
                name,
                lambda store, source: (
                    store not in of_other_samples and Path(source["path"]).name == path.name
                ),
            ) as store:
                if of_other_samples and not store.exists():
                    observer.warn(
                        f"{of_other_samples[-1]} is of this file as it was earlier, and is kept. "
                        f"What it holds now goes to {store}."
                    )
                try:
                    return run_shot(
                        day.config_for(str(path), store),
                        lambda _: nullcontext(day.client),
                        observer,
                        overwrite=False,
                        ending=day.ending,
                    )
                except OtherInputError:
                    of_other_samples.append(store)
