"""Turns a user's `time`, `band`, `channels` and `nfft` into chunks, FFT bins and rows."""

import math
import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from intershot._reader.shot import Shot
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.segmenting import Segmenting
from intershot.pipelines.analysis.window import BIN_TOLERANCE, make_window
from intershot.pipelines.config.model import MAX_NFFT, SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.slips import likely_time_unit
from intershot.pipelines.core.timeline import SAMPLE_TOLERANCE
from intershot.pipelines.store.reading import Store
from intershot.pipelines.system.credentials import options_with_url, with_inherited_options
from intershot.pipelines.system.locations import is_remote, is_url
from intershot.pipelines.system.paths import expand_path, resolve_path

Limits: TypeAlias = tuple[float | None, float | None] | slice | float | None
"""A range as users give it: (start, end) with None for an open end, or one value."""
Times: TypeAlias = Limits | Sequence[Limits] | ArrayLike
"""The time of an average: one range, or a list or an (n, 2) array of them."""
Channel: TypeAlias = str | int
Channels: TypeAlias = Channel | Sequence[Channel]

_EVERYTHING = (-math.inf, math.inf)


def open_shot(
    store: str | os.PathLike[str],
    *,
    mask: bool,
    bad_channels: Channels,
    storage_options: Mapping[str, Any] | None = None,
) -> Shot:
    """Open a store, from the arguments of `intershot.open`."""
    opened = open_store(store, storage_options)
    return Shot(opened, mask=mask, bad_channels=as_names(bad_channels))


def open_store(
    store: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
) -> Store:
    """Open the store that a user has named by its path or its URL."""
    if not isinstance(store, str | os.PathLike):
        raise InputError(
            f"The store must be a path, not {type(store).__name__}. For data in memory, "
            "intershot.analyse gives a Dataset, and intershot.run writes a store."
        )
    if is_remote(location := expand_path(store)):
        return _open_remote(location, storage_options)
    if storage_options and not is_url(location):
        raise InputError(f"storage_options are for an s3:// or https:// URL, not for {location}.")
    return Store(resolve_path(store))


def _open_remote(url: str, storage_options: Mapping[str, Any] | None) -> Store:
    from intershot.pipelines.store.remote import RemoteStore
    from intershot.pipelines.system.remote.objects import RemoteObjects

    if not isinstance(storage_options, Mapping | None):
        raise InputError("storage_options must be a dict, such as {'anon': True}.")
    public, options = options_with_url(url, with_inherited_options(storage_options or {}))
    return RemoteStore(RemoteObjects(public, options, SourceConfig().timeout))


@dataclass(frozen=True)
class View:
    """The part of a shot that a result is computed from."""

    shot: Shot
    available: Indices
    """The finished chunks that the Dataset holds."""
    rows: Indices
    """The selected channels."""
    interval: tuple[float, float] = _EVERYTHING
    """The selected time, in s."""
    band: tuple[float, float] | None = None
    """The selected frequencies in Hz, if the user chose any."""
    nfft: int | None = None
    """The segment length, if spectra are to be computed anew from the raw signal."""
    spans: Float64 | None = None
    """The starts and ends of a list of spans as (span, 2), if the user gave one.

    `interval` then reaches from the first start to the last end.
    """

    @classmethod
    def whole(cls, shot: Shot) -> "View":
        return cls(shot, shot.finished, np.arange(len(shot.channels)))

    def narrowed(
        self,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        channels: Channels | None = None,
    ) -> "View":
        """Check a user's arguments, and return a view in which they replace this one's."""
        if is_span_list(time):
            raise InputError(
                "time must be one span (start, end) here. Only averages and maps take a list of "
                "spans, such as average, coherence_map and conditional_average."
            )
        return replace(
            self,
            rows=self.rows if channels is None else self.find_all(channels, "channels"),
            interval=_limits(time, "time", "s") or self.interval,
            band=_limits(band, "band", "Hz") or self.band,
            nfft=self.nfft if nfft is None else check_count(nfft, "nfft", 2, MAX_NFFT),
            spans=self.spans if time is None else None,
        )

    def during(self, time: Any) -> "View":
        """Check a user's `Times`, and return a view in which they replace this one's."""
        if not is_span_list(time):
            return self.narrowed(time)
        spans = _span_list(time)
        return replace(self, interval=(float(spans.min()), float(spans.max())), spans=spans)

    @property
    def chunks(self) -> Indices:
        """The chunks whose centres lie in the interval or, failing that, those that it touches."""
        if not self.has_chunks:
            raise self.no_chunk_error()
        return self._chunks

    @property
    def has_chunks(self) -> bool:
        return len(self._chunks) > 0

    @property
    def _chunks(self) -> Indices:
        shot, chunks, (start, end) = self.shot, self.available, self.interval
        slack = SAMPLE_TOLERANCE / shot.sample_rate
        centres = shot.times[chunks]
        chosen = (centres >= start - slack) & (centres <= end + slack)
        if not chosen.any():
            begins_in_time = shot.t_start[chunks] <= max(start + slack, end - slack)
            chosen = begins_in_time & (shot.t_end[chunks] > start + slack)
        return np.asarray(chunks[chosen])

    @property
    def plasma_chunks(self) -> Indices:
        """The chunks that have plasma, or all of `chunks` if none has."""
        chunks = self.chunks
        is_dark = self.shot.is_dark[chunks]
        return chunks if is_dark.all() else chunks[~is_dark]

    @property
    def segmenting(self) -> Segmenting:
        if self.nfft is None:
            return self.shot.segmenting
        stft = self.shot.store.config.stft.model_copy(update={"nfft": self.nfft})
        return Segmenting(make_window(stft), stft.hop, stft.detrend, self.shot.sample_rate)

    @property
    def bin_width(self) -> float:
        """The spacing of the FFT bins, in Hz."""
        return self.shot.sample_rate / self._segment_length

    @property
    def bins(self) -> range:
        """The FFT bins in the band, or the nearest one if the band lies between two."""
        last, width = self._segment_length // 2, self.bin_width
        if self.band is None:
            return range(last + 1) if self.nfft else self.shot.stored_bins
        low, high = (limit / width for limit in self.band)
        if low > last + 0.5 or high < 0:
            raise InputError(
                f"The band {self.band[0]:g} to {self.band[1]:g} Hz is outside the shot's "
                f"frequencies, 0 to {last * width:g} Hz."
            )
        low, high = max(low, 0), min(high, last)
        inside = range(math.ceil(low - BIN_TOLERANCE), math.floor(high + BIN_TOLERANCE) + 1)
        nearest = min(last, round((low + high) / 2))
        return inside or range(nearest, nearest + 1)

    @property
    def frequencies(self) -> Float64:
        return np.asarray(np.array(self.bins) * self.shot.sample_rate / self._segment_length)

    @property
    def _segment_length(self) -> int:
        return self.nfft or self.shot.segmenting.nfft

    def find(self, name: Channel, argument: str) -> int:
        """Return the row of one channel. `argument` names it in an error.

        The whole shot is searched, so that a map's reference may lie outside the map.
        """
        rows = self.shot.find_channels(as_names(name), argument)
        if len(rows) != 1:
            raise InputError(f"{argument} must be one channel, and {name!r} is {len(rows)}.")
        return rows[0]

    def find_all(self, names: Channels, argument: str) -> Indices:
        """Return the rows of one channel or more. `argument` names them in an error."""
        rows = self.shot.find_channels(as_names(names), argument)
        if not rows:
            raise InputError(f"{argument} is empty.")
        return np.array(rows)

    def of_main_diagnostic(self) -> "View":
        """Keep the channels of one diagnostic, so that no sum mixes the sizes of several."""
        return replace(self, rows=self.rows[self.shot.by_diagnostic(self.rows)[0]])

    def vertical_neighbours(self) -> tuple[Indices, Indices]:
        """Pair each channel with the next one up, and return the lower rows and the upper rows."""
        groups = [self.rows[places] for places in self.shot.by_diagnostic(self.rows)]
        pairs = [rows[np.array(self.shot.diagnostic.places(rows).upward)] for rows in groups]
        lower, upper = np.hstack(pairs)
        if len(lower) == 0:
            raise InputError("No channel lies above another, as far as their positions are known.")
        return lower, upper

    def no_chunk_error(self) -> InputError:
        """Return the error that says why the view holds no chunk."""
        shot, chunks = self.shot, self.available
        if len(chunks) == 0:
            path = shot.store.path
            where = f"this selection of {path}" if len(shot.finished) else path
            return InputError(f"There is no finished chunk in {where}.")
        start, end = self.interval
        unit = likely_time_unit(self.interval, shot.extent)
        hint = f" Was the time meant in {unit}?" if unit else ""
        return InputError(
            f"No finished chunk lies between {start:g} and {end:g} s. "
            f"They run from {shot.t_start[chunks[0]]:g} to {shot.t_end[chunks[-1]]:g} s.{hint}"
        )


def as_names(names: Any) -> list[str]:
    """Make a list of names from a name, a number such as 1203, or a list or array of those."""
    return [str(name) for name in np.atleast_1d(np.asarray(names, object)).tolist()]


def check_count(value: Any, argument: str, least: int, most: float = math.inf) -> int:
    """Return a user's whole number, or raise an error that names the `argument`."""
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (is_whole and least <= value <= most):
        allowed = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise InputError(f"{argument} must be a whole number {allowed}, not {value!r}.")
    return int(value)


def is_number(value: Any) -> bool:
    """Tell whether a user's value is one finite real number, such as an element of a result."""
    if np.iterable(value):
        return False
    array = np.asarray(value)
    return array.dtype.kind in "iuf" and bool(np.isfinite(array))


def is_span_list(time: Any) -> bool:
    """Tell a list of spans, even a faulty one, from one span such as [start, end]."""
    if isinstance(time, list | tuple):
        return not time or any(
            isinstance(it, list | tuple | slice | Mapping) or np.size(it) > 1 for it in time
        )
    return isinstance(time, Iterator) or (np.ndim(time) > 1 and np.shape(time) != (2, 1))


def _span_list(time: Any) -> Float64:
    """Return a user's list of spans as (span, 2), with infinite numbers at open ends."""
    items = list(time) if isinstance(time, list | tuple | Iterator) else np.asarray(time).tolist()
    if not items:
        raise InputError("time is an empty list of spans, so there is nothing to average.")
    spans = np.empty((len(items), 2))
    for index, item in enumerate(items):
        if isinstance(item, Mapping):
            raise InputError(
                "time takes spans (start, end) in s. For those round a report's events, give it "
                "event_windows(events, window)."
            )
        if not (isinstance(item, slice) or (np.iterable(item) and len(cast(Any, item)) == 2)):
            raise InputError(
                "A list of spans must be [(start, end), ...] in s, or an array of the shape "
                f"(n, 2). Span {index} of time is {reprlib.repr(item)}."
            )
        spans[index] = _limits(cast(Limits, item), f"Span {index} of time", "s")
    return spans


def _limits(value: Limits, argument: str, units: str) -> tuple[float, float] | None:
    """Return a user's range as two numbers, which are infinite at an open end."""
    if value is None:
        return None
    try:
        ends: Any = (value.start, value.stop) if isinstance(value, slice) else value
        start, end = ends if np.ndim(ends) else (ends, ends)
        limits = (
            -math.inf if start is None else float(start),
            math.inf if end is None else float(end),
        )
    except (TypeError, ValueError):
        limits = math.nan, math.nan  # refused below, like a range in the wrong order
    if not limits[0] <= limits[1]:
        raise InputError(
            f"{argument} must be (start, end) in {units}, the lower first, or one value: "
            f"not {value!r}."
        )
    return limits
