"""Analyse every shot that appears in some folders or on some streams, on one warm cluster."""

import itertools
import os
import re
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from distributed import Client

from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import (
    InputError,
    IntershotError,
    PeerLostError,
    RunCancelledError,
    RunStoppedError,
    describe,
)
from intershot.pipelines.core.observer import Listener, Observer, Progress
from intershot.pipelines.engine.stream_sink import recorded_stream
from intershot.pipelines.engine.supervisor import Supervisor, has_workers
from intershot.pipelines.engine.warm_up import warm_workers
from intershot.pipelines.readers import load_readers
from intershot.pipelines.store.reading import Store, is_store, stores_in
from intershot.pipelines.store.resuming import REMEDY, OtherInputError
from intershot.pipelines.store.summary import RESUMES, IncompleteRunError, Summary
from intershot.pipelines.streams import is_live
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.security import StreamKey, load_key
from intershot.pipelines.streams.timeout import TIME_LEFT
from intershot.pipelines.system.durable import check_writable, refusing_unwritable
from intershot.pipelines.system.paths import expand_path, nearest_existing
from intershot.pipelines.workflows.arrivals import Arrivals
from intershot.pipelines.workflows.run import check_stream, output_path, receive_shot, run_shot

_TICK_S = 0.1
_PAUSE_S = 1.0
_LONGEST_RETRY_S = 60.0
# Looking takes at most a tenth of the time, however large the folders.
_REST_PER_LOOK = 9
_CENSUS_INTERVAL_S = 2.0
_EXIT_S = 15.0


class WatchObserver(Listener, Protocol):
    def for_shot(self, name: str) -> Observer: ...

    def finished(self, summary: Summary) -> None:
        """A shot's run has ended, complete or not."""


class WatchSession:
    """Any thread may call it."""

    def __init__(
        self, config: Config, output: Path, client: Client, observer: WatchObserver
    ) -> None:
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
                    raise RunCancelledError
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
        except RunCancelledError:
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


class FolderWatch:
    def __init__(self, session: WatchSession, folders: Sequence[Path], left_out: set[Path]) -> None:
        self._session = session
        self._arrivals = [
            Arrivals(it, left_out, session.config.watch, session.observer) for it in folders
        ]
        self.running: dict[Path, threading.Thread] = {}

    def look(self) -> None:
        session = self._session
        self.running = {path: run for path, run in self.running.items() if run.is_alive()}
        for arrivals in self._arrivals:
            for path in arrivals.ready():
                if (
                    path not in self.running
                    and len(self.running) < session.config.watch.parallel_shots
                ):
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
                session.note_activity()

    def _attempt(self, path: Path, relative: Path) -> None:
        observer = self._session.observer.for_shot(str(relative))
        # The number in shot.22289 is no suffix.
        name = str(relative if relative.suffix[1:].isdigit() else relative.with_suffix(""))
        then = "The watch tries it again if it changes."
        self._session.attempt(str(path), lambda: self._run(path, name, observer), observer, then)

    def _run(self, path: Path, name: str, observer: Observer) -> Summary:
        session = self._session
        of_other_samples: list[Path] = []
        while True:
            with session.reserve(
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
                        session.config_for(str(path), store),
                        lambda _: nullcontext(session.client),
                        observer,
                        overwrite=False,
                        ending=session.ending,
                    )
                except OtherInputError:
                    of_other_samples.append(store)


class StreamWatch:
    def __init__(self, session: WatchSession, location: str, key: StreamKey) -> None:
        self._session, self._location, self._key = session, location, key
        self._trouble = self._last_identity = ""
        self._retry_s, self._next_retry = _PAUSE_S, 0.0
        self._said: set[str] = set()

    def run(self) -> None:
        """Until the day ends. An actor is always waiting, so that a shot finds one."""
        session = self._session
        while not session.ending.is_set():
            observer = _BetweenShots(session.observer.for_shot(self._location), self._said)
            try:
                with closing(
                    Supervisor(session.client, observer, self._key, session.ending)
                ) as supervisor:
                    announcement = supervisor.await_handshake(
                        session.config_for(self._location)
                    ).announcement
                    self._trouble = ""
                    if self._is_due(announcement):
                        self._attempt(supervisor, announcement, observer)
                        continue
            except (RunCancelledError, PeerLostError):
                continue
            except IntershotError as error:
                if str(error) != self._trouble:
                    observer.warn(f"{error} The watch goes on asking.")
                self._trouble = str(error)
            session.ending.wait(_PAUSE_S)

    @property
    def trouble(self) -> str:
        """Why the address is of no use at the moment, if it is not."""
        return self._trouble

    def _is_due(self, announcement: Announcement) -> bool:
        """A shot that is still offered after its run is tried again, ever less often."""
        if announcement.identity != self._last_identity:
            self._last_identity, self._retry_s = announcement.identity, _PAUSE_S
            return True
        return time.monotonic() >= self._next_retry

    def _attempt(
        self, supervisor: Supervisor, announcement: Announcement, between: "_BetweenShots"
    ) -> None:
        session = self._session
        # The ID comes from a peer, and must not choose the folder.
        name = re.sub(r"[^\w.+-]|^[.-]", "_", announcement.shot_id, flags=re.ASCII)
        observer = between.shot = session.observer.for_shot(name)

        self._said.clear()
        identity = announcement.identity
        with session.reserve(name, lambda _, source: source["identity"] == identity) as store:
            config = session.config_for(self._location, store)

            def run() -> Summary:
                return receive_shot(
                    config, store, lambda _: nullcontext(supervisor), observer, overwrite=False
                )

            session.attempt(
                str(store), run, observer, "The watch tries it again while it is offered."
            )
        self._next_retry = time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s, _LONGEST_RETRY_S)


class _BetweenShots:
    """Until there is a shot, says each reason for waiting once, and not all day."""

    def __init__(self, stream: Observer, said: set[str]) -> None:
        self._stream, self._said = stream, said
        self.shot: Observer | None = None

    def say(self, message: str) -> None:
        if self.shot is not None:
            self.shot.say(message)
        elif (reason := message.partition(TIME_LEFT)[0]) not in self._said:
            self._said.add(reason)
            self._stream.say(reason)

    def warn(self, message: str) -> None:
        (self.shot or self._stream).warn(message)

    def progress(self, progress: Progress) -> None:
        (self.shot or self._stream).progress(progress)


def find_leftovers(session: WatchSession) -> list[Store]:
    found = []
    for path in stores_in(session.output):
        try:
            store = Store(path)
            if store.is_of_stream and not _is_complete(store):
                found.append(store)
        except InputError as error:
            session.observer.warn(str(error))
    return found


def finish_leftovers(session: WatchSession, stores: list[Store]) -> None:
    for store in stores:
        if not session.ending.is_set():
            _finish(session, store)


def _is_complete(store: Store) -> bool:
    return not store.is_open and all(status.is_settled for status in store.statuses())


def _finish(session: WatchSession, store: Store) -> None:
    location, observer = (
        store.attributes["source"]["path"],
        session.observer.for_shot(store.path.stem),
    )

    def run() -> Summary:
        with session.hold(store.path):
            config = session.config_for(location, store.path)
            config = config.changed("stream", shot_id=recorded_stream(store)[0].shot_id)
            # Without a key, the actor asks no sender.
            supervisor = Supervisor(session.client, observer, None, session.ending)
            return receive_shot(
                config, store.path, lambda _: closing(supervisor), observer, overwrite=False
            )

    then = "The watch fills the gaps if the shot is offered again."
    session.attempt(str(store.path), run, observer, then)


@dataclass(frozen=True)
class WatchPlan:
    config: Config
    folders: tuple[Path, ...]
    streams: tuple[str, ...]
    output: Path

    @property
    def inputs(self) -> list[str]:
        return [*map(str, self.folders), *self.streams]


def plan_watch(config: Config, inputs: Sequence[str], listener: Listener) -> WatchPlan:
    """Refuse what can be refused without a cluster. Nothing is written."""
    locations = [*map(expand_path, inputs)] or [*filter(None, [config.source.path])]
    if not locations:
        raise InputError("There is nothing to watch: give a folder or a stream://HOST:PORT.")
    output = output_path(config)
    if is_store(output) or not nearest_existing(output).is_dir():
        raise InputError(
            f"The output {output} must be a plain folder, to hold a store for each shot."
        )
    with refusing_unwritable(output):
        check_writable(nearest_existing(output))
    make_window(config.stft)
    folders, streams = [], []
    for location in locations:
        if is_live(location):
            streams.append(location if "://" in location else str(Path(location).absolute()))
            check_stream(config.changed("source", path=streams[-1]), listener)
            continue
        folders.append(Path(location).resolve())
        if not folders[-1].is_dir():
            raise InputError(f"{location} is not a folder or a stream. For one file, use `run`.")
        if folders[-1].is_relative_to(output):
            raise InputError(f"The output {output} holds the watched {location}. Choose another.")
    outermost = [folder for folder in folders if not set(folder.parents) & set(folders)]
    if len({folder.name for folder in outermost}) < len(set(outermost)):
        raise InputError(
            "Two watched folders have the same name, which their stores' folders would share. "
            "Watch a folder that holds both."
        )
    return WatchPlan(config, (*dict.fromkeys(outermost),), (*dict.fromkeys(streams),), output)


def watch(plan: WatchPlan, client: Client, observer: WatchObserver) -> int:
    """After `watch.idle_timeout`, give the number of shots, or raise if any went wrong."""
    config = plan.config
    with refusing_unwritable(plan.output):
        plan.output.mkdir(parents=True, exist_ok=True)
    load_readers()
    warm_workers(client, config)
    session = WatchSession(config, plan.output, client, observer)
    own = (plan.output, config.cluster.scratch, config.cluster.log_directory)
    folders = FolderWatch(session, plan.folders, {Path(path).resolve() for path in own if path})
    streams = {it: StreamWatch(session, it, load_key(config.stream)) for it in plan.streams}
    threads = [threading.Thread(target=stream.run, daemon=True) for stream in streams.values()]
    catching_up = threading.Thread(
        target=finish_leftovers, args=(session, find_leftovers(session)), daemon=True
    )
    try:
        for thread in [catching_up, *threads]:
            thread.start()
        observer.say(f"Watching {', '.join(plan.inputs)}. Stores go to {plan.output}")
        _keep_watch(session, folders, threads)
    finally:
        session.ending.set()
        deadline = time.monotonic() + _EXIT_S
        runs = [catching_up, *threads, *folders.running.values()]
        for thread in filter(threading.Thread.is_alive, runs):
            thread.join(max(0.0, deadline - time.monotonic()))
    failures = [shot for shot, went_well in session.outcomes.items() if not went_well]
    sentences = [stream.trouble for stream in streams.values() if stream.trouble]
    if failures:
        listed = ", ".join(failures)
        sentences.append(f"{len(failures)} of {len(session.outcomes)} shots went wrong: {listed}.")
    if sentences:
        raise RunStoppedError(" ".join(sentences))
    return len(session.outcomes)


def _keep_watch(
    session: WatchSession, folders: FolderWatch, streams: Sequence[threading.Thread]
) -> None:
    cluster, idle_timeout = session.config.cluster, session.config.watch.idle_timeout
    last_staffed = last_census = time.monotonic()
    while True:
        began = time.monotonic()
        folders.look()
        rest = max(_TICK_S, _REST_PER_LOOK * (time.monotonic() - began))
        if idle_timeout is not None and session.idle_s > idle_timeout:
            return
        if not all(thread.is_alive() for thread in streams):
            raise RunStoppedError("The watch of a stream failed, with the error above.")
        if began > last_census + _CENSUS_INTERVAL_S:
            last_census = began
            if has_workers(session.client, cluster.timeout):
                last_staffed = began
            elif began - last_staffed > cluster.max_queue_wait:
                raise RunStoppedError(f"There was no worker for {cluster.queue_limit}.")
        time.sleep(rest)
