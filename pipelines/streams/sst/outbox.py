"""What a server sends from: a file, a spool, or a running program's buffer."""

import re
import threading
import time
from pathlib import Path
from typing import Protocol

from intershot.pipelines.analysis.power_scale import probe_power_scale
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.channels import match_channels
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk, Gap, Samples, Source
from intershot.pipelines.core.timeline import within
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.streams.announcement import Announcement, Length, announce, per_channel
from intershot.pipelines.streams.sst.messages import Inventory


class Outbox(Protocol):
    """Any thread may call it."""

    @property
    def announcement(self) -> Announcement: ...

    def inventory(self) -> Inventory: ...

    def read(self, index: int, into: Samples) -> int | None:
        """Copy a chunk and give its checksum, or None if it has left the inventory."""

    def acknowledge(self, stored: ChunkSet) -> None:
        """All that the present receiver has durably. Another receiver may have less."""


class RecordedOutbox:
    def __init__(
        self, source: Source, config: Config, listener: Listener, *, is_paced: bool
    ) -> None:
        self._source, self._listener = source, listener
        self.announcement = announce_recording(source, config)
        self._length = Length.announced(self.announcement)
        self._n_recorded = 0 if is_paced else len(source.spans)
        self._clock_offset: float | None = None
        self._unreadable = ChunkSet()
        self._note = ""
        self._reading, self._pacing = threading.Lock(), threading.Lock()

    def inventory(self) -> Inventory:
        spans, offset = self._source.spans, self._clock_offset
        with self._pacing:
            while offset is not None and self._n_recorded < len(spans):
                span = spans[self._n_recorded]
                end = span.t_start + span.n_samples / self.announcement.sample_rate
                if end > time.monotonic() + offset:
                    break
                self._n_recorded += 1
            n_recorded = self._n_recorded
        return Inventory(
            ready=ChunkSet.below(n_recorded) - self._unreadable,
            length=self._length,
            is_closed=n_recorded == len(spans),
            can_replay=True,
            note=self._note,
        )

    def read(self, index: int, into: Samples) -> int | None:
        with self._reading:
            item = next(self._source.chunks([index]))
            if isinstance(item, Gap):
                self._listener.warn(f"Chunk {index} {item.reason}")
                self._unreadable = self._unreadable.plus(index)
                self._note = f"chunk {index} {item.reason}"[:1000]
                return None
        into[...] = item.samples
        return checksum(item.samples)

    def acknowledge(self, stored: ChunkSet) -> None:
        """The shot's clock starts with the first receiver, at the first chunk that it lacks."""
        if self._clock_offset is None:
            spans = self._source.spans
            lacking = ChunkSet.below(len(spans)) - stored
            self._clock_offset = spans[lacking.first].t_start - time.monotonic()


def announce_recording(source: Source, config: Config) -> Announcement:
    diagnostic, window = source.diagnostic, source.dark_window
    name = re.sub(r"[^\w.-]", "_", Path(str(config.source.path)).stem, flags=re.ASCII)[:100]
    first = next(source.chunks([0]))
    volts_per_count = dark = None
    if diagnostic.calibration is not None:
        volts_per_count = per_channel(diagnostic.calibration.volts_per_count)
        sent = within(source.windows, window, diagnostic.sample_rate) if window else []
        # The receiver measures the dark level, as it must from a digitiser, if it gets the window.
        if not sent or sum(s.n_samples for s in sent) < sum(s.n_samples for s in source.dark_spans):
            dark = [per_channel(diagnostic.calibration.dark_level)]
            dark += [per_channel(diagnostic.calibration.dark_noise)]
    return announce(
        diagnostic,
        source.windows,
        shot_id=config.stream.shot_id or f"{name}-{source.revision[:12]}",
        fingerprint=checksum(first.samples) if isinstance(first, Chunk) else None,
        chunk_size=config.source.chunk_size,
        is_open_ended=False,
        power_scale=probe_power_scale(source),
        volts_per_count=volts_per_count,
        dark_window=window,
        dark=dark,
        bad_channels=[
            diagnostic.channels[row]
            for name in config.source.bad_channels
            for row in match_channels(name, diagnostic.channels)
        ],
    )
