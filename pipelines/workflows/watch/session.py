"""What the shots of one watch share: the cluster, the output folder and the tally of outcomes."""

import itertools
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol

from distributed import Client

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import IntershotError, RunCancelledError, describe
from intershot.pipelines.core.observer import Listener, Observer, Reporter
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.engine.supervisor import Supervisor
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.resuming import OtherInputError, StoreConflictError
from intershot.pipelines.store.summary import IncompleteRunError, Summary, describe_unfinished
from intershot.pipelines.streams.timeout import Wait
from intershot.pipelines.system.locations import is_url
from intershot.pipelines.workflows.output import output_path
from intershot.pipelines.workflows.run import Run, execute

_TICK_S = 0.1


class WatchObserver(Listener, Protocol):
    def for_shot(self, name: str) -> Observer:
        """Make an observer whose lines begin with this name."""

    def started(self, store: Path) -> Reporter | None:
        """Hear that a shot's run begins, and return what writes its report, if anything."""

    def finished(self, summary: Summary) -> None:
        """Hear that a shot's run has ended, complete or not."""


class WatchSession:
    """Hands out stores and supervisors to a watch's shots. Any thread may call it."""

    def __init__(
        self, config: Config, output: Path, client: Client, observer: WatchObserver
    ) -> None:
        self.config, self.output, self.client, self.observer = config, output, client, observer
        self.ending = threading.Event()
        self.outcomes: dict[str, bool] = {}
        """Whether the latest run went well, for each file and for each streamed shot's store."""
        self._held: set[Path] = set()
        self._last_busy = time.monotonic()
        self._changes = threading.Condition()

    @property
    def idle_s(self) -> float:
        return 0.0 if self._held else time.monotonic() - self._last_busy

    def note_activity(self) -> None:
        self._last_busy = time.monotonic()

    def config_for(self, location: str, store: Path | None = None) -> Config:
        config = self.config.changed("source", path=location)
        return config.changed("store", path=str(store or self.output))

    def supervisor(
        self, observer: Observer, on_wait: Callable[[Wait], None] | None = None
    ) -> Supervisor:
        """Make a supervisor that uses the watch's cluster, and stops when the watch does."""
        return Supervisor(
            lambda _: nullcontext(self.client), observer, ending=self.ending, on_wait=on_wait
        )

    def execute(self, run: Run, supervisor: Supervisor, observer: Observer) -> Summary:
        return execute(run, supervisor, observer, self.observer.started(output_path(run.config)))

    def run_recorded(
        self,
        location: str,
        name: str,
        observer: Observer,
        is_same_input: Callable[[dict[str, Any]], bool],
    ) -> Summary:
        """Resume an input's store. If the input has changed since, keep that and make another.

        `is_same_input` judges an existing store by its `source` attribute.
        """
        outdated: list[Path] = []

        def is_same_shot(store: Path, source: dict[str, Any]) -> bool:
            return store not in outdated and is_same_input(source)

        while True:
            with self.reserve(name, is_same_shot) as store:
                if outdated and not store.exists():
                    kind = "shot" if is_url(location) else "file"
                    observer.warn(
                        f"{outdated[-1]} is of this {kind} as it was earlier, and is kept. "
                        f"What it holds now goes to {store}."
                    )
                run = Run(RunMode.FILE, self.config_for(location, store))
                try:
                    return self.execute(run, self.supervisor(observer), observer)
                except OtherInputError:
                    outdated.append(store)

    @contextmanager
    def reserve(
        self, name: str, is_same_shot: Callable[[Path, dict[str, Any]], bool]
    ) -> Iterator[Path]:
        """Hold the first of NAME.zarr, NAME-2.zarr and so on that no other shot has.

        `is_same_shot` judges an existing store by its path and its `source` attribute.
        """
        with ExitStack() as stack:
            with self._changes:
                for number in itertools.count(1):
                    suffix = f"-{number}.zarr" if number > 1 else ".zarr"
                    store = self.output / f"{name}{suffix}"
                    if store not in self._held and not os.path.lexists(store):
                        break
                    if is_store(store) and is_same_shot(store, Store(store).attributes["source"]):
                        break
                stack.enter_context(self.hold(store))
            yield store

    @contextmanager
    def hold(self, store: Path) -> Iterator[None]:
        """Keep the watch's other threads off a store.

        This first waits for any that holds it, whose own timeouts bound the wait.
        """
        with self._changes:
            while store in self._held:
                if self.ending.is_set():
                    raise RunCancelledError
                self._changes.wait(_TICK_S)
            self._held.add(store)
        try:
            yield
        finally:
            self.note_activity()
            self._held.remove(store)

    def attempt(
        self, shot: str, run: Callable[[], Summary], listener: Listener, next_step: str
    ) -> None:
        """Run one shot so that its failure cannot reach the others, and record the outcome.

        `next_step` is a sentence that says what the watch does after a failure.
        """
        went_well = False
        try:
            self.observer.finished(run())
            went_well = True
        except RunCancelledError:
            return
        except StoreConflictError as error:
            listener.warn(f"{error.with_remedy('Give the watch another output.')} {next_step}")
        except IncompleteRunError as error:
            listener.warn(f"{describe_unfinished(error)} {next_step}")
            self.observer.finished(error.summary)
        except IntershotError as error:
            listener.warn(f"{error} {next_step}")
        except Exception as error:  # noqa: BLE001  (it is shown in full, and the watch goes on)
            listener.warn(f"{describe(error)}. {next_step}\n{traceback.format_exc()}")
        self.outcomes[shot] = went_well
