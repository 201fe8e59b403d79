"""What the shots of one watch share: the cluster, the output folder and the tally of outcomes."""

import itertools
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from distributed import Client

from intershot.pipelines.catalogue import Catalogue, Outcome, State
from intershot.pipelines.catalogue.outcome import read_outcome
from intershot.pipelines.catalogue.record import RECORD_SUFFIX, beside, read_record
from intershot.pipelines.catalogue.recording import Recorder
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError, IntershotError, RunCancelledError, describe
from intershot.pipelines.core.observer import Listener, Observer, Reporter
from intershot.pipelines.engine.supervisor import Supervisor
from intershot.pipelines.readers.revision import revision_of
from intershot.pipelines.store.lease import lease_holder
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.resuming import OtherInputError, StoreConflictError
from intershot.pipelines.store.summary import IncompleteRunError, Summary, describe_unfinished
from intershot.pipelines.streams.timeout import Wait
from intershot.pipelines.system.credentials import without_credentials
from intershot.pipelines.system.locations import is_url
from intershot.pipelines.workflows.output import output_path
from intershot.pipelines.workflows.run import Run, execute

_TICK_S = 0.1


class Origin(NamedTuple):
    """What a shot's record should say of where it came from."""

    campaign: Path | None = None
    """The folder of the shots from the same source, if that is not the whole output."""
    came: float | None = None
    """When its file arrived, in s since 1970."""


_UNKNOWN = Origin()


class WatchObserver(Listener, Protocol):
    def for_shot(self, name: str) -> Observer:
        """Make an observer whose lines begin with this name."""

    def prepare(self, session: "WatchSession") -> None:
        """Get ready for the shots of this session, of which none has begun."""

    def kept(self, shots: Sequence[Outcome]) -> None:
        """Hear that these shots were finished before the watch began."""

    def started(self, store: Path) -> Reporter | None:
        """Hear that a shot's run begins, and return what writes its report, if anything."""

    def finished(self, summary: Summary) -> None:
        """Hear that a shot's run has ended, complete or not."""


class WatchSession:
    """Hands out stores and supervisors to a watch's shots. Any thread may call it."""

    def __init__(
        self,
        config: Config,
        output: Path,
        client: Client,
        observer: WatchObserver,
        catalogue: Catalogue | None = None,
    ) -> None:
        self.config, self.output, self.client, self.observer = config, output, client, observer
        self.catalogue = catalogue or Catalogue(output)
        self.remedy = "Give the watch another output."
        """What the user can do about a store that is in a shot's way."""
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

    def execute(
        self, run: Run, supervisor: Supervisor, observer: Observer, origin: Origin = _UNKNOWN
    ) -> Summary:
        """Run a shot whose store is held. If it gets no store, its record says why."""
        store = output_path(run.config)
        recorder = Recorder(store, observer, origin.campaign or self.output, origin.came)
        try:
            return execute(run, supervisor, observer, self.observer.started(store), recorder)
        except RunCancelledError:
            raise
        except Exception as error:
            if not os.path.lexists(store):
                recorder.turn_away(str(run.config.source.path), error)
            raise

    def run_recorded(
        self,
        run: Run,
        name: str,
        observer: Observer,
        is_same_input: Callable[[dict[str, Any]], bool],
        origin: Origin = _UNKNOWN,
    ) -> Summary:
        """Resume an input's store. If the input has changed since, keep that and make another.

        `is_same_input` judges an existing store by its `source` attribute.
        """
        location = str(run.config.source.path)
        outdated: list[Path] = []

        def is_same_shot(store: Path, source: dict[str, Any]) -> bool:
            return store not in outdated and is_same_input(source)

        while True:
            with self.reserve(name, is_same_shot, location) as store:
                if outdated and not store.exists():
                    kind = "shot" if is_url(location) else "file"
                    observer.warn(
                        f"{outdated[-1]} is of this {kind} as it was earlier, and is kept. "
                        f"What it holds now goes to {store}."
                    )
                run = replace(run, config=run.config.changed("store", path=str(store)))
                try:
                    summary = self.execute(run, self.supervisor(observer), observer, origin)
                except OtherInputError:
                    outdated.append(store)
                    continue
                except InputError as error:
                    is_conflict = isinstance(error, StoreConflictError) or lease_holder(store)
                    if os.path.lexists(store) and not (is_conflict or _holds(store, location)):
                        # The store's record stays true, so the file as it is now gets its own.
                        with self.reserve(name, lambda *_: False, location) as free:
                            campaign = origin.campaign or self.output
                            recorder = Recorder(free, observer, campaign, origin.came)
                            recorder.turn_away(location, error)
                    raise
                self._forget_refusal(name, location)
                return summary

    @contextmanager
    def reserve(
        self, name: str, is_same_shot: Callable[[Path, dict[str, Any]], bool], location: str
    ) -> Iterator[Path]:
        """Hold the first of NAME.zarr, NAME-2.zarr and so on that no other shot has.

        `is_same_shot` judges an existing store by its path and its `source` attribute. A name
        without a store is taken if it has the record of another input than `location`.
        """
        with ExitStack() as stack:
            with self._changes:
                for store in self._stores_called(name):
                    if store not in self._held and not os.path.lexists(store):
                        if _refused_input(store) in (None, without_credentials(location)):
                            break
                    elif is_store(store) and is_same_shot(store, Store(store).attributes["source"]):
                        break
                stack.enter_context(self.hold(store))
            yield store

    def _stores_called(self, name: str) -> Iterator[Path]:
        yield self.output / f"{name}.zarr"
        yield from (self.output / f"{name}-{number}.zarr" for number in itertools.count(2))

    def _forget_refusal(self, name: str, location: str) -> None:
        """Remove the refusal of an input that has since been put back as its store has it."""
        with self._changes:
            for store in self._stores_called(name):
                if store in self._held or os.path.lexists(store):
                    continue
                if (refused := _refused_input(store)) is None:
                    return
                if refused == without_credentials(location):
                    beside(store, RECORD_SUFFIX).unlink(missing_ok=True)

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
            listener.warn(f"{error.with_remedy(self.remedy)} {next_step}")
        except IncompleteRunError as error:
            listener.warn(f"{describe_unfinished(error)} {next_step}")
            self.observer.finished(error.summary)
        except IntershotError as error:
            listener.warn(f"{error} {next_step}")
        except Exception as error:  # noqa: BLE001  (it is shown in full, and the watch goes on)
            listener.warn(f"{describe(error)}. {next_step}\n{traceback.format_exc()}")
        self.outcomes[shot] = went_well


def _refused_input(store: Path) -> str | None:
    """Name the input whose record says that it did not get this store, if there is one."""
    record = read_record(store)
    return str(record["input"]) if record and not record["store"] else None


def _holds(store: Path, location: str) -> bool:
    """Tell whether a store has all of a file as it is now, as after a run with other settings."""
    shot = read_outcome(store.parent, store.name)
    if shot is None or shot.state is not State.COMPLETE or is_url(location):
        return False
    try:
        return shot.revision == revision_of(Path(location))
    except OSError:  # The run has reported what is wrong with the file.
        return False
