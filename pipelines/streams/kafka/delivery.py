"""Bring one shot from the topics into a sink, and commit offsets behind what is durable."""

import math
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import PeerLostError, RunStoppedError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.store.slow_values import MAX_READINGS, Reading
from intershot.pipelines.streams.feed import Handshake, KeepsSlowValues, Sink, is_whole
from intershot.pipelines.streams.kafka.assembly import HOLD_S, Assembly, Holding, Placing
from intershot.pipelines.streams.kafka.bookmark import Bookmark
from intershot.pipelines.streams.kafka.connection import Connection
from intershot.pipelines.streams.kafka.finding import Finder
from intershot.pipelines.streams.kafka.messages import (
    NS_PER_MS,
    Frame,
    Skipped,
    SlowValue,
    Start,
    Stop,
    decode,
)
from intershot.pipelines.streams.kafka.reader import Offsets, Reader, Record
from intershot.pipelines.streams.kafka.shot_marks import SKEW_MS, ShotMarks
from intershot.pipelines.streams.timeout import PeerTimeout

_COMMIT_INTERVAL_S = 0.5
_MOST_WAITING = 50_000
_N_WRITERS = 2


class KafkaFeed:
    def __init__(self, config: Config, peer_timeout: PeerTimeout) -> None:
        self._config, self._peer_timeout = config, peer_timeout
        self._connection = Connection(str(config.source.path), config.kafka.client_file)
        self._connection.check_settings()
        self._reader: Reader | None = None

    def await_handshake(self, at_most_s: float = math.inf) -> Handshake:
        return Handshake(Finder(self._open(), self._config, self._peer_timeout).find(at_most_s))

    def deliver(self, sink: Sink) -> None:
        if is_whole(sink) and not self._open().has_topics():
            return  # the store needs no broker, and only the offsets could be behind
        self._peer_timeout.renew()
        Delivery(self._open(), sink, self._config, self._peer_timeout).run()

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()

    def _open(self) -> Reader:
        if self._reader is None:
            # Runs on different arrays may share a topic of starts, and each need every shot.
            topics = "+".join(sorted(self._connection.topics))
            usual = ".".join(filter(None, ["intershot", topics, self._config.source.variable]))
            group = self._connection.settings.get("group.id", usual)
            self._reader = Reader(self._connection, group, self._peer_timeout)
        return self._reader


class Delivery:
    def __init__(
        self, reader: Reader, sink: Sink, config: Config, peer_timeout: PeerTimeout
    ) -> None:
        self._reader, self._sink, self._config, self._peer_timeout = (
            reader,
            sink,
            config,
            peer_timeout,
        )
        self._announcement = sink.announcement
        self._marks = marks = ShotMarks.of(sink.announcement)
        self._writers, self._skipped = Writers(sink), Skipped(peer_timeout.listener)
        self._assembly = Assembly(sink, self._writers.put)
        self._placing = Placing(self._assembly, sink, config, self._skipped)
        self._slow = SlowBuffer(sink, marks, peer_timeout.listener)
        self._holding = Holding()
        self._bookmark = Bookmark(reader)
        self._is_groups_shot = self._bookmark.is_at(sink.announcement.identity)
        self._search_from = self._bookmark.search_from
        self._stop_ns = marks.stop_ns
        self._stop_ms = marks.stop_ns // NS_PER_MS if marks.stop_ns else None
        """When it stopped, by Kafka's clock."""
        self._stops: Offsets = {}
        self._other_starts: Offsets = {}
        self._now_ms, self._last_frame_at = 0, time.monotonic()
        self._horizon: Offsets | None = None
        """Where the partitions ended once the shot had fallen silent."""
        self._has_timed_out = False

    def run(self) -> None:
        reader, sink = self._reader, self._sink
        if is_whole(sink) and not self._is_groups_shot:
            return
        reader.seek(reader.offsets_at(self._marks.since_ms) | self._bookmark.resume_point(sink))
        self._peer_timeout.renew()
        try:
            self._read_to_the_end()
            self._release(math.inf)
            self._placing.settle(self._stop_ns)
            self._slow.flush()
            self._assembly.finish()
            self._writers.collect(at_most=0)
        finally:
            self._writers.close()
            self._skipped.report()
        self._peer_timeout.renew()
        while self._assembly.taken - sink.stored or not sink.length.is_final:
            self._peer_timeout.sleep("the disk")
        if self._is_groups_shot:
            ends = _earliest(reader.positions, [self._other_starts])
            self._bookmark.move_on(
                {it: max(at, self._search_from.get(it, 0)) for it, at in ends.items()}
            )
        chunk_s = self._announcement.chunk_size / self._announcement.sample_rate
        if self._stop_ns and not self._marks.tag and self._shortfall_s() > chunk_s:
            self._peer_timeout.listener.say(
                f"The arrays end {self._shortfall_s():.3g} s before the shot does."
            )
        n_chunks = self._announcement.timeline.count(self._assembly.end)
        if lacking := ChunkSet.below(n_chunks) - sink.stored:
            raise RunStoppedError(
                f"{reader.connection.location} lacks samples of chunks {lacking}."
            )

    def _read_to_the_end(self) -> None:
        reader, next_commit = self._reader, 0.0
        while not self._is_over():
            if record := reader.next():
                self._take(record)
            self._release(math.inf if self._marks.tag or self._stops else self._now_ms)
            if time.monotonic() >= next_commit:
                self._commit()
                next_commit = time.monotonic() + _COMMIT_INTERVAL_S
            if self._has_timed_out and self._has_read_all():
                return self._peer_timeout.listener.warn(
                    f"Neither an array nor a run stop (6s4t) came for "
                    f"{self._peer_timeout.timeout:g} s (stream.timeout), so the shot ends here."
                )
            try:
                self._peer_timeout.check(reader.connection.awaiting(f"shot {self._marks.job_id}"))
            except PeerLostError:
                # Silence ends a shot only if it is the sender's, and not the broker's.
                self._horizon = reader.ends()
                if self._horizon is None or self._has_timed_out:
                    self._slow.flush()
                    raise
                self._has_timed_out = True
                self._peer_timeout.renew()
        return None

    def _is_over(self) -> bool:
        if self._stop_ms is None:
            return False
        reader, lateness_s = self._reader, self._config.stream.stall_timeout
        quiet_s = time.monotonic() - self._last_frame_at
        if self._is_whole():  # but a facility's last slow values may follow
            has_settled = bool(self._marks.tag) or quiet_s > HOLD_S
            return (reader.is_at_end and has_settled) or self._now_ms > self._stop_ms + SKEW_MS
        # A later `send` of the same shot may fill the gaps, so that is read to the end.
        if not self._marks.tag and self._now_ms > self._stop_ms + 1000 * lateness_s:
            return True
        is_due = time.time() > self._stop_ms / 1000
        return quiet_s > lateness_s and is_due and self._has_read_all()

    def _is_whole(self) -> bool:
        reaches_stop = self._sink.length.is_final or self._shortfall_s() < 1e-3
        return reaches_stop and not self._assembly.has_gap

    def _shortfall_s(self) -> float:
        """From the last sample to the stop."""
        assert self._stop_ns is not None
        duration_s = self._assembly.end / self._announcement.sample_rate
        return (self._stop_ns - self._marks.first_ns) / 1e9 - duration_s

    def _take(self, record: Record) -> None:
        self._now_ms = record.time_ms
        message = decode(record, self._skipped)
        if isinstance(message, Frame | SlowValue):
            self._holding.add(message, record)
        elif message is not None:
            self._take_command(message, record)

    def _release(self, now_ms: float) -> None:
        for message, record in self._holding.due(now_ms, is_live=self._reader.is_at_end):
            if isinstance(message, Frame):
                self._take_frame(message, record)
            elif self._stop_ns is None or message.time_ns <= self._stop_ns:
                self._slow.add(message)
        if self._stop_ns is not None:
            self._placing.settle(self._stop_ns)

    def _take_command(self, message: Start | Stop, record: Record) -> None:
        marks = self._marks
        is_unseen = record.offset >= self._search_from.get(record.partition, 0)
        if isinstance(message, Start) and is_unseen and not marks.is_own_start(message, record):
            self._other_starts.setdefault(record.partition, record.offset)
        if marks.is_ended_by(message, record) and message.time_ns < (self._stop_ns or 2**63):
            self._stops.setdefault(record.partition, record.offset)
            self._stop_ns = message.time_ns
            self._note_activity()
            ahead_ms = 0 if marks.tag else message.time_ns // NS_PER_MS
            self._stop_ms = max(record.time_ms, ahead_ms)

    def _take_frame(self, frame: Frame, record: Record) -> None:
        marks = self._marks
        if marks.holds(frame, record, self._stop_ns):
            if self._placing.add(frame, record):
                self._note_activity()
        elif not self._config.source.variable and marks.covers(frame, record, self._stop_ns):
            advice = f"The shot began with '{marks.source}'. Name a source in source.variable."
            self._skipped.add(f"from another source, '{frame.source}'", record, advice)

    def _note_activity(self) -> None:
        self._last_frame_at, self._horizon, self._has_timed_out = time.monotonic(), None, False
        self._peer_timeout.renew()

    def _has_read_all(self) -> bool:
        """Of what was there when this was first asked: other traffic may never pause."""
        self._horizon = self._horizon or self._reader.ends()
        if self._horizon is None or not self._reader.has_passed(self._horizon):
            return False
        self._release(math.inf)
        return self._horizon is not None

    def _commit(self) -> None:
        self._writers.collect()
        self._slow.flush()
        if self._is_groups_shot:
            stored = self._sink.stored
            needed = [*self._assembly.needed_records(stored), self._holding.needed_records()]
            needed += [self._stops, self._other_starts, *self._placing.needed_records()]
            offsets = _earliest(self._reader.positions, needed)
            self._bookmark.advance(offsets, self._sink, len(stored))


def _earliest(positions: Offsets, held: Iterable[Offsets]) -> Offsets:
    earliest = dict(positions)
    for offsets in held:
        for partition, offset in offsets.items():
            earliest[partition] = min(earliest[partition], offset)
    return earliest


class SlowBuffer:
    def __init__(self, sink: Sink, marks: ShotMarks, listener: Listener) -> None:
        self._zero_ns, self._listener = marks.zero_ns, listener
        self._writer = None
        if isinstance(sink, KeepsSlowValues):
            self._writer = sink.slow_values(marks.time_zero)
        self._waiting: list[Reading] = []
        self._has_warned = False

    def add(self, message: SlowValue) -> None:
        time = (message.time_ns - self._zero_ns) / 1e9
        for place, value in np.ndenumerate(message.values):
            name = message.source + "".join(f"[{it}]" for it in place)
            self._waiting.append(Reading(name, time, float(value)))
        if len(self._waiting) >= _MOST_WAITING:
            self.flush()

    def flush(self) -> None:
        readings, self._waiting = self._waiting, []
        n_refused = self._writer.add(readings) if self._writer else len(readings)
        if n_refused and not self._has_warned:
            self._has_warned = True
            reason = f"a store keeps {MAX_READINGS:,}" if self._writer else "a relay carries none"
            self._listener.warn(f"Slow values are left out from here on, since {reason}.")


class Writers:
    """The supervisor's timeout bounds their waits for the disk."""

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
