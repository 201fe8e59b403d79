"""A run whose input is a stream. The cluster starts first, and its actor waits for the sender."""

from contextlib import ExitStack
from pathlib import Path

from intershot.pipelines import feeds
from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError, RunStoppedError
from intershot.pipelines.expectation import contradictions
from intershot.pipelines.live.feed import Greeting
from intershot.pipelines.live.patience import Patience
from intershot.pipelines.live.record import recorded_stream
from intershot.pipelines.live.stream_plan import adopt_settings, plan_stream
from intershot.pipelines.observer import Listener, Observer
from intershot.pipelines.preparation import (
    check_replaceable,
    create_if_absent,
    replace_store,
    take_up,
)
from intershot.pipelines.store.claim import Claim, claim_store
from intershot.pipelines.store.destination import inspect_destination
from intershot.pipelines.store.durable import check_writable, refusing_unwritable
from intershot.pipelines.store.identity import REMEDY, check_same_settings
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.space import nearest_existing
from intershot.pipelines.streaming.security import StreamKey, load_key
from intershot.pipelines.summary import Summary, conclude, summarise
from intershot.pipelines.supervisor import Supervise
from intershot.pipelines.timeline import MAX_CHUNKS
from intershot.pipelines.windowing import make_window


def check_stream(config: Config, listener: Listener) -> StreamKey:
    key = load_key(config.stream)
    feeds.open_feed(config, key, Patience(config.stream.timeout, listener)).close()
    make_window(config.stft)
    return key


def open_output(
    config: Config, path: Path, stack: ExitStack, observer: Observer, *, overwrite: bool
) -> tuple[Config, Claim | None]:
    """Claim the store if there is one, and adopt its stream's settings if it is to resume."""
    with refusing_unwritable(path):
        inspect_destination(path, Path(str(config.source.path)).resolve())
        check_writable(nearest_existing(path))
        if not is_store(path):
            return config, None
        Store(path)  # refuses a newer format
        claim = stack.enter_context(claim_store(path, observer.say))
        return config if overwrite else _resume(config, path, claim, observer), claim


def receive_shot(
    config: Config, path: Path, supervise: Supervise, observer: Observer, *, overwrite: bool
) -> Summary:
    with ExitStack() as stack:
        config, claim = open_output(config, path, stack, observer, overwrite=overwrite)
        was_complete = claim is not None and not overwrite and summarise(path).complete
        supervisor = stack.enter_context(supervise(1 if was_complete else MAX_CHUNKS))
        if claim is None or overwrite:
            greeting = supervisor.greet(config)
            config = adopt_settings(config, greeting.announcement)
            claim = _begin(config, path, greeting, claim, stack, observer, overwrite=overwrite)
        cause: InputError | RunStoppedError | None = None
        try:
            supervisor.fill(config, path, claim)
        except (InputError, RunStoppedError) as error:
            if not is_store(path):
                raise
            cause = error
    # The sender may have gone on to its next shot while this one's analysis was unfinished.
    if isinstance(cause, InputError) and (was_complete or not summarise(path).complete):
        raise cause
    return conclude(path, config, str(cause or ""), observer)


def _resume(config: Config, path: Path, claim: Claim, observer: Observer) -> Config:
    store = Store(path)
    source = store.attributes["source"]
    if "stream" not in source:
        raise InputError(f"{path} was made from another input ({source['path']}). {REMEDY}")
    announcement, _ = recorded_stream(store)
    if not feeds.has_shot_id(config):
        raise InputError(
            f"{path} exists, and {config.source.path} does not say which shot it sends. {REMEDY} "
            f"If it is the same shot, set stream.shot_id={announcement.shot_id} to fill the gaps."
        )
    if config.stream.shot_id not in (None, announcement.shot_id):
        raise InputError(f"{path} holds another shot, {announcement.shot_id}. {REMEDY}")
    config = adopt_settings(config, announcement)
    check_same_settings(store, config)
    record = source | {"path": config.source.path}
    take_up(store, config, plan_stream(config, announcement), record, claim, observer)
    return config


def _begin(
    config: Config,
    path: Path,
    greeting: Greeting,
    claim: Claim | None,
    stack: ExitStack,
    observer: Observer,
    *,
    overwrite: bool,
) -> Claim:
    announcement = greeting.announcement
    plan = plan_stream(config, announcement)
    unexpected = contradictions(config.source.expect, announcement.header())
    for note in dict.fromkeys([*announcement.notes, *unexpected]):
        observer.warn(note)
    with refusing_unwritable(path):
        is_new = create_if_absent(path, config, plan)
        claim = claim or stack.enter_context(claim_store(path, observer.say))
        if is_store(path) and not is_new:
            if not overwrite:
                raise InputError(f"Another run made {path} while this one waited. {REMEDY}")
            _check_nothing_is_lost(Store(path), greeting)
    if not is_new:
        check_replaceable(path, plan)
        replace_store(path, plan, claim)
    length = "unknown length" if announcement.is_open_ended else f"{plan.n_chunks} chunks"
    observer.say(f"Receiving shot {announcement.shot_id} ({length}) from {config.source.path}.")
    return claim


def _check_nothing_is_lost(store: Store, greeting: Greeting) -> None:
    is_same_shot = store.attributes["source"]["identity"] == greeting.announcement.identity
    if greeting.obtainable is None or not is_same_shot:
        return
    checksums = store.read("signal_crc32c").tolist()
    landed = ChunkSet.of(index for index, checksum in enumerate(checksums) if checksum)
    if only_here := landed - greeting.obtainable:
        raise InputError(
            f"The sender no longer has chunks {only_here}, so --overwrite would lose the copy in "
            f"{store.path}. Resume without it. For other settings, then give that store as input."
        )
