"""Run on an input that only the client can read: the client writes the samples to the store.

The workers then analyse them from there, as for `fill`. So no copy of the input lies anywhere else,
and a run that is interrupted keeps the chunks that it has written.
"""

import time
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.observer import Listener, Reporter
from intershot.pipelines.core.source import Gap, Source
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.engine.supervisor import Supervisor
from intershot.pipelines.engine.task import RawChunk, receipt
from intershot.pipelines.readers import open_source
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.lease import Lease
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import analysis_of
from intershot.pipelines.store.shards import BlockWriter, checksum
from intershot.pipelines.streams.security import StreamKey
from intershot.pipelines.system.durable import write_failure

_COMMIT_INTERVAL_S = 1.0


class WritingSupervisor(Supervisor):
    """Writes the samples that the store lacks, before it has an actor analyse them."""

    def fill_store(
        self,
        mode: RunMode,
        config: Config,
        store: Path,
        lease: Lease,
        key: StreamKey | None,
        reporter: Reporter | None,
    ) -> None:
        with open_source(config.source) as source:
            try:
                _write_samples(source, Store(store), lease.new_staging(), self._observer)
            except OSError as error:
                lease.check()
                raise write_failure(store, error) from error
        super().fill_store(RunMode.FILL, config, store, lease, key, reporter)


def _write_samples(source: Source, store: Store, staging: Path, listener: Listener) -> None:
    journal, writer = Journal(store, staging), BlockWriter(store.path / "signal", staging)
    segmenting = analysis_of(store).segmenting
    lacking = [index for index, status in enumerate(journal.statuses) if not status.has_signal]
    next_commit = time.monotonic() + _COMMIT_INTERVAL_S
    try:
        for chunk in source.chunks(lacking):
            if isinstance(chunk, Gap):
                listener.warn(f"Chunk {chunk.index} {chunk.reason}")
                journal.record(chunk.index, chunk.status)
                continue
            writer.write((chunk.index,), chunk.samples[np.newaxis])
            raw = RawChunk(chunk.index, chunk.samples.shape[1], checksum(chunk.samples))
            journal.record(raw.index, *receipt(raw, segmenting))
            if time.monotonic() >= next_commit:
                journal.take_commit()()
                next_commit = time.monotonic() + _COMMIT_INTERVAL_S
    finally:
        journal.take_commit()()
