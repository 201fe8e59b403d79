"""The life cycle of a run, which is the same for a file, a stream, `fill` and a watch's shots.

It opens the output, connects to a cluster, has an ingest actor fill the store, and sums it up.
Whatever can be refused is refused before the cluster starts.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.catalogue.record import check_record_version
from intershot.pipelines.catalogue.recording import Recorder
from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.core.observer import Listener, Observer, Reporter
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.engine.supervisor import Connect, Supervisor
from intershot.pipelines.readers import pinned_location
from intershot.pipelines.store.creation import time_of_making
from intershot.pipelines.store.lease import acquire_lease, lease_holder
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.summary import (
    IncompleteRunError,
    Summary,
    some_names,
    summarise,
    unfinished_chunks,
)
from intershot.pipelines.streams import is_live, open_feed
from intershot.pipelines.streams.security import StreamKey, load_key
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.workflows.output import Output, output_path

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What to run: where the chunks come from, the settings, and whether to overwrite."""

    mode: RunMode
    config: Config
    overwrite: bool = False
    stream_key: StreamKey | None = field(default=None, repr=False)

    @classmethod
    def for_input(cls, config: Config, listener: Listener, *, overwrite: bool) -> "Run":
        """Describe the run that analyses `source.path`, be it a file or a stream."""
        config = with_pinned_input(with_absolute_input(config))
        if is_live(str(config.source.path)):
            return cls(RunMode.STREAM, config, overwrite, check_stream(config, listener))
        return cls(RunMode.FILE, config, overwrite)


def with_pinned_input(config: Config) -> Config:
    """Replace a location whose meaning may soon change, such as a tree's current shot."""
    location = pinned_location(config.source)
    return (
        config if location == str(config.source.path) else config.changed("source", path=location)
    )


def run_shot(config: Config, connect: Connect, observer: Observer, *, overwrite: bool) -> Summary:
    """Analyse `source.path` into `store.path` on the cluster that `connect` gives, unrecorded."""
    run = Run.for_input(config, observer, overwrite=overwrite)
    return _execute(run, Supervisor(connect, observer), observer, None, None)


def execute(
    run: Run,
    supervisor: Supervisor,
    observer: Observer,
    reporter: Reporter | None = None,
    recorder: Recorder | None = None,
) -> Summary:
    """Take a run through its life cycle, keep its record, and close its supervisor.

    The record is first written when the store is about to be filled, so a refusal leaves none.
    """
    recorder = recorder or Recorder(output_path(run.config), observer)
    try:
        summary = _execute(run, supervisor, observer, reporter, recorder)
    except BaseException as error:
        recorder.end(error)
        raise
    recorder.end()
    return summary


def _execute(
    run: Run,
    supervisor: Supervisor,
    observer: Observer,
    reporter: Reporter | None,
    recorder: Recorder | None,
) -> Summary:
    cause: IntershotError | None = None
    with _open_output(run, observer) as output, closing(supervisor):
        _LOG.debug("A %s run has opened %s.", run.mode.name.lower(), output.path)
        if output.n_to_do:
            try:
                supervisor.connect(output.n_to_do)
            except IntershotError:
                if output.is_new:
                    _remove_if_unused(output.path)
                raise
            if output.needs_handshake:
                assert run.stream_key is not None
                output.accept_handshake(supervisor.await_handshake(output.config, run.stream_key))
            # An old store is deleted only once the cluster is up, so a failed start loses nothing.
            output.replace_if_due()
            if recorder is not None and not output.was_complete:
                recorder.begin(is_new=output.is_new or run.overwrite)
            try:
                supervisor.fill_store(
                    RunMode.FILL if output.store_fetched() else run.mode,
                    output.config,
                    output.path,
                    output.lease(),
                    run.stream_key,
                    reporter,
                )
            except (InputError, RunStoppedError) as error:
                if not is_store(output.path):
                    raise
                cause = error
    return _sum_up(run, output, cause, observer)


@contextmanager
def checked_in_advance(run: Run, listener: Listener) -> Iterator[bool]:
    """Make the checks of a run that takes place later, and tell whether it has anything to do.

    If the block then raises an InputError, a store that was made for the run is removed again.
    """
    with _open_output(run, listener) as output:
        path = output.path
        made_ns = time_of_making(path) if output.is_new else None
    try:
        yield output.n_to_do > 0
    except InputError:
        # This needs the lease, since another run may have resumed the store meanwhile.
        if output.is_new and is_store(path) and lease_holder(path) is None:
            try:
                with acquire_lease(path, listener.say):
                    if time_of_making(path) == made_ns:  # or else another run has made it anew
                        _remove_if_unused(path)
            except InputError as error:
                _LOG.debug("%s is left to another run: %s", path, error)
        raise


def _remove_if_unused(store: Path) -> None:
    """Remove a store that would only stand in the next attempt's way. Hold its lease for this.

    Another run may have filled it before the lease was ours, and it is then kept.
    """
    if set(Store(store).statuses()) <= {ChunkStatus.PENDING}:
        shutil.rmtree(store)


def check_stream(config: Config, listener: Listener) -> StreamKey:
    """Refuse bad settings for a stream, without connecting to it, and return its key."""
    key = load_key(config.stream)
    open_feed(config, key, PeerTimeout(config.stream.timeout, listener)).close()
    make_window(config.stft)
    if config.source.t_start is not None or config.source.normalise:
        listener.warn(
            "source.t_start and source.normalise do nothing at a stream's receiver. Set them for "
            "`send`."
        )
    return key


@contextmanager
def _open_output(run: Run, listener: Listener) -> Iterator[Output]:
    with closing(Output(run.config, listener, overwrite=run.overwrite)) as output:
        check_record_version(output.path)
        match run.mode:
            case RunMode.FILE:
                output.open_for_file()
            case RunMode.STREAM | RunMode.CATCH_UP:
                output.open_for_stream()
            case RunMode.FILL:
                output.open_for_fill()
        yield output


def _sum_up(run: Run, output: Output, cause: IntershotError | None, listener: Listener) -> Summary:
    """Summarise the store, or raise if it is unfinished. `cause` is what ended the run early."""
    summary = summarise(output.path)
    # A refusal fails the run, except for a stream whose store this run has finished all the same.
    # Its sender may have gone on to the next shot while this one's analysis was unfinished.
    finished_stream = run.mode is RunMode.STREAM and summary.complete and not output.was_complete
    if isinstance(cause, InputError) and not finished_stream:
        raise cause
    if output.config.analysis.pairs == "neighbours":
        _warn_of_unpaired_channels(Store(output.path), listener)
    expected = set() if output.config.analysis.enabled else {"received"}
    if unfinished_chunks(summary).keys() - expected or not summary.length_known:
        raise IncompleteRunError(summary, str(cause or ""))
    if cause:
        listener.warn(str(cause))
    return summary


def _warn_of_unpaired_channels(store: Store, listener: Listener) -> None:
    paired = {*store.read("ref").tolist(), *store.read("cmp").tolist()}
    if unpaired := [name for name in store.read("channel").tolist() if name not in paired]:
        listener.warn(
            f'With analysis.pairs = "neighbours", the store has no pair for {some_names(unpaired)}.'
        )
