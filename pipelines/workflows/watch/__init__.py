"""Analyse every shot that appears in some folders, streams or trees, on one warm cluster."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from distributed import Client

from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.engine.supervisor import has_workers
from intershot.pipelines.engine.warm_up import warm_workers
from intershot.pipelines.readers import load_readers
from intershot.pipelines.readers.channel_tables import check_tables
from intershot.pipelines.readers.mdsplus.connection import is_mdsplus
from intershot.pipelines.store.reading import is_store
from intershot.pipelines.store.summary import some_names
from intershot.pipelines.streams import is_live
from intershot.pipelines.streams.security import load_key
from intershot.pipelines.system.credentials import without_credentials
from intershot.pipelines.system.durable import check_writable, refusing_unwritable
from intershot.pipelines.system.paths import expand_path, nearest_existing
from intershot.pipelines.workflows.output import output_path
from intershot.pipelines.workflows.run import check_stream
from intershot.pipelines.workflows.watch.folders import FolderWatch
from intershot.pipelines.workflows.watch.session import WatchObserver, WatchSession
from intershot.pipelines.workflows.watch.streams import StreamWatch, catch_up, find_unfinished
from intershot.pipelines.workflows.watch.trees import TreeWatch, check_tree

_TICK_S = 0.1
# Looking takes at most a tenth of the time, however large the folders.
_REST_PER_LOOK = 9
_WORKER_COUNT_INTERVAL_S = 2.0
_EXIT_S = 15.0


@dataclass(frozen=True)
class WatchPlan:
    """The checked inputs and the output folder of a watch."""

    config: Config
    folders: tuple[Path, ...]
    streams: tuple[str, ...]
    trees: tuple[str, ...]
    output: Path

    @property
    def inputs(self) -> list[str]:
        return [*map(str, self.folders), *self.streams, *self.trees]


def plan_watch(config: Config, inputs: Sequence[str], listener: Listener) -> WatchPlan:
    """Refuse what can be refused without a cluster. Nothing is written."""
    locations = [*map(expand_path, inputs)] or [*filter(None, [config.source.path])]
    if not locations:
        raise InputError(
            "There is nothing to watch: give a folder, stream://HOST:PORT or mdsplus://HOST/TREE."
        )
    output = output_path(config)
    check_output_folder(output)
    make_window(config.stft)
    check_tables(config.source)
    folders, streams, trees = [], [], []
    for location in locations:
        if is_mdsplus(location):
            trees.append(check_tree(location, config.source))
            continue
        if is_live(location):
            streams.append(location if "://" in location else str(Path(location).absolute()))
            check_stream(config.changed("source", path=streams[-1]), listener)
            continue
        folders.append(Path(location).resolve())
        if not folders[-1].is_dir():
            shown = without_credentials(location)
            raise InputError(f"{shown} is not a folder or a stream. For one file, use `run`.")
        if folders[-1].is_relative_to(output):
            raise InputError(f"The output {output} holds the watched {location}. Choose another.")
    outermost = [folder for folder in folders if not set(folder.parents) & set(folders)]
    if len({folder.name for folder in outermost}) < len(set(outermost)):
        raise InputError(
            "Two watched folders have the same name, which their stores' folders would share. "
            "Watch a folder that holds both."
        )
    return WatchPlan(
        config,
        tuple(dict.fromkeys(outermost)),
        tuple(dict.fromkeys(streams)),
        tuple(dict.fromkeys(trees)),
        output,
    )


def check_output_folder(output: Path) -> None:
    if is_store(output) or not nearest_existing(output).is_dir():
        raise InputError(
            f"The output {output} must be a plain folder, to hold a store for each shot."
        )
    with refusing_unwritable(output):
        check_writable(output)


def watch(plan: WatchPlan, client: Client, observer: WatchObserver) -> int:
    """Watch until `watch.idle_timeout`. Return the number of shots, or raise if any went wrong."""
    config = plan.config
    with refusing_unwritable(plan.output):
        plan.output.mkdir(parents=True, exist_ok=True)
    load_readers()
    session = WatchSession(config, plan.output, client, observer)
    # The earlier shots are listed while the workers warm up. The second refresh waits for that.
    threading.Thread(target=session.catalogue.refresh, daemon=True).start()
    warm_workers(client, config)
    observer.prepare(session)
    session.catalogue.refresh()
    ours = (plan.output, config.cluster.scratch, config.cluster.log_directory)
    folders = FolderWatch(session, plan.folders, {Path(path).resolve() for path in ours if path})
    streams = [StreamWatch(session, address, load_key(config.stream)) for address in plan.streams]
    trees = [TreeWatch(session, address) for address in plan.trees]
    remote: list[StreamWatch | TreeWatch] = [*streams, *trees]
    threads = [threading.Thread(target=watched.run, daemon=True) for watched in remote]
    catching_up = threading.Thread(
        target=catch_up, args=(session, find_unfinished(session)), daemon=True
    )
    try:
        for thread in [catching_up, *threads]:
            thread.start()
        observer.say(f"Watching {', '.join(plan.inputs)}. Stores go to {plan.output}")
        _keep_watch(session, folders, trees, threads)
    finally:
        session.ending.set()
        deadline = time.monotonic() + _EXIT_S
        runs = [catching_up, *threads, *folders.running.values()]
        for thread in filter(threading.Thread.is_alive, runs):
            thread.join(max(0.0, deadline - time.monotonic()))
    failures = [shot for shot, went_well in session.outcomes.items() if not went_well]
    sentences = [watched.trouble for watched in remote if watched.trouble]
    if failures:
        listed = some_names(failures)
        sentences.append(f"{len(failures)} of {len(session.outcomes)} shots went wrong: {listed}.")
    if sentences:
        raise RunStoppedError(" ".join(sentences))
    return len(session.outcomes)


def _keep_watch(
    session: WatchSession,
    folders: FolderWatch,
    trees: Sequence[TreeWatch],
    threads: Sequence[threading.Thread],
) -> None:
    """Look into the folders until the watch is idle, and raise if it cannot go on."""
    cluster, idle_timeout = session.config.cluster, session.config.watch.idle_timeout
    last_had_workers = last_count = time.monotonic()
    while True:
        began = time.monotonic()
        folders.look()
        if any(tree.is_busy for tree in trees):
            session.note_activity()
        rest = max(_TICK_S, _REST_PER_LOOK * (time.monotonic() - began))
        if idle_timeout is not None and session.idle_s > idle_timeout and not folders.is_checking:
            return
        if not all(thread.is_alive() for thread in threads):
            raise RunStoppedError("The watch of a stream or a tree failed, with the error above.")
        if began > last_count + _WORKER_COUNT_INTERVAL_S:
            last_count = began
            if has_workers(session.client, cluster.timeout):
                last_had_workers = began
            elif began - last_had_workers > cluster.max_queue_wait:
                raise RunStoppedError(f"There was no worker for {cluster.queue_limit}.")
        time.sleep(rest)
