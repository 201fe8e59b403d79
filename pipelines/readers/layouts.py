"""Make a `Recording` from named arrays, by the rules that docs/inputs.md gives for generic files.

A format whose content is a set of named arrays need only list them as `Variable`s::

    variables = {name: in_memory(name, array) for name, array in arrays.items()}
    yield recording_from_variables(path, variables, "My format", config)
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.diagnostic import MAX_CHANNELS, Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import SYNTHETIC_ATTRIBUTE
from intershot.pipelines.readers.containers.compound import read_as_matrix, split_off_column, unpack
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.contents import (
    Contents,
    channel_names,
    listed_places,
    own_label,
    places,
)
from intershot.pipelines.readers.gains import in_one_unit, notes_on_unapplied, with_gain
from intershot.pipelines.readers.names import some_of
from intershot.pipelines.readers.per_channel import (
    Channel,
    NoSamplesError,
    combine_channels,
    if_known,
    normalised,
)
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.signal_array import Signal, describe_signal
from intershot.pipelines.readers.signal_choice import SignalChoice, short_names
from intershot.pipelines.readers.signal_time import SignalTimes
from intershot.pipelines.readers.timing import SAME_RATE, starting_at
from intershot.pipelines.system.locations import is_url

_LOG = logging.getLogger(__name__)
# More than this is not fetched only to learn whether some integers are missing.
_MAX_REMOTE_SEARCH_BYTES = 2**27


def recording_from_variables(
    path: Path | str,
    variables: dict[str, Variable],
    layout: str,
    config: SourceConfig,
    *,
    keeps_order: bool = False,
) -> Recording:
    """Find the signal, its time and its channels. `layout` is the format's name, for `inspect`.

    Variables that hold a channel each come in natural order, unless the format `keeps_order`, as a
    table does for its columns.
    """
    contents = Contents(path, unpack(variables, wants_complex=config.complex_part is not None))
    times = SignalTimes(contents, config)
    choice = SignalChoice(contents, times, config, keeps_order=keeps_order)
    chosen = choice.signals()
    if parted := _with_time_column(contents, chosen, config.time_variable):
        return recording_from_variables(path, parted, layout, config, keeps_order=keeps_order)
    if len(chosen) > MAX_CHANNELS:
        raise InputError(
            f"{path} has {len(chosen):,} channels, over the limit of {MAX_CHANNELS:,}."
        )
    has_missing = config.has_missing
    n_bytes = sum(variable.size * variable.stored_dtype.itemsize for variable in chosen)
    if has_missing is None and is_url(str(path)) and n_bytes > _MAX_REMOTE_SEARCH_BYTES:
        has_missing = True
    chosen = [with_gain(contents, replace(it, has_missing=has_missing), config) for it in chosen]
    is_one = len(chosen) == 1
    signals = {
        variable.name: describe_signal(contents, times, variable, config, is_one=is_one)
        for variable in chosen
        if variable.size or is_one
    }
    # A vector that turned out to be the others' time is no channel.
    used_times = {signal.time.name for signal in signals.values() if signal.time}
    chosen = [variable for variable in chosen if variable.name not in used_times] or chosen
    if config.t_start is None:
        signals |= _with_own_starts(times, signals)
    present = [signals[variable.name] for variable in chosen if variable.name in signals]
    if not present:
        raise NoSamplesError(f"{path} holds no samples.")
    if config.variable is None and config.channels is None:
        _check_one_rate(choice, present)

    others = [
        other
        for other in choice.others(chosen)
        if other.name not in used_times and other.name not in times.variables.named
    ]
    description = _describe(layout, chosen, present)
    _LOG.debug(
        "%s is %s: the signal is '%s', and its time, on axis %d, is from %s.",
        *(path, layout, description["variable"], present[0].time_axis, description["time"]),
    )
    if len(chosen) == 1:
        recording = _from_one(contents, present[0], description, config)
    else:
        recording = _from_several(contents, chosen, signals, description, config)

    def skip_verification() -> None:
        for signal in present:
            signal.variable.skip_verification()

    is_seekable = all(signal.variable.is_seekable for signal in present)
    choices = (
        _choices(present, [other.name for other in others], config) | recording.diagnostic.choices
    )
    diagnostic = replace(recording.diagnostic, choices=choices).with_notes(
        *notes_on_unapplied(contents, [signal.variable for signal in present], config)
    )
    if len(present) > 1 and config.time_variable is None:
        diagnostic = diagnostic.with_notes(*_notes_on_unused_times(times, present))
    longer = [other.name for other in others if max(other.shape) > recording.spans[-1].stop]
    if longer and config.variable is None and chosen[0].base_name.casefold() != "signal":
        diagnostic = diagnostic.with_notes(
            f"The signal is taken from {description['variable']}, though {some_of(longer)} has "
            "more samples. If that is wrong, set source.variable."
        )
    return replace(
        recording,
        diagnostic=diagnostic,
        # A table's columns are interleaved, so long slabs of it gain nothing.
        is_by_channel=recording.is_by_channel and chosen[0].column is None,
        is_seekable=is_seekable,
        skip_verification=skip_verification,
    )


def _with_time_column(
    contents: Contents, chosen: Sequence[Variable], name: str | None
) -> dict[str, Variable] | None:
    """List the variables anew if `source.time_variable` names a column of the signal's matrix."""
    if not name or contents.get(name) or not (match := re.fullmatch(r"column (\d+)", name)):
        return None
    matrix = chosen[0].squeezed()
    if len(chosen) > 1 or len(matrix.shape) != 2 or not 0 < int(match[1]) <= min(matrix.shape):
        return None
    time, rest = split_off_column(matrix, int(match[1]) - 1)
    return contents.variables | {rest.name: rest, name: replace(time, name=name)}


def _with_own_starts(times: SignalTimes, signals: dict[str, Signal]) -> dict[str, Signal]:
    """Date channels by their own stated starts, if those differ where their times do not."""
    timed = {name: it for name, it in signals.items() if it.time and len(it.timings) == 1}
    if len({(it.timings[0][0].t_start, it.timings[0][0].epoch) for it in timed.values()}) != 1:
        return {}
    if len(timed) < 2 or len({times.stated_start(it.variable) for it in timed.values()}) < 2:
        return {}
    dated = {}
    for name, signal in timed.items():
        timing, n_samples = signal.timings[0]
        if not (signal.time and (own := times.own_start(signal.variable, signal.time))):
            continue
        shift = own.t_start - timing.t_start
        note = (
            f"The channels start at their own '{own.origin.rpartition('/')[2]}', though their "
            "times start together. If that is wrong, set source.t_start."
        )
        timing = replace(
            timing,
            t_start=own.t_start,
            restarts=tuple((index, start + shift) for index, start in timing.restarts),
            epoch=own.epoch or timing.epoch,
            notes=(*timing.notes, note),
            remainder=None,
        )
        dated[name] = replace(signal, timings=[(timing, n_samples)])
    return dated


def _notes_on_unused_times(times: SignalTimes, signals: Sequence[Signal]) -> Iterator[str]:
    """Warn of a time that may be one channel's own, though nothing says whose."""
    used = Counter(signal.time.name for signal in signals if signal.time)
    shared = {it.time.name: it.time for it in signals if it.time and used[it.time.name] > 1}
    for time in shared.values():
        if unused := [it.name for it in times.variables.shifted_from(time) if it.name not in used]:
            yield (
                f"The channels are dated by '{time.name}', but '{unused[0]}' starts elsewhere. If "
                "that is a channel's own time, name it after the channel, as in time_b for b. If "
                "not, set source.time_variable."
            )


def _from_one(
    contents: Contents, signal: Signal, description: dict[str, Any], config: SourceConfig
) -> Recording:
    """Describe one array, which holds all channels."""
    variable = signal.variable
    names, origin = channel_names(contents, variable, signal.channel_axes, config.channel_names)
    choices = {"Names": origin}
    found, notes = places(contents, variable, signal.grid, signal.grid_dimensions)
    notes += signal.notes
    if len(signal.timings) > 1:
        channels = _placed([signal.channel(*item) for item in enumerate(names)], found)
        return combine_channels(
            contents.path, channels, config, description=description, notes=notes, choices=choices
        )
    timing, n_samples = signal.timings[0]
    if not n_samples:
        raise NoSamplesError(f"'{variable.label}' in {contents.path} has only missing times.")
    if (n_left := variable.shape[signal.time_axis] - n_samples) and not config.time_range:
        notes.append(f"The last {n_left:,} samples are left out, as their times are missing.")
    diagnostic = Diagnostic(
        channels=names,
        dtype=signal.dtype,
        sample_rate=timing.sample_rate,
        units=signal.units,
        positions=if_known(np.array([found["R"], found["z"]])),
        description=description,
        notes=(*timing.notes, *notes),
        choices=choices,
        phi=if_known(found["phi"]),
        theta=if_known(found["theta"]),
    )
    recording = Recording(
        contents.path,
        diagnostic,
        starting_at(timing.spans(n_samples), config.t_start),
        signal.read,
        block_size=signal.block_size,
        timing=timing,
        plain=signal.plain,
    )
    return normalised(recording, config)


def _from_several(
    contents: Contents,
    chosen: list[Variable],
    signals: dict[str, Signal],
    description: dict[str, Any],
    config: SourceConfig,
) -> Recording:
    """Combine variables that each hold one channel, or some of the channels."""
    names, origin = short_names(chosen), "from the variables"
    labels = [own_label(contents, variable) for variable in chosen]
    if all(labels) and len(set(labels)) == len(labels):
        names, origin = labels, "as each group or struct gives them"
    channels: list[Channel] = []
    notes: list[str] = []
    for variable, name in zip(chosen, names, strict=True):
        if (signal := signals.get(variable.name)) is None:
            own, grid = [Channel(name)], []
        elif grid := signal.grid:
            inner, how = channel_names(contents, signal.variable, signal.channel_axes, None)
            prefix = f"{name}_" if how in ("numbered", "by row and column") else ""
            own = [signal.channel(row, prefix + label) for row, label in enumerate(inner)]
        else:
            own = [signal.channel(0, name)]
        found, more = places(contents, variable, grid, signal.grid_dimensions if signal else ())
        channels += _placed(own, found)
        notes += [*more, *(signal.notes if signal else ())]
    if any("is not stored" in note for note in notes):
        if listed := listed_places(contents, chosen[0], [channel.name for channel in channels]):
            channels = _placed(channels, listed)
            notes = [note for note in notes if "is not stored" not in note]
        else:
            notes.append(
                "To place channels that are in separate variables, list their names in a variable "
                "'channel', or set source.geometry."
            )
    choices = {"Names": "from source.channel_names" if config.channel_names else origin}
    # Every channel may have the like, so only a few are kept.
    notes = list(dict.fromkeys(notes))[:5]
    channels = in_one_unit(channels)
    recording = combine_channels(
        contents.path, channels, config, description=description, notes=notes, choices=choices
    )
    is_unpadded = all(it.n_samples == recording.spans[-1].stop for it in channels)
    if is_unpadded and (read := read_as_matrix([signals[it.name].variable for it in chosen])):
        return replace(recording, read=read)
    return recording


def _placed(channels: list[Channel], found: dict[str, Float64]) -> list[Channel]:
    columns = (found[name] for name in ("R", "z", "phi", "theta"))
    return [
        replace(channel, position=(radius, height), phi=phi, theta=theta)
        for channel, radius, height, phi, theta in zip(channels, *columns, strict=True)
    ]


def _check_one_rate(choice: SignalChoice, signals: Sequence[Signal]) -> None:
    """Refuse to take fast and slow signals for the channels of one."""
    groups: dict[float, list[str]] = {}
    for signal in signals:
        timing, n_samples = signal.timings[0]
        if n_samples:
            rate = timing.sample_rate
            rate = next((it for it in groups if math.isclose(it, rate, rel_tol=SAME_RATE)), rate)
            groups.setdefault(rate, []).append(signal.variable.label)
    if len(groups) > 1:
        rates = "; ".join(f"{some_of(names)} at {rate:g} Hz" for rate, names in groups.items())
        raise choice.ambiguity([signal.variable for signal in signals], f" ({rates})")


def _choices(
    signals: Sequence[Signal], others: Sequence[str], config: SourceConfig
) -> dict[str, str]:
    """Say what `inspect` cannot tell from the result."""
    first, choices = signals[0], {}
    if len(signals) == 1 and first.grid:
        roles = ["row", "column"] if len(first.grid) == 2 else ["channel"]
        roles.insert(first.time_axis, "time")
        choices["Axes"] = f"({', '.join(roles)}) = {first.variable.shape}"
    if config.t_start is not None:
        choices["Start"] = "from source.t_start"
    elif first.time is None:
        stated = first.timings[0][0].start_origin
        choices["Start"] = f"from {stated}" if stated else "0 s, as none is stated"
    decodings = {it.variable.encoding.describe() if it.variable.encoding else "" for it in signals}
    if config.complex_part:
        choices["Values"] = f"{config.complex_part} of complex samples"
    elif any(decodings):
        choices["Values"] = decodings.pop() if len(decodings) == 1 else "by each one's attributes"
    if others:
        choices["Not used"] = some_of(others)
    return choices


def _describe(layout: str, chosen: Sequence[Variable], signals: Sequence[Signal]) -> dict[str, Any]:
    """Record where the samples and their times came from."""
    first = signals[0]
    origins = dict.fromkeys(timing.origin for signal in signals for timing, _ in signal.timings)
    time = some_of(list(origins)) + (", for each channel" if len(first.timings) > 1 else "")
    description: dict[str, Any] = {
        "layout": layout,
        "variable": some_of([variable.label for variable in chosen]),
        "time": time,
    }
    if any(SYNTHETIC_ATTRIBUTE in attributes for attributes in first.variable.inherited):
        description["synthetic"] = True
    return description
