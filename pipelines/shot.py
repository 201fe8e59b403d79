"""One run from end to end: check everything, claim the store, and have a cluster fill it."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from intershot.pipelines import feeds
from intershot.pipelines.config import Config, with_absolute_input
from intershot.pipelines.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.observer import Observer
from intershot.pipelines.preparation import (
    check_replaceable,
    create_if_absent,
    replace_store,
    take_up,
)
from intershot.pipelines.shot_plan import ShotPlan, plan_shot
from intershot.pipelines.sources import open_source
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.claim import Claim, claim_store, holder
from intershot.pipelines.store.durable import refusing_unwritable
from intershot.pipelines.store.identity import check_same_run
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.stream_shot import check_stream, open_output, receive_shot
from intershot.pipelines.summary import Summary, conclude, summarise
from intershot.pipelines.supervisor import Connect, Supervise, Supervisor


def run_shot(
    config: Config,
    connect: Connect,
    observer: Observer,
    *,
    overwrite: bool,
    ending: threading.Event | None = None,
) -> Summary:
    """Whatever can be refused is refused before `connect` is called.

    Setting `ending` from another thread stops the run with a CalledOffError.
    """
    config = with_absolute_input(config)
    path = output_path(config)
    is_live = feeds.is_live(str(config.source.path))
    key = check_stream(config, observer) if is_live else None

    @contextmanager
    def supervise(n_chunks: int) -> Iterator[Supervisor]:
        with connect(n_chunks) as client, closing(Supervisor(client, observer, key, ending)) as it:
            yield it

    run = receive_shot if is_live else _run_recording
    return run(config, path, supervise, observer, overwrite=overwrite)


@contextmanager
def preparing_shot(config: Config, observer: Observer, *, overwrite: bool) -> Iterator[bool]:
    """A run's checks, for one that takes place later. False if it would have nothing to do.

    If the run is then refused, a store that was made for it is removed again.
    """
    config = with_absolute_input(config)
    path = output_path(config)
    with ExitStack() as stack:
        if feeds.is_live(str(config.source.path)):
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
        if is_new and holder(path) is None:
            with claim_store(path, observer.say):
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
    claim: Claim
    n_to_do: int
    is_new: bool
    must_rebuild: bool


def _prepare(
    config: Config, path: Path, stack: ExitStack, observer: Observer, *, overwrite: bool
) -> _Prepared:
    with open_source(config.source) as source:
        plan = plan_shot(config, source)
        for note in source.header.notes:
            observer.warn(note)
        with refusing_unwritable(path):
            is_new = create_if_absent(path, config, plan)
            claim = stack.enter_context(claim_store(path, observer.say))
            must_rebuild = not is_store(path) or (overwrite and not is_new)
            if must_rebuild:
                check_replaceable(path, plan)
                n_to_do = plan.n_chunks
            else:
                store = Store(path)
                check_same_run(store, config, source, observer.say)
                kept = {"description": store.attributes["source"]["description"]}
                record = plan.attributes["source"] | kept
                n_to_do = take_up(store, config, plan, record, claim, observer)
    return _Prepared(plan, claim, n_to_do, is_new, must_rebuild)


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
            replace_store(path, prepared.plan, prepared.claim)
        cause = ""
        try:
            supervisor.fill(config, path, prepared.claim)
        except RunStoppedError as error:
            if not is_store(path):
                raise
            cause = str(error)
    return conclude(path, config, cause, observer)
