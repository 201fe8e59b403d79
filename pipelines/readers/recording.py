"""From a file's whole content to its chunks.

A reader describes a file as a `Recording`. `RecordedSource` applies the `source` settings to
that, and reads each chunk through `read_ahead`, which calls the reader's `Recording.read`.
"""

import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import Expected, SourceConfig, select_rows
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.slips import time_slips
from intershot.pipelines.core.source import Chunk, Gap, Samples
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import (
    MAX_CHUNKS,
    Span,
    cut_chunks,
    describe_times,
    time_extent,
    within,
)
from intershot.pipelines.ecei.calibration import SATURATED_VOLTS, check_dark_size, measure_dark
from intershot.pipelines.readers.channel_tables import with_tables
from intershot.pipelines.readers.containers.plain import PlainChannels
from intershot.pipelines.readers.read_ahead import PlainReadAhead, ReadAhead
from intershot.pipelines.readers.revision import revision_of
from intershot.pipelines.readers.timing import Timing

# With blocks of more chunks than this, workers would mostly decompress each other's samples.
_MAX_SEEKABLE_BLOCK_CHUNKS = 2


@dataclass(frozen=True)
class Recording:
    """A file's whole content, before any selection. A reader's only job is to make one."""

    path: Path | str
    """The file or folder, or as text the URL."""
    diagnostic: Diagnostic
    """The channels, the type of their samples and the sample rate."""
    spans: Sequence[Span]
    """When the samples were taken: one span for each stretch without a gap in time."""
    read: Callable[[Sequence[int], int, int], Samples]
    """`read(rows, start, stop)` returns samples `start:stop` of those channels.

    The rows ascend, and the result is (channel, sample). An error fails only that chunk.
    """
    volts_per_count: float | None = None
    """The scale of ECEI samples that have yet to be calibrated. It needs a `dark_window`."""
    dark_window: tuple[float, float] | None = None
    """The times without plasma that calibrate such samples, in s, unless the user sets others."""
    block_size: int = 1
    """The samples of a channel in one block of the file, if blocks are decompressed whole."""
    is_by_channel: bool = False
    """Whether each channel's samples lie together in the file."""
    is_seekable: bool = False
    """Whether any part can be read without loading the rest, so that each worker reads its own."""
    skip_verification: Callable[[], None] = lambda: None
    """Turns off a check of the whole file that the first `read` would make."""
    revision: str | None = None
    """Text that changes whenever the samples may have changed.

    By default it comes from the sizes and dates of the files at `path`, so a URL needs its own.
    """
    is_fetched: bool = False
    """Whether opening it fetched all of it, so that it should be opened only once in a run."""
    is_remote: bool = False
    """Whether every read costs a request, so that slabs should be few if it `is_by_channel`."""
    timing: Timing | None = None
    """How exact its times are and from which date they count, for aligning it with other files."""
    counts: "Recording | None" = None
    """The same samples as integers, if the diagnostic has a `digitiser`. It needs `is_fetched`."""
    plain: PlainChannels | None = None
    """Where the samples lie as plain bytes, if they do. They are then read without `read`."""
    check_unchanged: Callable[[], None] = lambda: None
    """Raises OSError if files other than `path` have changed since they were opened."""


_LOG = logging.getLogger(__name__)


class SamplesAbsentError(Exception):
    """Raised by `Recording.read` for samples that were never recorded, but may yet be."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        """What to say of those samples, as in `Gap.reason`: "is not in FILE", for example."""


def read_rows(rows: Sequence[int], read_range: Callable[[range], Samples]) -> Samples:
    """Read ascending `rows` from a format that can only read a contiguous range of channels."""
    covering = range(rows[0], rows[-1] + 1)
    samples = read_range(covering)
    return samples if len(rows) == len(covering) else samples[np.subtract(rows, rows[0])]


class RecordedSource:
    """The chunks of a recording's selected channels and times. See `Source` for the attributes."""

    def __init__(
        self,
        recording: Recording,
        config: SourceConfig,
        format_name: str,
        check_unchanged: Callable[[], None],
    ) -> None:
        _check_content(recording)
        self._recording, self._check_unchanged = recording, check_unchanged
        self._sample_rate = recording.diagnostic.sample_rate
        self._dtype = recording.diagnostic.dtype.newbyteorder("=")
        self._rows = select_rows(config, recording.diagnostic.channels)

        wanted = list(recording.spans)
        if config.time_range is not None:
            wanted = self._spans_within(config.time_range, "source.time_range")
        self.windows = self._limit_chunks(wanted, config)
        self.spans = cut_chunks(self.windows, config.chunk_size, self._sample_rate)
        self.revision = recording.revision or revision_of(Path(recording.path), config.files)

        has_short_blocks = recording.block_size <= _MAX_SEEKABLE_BLOCK_CHUNKS * config.chunk_size
        self.is_seekable = recording.is_seekable and has_short_blocks
        self.is_fetched = recording.is_fetched

        self._lock = threading.Lock()  # a reader need not be safe for threads
        self._read_ahead = self._read_ahead_to(self.windows[-1].stop)

        selected = with_tables(recording.diagnostic, config).select(self._rows)
        self.dark_window = config.dark_window or recording.dark_window
        self.dark_spans: list[Span] = []
        calibration = selected.calibration
        if self.dark_window is not None:
            calibration = self._calibrate(self.dark_window, calibration)

        self._counts: RecordedSource | None = None
        if recording.counts is not None:
            uncalibrated = config.model_copy(update={"dark_window": None})
            self._counts = RecordedSource(
                recording.counts, uncalibrated, format_name, check_unchanged
            )

        extent = time_extent(recording.spans, self._sample_rate)
        slips = time_slips("source.time_range", config.time_range, extent)
        slips += time_slips("source.dark_window", config.dark_window, extent)
        description = dict(selected.description)
        description.setdefault("layout", format_name)
        self.diagnostic = replace(
            selected, dtype=self._dtype, calibration=calibration, description=description
        ).with_notes(*self._notes(config, is_cut_short=self.windows != wanted), *slips)
        if config.normalise and self.dark_spans and recording.volts_per_count is None:
            self.diagnostic = self.diagnostic.with_notes(*_notes_on_quiet(calibration))

    @property
    def as_stored(self) -> "RecordedSource":
        return self._counts or self

    def chunks(self, indices: Iterable[int]) -> Iterator[Chunk | Gap]:
        """Read these chunks, each when it is asked for. One that cannot be read is a `Gap`."""
        return (self._chunk(index, self._read_ahead) for index in indices)

    def slab(self, indices: range) -> Iterator[Chunk | Gap]:
        """Read consecutive chunks, and all at once if the file makes single chunks slow."""
        spans, recording = self.spans[indices.start : indices.stop], self._recording
        start, stop = spans[0].start, spans[-1].stop
        read_ahead = self._read_ahead_to(stop)
        is_gapless = stop - start == sum(span.n_samples for span in spans)
        if len(spans) > 1 and is_gapless and (recording.is_by_channel or recording.block_size > 1):
            read_ahead.load(start, stop)
        for index in indices:
            yield self._chunk(index, read_ahead)

    def skip_verification(self) -> None:
        self._recording.skip_verification()

    def _read_ahead_to(self, end: int) -> ReadAhead | PlainReadAhead:
        def read(start: int, stop: int) -> Samples:
            with self._lock:
                samples = self._recording.read(self._rows, start, stop)
            check_unchanged()
            return samples

        def check_unchanged() -> None:
            self._check_unchanged()
            self._recording.check_unchanged()

        sample_bytes = len(self._rows) * self._dtype.itemsize
        if (plain := self._recording.plain) is not None:

            def read_chunks(edges: Sequence[int]) -> list[Samples]:
                chunks = plain.read(self._rows, edges)
                check_unchanged()
                return chunks

            return PlainReadAhead(read_chunks, self.spans, len(self._rows), sample_bytes, end)
        return ReadAhead(
            read,
            block_size=self._recording.block_size,
            sample_bytes=sample_bytes,
            end=end,
            is_by_channel=self._recording.is_by_channel,
            is_remote=self._recording.is_remote,
        )

    def _chunk(self, index: int, read_ahead: ReadAhead | PlainReadAhead) -> Chunk | Gap:
        try:
            return Chunk(index, self._read(self.spans[index], read_ahead))
        except SamplesAbsentError as error:
            return Gap(index, ChunkStatus.MISSING, error.reason)
        except Exception as error:  # noqa: BLE001  (each format's library has its own)
            _LOG.debug("Reading chunk %d failed.", index, exc_info=True)
            reason = f"cannot be read from {self._recording.path}: {describe(error)}"
            return Gap(index, ChunkStatus.FAILED, reason)

    def _read(self, span: Span, read_ahead: ReadAhead | PlainReadAhead) -> Samples:
        samples = read_ahead.read(span.start, span.stop)
        if samples.shape != (shape := (len(self._rows), span.n_samples)):
            raise OSError(f"the reader gave {samples.shape} for the (channels, samples) {shape}")
        return np.ascontiguousarray(samples, self._dtype)

    def _spans_within(self, interval: tuple[float, float], name: str) -> list[Span]:
        """Return the samples in an interval of time, or refuse the interval by its `name`."""
        if spans := within(self._recording.spans, interval, self._sample_rate):
            return spans
        start, end = time_extent(self._recording.spans, self._sample_rate)
        raise InputError(
            f"{name} [{interval[0]:.15g}, {interval[1]:.15g}] s holds no sample of "
            f"{self._recording.path}, which covers {describe_times(start, end)}."
        )

    def _limit_chunks(self, spans: list[Span], config: SourceConfig) -> list[Span]:
        """Keep as much of `spans` as makes `source.max_chunks`, and refuse too many chunks."""
        most = config.max_chunks or MAX_CHUNKS + 1
        kept, n_chunks = [], 0
        for span in spans:
            length = min(span.n_samples, (most - n_chunks) * config.chunk_size)
            if length > 0:
                kept.append(span.part(0, length, self._sample_rate))
                n_chunks += -(-length // config.chunk_size)
        if n_chunks > MAX_CHUNKS:
            raise InputError(
                f"{self._recording.path} would make over {MAX_CHUNKS:,} chunks: "
                "raise source.chunk_size, or select a source.time_range."
            )
        return kept

    def _calibrate(self, window: tuple[float, float], earlier: Calibration | None) -> Calibration:
        """Measure the dark level in `window`, in place of any that the input brought along."""
        recording = self._recording
        if earlier is not None:
            scale = earlier.volts_per_count
        elif recording.volts_per_count is not None:
            scale = np.full(len(self._rows), recording.volts_per_count, np.float64)
        else:
            raise InputError(f"source.dark_window is for ECEI data, which {recording.path} is not.")
        name = "The dark window (source.dark_window)"
        self.dark_spans = self._spans_within(window, name)
        check_dark_size(self.dark_spans, len(self._rows))
        try:
            dark = [self._read(span, self._read_ahead) for span in self.dark_spans]
            return measure_dark(np.hstack(dark), scale)
        except SamplesAbsentError as error:
            raise InputError(f"{name} {error.reason}.") from None

    def _notes(self, config: SourceConfig, *, is_cut_short: bool) -> Iterator[str]:
        """Yield what the user should know about the selection and the dark window."""
        yield from contradictions(config.expect, self._recording.diagnostic)
        if is_cut_short:
            end = round(time_extent(self.windows, self._sample_rate)[1], 12)
            cause = f"source.max_chunks is {config.max_chunks}"
            yield f"What follows {end:z.15g} s is left out: {cause}."
        if config.sample_rate and config.sample_rate < 1:
            yield (
                f"The sample rate is set to only {config.sample_rate:g} Hz. If that is the step in "
                f"s, set source.sample_rate to {1 / config.sample_rate:g}."
            )
        if config.dark_window is not None or not self.dark_spans:
            return
        end = time_extent(self.dark_spans, self._sample_rate)[1]
        if self._recording.spans[0].t_start >= 0:
            yield (
                "The record has no samples before t = 0, so the dark level is from its last 10 ms. "
                "If there is still plasma then, set source.dark_window."
            )
        elif end * self._sample_rate > 0.5:  # it ends over half a sample after t = 0
            yield (
                f"The record starts so late that the dark window reaches {end:g} s. If there is "
                "plasma by then, set source.dark_window."
            )


def _notes_on_quiet(calibration: Calibration | None) -> Iterator[str]:
    """Warn if ECEI's limits in volts would mask most channels of some other signal."""
    noise = np.sort(calibration.dark_noise)[len(calibration.dark_noise) // 2] if calibration else 1
    if calibration is None or not noise < SATURATED_VOLTS:
        return
    remedy = "unset source.dark_window"
    if noise > 0:
        enough = 3 * SATURATED_VOLTS / noise * calibration.volts_per_count[0]
        remedy = f"set source.volts_per_unit={10.0 ** math.ceil(math.log10(enough)):g}"
    yield (
        f"The dark noise counts as {noise:.2g} V, so ECEI's limit of {SATURATED_VOLTS:g} V flags "
        f"most channels as saturated. If they are sound, {remedy}."
    )


def contradictions(expected: Expected, diagnostic: Diagnostic) -> tuple[str, ...]:
    """Return a note for each fact in `source.expect` that the input contradicts."""
    shot, device = diagnostic.description.get("shot"), diagnostic.description.get("device")
    rate = diagnostic.sample_rate
    conflicts = []
    if None not in (expected.shot, shot) and expected.shot != shot:
        conflicts.append((f"shot {expected.shot}", f"shot {shot}"))
    if expected.device and device and expected.device.upper() != device.upper():
        conflicts.append((f"device {expected.device}", f"device {device}"))
    if expected.sample_rate and not math.isclose(expected.sample_rate, rate, rel_tol=1e-4):
        conflicts.append((f"the sample rate {expected.sample_rate:g} Hz", f"{rate:g} Hz"))
    return tuple(
        f"The configuration names {configured}, which contradicts the input. "
        f"The input's {found} is used."
        for configured, found in conflicts
    )


def _check_content(recording: Recording) -> None:
    diagnostic, path = recording.diagnostic, recording.path
    if diagnostic.dtype.kind not in "iuf" or diagnostic.dtype.itemsize > 8:
        raise InputError(
            f"The samples of {path} are {diagnostic.dtype}; they must be real numbers."
        )
    if not diagnostic.channels or not any(span.n_samples for span in recording.spans):
        raise InputError(f"{path} holds no samples.")
