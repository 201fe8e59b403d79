"""Write a stream's chunks into a store, and queue each for analysis once it is durable."""

import functools
import hashlib
import math
import threading

import numpy as np

from intershot.pipelines.config.model import Config, select_rows
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import (
    InputError,
    IntershotError,
    RunCancelledError,
    RunStoppedError,
)
from intershot.pipelines.core.source import Chunk
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import within
from intershot.pipelines.engine.raw_write import RawWriter
from intershot.pipelines.engine.task import RawChunk
from intershot.pipelines.store import shards
from intershot.pipelines.store.slow_values import SlowValueWriter
from intershot.pipelines.streams.announcement import Length
from intershot.pipelines.streams.feed import Feed
from intershot.pipelines.streams.stored import (
    DarkWindow,
    length_record,
    must_measure_dark,
    recorded_stream,
)
from intershot.pipelines.streams.timeout import TICK_S

# The user is told of a wait for the dark window only if that ends after this many chunks.
_EARLY_CHUNKS = 10


def ingest_stream(config: Config, feed: Feed, raw_writer: RawWriter) -> IntershotError | None:
    """Receive chunks until no more will come. Return the reason if the stream ended early."""
    sink = StoreSink(config, raw_writer)
    cause: IntershotError | None = None
    try:
        try:
            feed.deliver(sink)
        except (InputError, RunStoppedError) as error:
            cause = error
        finally:
            feed.close()
        sink.flush()
    except RunCancelledError:
        return None
    if isinstance(cause, InputError) and not sink.has_taken_any:
        return cause  # a refusal, which says nothing about the chunks
    sink.mark_rest_missing()
    return cause and RunStoppedError(str(cause))


def ingest_without_sender(config: Config, raw_writer: RawWriter) -> None:
    """Queue what a stream left in the store for analysis, and mark the rest as missing."""
    StoreSink(config, raw_writer).mark_rest_missing()


class StoreSink:
    """The `Sink` that is a store.

    ECEI chunks cannot be normalised without the dark level, so they are held back from the
    analysis until the dark window has arrived.
    """

    def __init__(self, config: Config, raw_writer: RawWriter) -> None:
        self._config, self._raw_writer, self._journal = config, raw_writer, raw_writer.journal
        store = self._journal.store
        self.announcement, self.length = recorded_stream(store)
        # A store that is made again at the same path is another sink.
        made = f"{store.path}:{store.attributes['created']}"
        self.name = hashlib.sha256(made.encode(errors="replace")).hexdigest()[:16]
        self.has_taken_any = False
        self._reached = self.length
        self._rows = select_rows(config.source, self.announcement.channels)
        self._lock = threading.Lock()

        # The sender has discarded what it delivered, so a failed chunk is retried from the store.
        for raw in raw_writer.stored_chunks(ChunkStatus.FAILED):
            if self._is_intact(raw):
                self._journal.record(raw.index, ChunkStatus.RECEIVED)
        statuses = enumerate(self._journal.statuses)
        self.stored = ChunkSet.of(index for index, status in statuses if status.has_signal)

        self._dark: DarkWindow | None = None
        if must_measure_dark(self.announcement, config.source) and store.lacks_dark_level():
            self._dark = DarkWindow(self.announcement, config.source)
        self._held = raw_writer.stored_chunks(ChunkStatus.RECEIVED)
        self._queue_held_chunks()
        if self._dark and not 0 < self._dark.chunks(self.length).stop <= _EARLY_CHUNKS:
            raw_writer.listener.say(
                f"The analysis needs the dark window ({self._dark}). Until that arrives, chunks "
                "wait in the store."
            )

    def extend_to(self, length: Length) -> None:
        """Lengthen the store's time axis, as the stream is now known to go this far."""
        timeline = self.announcement.timeline
        with self._lock:
            before, now = self._reached, self._reached.merged(length, timeline)
            if now == before:
                return
            self._reached = now
            first = max(0, timeline.count(before.n_samples) - 1)
            indices = range(first, timeline.count(now.n_samples))
            source = self._journal.store.attributes["source"]
            self._journal.extend(
                first,
                [timeline.span(index, now.n_samples) for index in indices],
                source | {"stream": source["stream"] | length_record(now)},
            )
            self._journal.after_commit(functools.partial(self._on_longer, now))

    def put(self, chunk: Chunk, checksum: int) -> None:
        timeline, wanted = self.announcement.timeline, self._config.source.time_range
        n_samples = timeline.span(chunk.index).start + chunk.samples.shape[1]
        self.extend_to(Length(n_samples))
        if len(self._rows) < len(chunk.samples):
            chunk = Chunk(chunk.index, np.ascontiguousarray(chunk.samples[self._rows]))
            checksum = shards.checksum(chunk.samples)
        span = timeline.span(chunk.index, n_samples)
        skip = wanted is not None and not within([span], wanted, timeline.sample_rate)
        skip |= chunk.index >= (self._config.source.max_chunks or math.inf)
        raw = self._raw_writer.write(chunk, checksum, skip=skip)
        self.has_taken_any = True
        self._journal.after_commit(functools.partial(self._on_durable, chunk.index, raw))

    def slow_values(self, time_zero: str) -> SlowValueWriter:
        return SlowValueWriter(self._journal.store.path, self._raw_writer.staging, time_zero)

    def flush(self) -> None:
        """Wait until all chunks so far are committed. The supervisor's timeout bounds the wait."""
        committed = threading.Event()
        self._journal.after_commit(committed.set)
        while not committed.wait(TICK_S):
            if self._raw_writer.hooks.is_ending():
                raise RunCancelledError

    def mark_rest_missing(self) -> None:
        for index in ChunkSet.below(len(self._journal.statuses)) - self.stored:
            self._journal.record(index, ChunkStatus.MISSING)
        if self._held and self._config.analysis.enabled:
            self._raw_writer.listener.warn(
                f"The dark window ({self._dark}) never arrived, so the {len(self._held)} chunks "
                "that did cannot be normalised. Their samples are kept: a later run finishes them "
                "if it gets that window, or give this store as input with a source.dark_window."
            )
            for raw in self._held:
                self._journal.record(raw.index, ChunkStatus.FAILED)

    def _on_longer(self, length: Length) -> None:
        self.length = length
        self._queue_held_chunks()

    def _on_durable(self, index: int, raw: RawChunk | None) -> None:
        self.stored = self.stored.plus(index)
        if raw is not None:
            self._held.append(raw)
        self._queue_held_chunks()

    def _queue_held_chunks(self) -> None:
        if self._dark is not None:
            needed = self._dark.chunks(self.length)
            if not needed or needed - self.stored:
                return
            self._dark.measure(self._journal.store, self.length, self._raw_writer.staging)
            self._dark = None
        for raw in self._held:
            self._raw_writer.hooks.analyse(raw)
        self._held.clear()

    def _is_intact(self, raw: RawChunk) -> bool:
        try:
            self._journal.store.read_signal(raw.index, raw.n_samples, raw.checksum)
        except InputError as error:
            self._raw_writer.listener.warn(f"{error} It is asked for again.")
            return False
        return True
