"""The outboxes from which a server takes the chunks that it sends.

`RecordedOutbox` reads a file, and `BufferedOutbox` holds a running program's chunks. A `Spool`
is an outbox too.
"""

import re
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from intershot.pipelines.analysis.power_scale import probe_power_scale
from intershot.pipelines.config.model import Config, bad_rows
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk, Gap, Samples, Source
from intershot.pipelines.core.timeline import within
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.streams.announcement import Announcement, Length, announce, per_channel
from intershot.pipelines.streams.sst.messages import Inventory, SlowValues
from intershot.pipelines.streams.sst.spool import Spool

# A buffered chunk is spilled at this age. If the disk keeps up, a power cut loses no more.
_MAX_BUFFERED_S = 1.0


class Outbox(Protocol):
    """The chunks of one shot that a server can send. Any thread may call it."""

    @property
    def announcement(self) -> Announcement: ...

    def inventory(self) -> Inventory: ...

    def read(self, index: int, into: Samples) -> int | None:
        """Copy a chunk and return its checksum, or return None if it has left the inventory."""

    def acknowledge(self, stored: ChunkSet) -> None:
        """Take note of all that the present receiver has durably. A later one may have less."""


@runtime_checkable
class SlowValueOutbox(Protocol):
    """An outbox that also has the slow values which its inventory counts. A spool is one."""

    def read_slow_values(self, start: int) -> SlowValues:
        """Return a batch of readings, of which the first has this number."""


class RecordedOutbox:
    """Offers the chunks of a file.

    If it is paced, each chunk becomes ready when the digitiser would have finished it.
    """

    def __init__(
        self, source: Source, config: Config, listener: Listener, *, is_paced: bool
    ) -> None:
        self._source = source
        self._listener = listener
        self.announcement = announce_recording(source, config)
        self._length = Length.announced(self.announcement)
        self._n_ready = 0 if is_paced else len(source.spans)
        self._clock_offset: float | None = None
        """Adding this to `time.monotonic()` gives the shot's time, once its clock has started."""
        self._unreadable = ChunkSet()
        self._note = ""
        self._reading = threading.Lock()
        self._pacing = threading.Lock()

    def inventory(self) -> Inventory:
        spans, offset = self._source.spans, self._clock_offset
        with self._pacing:
            while offset is not None and self._n_ready < len(spans):
                span = spans[self._n_ready]
                t_end = span.t_start + span.n_samples / self.announcement.sample_rate
                if t_end > time.monotonic() + offset:
                    break
                self._n_ready += 1
            n_ready = self._n_ready
        return Inventory(
            ready=ChunkSet.below(n_ready) - self._unreadable,
            length=self._length,
            is_closed=n_ready == len(spans),
            can_replay=True,
            note=self._note,
        )

    def read(self, index: int, into: Samples) -> int | None:
        with self._reading:
            chunk = next(self._source.chunks([index]))
            if isinstance(chunk, Gap):
                self._listener.warn(f"Chunk {index} {chunk.reason}")
                self._unreadable = self._unreadable.plus(index)
                self._note = f"chunk {index} {chunk.reason}"[:1000]
                return None
        into[...] = chunk.samples
        return checksum(chunk.samples)

    def acknowledge(self, stored: ChunkSet) -> None:
        """Start the shot's clock for the first receiver, at the first chunk that it lacks."""
        if self._clock_offset is None:
            spans = self._source.spans
            lacking = ChunkSet.below(len(spans)) - stored
            self._clock_offset = spans[lacking.first].t_start - time.monotonic()


def announce_recording(source: Source, config: Config) -> Announcement:
    """Build a file's announcement. Its shot ID comes from its name and revision by default."""
    diagnostic, calibration = source.diagnostic, source.diagnostic.calibration
    name = re.sub(r"[^\w.-]", "_", Path(str(config.source.path)).stem, flags=re.ASCII)[:100]
    channels, first = diagnostic.channels, next(source.chunks([0]))
    volts_per_count = dark = None
    if calibration is not None:
        volts_per_count = per_channel(calibration.volts_per_count)
        # Given the window, the receiver measures the dark level itself, as it does for a digitiser.
        if not _sends_whole_dark_window(source):
            dark = [per_channel(calibration.dark_level), per_channel(calibration.dark_noise)]
    return announce(
        diagnostic,
        source.windows,
        shot_id=config.stream.shot_id or f"{name}-{source.revision[:12]}",
        fingerprint=checksum(first.samples) if isinstance(first, Chunk) else None,
        chunk_size=config.source.chunk_size,
        is_open_ended=False,
        power_scale=probe_power_scale(source),
        volts_per_count=volts_per_count,
        dark_window=source.dark_window,
        dark=dark,
        bad_channels=[channels[row] for row in bad_rows(config.source, channels)],
    )


def _sends_whole_dark_window(source: Source) -> bool:
    if not source.dark_window:
        return False
    sent = within(source.windows, source.dark_window, source.diagnostic.sample_rate)
    n_sent = sum(span.n_samples for span in sent)
    return n_sent > 0 and n_sent >= sum(span.n_samples for span in source.dark_spans)


@dataclass(frozen=True)
class _BufferedChunk:
    slot: int
    samples: Samples
    checksum: int
    added_at: float


class BufferedOutbox:
    """Offers a running program's chunks from memory, and spills them if the link falls behind.

    One thread adds, releases and spills. The server's threads only use the calls of `Outbox`.
    """

    def __init__(self, spool: Spool, n_slots: int) -> None:
        self.spool = spool
        self.announcement = spool.announcement
        self._n_slots = n_slots
        self.buffered: dict[int, _BufferedChunk] = {}
        """The chunks that are in memory are listed by index, the oldest first."""
        self.length = spool.length
        """This runs ahead of the spool's, so that a full disk does not stop a link that works."""
        self._lock = threading.Lock()

    def add(self, index: int, slot: int, samples: Samples) -> None:
        """Offer a chunk from a slot of shared memory, which is in use until `release` gives it."""
        chunk = _BufferedChunk(slot, samples, checksum(samples), time.monotonic())
        spilled_checksum = self.spool.checksums.get(index)
        if spilled_checksum not in (None, chunk.checksum):
            raise InputError(
                f"Chunk {index} differs from the one in {self.spool.path}: two different shots "
                f"have the shot ID {self.announcement.shot_id}. This stream was stopped at that "
                "chunk."
            )
        self.extend_to(Length(self.announcement.timeline.span(index).start + samples.shape[1]))
        with self._lock:
            self.buffered[index] = chunk

    def extend_to(self, length: Length) -> None:
        """Take note that the stream is at least this long."""
        self.length = self.length.merged(length, self.announcement.timeline)

    def release(self) -> list[int]:
        """Drop the chunks that are now durable, here or at the receiver, and return their slots."""
        stored = self.spool.stored
        with self._lock:
            durable = [index for index in self.buffered if index in stored]
            return [self.buffered.pop(index).slot for index in durable]

    def spill_one(self, *, is_urgent: bool = False) -> bool:
        """Write the oldest chunk to the spool if it is due, and return whether it was.

        It is due when it is old, or when over half of the slots are in use.
        """
        if not self.buffered:
            return False
        index, oldest = next(iter(self.buffered.items()))
        is_crowded = 2 * len(self.buffered) > self._n_slots
        is_old = time.monotonic() - oldest.added_at > _MAX_BUFFERED_S
        if not (is_urgent or is_crowded or is_old):
            return False
        self.spool.extend_to(self.length)
        self.spool.put(Chunk(index, oldest.samples), oldest.checksum)
        return True

    def inventory(self) -> Inventory:
        is_closed = self.spool.is_closed  # If this is true, all that is read after it is final.
        # The buffer is read before the spool, so that a chunk is not missed as it moves there.
        with self._lock:
            buffered = ChunkSet.from_ranges((index, index + 1) for index in self.buffered)
        ready = self.spool.held | buffered
        return Inventory(ready=ready, length=self.length, is_closed=is_closed, note=self.spool.note)

    def read(self, index: int, into: Samples) -> int | None:
        with self._lock:
            if chunk := self.buffered.get(index):
                into[...] = chunk.samples
                return chunk.checksum
        return self.spool.read(index, into)

    def acknowledge(self, stored: ChunkSet) -> None:
        self.spool.acknowledge(stored)
