"""Land a feed's chunks in a store, and pass each on for analysis once it is acknowledgeable."""

import functools
import hashlib
import math
import threading

import numpy as np

from intershot.pipelines.channels import select_rows
from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.chunk_task import RawChunk
from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.landing import Landing
from intershot.pipelines.live.dark_window import DarkWindow, must_measure_dark
from intershot.pipelines.live.feed import Feed
from intershot.pipelines.live.length import Length
from intershot.pipelines.live.patience import TICK_S, CalledOffError
from intershot.pipelines.live.record import length_record, recorded_stream
from intershot.pipelines.source import Chunk
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store import block_writer
from intershot.pipelines.store.slow_values import SlowValueWriter
from intershot.pipelines.timeline import within

# A dark window that is complete by this chunk is no reason to tell of a wait.
_EARLY_CHUNKS = 10


def land_feed(config: Config, feed: Feed, landing: Landing) -> IntershotError | None:
    sink = StoreSink(config, landing)
    cause: IntershotError | None = None
    try:
        try:
            feed.deliver(sink)
        except (InputError, RunStoppedError) as error:
            cause = error
        finally:
            feed.close()
        sink.flush()
    except CalledOffError:
        return None
    if isinstance(cause, InputError) and not sink.has_taken_any:
        return cause  # a refusal, which says nothing about the chunks
    sink.give_up()
    return cause and RunStoppedError(str(cause))


def land_nothing(config: Config, landing: Landing) -> IntershotError | None:
    """Pass on for analysis what a stream left in the store."""
    sink = StoreSink(config, landing)
    sink.give_up()
    return None


class StoreSink:
    def __init__(self, config: Config, landing: Landing) -> None:
        self._config, self._landing, self._ledger = config, landing, landing.ledger
        store = self._ledger.store
        self.announcement, self.length = recorded_stream(store)
        made = f"{store.path}:{store.attributes['created']}"
        self.name = hashlib.sha256(made.encode(errors="replace")).hexdigest()[:16]
        self.has_taken_any = False
        self._reached = self.length
        self._rows = select_rows(config.source, self.announcement.channels)
        self._lock = threading.Lock()

        # The sender has let go of what it delivered, so a failed chunk is tried from the store.
        for raw in landing.earlier(ChunkStatus.FAILED):
            if self._is_intact(raw):
                self._ledger.record(raw.index, ChunkStatus.RECEIVED)
        statuses = enumerate(self._ledger.statuses)
        self.stored = ChunkSet.of(index for index, status in statuses if status.has_signal)

        self._dark: DarkWindow | None = None
        if must_measure_dark(self.announcement, config.source) and store.lacks_dark_level():
            self._dark = DarkWindow(self.announcement, config.source)
        self._held = landing.earlier(ChunkStatus.RECEIVED)
        self._pass_on()
        if self._dark and not 0 < self._dark.chunks(self.length).stop <= _EARLY_CHUNKS:
            landing.listener.say(
                f"The analysis needs the dark window ({self._dark}). Until that arrives, chunks "
                "wait in the store."
            )

    def reach(self, length: Length) -> None:
        timeline = self.announcement.timeline
        with self._lock:
            before, now = self._reached, self._reached.merged(length, timeline)
            if now == before:
                return
            self._reached = now
            first = max(0, timeline.count(before.n_samples) - 1)
            indices = range(first, timeline.count(now.n_samples))
            source = self._ledger.store.attributes["source"]
            self._ledger.extend(
                first,
                [timeline.span(index, now.n_samples) for index in indices],
                source | {"stream": source["stream"] | length_record(now)},
            )
            self._ledger.after_commit(functools.partial(self._on_longer, now))

    def put(self, chunk: Chunk, checksum: int) -> None:
        timeline, wanted = self.announcement.timeline, self._config.source.time_range
        n_samples = timeline.span(chunk.index).start + chunk.samples.shape[1]
        self.reach(Length(n_samples))
        if len(self._rows) < len(chunk.samples):
            chunk = Chunk(chunk.index, np.ascontiguousarray(chunk.samples[self._rows]))
            checksum = block_writer.checksum(chunk.samples)
        span = timeline.span(chunk.index, n_samples)
        skip = wanted is not None and not within([span], wanted, timeline.sample_rate)
        skip |= chunk.index >= (self._config.source.max_chunks or math.inf)
        raw = self._landing.land(chunk, checksum, skip=skip)
        self.has_taken_any = True
        self._ledger.after_commit(functools.partial(self._on_durable, chunk.index, raw))

    def slow_values(self, time_zero: str) -> SlowValueWriter:
        return SlowValueWriter(self._ledger.store.path, self._landing.staging, time_zero)

    def flush(self) -> None:
        """Wait for a commit. The supervisor's timeout bounds this."""
        committed = threading.Event()
        self._ledger.after_commit(committed.set)
        while not committed.wait(TICK_S):
            if self._landing.is_ending():
                raise CalledOffError

    def give_up(self) -> None:
        for index in ChunkSet.below(len(self._ledger.statuses)) - self.stored:
            self._ledger.record(index, ChunkStatus.MISSING)
        if self._held and self._config.analysis.enabled:
            self._landing.listener.warn(
                f"The dark window ({self._dark}) never arrived, so the {len(self._held)} chunks "
                "that did cannot be normalised. Their samples are kept: a later run finishes them "
                "if it gets that window, or give this store as input with a source.dark_window."
            )
            for raw in self._held:
                self._ledger.record(raw.index, ChunkStatus.FAILED)

    def _on_longer(self, length: Length) -> None:
        self.length = length
        self._pass_on()

    def _on_durable(self, index: int, raw: RawChunk | None) -> None:
        self.stored = self.stored.plus(index)
        if raw is not None:
            self._held.append(raw)
        self._pass_on()

    def _pass_on(self) -> None:
        if self._dark is not None:
            needed = self._dark.chunks(self.length)
            if not needed or needed - self.stored:
                return
            self._dark.measure(self._ledger.store, self.length, self._landing.staging)
            self._dark = None
        for raw in self._held:
            self._landing.analyse(raw)
        self._held.clear()

    def _is_intact(self, raw: RawChunk) -> bool:
        try:
            self._ledger.store.read_signal(raw.index, raw.n_samples, raw.checksum)
        except InputError as error:
            self._landing.listener.warn(f"{error} It is asked for again.")
            return False
        return True
