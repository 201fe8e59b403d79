"""The Source for anything at rest: selects channels and times, and cuts chunks."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import Expected, SourceConfig, select_rows
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.source import Chunk, Gap, Samples
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import MAX_CHUNKS, Span, cut_chunks, time_extent, within
from intershot.pipelines.ecei.calibration import check_dark_size, measure_dark

_MAX_SLAB_BYTES = 2**27
_USUAL_SLAB_BYTES = 2**25


class SamplesAbsentError(Exception):
    """Raised by a `Recording.read` for samples that were never recorded."""


@dataclass(frozen=True)
class Recording:
    """A file's whole content, before any selection. A reader's only job is to make one."""

    path: Path
    diagnostic: Diagnostic
    spans: Sequence[Span]
    read: Callable[[Sequence[int], int, int], Samples]
    """(ascending channel rows, start, stop) to their samples."""
    volts_per_count: float | None = None
    """Set, with `dark_window`, for ECEI data that has yet to be calibrated."""
    dark_window: tuple[float, float] | None = None
    grain: int = 1
    """The samples in one piece of the file, which is unpacked as a whole."""
    is_by_channel: bool = False
    """Each channel's samples lie together in the file."""


def read_rows(rows: Sequence[int], read_range: Callable[[range], Samples]) -> Samples:
    """Ascending `rows` from a format that is best read one range of channels at a time."""
    covering = range(rows[0], rows[-1] + 1)
    samples = read_range(covering)
    return samples if len(rows) == len(covering) else samples[np.subtract(rows, rows[0])]


class RecordedSource:
    def __init__(self, recording: Recording, config: SourceConfig) -> None:
        self._recording = recording
        whole = recording.diagnostic
        _check_content(recording)
        self._rows = select_rows(config, whole.channels)

        self.windows = kept = self._select_times(config)
        self.spans = cut_chunks(kept, config.chunk_size, whole.sample_rate)
        self.revision = _revision(recording.path)
        self.dark_window = config.dark_window or recording.dark_window
        self.dark_spans: list[Span] = []
        selected = whole.select(self._rows)
        self._ahead = ReadAhead(
            partial(recording.read, self._rows),
            recording.grain,
            len(self._rows) * whole.dtype.itemsize,
            kept[-1].stop,
            is_by_channel=recording.is_by_channel,
        )
        self.diagnostic = replace(
            selected,
            dtype=whole.dtype.newbyteorder("="),
            calibration=self._calibration(selected.calibration),
        ).with_notes(*self._notes(config))

    def chunks(self, indices: Iterable[int]) -> Iterator[Chunk | Gap]:
        return map(self._chunk, indices)

    def _chunk(self, index: int) -> Chunk | Gap:
        try:
            return Chunk(index, self._read(self.spans[index]))
        except SamplesAbsentError as error:
            return Gap(index, ChunkStatus.MISSING, str(error))
        except Exception as error:  # noqa: BLE001  (each format's library has its own)
            reason = f"cannot be read from {self._recording.path}: {describe(error)}"
            return Gap(index, ChunkStatus.FAILED, reason)

    def _select_times(self, config: SourceConfig) -> list[Span]:
        recording, size = self._recording, config.chunk_size
        spans = list(recording.spans)
        if config.time_range is not None:
            spans = self._within(config.time_range, "source.time_range")
        kept, n_chunks, most = [], 0, config.max_chunks or MAX_CHUNKS + 1
        for span in spans:
            length = min(span.n_samples, (most - n_chunks) * size)
            kept += [span.part(0, length, recording.diagnostic.sample_rate)] * (length > 0)
            n_chunks += -(-length // size)
        if n_chunks > MAX_CHUNKS:
            raise InputError(
                f"{recording.path} would make over {MAX_CHUNKS:,} chunks: "
                "raise source.chunk_size, or select a source.time_range."
            )
        self._is_cut_short = kept != spans
        return kept

    def _notes(self, config: SourceConfig) -> Iterator[str]:
        diagnostic = self._recording.diagnostic
        yield from contradictions(config.expect, diagnostic)
        if self._is_cut_short:
            end = time_extent(self.windows, diagnostic.sample_rate)[1]
            yield f"What follows {end:g} s is left out: source.max_chunks is {config.max_chunks}."
        if config.dark_window is not None or not self.dark_spans:
            return
        end = time_extent(self.dark_spans, diagnostic.sample_rate)[1]
        if self._recording.spans[0].t_start >= 0:
            yield (
                "The record has no samples before t = 0, so the dark level is from its last 10 ms. "
                "If there is still plasma then, set source.dark_window."
            )
        elif end * diagnostic.sample_rate > 0.5:
            yield (
                f"The record starts so late that the dark window reaches {end:g} s. If there is "
                "plasma by then, set source.dark_window."
            )

    def _read(self, span: Span) -> Samples:
        samples = self._ahead.read(span.start, span.stop)
        if samples.shape != (len(self._rows), span.n_samples):
            raise OSError(f"{span.n_samples} samples were asked for, and {samples.shape} came")
        return np.ascontiguousarray(samples, self._recording.diagnostic.dtype.newbyteorder("="))

    def _within(self, interval: tuple[float, float], name: str) -> list[Span]:
        spans, sample_rate = self._recording.spans, self._recording.diagnostic.sample_rate
        if kept := within(spans, interval, sample_rate):
            return kept
        start, end = time_extent(spans, sample_rate)
        raise InputError(
            f"{name} [{interval[0]:g}, {interval[1]:g}] s holds no sample of "
            f"{self._recording.path}, which covers {start:g} to {end:g} s."
        )

    def _calibration(self, known: Calibration | None) -> Calibration | None:
        recording, window = self._recording, self.dark_window
        if known is not None:
            if window is None:
                return known
            scale = known.volts_per_count
        elif recording.volts_per_count is not None:
            scale = np.full(len(self._rows), recording.volts_per_count, np.float64)
        elif window is not None:
            raise InputError(f"source.dark_window is for ECEI data, which {recording.path} is not.")
        else:
            return None
        assert window is not None
        self.dark_spans = spans = self._within(window, "The dark window (source.dark_window)")
        check_dark_size(spans, len(self._rows))
        try:
            return measure_dark(np.hstack([self._read(span) for span in spans]), scale)
        except SamplesAbsentError as error:
            raise InputError(f"The dark window (source.dark_window) {error}.") from None


def _check_content(recording: Recording) -> None:
    diagnostic, path = recording.diagnostic, recording.path
    if diagnostic.dtype.kind not in "iuf" or diagnostic.dtype.itemsize > 8:
        raise InputError(
            f"The samples of {path} are {diagnostic.dtype}; they must be real numbers."
        )
    if not diagnostic.channels or not any(span.n_samples for span in recording.spans):
        raise InputError(f"{path} holds no samples.")


def _revision(path: Path) -> str:
    """A digest of sizes and modification times: cheap, and wrong only on the safe side."""
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        try:
            status = file.stat()
        except FileNotFoundError:  # a store that is being written has files that come and go
            continue
        name = file.relative_to(path)
        digest.update(f"{name}:{status.st_size}:{status.st_mtime_ns}:{status.st_ino};".encode())
    return digest.hexdigest()[:32]


class ReadAhead:
    """A file that is stored in long pieces would have each unpacked again for every chunk in it.

    One that is stored channel by channel would take a short read for each channel and chunk.
    """

    def __init__(
        self,
        read: Callable[[int, int], Samples],
        grain: int,
        sample_bytes: int,
        end: int,
        *,
        is_by_channel: bool = False,
    ) -> None:
        """`grain` is a piece's samples, and `sample_bytes` one sample of every channel."""
        self._read, self._grain, self._end = read, grain, end
        self._most = _MAX_SLAB_BYTES // sample_bytes
        self._usual = _USUAL_SLAB_BYTES // sample_bytes * is_by_channel
        self._slab: Samples | None = None
        self._reach = self._streak = range(0)

    def read(self, start: int, stop: int) -> Samples:
        self._streak = range(self._streak.start if start == self._streak.stop else start, stop)
        if not (start in self._reach and stop - 1 in self._reach):
            last = self._slab_end(start, stop)
            self._slab, self._reach = None, range(start, last)
            try:
                self._slab = self._read(start, last) if last > stop else None
            except Exception:  # noqa: BLE001  (the chunks that it concerns meet it again below)
                self._slab = None
        if self._slab is None:
            return self._read(start, stop)
        return self._slab[:, start - self._reach.start : stop - self._reach.start].copy()

    def _slab_end(self, start: int, stop: int) -> int:
        """Slabs double while the reads are in order, so that the first chunk does not wait."""
        n_chunks = max(1, min(len(self._streak), self._usual) // (stop - start))
        last = start + n_chunks * (stop - start)
        return max(stop, min(last + -last % self._grain, start + self._most, self._end))


def contradictions(expected: Expected, diagnostic: Diagnostic) -> tuple[str, ...]:
    shot, device = (diagnostic.description.get(key) for key in ("shot", "device"))
    rate, found = diagnostic.sample_rate, []
    if None not in (expected.shot, shot) and expected.shot != shot:
        found.append((f"shot {expected.shot}", f"shot {shot}"))
    if expected.device and device and expected.device.upper() != device.upper():
        found.append((f"device {expected.device}", f"device {device}"))
    if expected.sample_rate and not math.isclose(expected.sample_rate, rate, rel_tol=1e-4):
        found.append((f"the sample rate {expected.sample_rate:g} Hz", f"{rate:g} Hz"))
    return tuple(
        f"The configuration names {named}, which contradicts the input. The input's {own} is used."
        for named, own in found
    )
