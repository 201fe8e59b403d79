"""One run from end to end: check everything, claim the store, and have a cluster fill it."""

import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.custom_statistics import not_at_hand
from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.core.observer import Listener, Observer
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import MAX_CHUNKS, Span
from intershot.pipelines.engine.stream_sink import recorded_stream
from intershot.pipelines.engine.supervisor import Connect, Supervise, Supervisor
from intershot.pipelines.readers import open_source
from intershot.pipelines.readers.recording import contradictions
from intershot.pipelines.store.creation import Found, create_new, inspect_destination, rebuild
from intershot.pipelines.store.lease import Lease, acquire_lease, lease_holder
from intershot.pipelines.store.metadata import publish_root
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.resuming import (
    REMEDY,
    check_same_run,
    check_same_settings,
    chunks_to_fill,
    settings_changes,
)
from intershot.pipelines.store.space import bytes_needed, check_space
from intershot.pipelines.store.summary import Summary, conclude, summarise
from intershot.pipelines.streams import has_shot_id, is_live, open_feed
from intershot.pipelines.streams.feed import Handshake
from intershot.pipelines.streams.security import StreamKey, load_key
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.system.durable import check_writable, refusing_unwritable, write_failure
from intershot.pipelines.system.paths import folder_size, nearest_existing
from intershot.pipelines.workflows.plan import (
    ShotPlan,
    adopt_settings,
    plan_shot,
    plan_store,
    plan_stream,
)


def run_shot(
    config: Config,
    connect: Connect,
    observer: Observer,
    *,
    overwrite: bool,
    ending: threading.Event | None = None,
) -> Summary:
    """Whatever can be refused is refused before `connect` is called.

    Setting `ending` from another thread stops the run with a RunCancelledError.
    """
    config = with_absolute_input(config)
    path = output_path(config)
    is_stream = is_live(str(config.source.path))
    key = check_stream(config, observer) if is_stream else None

    @contextmanager
    def supervise(n_chunks: int) -> Iterator[Supervisor]:
        with connect(n_chunks) as client, closing(Supervisor(client, observer, key, ending)) as it:
            yield it

    run = receive_shot if is_stream else _run_recording
    return run(config, path, supervise, observer, overwrite=overwrite)


@contextmanager
def preparing_shot(config: Config, observer: Observer, *, overwrite: bool) -> Iterator[bool]:
    """A run's checks, for one that takes place later. False if it would have nothing to do.

    If the run is then refused, a store that was made for it is removed again.
    """
    config = with_absolute_input(config)
    path = output_path(config)
    with ExitStack() as stack:
        if is_live(str(config.source.path)):
            check_stream(config, observer)
            open_output(config, path, stack, observer, overwrite=overwrite)
            is_new, has_work = False, True
        else:
            prepared = _prepare(config, path, stack, observer, overwrite=overwrite)
            is_new, has_work = prepared.is_new, prepared.n_to_do > 0
    try:
        yield has_work
    except InputError:
        # Under a claim, since another run may have taken the store up meanwhile.
        if is_new and lease_holder(path) is None:
            with acquire_lease(path, observer.say):
                if set(Store(path).statuses()) == {ChunkStatus.PENDING}:
                    shutil.rmtree(path)
        raise


def output_path(config: Config) -> Path:
    if config.store.path is None:
        raise InputError("There is no output: give one with -o, or set store.path.")
    if "://" in config.store.path:
        raise InputError(f"The output {config.store.path} must be a folder on a file system.")
    return Path(config.store.path).resolve()


@dataclass(frozen=True)
class _Prepared:
    plan: ShotPlan
    lease: Lease
    n_to_do: int
    is_new: bool
    must_rebuild: bool


def _prepare(
    config: Config, path: Path, stack: ExitStack, observer: Observer, *, overwrite: bool
) -> _Prepared:
    with open_source(config.source) as source:
        plan = plan_shot(config, source)
        for note in source.diagnostic.notes:
            observer.warn(note)
        with refusing_unwritable(path):
            is_new = create_if_absent(path, config, plan)
            lease = stack.enter_context(acquire_lease(path, observer.say))
            must_rebuild = not is_store(path) or (overwrite and not is_new)
            if must_rebuild:
                check_replaceable(path, plan)
                n_to_do = plan.n_chunks
            else:
                store = Store(path)
                check_same_run(store, config, source, observer.say)
                kept = {"description": store.attributes["source"]["description"]}
                record = plan.attributes["source"] | kept
                n_to_do = take_up(store, config, plan, record, lease, observer)
    return _Prepared(plan, lease, n_to_do, is_new, must_rebuild)


def _run_recording(
    config: Config, path: Path, supervise: Supervise, observer: Observer, *, overwrite: bool
) -> Summary:
    with ExitStack() as stack:
        prepared = _prepare(config, path, stack, observer, overwrite=overwrite)
        if prepared.n_to_do == 0:
            stack.close()
            return summarise(path)
        try:
            supervisor = stack.enter_context(supervise(prepared.n_to_do))
        except IntershotError:
            if prepared.is_new:
                shutil.rmtree(path)  # it is empty, and would only stand in the next attempt's way
            raise
        if prepared.must_rebuild:  # only now, so that a cluster which does not start costs nothing
            replace_store(path, prepared.plan, prepared.lease)
        cause = ""
        try:
            supervisor.fill(config, path, prepared.lease)
        except RunStoppedError as error:
            if not is_store(path):
                raise
            cause = str(error)
    return conclude(path, config, cause, observer)


def check_stream(config: Config, listener: Listener) -> StreamKey:
    key = load_key(config.stream)
    open_feed(config, key, PeerTimeout(config.stream.timeout, listener)).close()
    make_window(config.stft)
    return key


def open_output(
    config: Config, path: Path, stack: ExitStack, observer: Observer, *, overwrite: bool
) -> tuple[Config, Lease | None]:
    """Claim the store if there is one, and adopt its stream's settings if it is to resume."""
    with refusing_unwritable(path):
        inspect_destination(path, Path(str(config.source.path)).resolve())
        check_writable(nearest_existing(path))
        if not is_store(path):
            return config, None
        Store(path)  # refuses a newer format
        lease = stack.enter_context(acquire_lease(path, observer.say))
        return config if overwrite else _resume(config, path, lease, observer), lease


def receive_shot(
    config: Config, path: Path, supervise: Supervise, observer: Observer, *, overwrite: bool
) -> Summary:
    with ExitStack() as stack:
        config, lease = open_output(config, path, stack, observer, overwrite=overwrite)
        was_complete = lease is not None and not overwrite and summarise(path).complete
        supervisor = stack.enter_context(supervise(1 if was_complete else MAX_CHUNKS))
        if lease is None or overwrite:
            handshake = supervisor.await_handshake(config)
            config = adopt_settings(config, handshake.announcement)
            lease = _begin(config, path, handshake, lease, stack, observer, overwrite=overwrite)
        cause: InputError | RunStoppedError | None = None
        try:
            supervisor.fill(config, path, lease)
        except (InputError, RunStoppedError) as error:
            if not is_store(path):
                raise
            cause = error
    # The sender may have gone on to its next shot while this one's analysis was unfinished.
    if isinstance(cause, InputError) and (was_complete or not summarise(path).complete):
        raise cause
    return conclude(path, config, str(cause or ""), observer)


def _resume(config: Config, path: Path, lease: Lease, observer: Observer) -> Config:
    store = Store(path)
    source = store.attributes["source"]
    if "stream" not in source:
        raise InputError(f"{path} was made from another input ({source['path']}). {REMEDY}")
    announcement, _ = recorded_stream(store)
    if not has_shot_id(config):
        raise InputError(
            f"{path} exists, and {config.source.path} does not say which shot it sends. {REMEDY} "
            f"If it is the same shot, set stream.shot_id={announcement.shot_id} to fill the gaps."
        )
    if config.stream.shot_id not in (None, announcement.shot_id):
        raise InputError(f"{path} holds another shot, {announcement.shot_id}. {REMEDY}")
    config = adopt_settings(config, announcement)
    check_same_settings(store, config)
    record = source | {"path": config.source.path}
    take_up(store, config, plan_stream(config, announcement), record, lease, observer)
    return config


def _begin(
    config: Config,
    path: Path,
    handshake: Handshake,
    lease: Lease | None,
    stack: ExitStack,
    observer: Observer,
    *,
    overwrite: bool,
) -> Lease:
    announcement = handshake.announcement
    plan = plan_stream(config, announcement)
    unexpected = contradictions(config.source.expect, announcement.diagnostic())
    for note in dict.fromkeys([*announcement.notes, *unexpected]):
        observer.warn(note)
    with refusing_unwritable(path):
        is_new = create_if_absent(path, config, plan)
        lease = lease or stack.enter_context(acquire_lease(path, observer.say))
        if is_store(path) and not is_new:
            if not overwrite:
                raise InputError(f"Another run made {path} while this one waited. {REMEDY}")
            _check_nothing_is_lost(Store(path), handshake)
    if not is_new:
        check_replaceable(path, plan)
        replace_store(path, plan, lease)
    length = "unknown length" if announcement.is_open_ended else f"{plan.n_chunks} chunks"
    observer.say(f"Receiving shot {announcement.shot_id} ({length}) from {config.source.path}.")
    return lease


def _check_nothing_is_lost(store: Store, handshake: Handshake) -> None:
    is_same_shot = store.attributes["source"]["identity"] == handshake.announcement.identity
    if handshake.obtainable is None or not is_same_shot:
        return
    checksums = store.read("signal_crc32c").tolist()
    landed = ChunkSet.of(index for index, checksum in enumerate(checksums) if checksum)
    if only_here := landed - handshake.obtainable:
        raise InputError(
            f"The sender no longer has chunks {only_here}, so --overwrite would lose the copy in "
            f"{store.path}. Resume without it. For other settings, then give that store as input."
        )


def fill_store(path: Path, config: Config, connect: Connect, observer: Observer) -> Summary:
    """`config` has the store's own settings, and no input."""
    cause = ""
    with ExitStack() as stack:
        with refusing_unwritable(path):
            lease = stack.enter_context(acquire_lease(path, observer.say))
            store = Store(path)
            _check_can_be_filled(store, config)
            rows = zip(store.read("n_samples").tolist(), store.read("t_start"), strict=True)
            spans = [Span(0, n_samples, t_start) for n_samples, t_start in rows]
            source = store.attributes["source"]
            plan = plan_store(config, store.diagnostic(), spans, store.power_scale, source)
            n_to_do = take_up(store, config, plan, source, lease, observer)
        if n_to_do:
            client = stack.enter_context(connect(n_to_do))
            supervisor = stack.enter_context(closing(Supervisor(client, observer)))
            try:
                supervisor.fill(config, path, lease)
            except RunStoppedError as error:
                cause = str(error)
    return conclude(path, config, cause, observer)


def check_has_functions(store: Store, given: Mapping[str, Any]) -> None:
    """`given` is the user's nested settings, which must bring the store's own statistics."""
    analysis, custom = given.get("analysis"), store.custom_statistics
    listed = analysis.get("statistics") if isinstance(analysis, dict) else None
    if custom and (missing := not_at_hand(custom, listed)):
        items = ", ".join(
            it if it in custom else f'"{it}"' for it in store.config.analysis.statistics
        )
        raise InputError(
            f"Filling {store.path} needs the function{'s' * (len(missing) > 1)} "
            f"{' and '.join(missing)}, since a store never runs code that it holds. In Python: "
            f'intershot.fill("{store.path}", settings={{"analysis.statistics": [{items}]}}). '
            "For the command line, install each as an entry point in intershot.statistics."
        )


def _check_can_be_filled(store: Store, config: Config) -> None:
    if changes := settings_changes(store, config):
        raise InputError(
            f"{store.path} was made with other settings: {changes}. To analyse it anew, give it "
            "to `run` as the input."
        )
    if store.lacks_dark_level():
        raise InputError(
            f"The dark window of {store.path} never arrived. Give the store to `run` as the input, "
            "with a source.dark_window that it does hold."
        )


def create_if_absent(path: Path, config: Config, plan: ShotPlan) -> bool:
    found = inspect_destination(path, Path(str(config.source.path)).resolve())
    if found is not Found.STORE:
        check_replaceable(path, plan)
    return found is Found.NOTHING and create_new(path, plan.specs, plan.attributes)


def check_replaceable(path: Path, plan: ShotPlan) -> None:
    """Refuse unless the whole shot can take the place of what is there."""
    if is_store(path):
        Store(path)  # refuses a newer format
    whole = bytes_needed(plan.written, [ChunkStatus.PENDING] * plan.n_chunks)
    check_space(path, whole, reclaimable=folder_size(path))


def replace_store(path: Path, plan: ShotPlan, lease: Lease) -> None:
    try:
        rebuild(path, plan.specs, plan.attributes, lease.new_staging())
    except OSError as error:
        raise write_failure(path, error) from error


def take_up(
    store: Store,
    config: Config,
    plan: ShotPlan,
    source: dict[str, Any],
    lease: Lease,
    listener: Listener,
) -> int:
    """Give a store, new or not, its `source` attribute, and count the chunks left to do."""
    needed = [spec.name for spec in plan.specs if spec.name != "activity" or plan.is_adaptive]
    if lost := [name for name in needed if name not in store]:
        raise InputError(f"{store.path} has lost its {lost[0]}. Make it again with --overwrite.")
    statuses = store.statuses()
    for index in chunks_to_fill(store, config):
        statuses[index] = ChunkStatus.RECEIVED
    n_to_do = sum(not status.is_settled for status in statuses)
    check_space(store.path, bytes_needed(plan.written, statuses))
    if source != store.attributes["source"]:
        attributes = store.attributes | {"source": source}
        publish_root(store.path, store.root | {"attributes": attributes}, lease.new_staging())
    if store.is_open:
        listener.say(f"Resuming a stream that had not ended after {len(statuses)} chunks.")
    elif n_to_do == 0:
        listener.say(f"Nothing to do: all {len(statuses)} chunks are already in the store.")
    elif n_to_do < len(statuses):
        listener.say(f"Resuming: {n_to_do} of {len(statuses)} chunks are left.")
    return n_to_do
