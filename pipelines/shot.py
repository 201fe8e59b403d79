"""One run from end to end: check everything, claim the store, and have a cluster fill it."""

import shutil
from contextlib import ExitStack, closing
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
from intershot.pipelines.shot_plan import plan_shot
from intershot.pipelines.sources import open_source
from intershot.pipelines.store.claim import claim_store
from intershot.pipelines.store.durable import refusing_unwritable
from intershot.pipelines.store.identity import check_same_run
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.stream_shot import run_stream
from intershot.pipelines.summary import Summary, conclude, summarise
from intershot.pipelines.supervisor import Connect, Supervisor


def run_shot(config: Config, connect: Connect, observer: Observer, *, overwrite: bool) -> Summary:
    """Whatever can be refused is refused before `connect` is called."""
    config = with_absolute_input(config)
    if config.store.path is None:
        raise InputError("There is no output: give one with -o, or set store.path.")
    if "://" in config.store.path:
        raise InputError(f"The output {config.store.path} must be a folder on a file system.")
    run = run_stream if feeds.is_live(str(config.source.path)) else _run_recording
    return run(config, Path(config.store.path).resolve(), connect, observer, overwrite=overwrite)


def _run_recording(
    config: Config, path: Path, connect: Connect, observer: Observer, *, overwrite: bool
) -> Summary:
    with ExitStack() as stack:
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
                    n_to_do = take_up(
                        store, plan, plan.attributes["source"] | kept, claim, observer
                    )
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
            replace_store(path, plan, claim)
        cause = ""
        try:
            stack.enter_context(closing(Supervisor(client, observer))).fill(config, path, claim)
        except RunStoppedError as error:
            if not is_store(path):
                raise
            cause = str(error)
    return conclude(path, config, cause, observer)
