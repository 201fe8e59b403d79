"""One run from end to end: check everything, claim the store, and have a cluster fill it."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from distributed import Client

from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.observer import Observer
from intershot.pipelines.shot_plan import ShotPlan, plan_shot
from intershot.pipelines.source import Source
from intershot.pipelines.sources import open_source
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.claim import Claim, claim_store
from intershot.pipelines.store.creation import publish_root
from intershot.pipelines.store.destination import Found, create_new, inspect_destination, rebuild
from intershot.pipelines.store.durable import write_failure
from intershot.pipelines.store.identity import check_same_run
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.space import bytes_needed, check_space, folder_size
from intershot.pipelines.summary import IncompleteRunError, Summary, summarise
from intershot.pipelines.supervisor import supervise

Connect = Callable[[int], AbstractContextManager[Client]]
"""Gives a client, for a run with this many chunks to do."""


def run_shot(config: Config, connect: Connect, observer: Observer, *, overwrite: bool) -> Summary:
    """Whatever can be refused is refused before `connect` is called."""
    config, path = _with_absolute_paths(config)
    with ExitStack() as stack:
        with open_source(config.source) as source:
            plan = plan_shot(config, source)
            for note in source.header.notes:
                observer.warn(note)
            try:
                is_new = _create_if_absent(path, config, plan)
                claim = stack.enter_context(claim_store(path, observer.say))
                must_rebuild = not is_store(path) or (overwrite and not is_new)
                if must_rebuild:
                    _check_replaceable(path, plan)
                    n_to_do = plan.n_chunks
                else:
                    n_to_do = _resume(Store(path), config, plan, source, claim, observer)
            except OSError as error:
                raise InputError(f"Cannot write to {path}: {error.strerror or error}.") from error
        if n_to_do == 0:
            stack.close()
            return summarise(path)
        try:
            client = stack.enter_context(connect(n_to_do))
        except IntershotError:
            if is_new:
                shutil.rmtree(path)  # it is empty, and would only stand in the next attempt's way
            raise
        if must_rebuild:  # only now, so that a cluster which does not start costs no results
            _rebuild(path, plan, claim)
        cause = ""
        try:
            supervise(client, config, path, claim, plan.n_chunks, observer)
        except RunStoppedError as error:
            if not is_store(path):
                raise
            cause = str(error)
    summary = summarise(path)
    if not summary.complete:
        raise IncompleteRunError(summary, cause)
    if cause:
        observer.warn(cause)
    return summary


def _with_absolute_paths(config: Config) -> tuple[Config, Path]:
    """Workers have their own working folders."""
    if config.source.path is None:
        raise InputError("There is no input: give one, or set source.path.")
    if config.store.path is None:
        raise InputError("There is no output: give one with -o, or set store.path.")
    if "://" in config.store.path:
        raise InputError(f"The output {config.store.path} must be a folder on a file system.")
    if "://" not in config.source.path:
        # Not resolved: a link's own name may carry the shot number.
        source = config.source.model_copy(update={"path": str(Path(config.source.path).absolute())})
        config = config.model_copy(update={"source": source})
    return config, Path(str(config.store.path)).resolve()


def _create_if_absent(path: Path, config: Config, plan: ShotPlan) -> bool:
    found = inspect_destination(path, Path(str(config.source.path)).resolve())
    if found is not Found.STORE:
        _check_replaceable(path, plan)
    return found is Found.NOTHING and create_new(path, plan.specs, plan.attributes)


def _check_replaceable(path: Path, plan: ShotPlan) -> None:
    """Refuse unless the whole shot can take the place of what is there."""
    if is_store(path):
        Store(path)  # refuses a newer format
    whole = bytes_needed(plan.specs, [ChunkStatus.PENDING] * plan.n_chunks)
    check_space(path, whole, reclaimable=folder_size(path))


def _resume(
    store: Store, config: Config, plan: ShotPlan, source: Source, claim: Claim, observer: Observer
) -> int:
    """Take up a store, new or not, and count the chunks that are left to do."""
    check_same_run(store, config, source, observer.say)
    if lost := [spec.name for spec in plan.specs if spec.name not in store]:
        raise InputError(f"{store.path} has lost its {lost[0]}. Make it again with --overwrite.")
    statuses = store.statuses()
    n_to_do = sum(not status.is_settled for status in statuses)
    check_space(store.path, bytes_needed(plan.specs, statuses))
    record = plan.attributes["source"] | {"description": store.attributes["source"]["description"]}
    if record != store.attributes["source"]:
        attributes = store.attributes | {"source": record}
        publish_root(store.path, store.root | {"attributes": attributes}, claim.new_staging())
    if n_to_do == 0:
        observer.say(f"Nothing to do: all {len(statuses)} chunks are already in the store.")
    elif n_to_do < len(statuses):
        observer.say(f"Resuming: {n_to_do} of {len(statuses)} chunks are left.")
    return n_to_do


def _rebuild(path: Path, plan: ShotPlan, claim: Claim) -> None:
    try:
        rebuild(path, plan.specs, plan.attributes, claim.new_staging())
    except OSError as error:
        raise write_failure(path, error) from error
