"""Bring one shot from the topics into a sink, and commit offsets behind what is durable."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import PeerLostError, RunStoppedError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.store.slow_values import Reading
from intershot.pipelines.streams.feed import (
    NO_ROOM_FOR_READINGS,
    Handshake,
    Sink,
    SlowValueSink,
    is_whole,
)
from intershot.pipelines.streams.kafka.assembly import ChunkAssembler, FramePlacer
from intershot.pipelines.streams.kafka.connection import Connection
from intershot.pipelines.streams.kafka.finding import ShotFinder
from intershot.pipelines.streams.kafka.group_offsets import GroupOffsets
from intershot.pipelines.streams.kafka.messages import (
    NS_PER_MS,
    Frame,
    SkippedMessages,
    SlowValue,
    Start,
    Stop,
    decode,
)
from intershot.pipelines.streams.kafka.reader import Offsets, Record, TopicReader
from intershot.pipelines.streams.kafka.shot import CLOCK_ADVICE, SKEW_MS, KafkaShot
from intershot.pipelines.streams.timeout import PeerTimeout

_COMMIT_INTERVAL_S = 0.5
_MAX_BUFFERED_READINGS = 50_000
_N_WRITERS = 2
# A message waits this long for a stop that it may have overtaken, unless too many are waiting.
_DELAY_S = 0.25
_MAX_DELAYED_BYTES = 2**26
_MAX_DELAYED_MESSAGES = 10_000
_LOG = logging.getLogger(__name__)


class KafkaFeed:
    """The `Feed` of a `kafka://` address. It connects when it is first used."""

    def __init__(self, config: Config, peer_timeout: PeerTimeout) -> None:
        self._config, self._peer_timeout = config, peer_timeout
        self._connection = Connection(str(config.source.path), config.kafka.client_file)
        self._connection.check_settings()
        self._reader: TopicReader | None = None

    def await_handshake(self, at_most_s: float = math.inf) -> Handshake:
        return Handshake(ShotFinder(self._open(), self._config, self._peer_timeout).find(at_most_s))

    def deliver(self, sink: Sink) -> None:
        if is_whole(sink) and not self._open().has_topics():
            return  # A whole store needs no broker. At worst the group's offsets stay behind.
        self._peer_timeout.renew()
        _Delivery(self._open(), sink, self._config, self._peer_timeout).run()

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()

    def _open(self) -> TopicReader:
        if self._reader is None:
            # Runs on different arrays may share a topic of starts, and each need every shot.
            topics = "+".join(sorted(self._connection.topics))
            default_group = f"intershot.{topics}"
            if variable := self._config.source.one_variable():
                default_group += f".{variable}"
            group = self._connection.settings.get("group.id", default_group)
            self._reader = TopicReader(self._connection, group, self._peer_timeout)
        return self._reader


class _Delivery:
    """One reading of one shot, from its first needed record until it is over and durable."""

    def __init__(
        self, reader: TopicReader, sink: Sink, config: Config, peer_timeout: PeerTimeout
    ) -> None:
        self._reader, self._sink = reader, sink
        self._config, self._peer_timeout = config, peer_timeout
        self._announcement = sink.announcement
        self._shot = shot = KafkaShot.from_announcement(sink.announcement)
        self._writers, self._skipped = _WriterPool(sink), SkippedMessages(peer_timeout.listener)
        self._assembler = ChunkAssembler(sink, self._writers.put)
        self._placer = FramePlacer(self._assembler, sink, config, self._skipped)
        self._slow_values = _SlowValueBuffer(sink, shot, peer_timeout.listener)
        self._delayed = _DelayBuffer()
        self._group = GroupOffsets(reader)
        self._moves_group = self._group.is_open(sink.announcement.identity)
        """Whether this is the group's open shot, and so may commit offsets."""
        self._search_from = self._group.search_from
        self._stop_ns = shot.stop_ns
        self._stop_ms = shot.stop_ns // NS_PER_MS if shot.stop_ns else None
        """When the shot stopped, on the clock of Kafka's timestamps."""
        self._stops: Offsets = {}
        """The first record in each partition that ended the shot."""
        self._other_starts: Offsets = {}
        """The first start of another shot in each partition, which the offsets must not pass."""
        self._now_ms = 0
        """The Kafka timestamp of the latest record."""
        self._last_frame_at = time.monotonic()
        self._final_offsets: Offsets | None = None
        """The partitions' end offsets at the moment when the shot was found to be silent."""
        self._has_timed_out = False

    def run(self) -> None:
        """Deliver the shot, and raise a RunStoppedError if any of its chunks is then missing."""
        reader, sink = self._reader, self._sink
        if is_whole(sink) and not self._moves_group:
            return
        reader.seek(reader.offsets_at(self._shot.since_ms) | self._group.resume_point(sink))
        self._peer_timeout.renew()
        try:
            self._read_to_the_end()
            self._release_delayed(math.inf)
            self._placer.settle(self._stop_ns)
            self._slow_values.flush()
            self._assembler.finish()
            self._writers.collect(at_most=0)
        finally:
            self._writers.close()
            self._skipped.report()
        self._peer_timeout.renew()
        while self._assembler.written - sink.stored or not sink.length.is_final:
            self._peer_timeout.sleep("the disk")
        if self._moves_group:
            self._group.skip_to(self._next_search_offsets())
        self._report_missing_samples()

    def _next_search_offsets(self) -> Offsets:
        """Return where to look for the next shot, which is never before this one's start."""
        ends = _earliest_offsets(self._reader.positions, [self._other_starts])
        return {
            partition: max(offset, self._search_from.get(partition, 0))
            for partition, offset in ends.items()
        }

    def _report_missing_samples(self) -> None:
        """Mention arrays that end early, and raise a RunStoppedError for a gap among them."""
        chunk_s = self._announcement.chunk_size / self._announcement.sample_rate
        if self._stop_ns and not self._shot.tag and self._shortfall_s() > chunk_s:
            self._peer_timeout.listener.say(
                f"The arrays end {self._shortfall_s():.3g} s before the shot does."
            )
        if lacking := self._announcement.timeline.chunks(self._assembler.end) - self._sink.stored:
            raise RunStoppedError(
                f"{self._reader.connection.location} lacks samples of chunks {lacking}."
            )

    def _read_to_the_end(self) -> None:
        reader, next_commit = self._reader, 0.0
        while not self._is_over():
            if record := reader.next():
                self._handle_record(record)
            # Nothing needs to wait for the stop if it has come, or if the tag tells shots apart.
            self._release_delayed(math.inf if self._shot.tag or self._stops else self._now_ms)
            if time.monotonic() >= next_commit:
                self._commit()
                next_commit = time.monotonic() + _COMMIT_INTERVAL_S
            if self._has_timed_out and self._has_read_all():
                self._peer_timeout.listener.warn(
                    f"Neither an array nor a run stop (6s4t) came for "
                    f"{self._peer_timeout.timeout:g} s (stream.timeout), so the shot ends here."
                )
                return
            try:
                reader.check_timeout(f"shot {self._shot.job_id}")
            except PeerLostError:
                # Silence ends a shot only if it is the sender's, and not the broker's.
                self._final_offsets = reader.ends()
                if self._final_offsets is None or self._has_timed_out:
                    self._slow_values.flush()
                    raise
                self._has_timed_out = True
                self._peer_timeout.renew()

    def _is_over(self) -> bool:
        """Return whether the shot has stopped, and no more of its messages can be expected."""
        if self._stop_ms is None:
            return False
        reader, lateness_s = self._reader, self._config.stream.stall_timeout
        quiet_s = time.monotonic() - self._last_frame_at
        if self._has_all_samples():  # The last slow values may still follow, unless from `send`.
            has_settled = bool(self._shot.tag) or quiet_s > _DELAY_S
            return (reader.is_at_end and has_settled) or self._now_ms > self._stop_ms + SKEW_MS
        # A later `send` of the same shot may fill the gaps, so that is read to the end.
        if not self._shot.tag and self._now_ms > self._stop_ms + 1000 * lateness_s:
            return True
        is_due = time.time() > self._stop_ms / 1000
        return quiet_s > lateness_s and is_due and self._has_read_all()

    def _has_all_samples(self) -> bool:
        reaches_stop = self._sink.length.is_final or self._shortfall_s() < 1e-3
        return reaches_stop and not self._assembler.has_gap

    def _shortfall_s(self) -> float:
        """Return the time in s from the last sample to the stop."""
        assert self._stop_ns is not None
        duration_s = self._assembler.end / self._announcement.sample_rate
        return (self._stop_ns - self._shot.first_ns) / 1e9 - duration_s

    def _handle_record(self, record: Record) -> None:
        self._now_ms = record.time_ms
        message = decode(record, self._skipped)
        if isinstance(message, Frame | SlowValue):
            self._delayed.add(message, record)
        elif message is not None:
            self._handle_start_or_stop(message, record)

    def _release_delayed(self, now_ms: float) -> None:
        """Pass on the delayed messages that are due at this Kafka timestamp."""
        for message, record in self._delayed.due(now_ms, is_live=self._reader.is_at_end):
            if isinstance(message, Frame):
                self._handle_frame(message, record)
            elif self._stop_ns is None or message.time_ns <= self._stop_ns:
                self._slow_values.add(message)
        if self._stop_ns is not None:
            self._placer.settle(self._stop_ns)

    def _handle_start_or_stop(self, message: Start | Stop, record: Record) -> None:
        shot = self._shot
        is_unseen = record.offset >= self._search_from.get(record.partition, 0)
        if isinstance(message, Start) and is_unseen and not shot.is_started_by(message, record):
            self._other_starts.setdefault(record.partition, record.offset)
        if shot.is_ended_by(message, record) and message.time_ns < (self._stop_ns or 2**63):
            self._stops.setdefault(record.partition, record.offset)
            self._stop_ns = message.time_ns
            _LOG.debug("Shot %s is ended by the message at %s", shot.job_id, record)
            self._note_activity()
            # A stop may be published ahead of its time. That of `send` follows all its arrays.
            stated_ms = 0 if shot.tag else message.time_ns // NS_PER_MS
            self._stop_ms = max(record.time_ms, stated_ms)

    def _handle_frame(self, frame: Frame, record: Record) -> None:
        shot = self._shot
        if shot.includes(frame, record, self._stop_ns):
            if self._placer.add(frame, record):
                self._note_activity()
        elif shot.is_left_out(frame, record, self._stop_ns, self._stop_ms):
            if shot.is_misdated(frame, record):
                miss = shot.describe_miss(frame.time_ns, self._stop_ns)
                advice = f"It is stamped {miss}. {CLOCK_ADVICE}"
                self._skipped.add("published during the shot, but dated outside it", record, advice)
        elif not self._config.source.variable and shot.is_during(frame, record, self._stop_ns):
            advice = f"The shot began with '{shot.source}'. Name a source in source.variable."
            self._skipped.add(f"from another source, '{frame.source}'", record, advice)

    def _note_activity(self) -> None:
        self._last_frame_at = time.monotonic()
        self._final_offsets, self._has_timed_out = None, False
        self._peer_timeout.renew()

    def _has_read_all(self) -> bool:
        """Return whether every record has been read that was there when the shot fell silent.

        Later records do not count, since other traffic in the topics may never pause.
        """
        self._final_offsets = self._final_offsets or self._reader.ends()
        if self._final_offsets is None or not self._reader.has_passed(self._final_offsets):
            return False
        self._release_delayed(math.inf)
        return self._final_offsets is not None  # A released frame ends the silence, and resets it.

    def _commit(self) -> None:
        """Commit offsets up to the first record that a new process would have to read again."""
        self._writers.collect()
        self._slow_values.flush()
        if self._moves_group:
            stored = self._sink.stored
            needed = [*self._assembler.needed_offsets(stored), self._delayed.needed_offsets()]
            needed += [self._stops, self._other_starts, *self._placer.needed_offsets()]
            offsets = _earliest_offsets(self._reader.positions, needed)
            self._group.advance(offsets, self._sink, len(stored))


def _earliest_offsets(positions: Offsets, held: Iterable[Offsets]) -> Offsets:
    """Return each partition's position, or the lowest offset that any of `held` has for it."""
    earliest = dict(positions)
    for offsets in held:
        for partition, offset in offsets.items():
            earliest[partition] = min(earliest[partition], offset)
    return earliest


class _DelayBuffer:
    """Holds frames and slow values back briefly, since they may have overtaken the shot's stop."""

    def __init__(self) -> None:
        self._held: deque[tuple[Frame | SlowValue, Record, float]] = deque()
        self._n_bytes = 0

    def add(self, message: Frame | SlowValue, record: Record) -> None:
        self._held.append((message, record, time.monotonic()))
        self._n_bytes += len(record.value)

    def due(self, now_ms: float, *, is_live: bool) -> Iterator[tuple[Frame | SlowValue, Record]]:
        """Remove and yield the messages that have waited long enough.

        In a backlog the wait is measured by Kafka's timestamps, of which `now_ms` is the latest.
        If nothing is left to read (`is_live`), this process's clock counts too.
        """
        while self._held:
            message, record, since = self._held[0]
            is_full = self._n_bytes > _MAX_DELAYED_BYTES or len(self._held) > _MAX_DELAYED_MESSAGES
            has_waited = is_live and time.monotonic() - since > _DELAY_S
            if not (is_full or has_waited or now_ms - record.time_ms > 1000 * _DELAY_S):
                return
            self._held.popleft()
            self._n_bytes -= len(record.value)
            yield message, record

    def needed_offsets(self) -> Offsets:
        """Return the first offset that is held in each partition."""
        return {record.partition: record.offset for _, record, _ in reversed(self._held)}


class _SlowValueBuffer:
    """Collects slow values, and writes them in batches."""

    def __init__(self, sink: Sink, shot: KafkaShot, listener: Listener) -> None:
        self._zero_ns, self._listener = shot.zero_ns, listener
        self._writer = None
        if isinstance(sink, SlowValueSink):
            self._writer = sink.slow_values(shot.time_zero)
        self._waiting: list[Reading] = []
        self._has_warned = False

    def add(self, message: SlowValue) -> None:
        time_s = (message.time_ns - self._zero_ns) / 1e9
        for indices, value in np.ndenumerate(message.values):
            name = message.source + "".join(f"[{index}]" for index in indices)
            self._waiting.append(Reading(name, time_s, float(value)))
        if len(self._waiting) >= _MAX_BUFFERED_READINGS:
            self.flush()

    def flush(self) -> None:
        readings, self._waiting = self._waiting, []
        n_refused = self._writer.add(readings) if self._writer else 0
        if n_refused and not self._has_warned:
            self._has_warned = True
            self._listener.warn(NO_ROOM_FOR_READINGS)


class _WriterPool:
    """Puts chunks into the sink on other threads, so that reading goes on meanwhile.

    Its waits for the disk need no timeout, since the supervisor's bounds them.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._pool = ThreadPoolExecutor(_N_WRITERS, "intershot-write")
        self._writes: deque[Future[None]] = deque()

    def put(self, chunk: Chunk) -> None:
        self.collect(at_most=_N_WRITERS)
        self._writes.append(
            self._pool.submit(lambda: self._sink.put(chunk, checksum(chunk.samples)))
        )

    def collect(self, at_most: int = _N_WRITERS + 1) -> None:
        """Raise what a write has raised, and wait until only `at_most` are unfinished."""
        while self._writes and (len(self._writes) > at_most or self._writes[0].done()):
            self._writes.popleft().result()

    def close(self) -> None:
        self._pool.shutdown()
