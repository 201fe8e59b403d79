"""What the shots of one watch share: the cluster, the output folder and the tally."""

import itertools
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from distributed import Client

from intershot.pipelines.config import Config
from intershot.pipelines.errors import IntershotError, describe
from intershot.pipelines.live.patience import CalledOffError
from intershot.pipelines.observer import Listener, Observer
from intershot.pipelines.store.identity import REMEDY
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.summary import RESUMES, IncompleteRunError, Summary

_TICK_S = 0.1


class DayObserver(Listener, Protocol):
    def for_shot(self, name: str) -> Observer: ...

    def finished(self, summary: Summary) -> None:
        """A shot's run has ended, complete or not."""


class Day:
    """Any thread may call it."""

    def __init__(self, config: Config, output: Path, client: Client, observer: DayObserver) -> None:
        self.config, self.output, self.client, self.observer = config, output, client, observer
        self.ending = threading.Event()
        self.outcomes: dict[str, bool] = {}
        """By file, or by a stream's store: whether the latest run went well."""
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

    @contextmanager
    def reserve(self, name: str, is_own: Callable[[Path, dict[str, Any]], bool]) -> Iterator[Path]:
        """The first of NAME.zarr, NAME-2.zarr and so on that no other shot has.

        `is_own` judges an existing store by its path and its `source` attribute.
        """
        with ExitStack() as stack:
            with self._changes:
                for number in itertools.count(1):
                    store = self.output / f"{name}{f'-{number}' * (number > 1)}.zarr"
                    if not (store in self._held or os.path.lexists(store)) or (
                        is_store(store) and is_own(store, Store(store).attributes["source"])
                    ):
                        break
                stack.enter_context(self.hold(store))
            yield store

    @contextmanager
    def hold(self, store: Path) -> Iterator[None]:
        """Waits for another run of the same shot, which has its own bounds."""
        with self._changes:
            while store in self._held:
                if self.ending.is_set():
                    raise CalledOffError
                self._changes.wait(_TICK_S)
            self._held.add(store)
        try:
            yield
        finally:
            self.note_activity()
            self._held.remove(store)

    def attempt(self, shot: str, run: Callable[[], Summary], listener: Listener, then: str) -> None:
        """No failure of one shot reaches the others. `then` says what happens after one."""
        went_well = False
        try:
            self.observer.finished(run())
            went_well = True
        except CalledOffError:
            return
        except IntershotError as error:
            # A watch has no --overwrite, and says itself how it goes on.
            problem = str(error).replace(REMEDY, "Give the watch another output.")
            listener.warn(f"{problem.removesuffix(RESUMES).rstrip()} {then}")
            if isinstance(error, IncompleteRunError):
                self.observer.finished(error.summary)
        except Exception as error:  # noqa: BLE001  (shown in full, and the watch goes on)
            listener.warn(f"{describe(error)}. {then}\n{traceback.format_exc()}")
        self.outcomes[shot] = went_well
