"""National Instruments' TDMS, which npTDMS reads in pieces and scales.

Waveforms state their own start and step. Any other channels get the rules of a generic file, with
their properties as attributes. docs/lab-formats.md has the rules.
"""

import logging
import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_number, as_text
from intershot.pipelines.readers.containers import starts_with
from intershot.pipelines.readers.containers.variable import Variable, used_attributes
from intershot.pipelines.readers.gains import in_one_unit
from intershot.pipelines.readers.layouts import recording_from_variables
from intershot.pipelines.readers.names import MAX_LISTED, choose_by_name, some_of
from intershot.pipelines.readers.per_channel import Channel, NoSamplesError, combine_channels
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.tdms_segments import Start, is_interleaved, stated_starts
from intershot.pipelines.readers.text.layout import as_heading
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND, plain_unit
from intershot.pipelines.readers.timing import Timing, simplest_rate
from intershot.pipelines.system.extras import require_extra

NAME = "TDMS"

_LOGGERS = ("nptdms.reader", "nptdms.tdms_segment", "nptdms.scaling")
_ZERO_OF_STAMPS = np.datetime64("1904-01-01", "ns")


def recognises(location: str) -> bool:
    return starts_with(Path(location), b"TDSm") or starts_with(Path(location), b"TDSh")


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    path = Path(location)
    if starts_with(path, b"TDSh"):
        raise InputError(f"{path} is only the index of a TDMS file. Give the .tdms file itself.")
    require_extra("tdms")
    from nptdms import TdmsFile

    with ExitStack() as stack:
        # Given a name, npTDMS would trust an index beside the file, which may be out of date.
        stream = stack.enter_context(path.open("rb"))
        with _library_warnings() as warnings:
            file = stack.enter_context(TdmsFile.open(stream, raw_timestamps=True))
        notes = []
        if warnings or file.file_status.incomplete_final_segment:
            cause = f" npTDMS says: {warnings[0]}." if warnings else ""
            notes.append(
                f"{path.name} is truncated or was not closed, and is read as far as it goes.{cause}"
            )
        every = {_name(it): it for group in file.groups() for it in group.channels()}
        # npTDMS works out a channel's scaling when it is first asked for its type.
        unscaled = {name: _scaling_problem(channel) for name, channel in every.items()}
        chosen = _choose(path, every, config)
        for name in map(_name, chosen):
            if unscaled[name]:
                raise InputError(
                    f"npTDMS cannot scale {name} in {path}: {unscaled[name]}. Save it scaled, or "
                    "choose other channels with source.variable."
                )
        if config.time_variable is None and any(map(_is_waveform, chosen)):
            recording = _from_waveforms(path, file, chosen, config)
        else:
            recording = _from_variables(path, file, chosen, config)
        yield replace(recording, diagnostic=recording.diagnostic.with_notes(*notes))


@contextmanager
def _library_warnings() -> Iterator[list[str]]:
    """Collect what npTDMS would print in this thread, which is all that it does about damage."""
    warnings: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if is_ours := record.thread == thread and record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return not is_ours

    for name in _LOGGERS:
        logging.getLogger(name).addFilter(collect)
    try:
        yield warnings
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(collect)


def _name(channel: Any) -> str:
    return f"{channel.group_name}/{channel.name}"


def _scaling_problem(channel: Any) -> str:
    with _library_warnings() as warnings:
        _ = channel.dtype
    return "; ".join(warnings)


def _is_time(channel: Any) -> bool:
    heading = as_heading(channel.name)
    has_time_units = bool(heading.units) and heading.units.casefold() in UNITS_PER_SECOND
    is_named = heading.names_a_time and (heading.name != "T" or has_time_units)
    return is_named or channel.dtype.kind == "M"


def _is_waveform(channel: Any) -> bool:
    # LabVIEW gives a step of 1 to an array that has none.
    step = as_number(channel.properties.get("wf_increment"))
    return 0 < step < math.inf and (step != 1 or _time_units(channel) not in ("", "s"))


def _time_units(channel: Any) -> str:
    return plain_unit(as_text(channel.properties.get("wf_xunit_string", "")))


def _choose(path: Path, every: dict[str, Any], config: SourceConfig) -> list[Any]:
    """Return the channels that the user names, or else those of the only group with samples."""
    time = (config.time_variable or "").casefold()
    signals = {
        name: channel
        for name, channel in every.items()
        if (channel.dtype.kind in "iufc" or not len(channel))
        and not (_is_time(channel) or time in (name.casefold(), channel.name.casefold()))
    }
    sizes: dict[str, list[int]] = {}
    for channel in signals.values():
        sizes.setdefault(channel.group_name, []).append(len(channel))
    groups = [group for group, lengths in sizes.items() if max(lengths) > 1]
    if not groups:
        raise NoSamplesError(f"{path} holds no samples.")
    if config.variable is not None:
        names = list(signals)
        is_one_name = config.variable in (*names, *groups)
        wanted = [str(config.variable)] if is_one_name else config.variable_names
        return [signals[names[at]] for at in choose_by_name(names, wanted, path)]
    if len(groups) > 1:
        listed = [f"{it} ({len(sizes[it])} x {max(sizes[it]):,} samples)" for it in groups]
        raise InputError(
            f"{path} has several groups of channels. Set source.variable to one of them: "
            f"{', '.join(listed[:MAX_LISTED])}{' and more' if len(listed) > MAX_LISTED else ''}."
        )
    return [channel for channel in signals.values() if channel.group_name == groups[0]]


def _read(channel: Any, start: int, stop: int) -> NDArray[Any]:
    values = channel.read_data(start, stop - start)
    if not hasattr(values, "second_fractions"):
        return np.asarray(values)
    # npTDMS rounds down, which would put a whole microsecond a nanosecond early.
    parts = np.rint(np.asarray(values.second_fractions) * (1e9 / 2**64)).astype(np.int64)
    nanoseconds = np.asarray(values.seconds) * 10**9 + parts
    return np.asarray(_ZERO_OF_STAMPS + nanoseconds.astype("m8[ns]"))


class _OnePass:
    """Reads interleaved channels in the file's order.

    Asked for one such channel, npTDMS decodes all of them, so the pieces are kept for the others.
    """

    def __init__(self, file: Any) -> None:
        self._file = file
        self._coming: Iterator[Any] = file.data_chunks()
        self._held: deque[Any] = deque()

    def read(self, channel: Any, start: int, stop: int) -> NDArray[Any]:
        def own(piece: Any) -> Any:
            return piece[channel.group_name][channel.name]

        held = self._held
        if held and own(held[0]).offset > start:
            self._coming = self._file.data_chunks()
            held.clear()
        while True:
            # One more piece is kept for channels that started a little later.
            while len(held) > 2 and own(held[2]).offset <= start:
                held.popleft()
            if held and own(held[-1]).offset + len(own(held[-1])) >= stop:
                break
            if (piece := next(self._coming, None)) is None:
                raise OSError("its samples end early")
            held.append(piece)
        parts = [part for part in map(own, held) if start - len(part) < part.offset < stop]
        return np.concatenate([it[max(0, start - it.offset) : stop - it.offset] for it in parts])


def _block_size(channel: Any) -> int:
    """Return how many samples were written at once, since npTDMS reads no fewer."""
    return max(1, next((len(chunk) for chunk in channel.data_chunks() if len(chunk)), 1))


def _units(channel: Any) -> str:
    properties = channel.properties
    stated = as_text(properties.get("unit_string") or properties.get("NI_UnitDescription", ""))
    return stated or (as_heading(channel.name).units if _is_time(channel) else "")


def _starts(path: Path, file: Any, channels: Sequence[Any]) -> dict[str, dict[int, Start] | Start]:
    """Give each waveform its starts by the sample, or only the first if they cannot be placed."""
    objects = ["/", *(it.path for group in file.groups() for it in (group, *group.channels()))]
    stated, n_segments = stated_starts(path, objects)
    counts: dict[str, list[int]] = {channel.path: [0] for channel in channels}
    if any(len(stated[name]) > 1 for name in counts):
        # Only the samples tell how many each segment has, so such a file is read through once.
        for piece in file.data_chunks():
            if any(len(it) for group in piece.groups() for it in group.channels()):
                for channel in channels:
                    own = piece[channel.group_name][channel.name]
                    counts[channel.path].append(own.offset + len(own))
    found: dict[str, dict[int, Start] | Start] = {}
    for name, before in counts.items():
        # The stamp may be stated later than the offset.
        starts = {at: it for at, it in stated[name].items() if it.stamp is not None} or stated[name]
        first = next(iter(starts.values()), Start())
        if len(starts) < 2:
            found[name] = {0: first}
        elif len(before) != n_segments + 1:
            found[name] = first
        else:
            # A start that is stated after the last sample is that of the whole waveform.
            placed = {before[at]: it for at, it in starts.items() if before[at] < before[-1]}
            found[name] = {0: first} | placed
    return found


def _timing(
    channel: Any, starts: dict[int, Start] | Start, zero: int, units: str, config: SourceConfig
) -> Timing:
    """Date a waveform from the stamp `zero`, with a gap wherever a segment starts late."""
    per_second, properties = UNITS_PER_SECOND[units], channel.properties
    own_rate = simplest_rate(per_second / as_number(properties["wf_increment"]), 0)

    def time(start: Start) -> float:
        offset = properties.get("wf_start_offset", 0) if start.offset is None else start.offset
        late = 0 if start.stamp is None else (start.stamp - zero) / 2**64
        return late + as_number(offset) / per_second

    rate = config.sample_rate or own_rate
    note = (
        "The segments state start times that are not used, so the waveforms are taken to have no "
        "gaps. "
    )
    if isinstance(starts, Start):
        return Timing(time(starts), rate, notes=(note + "They cannot be matched to samples.",))
    spans = [(0, time(starts[0]))]
    for index, start in starts.items():
        missed = (time(start) - spans[-1][1]) * own_rate - (index - spans[-1][0])
        if missed < -0.5:
            return Timing(spans[0][1], rate, notes=(note + "By them, segments would overlap.",))
        if missed > 0.5:
            spans.append((index, time(start)))
    (_, t_start), *restarts = spans
    if not restarts:
        return Timing(t_start, rate)
    if config.sample_rate:
        return Timing(t_start, rate, notes=(note + "Unset source.sample_rate to keep the gaps.",))
    count = "a gap" if len(restarts) == 1 else f"{len(restarts):,} gaps, the first"
    note = f"The segments' start times show {count} before sample {restarts[0][0]:,}."
    return Timing(t_start, rate, notes=(note,), restarts=tuple(restarts))


def _from_waveforms(
    path: Path, file: Any, chosen: Sequence[Any], config: SourceConfig
) -> Recording:
    filled = [channel for channel in chosen if len(channel)]
    if lacking := [_name(channel) for channel in filled if not _is_waveform(channel)]:
        raise InputError(
            f"In {path}, some channels have waveform times, but not "
            f"{some_of(lacking)}. Choose channels with source.variable."
        )
    starts = _starts(path, file, filled)
    stamps = [(it if isinstance(it, Start) else it[0]).stamp for it in starts.values()]
    earliest = min((stamp for stamp in stamps if stamp is not None), default=0)
    # LabVIEW writes a stamp of 0 for a waveform without a date.
    nanoseconds = (earliest * 10**9 + 2**63) >> 64
    epoch = (
        str(_ZERO_OF_STAMPS + np.timedelta64(nanoseconds, "ns")) if 0 < nanoseconds < 2**63 else ""
    )
    groups = list(dict.fromkeys(channel.group_name for channel in chosen))
    is_in_one_pass = len(groups) == 1 and len(filled) > 1 and is_interleaved(path)
    reader = _OnePass(file).read if is_in_one_pass else _read
    block_size = _block_size(filled[0]) if filled and not is_in_one_pass else 1
    channels = []
    for channel in chosen:
        name = channel.name if len(groups) == 1 else _name(channel)
        if not len(channel):
            channels.append(Channel(name))
            continue
        units = config.time_units or _time_units(channel)
        if units not in UNITS_PER_SECOND:
            raise InputError(
                f"The waveform {_name(channel)} in {path} runs along '{units}', which are not "
                "units of time. Set source.time_units to s, ms, us or ns."
            )
        timing = replace(
            _timing(channel, starts[channel.path], earliest, units, config), epoch=epoch
        )
        read = partial(reader, channel)
        channels.append(
            Channel(
                name,
                read,
                len(channel),
                timing,
                channel.dtype,
                _units(channel),
                block_size=block_size,
            )
        )
    time = "source.sample_rate" if config.sample_rate else "wf_increment"
    has_gaps = any(it.timing and it.timing.restarts for it in channels)
    gaps = "the gaps that its segments show" if has_gaps else "no gaps between segments"
    description = {
        "layout": NAME,
        "variable": some_of(groups),
        "time": f"{time}, and each waveform's start, with {gaps}",
    }
    return combine_channels(
        path, in_one_unit(channels), config, description=description, is_seekable=not is_in_one_pass
    )


def _from_variables(
    path: Path, file: Any, chosen: Sequence[Any], config: SourceConfig
) -> Recording:
    block_size = _block_size(max(chosen, key=len))

    def as_variable(channel: Any) -> Variable:
        dtype = channel.dtype
        return Variable(
            _name(channel),
            (len(channel),),
            np.dtype("M8[ns]") if dtype.kind == "M" else dtype if len(channel) else np.dtype(float),
            lambda index: _read(channel, *index[0].indices(len(channel))[:2]),
            attributes={**used_attributes(channel.properties), "units": _units(channel)},
            inherited=tuple(
                used_attributes(it.properties) for it in (file[channel.group_name], file)
            ),
            block_shape=(block_size,),
        )

    variables = {_name(it): as_variable(it) for group in file.groups() for it in group.channels()}
    names = tuple(map(_name, chosen))
    time = config.time_variable
    if time is not None:
        time = list(variables)[
            choose_by_name(list(variables), [time], path, "source.time_variable")[0]
        ]
    settings = config.model_copy(update={"variable": names, "time_variable": time})
    return recording_from_variables(path, variables, NAME, settings, keeps_order=True)
