"""One run from end to end: check everything, claim the store, and have a cluster fill it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client

from intershot.pipelines.analysis import MIN_SEGMENTS, make_window, plan_analysis
from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError, RunStoppedError
from intershot.pipelines.observer import Observer
from intershot.pipelines.power_scale import choose_power_scale
from intershot.pipelines.source import Source
from intershot.pipelines.sources import open_source
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.claim import Claim, claim_store
from intershot.pipelines.store.creation import publish_root, root_attributes
from intershot.pipelines.store.destination import Found, create_new, inspect_destination, rebuild
from intershot.pipelines.store.durable import write_failure
from intershot.pipelines.store.identity import check_same_run, source_record
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.schema import ArraySpec, array_specs
from intershot.pipelines.store.space import bytes_needed, check_space, folder_size, format_size
from intershot.pipelines.summary import IncompleteRunError, Summary, summarise
from intershot.pipelines.supervisor import supervise

Connect = Callable[[int], AbstractContextManager[Client]]
"""Gives a client, for a run with this many chunks to do."""

_MAX_WORKING_BYTES = 16 * 10**9


@dataclass(frozen=True)
class _Plan:
    specs: list[ArraySpec]
    attributes: dict[str, Any]
    n_chunks: int


def run_shot(config: Config, connect: Connect, observer: Observer, *, overwrite: bool) -> Summary:
    """Whatever can be refused is refused before `connect` is called."""
    config, path = _with_absolute_paths(config)
    with ExitStack() as stack:
        with open_source(config.source) as source:
            plan = _plan(config, source, observer)
            try:
                claim, must_rebuild = _reserve(path, config, plan, stack, observer, overwrite)
                n_to_do = plan.n_chunks
                if not must_rebuild:
                    n_to_do = _resume(Store(path), config, plan, source, claim, observer)
            except OSError as error:
                raise InputError(f"Cannot write to {path}: {error.strerror or error}.") from error
        cause = ""
        try:
            if n_to_do:
                with connect(n_to_do) as client:
                    # Only now, so that a cluster which does not start costs no results.
                    if must_rebuild:
                        _rebuild(path, plan, claim)
                        must_rebuild = False
                    supervise(client, config, path, claim, plan.n_chunks, observer)
        except RunStoppedError as error:
            if must_rebuild or not is_store(path):
                raise
            cause = str(error)
    summary = summarise(path)
    if not summary.complete:
        raise IncompleteRunError(summary, cause)
    if cause:
        raise RunStoppedError(cause)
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


def _plan(config: Config, source: Source, observer: Observer) -> _Plan:
    header, stft = source.header, config.stft
    longest = max(span.n_samples for span in source.spans)
    least = stft.nfft + (MIN_SEGMENTS - 1) * stft.hop
    if longest < least:
        raise InputError(
            f"The input has only {longest} samples in a row, and two segments of stft.nfft "
            f"({stft.nfft}) need {least}. Lower stft.nfft."
        )
    # Raw and float64 samples, and the STFT.
    working_bytes = len(header.channels) * longest * (16 + 4 * stft.nfft / stft.hop)
    if working_bytes > _MAX_WORKING_BYTES:
        raise InputError(
            f"One chunk would take {format_size(working_bytes)} of memory, over the limit of "
            f"{format_size(_MAX_WORKING_BYTES)}. Lower source.chunk_size or stft.overlap."
        )
    analysis = plan_analysis(config, header, make_window(stft), choose_power_scale(source))
    for note in header.notes:
        observer.warn(note)
    record = source_record(source, str(config.source.path))
    specs = array_specs(analysis, source.spans)
    return _Plan(specs, root_attributes(config, analysis, record), len(source.spans))


def _reserve(
    path: Path, config: Config, plan: _Plan, stack: ExitStack, observer: Observer, overwrite: bool
) -> tuple[Claim, bool]:
    """Claim the output, and say whether its content has yet to be replaced."""
    whole = bytes_needed(plan.specs, [ChunkStatus.PENDING] * plan.n_chunks)
    found = inspect_destination(path, Path(str(config.source.path)).resolve())
    if found is not Found.STORE:
        check_space(path, whole, reclaimable=folder_size(path))
    is_new = found is Found.NOTHING and create_new(path, plan.specs, plan.attributes)
    claim = stack.enter_context(claim_store(path, observer.say))
    if not is_store(path):
        return claim, True
    if overwrite and not is_new:
        check_space(path, whole, reclaimable=folder_size(Store(path).path))
        return claim, True
    return claim, False


def _resume(
    store: Store, config: Config, plan: _Plan, source: Source, claim: Claim, observer: Observer
) -> int:
    """Take up a store, new or not, and count the chunks that are left to do."""
    check_same_run(store, config, source, observer.say)
    statuses = store.statuses()
    n_to_do = sum(not status.is_settled for status in statuses)
    check_space(store.path, bytes_needed(plan.specs, statuses))
    if store.attributes["source"] != plan.attributes["source"]:
        attributes = store.attributes | {"source": plan.attributes["source"]}
        publish_root(store.path, store.root | {"attributes": attributes}, claim.new_staging())
    if n_to_do == 0:
        observer.say(f"Nothing to do: all {len(statuses)} chunks are already in the store.")
    elif n_to_do < len(statuses):
        observer.say(f"Resuming: {n_to_do} of {len(statuses)} chunks are left.")
    return n_to_do


def _rebuild(path: Path, plan: _Plan, claim: Claim) -> None:
    try:
        rebuild(path, plan.specs, plan.attributes, claim.new_staging())
    except OSError as error:
        raise write_failure(path, error) from error
