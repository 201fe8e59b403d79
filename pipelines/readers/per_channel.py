"""Make one `Recording` from channels that each have their own samples and times.

A format lists its `Channel`s and calls `combine_channels`, which aligns them in time, pads them
with missing values, or refuses them with the cause.
"""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig, select_rows
from intershot.pipelines.core.diagnostic import MAX_CHANNELS, Calibration, Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.timeline import Span, within
from intershot.pipelines.readers.containers.plain import PlainChannels
from intershot.pipelines.readers.names import MAX_LISTED, some_of
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.timing import SAME_RATE, Timing, on_one_clock, starting_at

# Two channels' samples may be this share of a step apart, beyond what the rounding of their times
# explains. It puts a phase off by 0.03 rad at the Nyquist frequency.
_MAX_SKEW = 0.01
_VOLTS = {"mV": 1e-3, "uV": 1e-6, "\u00b5V": 1e-6, "\u03bcV": 1e-6}
_TO_IGNORE = "To ignore their times, set both source.sample_rate and source.t_start."


@dataclass(frozen=True)
class Channel:
    """One channel, whose samples are read only when they are needed. `Channel(name)` is empty."""

    name: str
    read: Callable[[int, int], NDArray[Any]] = lambda start, stop: np.empty(0)
    """`read(start, stop)` returns those of its own samples, with NaN for any that are missing."""
    n_samples: int = 0
    timing: Timing | None = None
    """`Timing(t_start, sample_rate)`, or what `timing_of` gives. An empty channel needs none."""
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float64))
    """The type that `read` gives."""
    units: str = ""
    """The units of the samples, once `gain` and `offset` are applied."""
    gain: float = 1.0
    """The samples are what `read` gives, times `gain`, plus `offset`."""
    offset: float = 0.0
    position: tuple[float, float] = (math.nan, math.nan)
    """R and z in m."""
    phi: float = math.nan
    """The toroidal angle in rad."""
    theta: float = math.nan
    """The poloidal angle in rad."""
    block_size: int = 1
    """The samples in one block of the file, if blocks are decompressed whole."""
    plain: PlainChannels | None = None
    """Where the samples that `read` gives lie, if that is as plain bytes."""


class NoSamplesError(InputError):
    """The input is sound, but empty."""


class _Piece(NamedTuple):
    """A channel's samples between two gaps, and the recording's index of the first of them."""

    position: int
    span: Span


def channels_of(recording: Recording) -> list[Channel]:
    """Take a recording apart, so that its channels can be combined with others."""
    diagnostic, (first, *later) = recording.diagnostic, recording.spans
    timing = replace(
        recording.timing or Timing(first.t_start, diagnostic.sample_rate),
        t_start=first.t_start,
        restarts=tuple((span.start, span.t_start) for span in later),
        notes=(),  # the diagnostic has them
    )
    unknown = np.full(len(diagnostic.channels), np.nan)
    radius, height = (unknown, unknown) if diagnostic.positions is None else diagnostic.positions

    def read(row: int, start: int, stop: int) -> NDArray[Any]:
        return np.asarray(recording.read([row], start, stop)[0])

    return [
        Channel(
            name,
            partial(read, row),
            recording.spans[-1].stop,
            timing,
            diagnostic.dtype,
            diagnostic.units,
            position=(radius[row], height[row]),
            phi=diagnostic.angles.get("phi", unknown)[row],
            theta=diagnostic.angles.get("theta", unknown)[row],
            block_size=recording.block_size,
            plain=recording.plain and recording.plain.row(row),
        )
        for row, name in enumerate(diagnostic.channels)
    ]


def normalised(recording: Recording, config: SourceConfig) -> Recording:
    """Apply `source.normalise`, which asks for dT/T of samples that are not known to be ECEI's."""
    diagnostic = recording.diagnostic
    if not config.normalise or diagnostic.is_calibrated:
        return recording
    calibration = Calibration.without_dark_level(len(diagnostic.channels))
    if config.dark_window is not None:
        volts = config.volts_per_unit or _VOLTS.get(diagnostic.units, 1.0)
        scale = volts * calibration.volts_per_count
        calibration = replace(calibration, volts_per_count=scale)
    return replace(recording, diagnostic=replace(diagnostic, calibration=calibration))


def combine_channels(
    path: Path | str,
    channels: Sequence[Channel],
    config: SourceConfig,
    *,
    description: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    choices: Mapping[str, str] | None = None,
    is_seekable: bool = False,
) -> Recording:
    """Put the channels on one time axis, in the order given, or raise an InputError.

    This applies `source.channel_names`, `source.sample_rate`, `source.t_start` and
    `source.normalise`. Only the channels that `source.channels` selects have to fit each other,
    and only those can be read. The other arguments are as in `Diagnostic` and `Recording`.
    """
    names = _names(path, channels, config.channel_names)
    selected = select_rows(config, names)
    timings = {
        row: timing
        for row in selected
        if channels[row].n_samples and (timing := channels[row].timing)
    }
    if not timings:
        raise NoSamplesError(f"{path} holds no samples in {some_of([names[r] for r in selected])}.")
    lengths = {row: channels[row].n_samples for row in timings}
    rate = config.sample_rate or _common_rate(path, names, timings, lengths)
    all_notes = [*notes, *_first_notes(timings)]
    if config.sample_rate and config.t_start is not None:
        if len({(it.t_start, it.restarts, it.epoch) for it in timings.values()}) > 1:
            all_notes.append(
                "The channels' own times differ, and are ignored: source.sample_rate and "
                "source.t_start are both set."
            )
        timings = dict.fromkeys(timings, Timing(config.t_start, rate))
    _check_overruled_rates(path, names, timings)
    timings = on_one_clock(timings, path)
    spans, pieces = _align(path, names, timings, lengths, rate)
    spans = starting_at(spans, config.t_start)

    n_samples = spans[-1].stop
    empty = [names[row] for row in selected if row not in timings]
    is_padded = min(lengths.values()) < n_samples
    used = [channels[row] for row in timings]
    dtype = _common_type(used, has_missing=bool(empty) or is_padded)
    units = list(dict.fromkeys(channel.units or "1" for channel in used))
    wanted = within(spans, config.time_range, rate) if config.time_range else spans
    lacking = [names[row] for row, its in pieces.items() if not _covers(its, wanted)]
    # One whose length is a whole fraction of the record may be slower, and not shorter.
    slower = [
        names[row]
        for row, length in lengths.items()
        if names[row] in lacking and 2 * length <= n_samples + 1 and not pieces[row][0].position
        if abs(n_samples / round(n_samples / length) - length) < 1
    ]
    all_notes += _notes(empty, lacking, slower, units)
    positions = np.array([channel.position for channel in channels], np.float64).T
    diagnostic = Diagnostic(
        channels=names,
        dtype=dtype,
        sample_rate=rate,
        units=units[0] if len(units) == 1 else "1",
        positions=if_known(positions),
        description=dict(description or {}),
        notes=tuple(all_notes),
        choices={**(choices or {}), **_offsets(names, pieces)},
        phi=if_known(np.array([channel.phi for channel in channels], np.float64)),
        theta=if_known(np.array([channel.theta for channel in channels], np.float64)),
    )

    def read(rows: Sequence[int], start: int, stop: int) -> Samples:
        samples = np.empty((len(rows), stop - start), dtype)
        for target, row in zip(samples, rows, strict=True):
            if lengths.get(row, 0) < n_samples:
                target[:] = np.nan
            _read_into(target, channels[row], pieces.get(row, []), start)
        return samples

    is_as_stored = all(it.n_samples == n_samples and not _is_scaled(it) for it in channels)
    recording = Recording(
        path,
        diagnostic,
        spans,
        read,
        block_size=max(channel.block_size for channel in used),
        is_by_channel=True,
        is_seekable=is_seekable,
        plain=PlainChannels.joined([it.plain for it in channels]) if is_as_stored else None,
        timing=Timing(
            spans[0].t_start,
            rate,
            jitter=max(timing.jitter for timing in timings.values()),
            epoch=max(timing.epoch for timing in timings.values()),
            remainder=timings[selected[0]].remainder if [*timings] == [*selected[:1]] else None,
        ),
    )
    return normalised(recording, config)


def _read_into(target: NDArray[Any], channel: Channel, pieces: list[_Piece], start: int) -> None:
    """Copy the channel's samples to their places in `target`, which begins at sample `start`."""
    stop = start + len(target)
    at = max(0, bisect.bisect_right(pieces, start, key=lambda piece: piece.position) - 1)
    for position, span in pieces[at:]:
        if position >= stop:
            break
        first, last = max(start, position), min(stop, position + span.n_samples)
        if first < last:
            values = channel.read(span.start + first - position, span.start + last - position)
            if len(values) != last - first:
                raise OSError(f"{channel.name} gave {len(values)} of {last - first} samples")
            part = target[first - start : last - start]
            part[:] = values
            if _is_scaled(channel):
                part *= channel.gain
                part += channel.offset


def _names(
    path: Path | str, channels: Sequence[Channel], given: tuple[str, ...] | None
) -> tuple[str, ...]:
    if not channels:
        raise InputError(f"{path} holds no samples.")
    if len(channels) > MAX_CHANNELS:
        raise InputError(
            f"{path} has {len(channels):,} channels, over the limit of {MAX_CHANNELS:,}."
        )
    if given and [name.casefold() for name in given] == ["numbered"]:
        return tuple(map(str, range(len(channels))))
    names = given or tuple(channel.name for channel in channels)
    if len(names) != len(channels):
        raise InputError(
            f"source.channel_names has {len(names)} names, but there are {len(channels)} channels."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{path} has duplicate channel names: {some_of(repeated)}. Set source.channel_names "
            'to a list of names, or to "numbered".'
        )
    return names


def _common_rate(
    path: Path | str,
    names: Sequence[str],
    timings: Mapping[int, Timing],
    lengths: Mapping[int, int],
) -> float:
    """Return the longest channel's rate, if no other channel drifts away from it."""
    longest = max(timings, key=lengths.__getitem__)
    rate = timings[longest].sample_rate
    for row, timing in timings.items():
        drift = abs(rate / timing.sample_rate - 1) * (lengths[row] - 1)
        rounding = 2 * (timing.jitter + timings[longest].jitter) * rate
        if not drift <= _MAX_SKEW + rounding:
            by_rate: dict[str, list[str]] = {}
            for other, its in timings.items():
                by_rate.setdefault(f"{its.sample_rate:.10g} Hz", []).append(names[other])
            groups = [f"{some_of(group)} at {text}" for text, group in by_rate.items()]
            raise InputError(
                f"The channels of {path} have different sample rates: "
                f"{'; '.join(groups[:MAX_LISTED])}. Choose those of one rate with source.channels."
            )
    return rate


def _check_overruled_rates(
    path: Path | str, names: Sequence[str], timings: Mapping[int, Timing]
) -> None:
    """Keep `source.sample_rate` from passing off fast and slow channels as simultaneous."""
    own = sorted(
        (it.overruled_rate, names[row]) for row, it in timings.items() if it.overruled_rate
    )
    if own and not math.isclose(own[0][0], own[-1][0], rel_tol=SAME_RATE):
        (slow, one), (fast, other) = own[0], own[-1]
        raise InputError(
            f"The channels of {path} have different sample rates: {one} at {slow:g} Hz, and "
            f"{other} at {fast:g} Hz. Choose those of one rate with source.channels. {_TO_IGNORE}"
        )


def _align(
    path: Path | str,
    names: Sequence[str],
    timings: Mapping[int, Timing],
    lengths: Mapping[int, int],
    rate: float,
) -> tuple[list[Span], dict[int, list[_Piece]]]:
    """Return the stretches in which any channel has samples, and each channel's place in them."""
    own = [(span, row) for row, timing in timings.items() for span in timing.spans(lengths[row])]
    spans: list[Span] = []
    pieces: dict[int, list[_Piece]] = {row: [] for row in timings}
    accompanied: set[int] = set()
    leader = furthest = 0  # the channels that start the current stretch and that end it
    lacks: float | None = None  # what the current stretch's start lacks of the exact time
    for span, row in sorted(own, key=lambda it: (it[0].t_start, timings[it[1]].remainder or 0)):
        current = spans[-1] if spans else Span(0, 0, -math.inf)
        late = (span.t_start - current.t_start) * rate
        remainder = None if span.start else timings[row].remainder
        if late > current.n_samples - 0.5:
            spans.append(Span(current.stop, current.stop + span.n_samples, span.t_start))
            pieces[row].append(_Piece(current.stop, span))
            leader = furthest = row
            lacks = remainder
            continue
        rounding = timings[row].jitter + timings[leader].jitter
        if remainder is None or lacks is None:  # seconds since 1970 have a coarse last digit
            rounding += math.ulp(span.t_start)
        else:
            late += (remainder - lacks) * rate
        _check_offset(path, names[row], names[leader], late, rounding * rate, rate)
        position = current.start + round(late)
        if pieces[row] and position < pieces[row][-1].position + pieces[row][-1].span.n_samples:
            raise InputError(f"At {rate:g} Hz, the samples of {names[row]} in {path} overlap.")
        pieces[row].append(_Piece(position, span))
        accompanied |= {row, furthest}
        if position + span.n_samples > current.stop:
            spans[-1] = Span(current.start, position + span.n_samples, current.t_start)
            furthest = row
    if len(timings) > 1 and (alone := [row for row in timings if row not in accompanied]):
        raise InputError(
            f"In {path}, {names[alone[0]]} starts at {timings[alone[0]].t_start:.15g} s and shares "
            f"no time with any other channel. Leave it out with source.channels. {_TO_IGNORE}"
        )
    return spans, pieces


def _check_offset(
    path: Path | str, name: str, leader: str, late: float, rounding: float, rate: float
) -> None:
    """Refuse a channel that is `late` samples behind, unless that is surely a whole number."""
    if late <= _MAX_SKEW:
        return
    if rounding >= 0.5:
        cause = "their times are too coarsely rounded to align them"
    elif abs(late - round(late)) > _MAX_SKEW + rounding:
        cause = "that is not a whole number of samples, so their phases would be wrong"
    else:
        return
    raise InputError(
        f"In {path}, {name} starts {late / rate:.6g} s ({late:.2f} samples) after {leader}, and "
        f"{cause}. Choose channels that share a clock with source.channels, or resample them onto "
        f"one time. {_TO_IGNORE} The cross-phase is then off by {2e3 * math.pi * late / rate:.2g} "
        "rad for each kHz."
    )


def _covers(pieces: Sequence[_Piece], spans: Sequence[Span]) -> bool:
    """Tell whether a channel has all the samples of these consecutive spans."""
    if not spans:
        return True
    start, stop = spans[0].start, spans[-1].stop
    shared = (min(stop, at + span.n_samples) - max(start, at) for at, span in pieces)
    return sum(max(0, length) for length in shared) == stop - start


def _common_type(channels: Sequence[Channel], *, has_missing: bool) -> np.dtype[Any]:
    """Keep the channels' own type where it can hold the result, since integers are smaller."""
    for channel in channels:
        if channel.dtype.kind not in "iuf":
            raise InputError(
                f"The samples of {channel.name} are {channel.dtype}; they must be real numbers."
            )
    types = {channel.dtype for channel in channels}
    if any(map(_is_scaled, channels)):
        types.add(np.dtype(np.float64))
    if has_missing:
        types.add(np.dtype(np.float32))
    return np.result_type(*types).newbyteorder("=")


def _is_scaled(channel: Channel) -> bool:
    return (channel.gain, channel.offset) != (1, 0)


def _offsets(names: Sequence[str], pieces: Mapping[int, list[_Piece]]) -> dict[str, str]:
    late = [
        f"{names[row]} by {its[0].position:,}" for row, its in pieces.items() if its[0].position
    ]
    return {"Aligned": f"starting later, in samples: {some_of(late)}"} if late else {}


def _first_notes(timings: Mapping[int, Timing]) -> list[str]:
    """Keep a few of the notes on the times, since every channel may have the like."""
    return list(dict.fromkeys(note for timing in timings.values() for note in timing.notes))[:2]


def _notes(
    empty: Sequence[str], padded: Sequence[str], slower: Sequence[str], units: Sequence[str]
) -> Iterator[str]:
    if empty:
        yield f"These channels hold no samples, and read as missing: {some_of(empty)}."
    if padded:
        yield (
            "These channels cover only part of the time, and are padded as missing: "
            f"{some_of(padded)}."
        ) + (
            f" If {some_of(slower)} did not stop early but had a lower sample rate, its "
            "frequencies are wrong: choose the others with source.channels."
        ) * bool(slower)
    if len(units) > 1:
        yield f"The channels' units differ ({some_of(units)}), so none are stored."


def if_known(values: Float64) -> Float64 | None:
    """Return the values, or None if all are NaN."""
    return None if np.isnan(values).all() else values
