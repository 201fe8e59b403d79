"""Gains and delays that a generic file states beside its samples, and units of different sizes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_numbers, as_text
from intershot.pipelines.readers.containers.variable import DELAY_NAMES, GAIN_NAMES, Variable
from intershot.pipelines.readers.contents import Contents
from intershot.pipelines.readers.per_channel import Channel

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e-3, "u": 1e-6, "\u00b5": 1e-6, "\u03bc": 1e-6, "n": 1e-9}
_PREFIXED = re.compile(rf"([{''.join(_PREFIXES)}]?)(V|A|T|W|eV|Pa|Wb|T/s)")


def with_gain(contents: Contents, signal: Variable, config: SourceConfig) -> Variable:
    """Apply the gain that `source.gain_variable` names, or else Keysight's YInc and YOrg."""
    name = config.gain_variable
    if (name or "").casefold() == "none" or not signal.size:
        return signal
    if name is None and (signal.stored_dtype.kind == "f" or "scale_factor" in signal.attributes):
        return signal
    if (gain := contents.nearest_value(signal, [name or "yinc"], _n_channels(signal))) is None:
        if name is None:
            return signal
        raise InputError(
            f"'{signal.label}' in {contents.path} has no gain '{name}', which source.gain_variable "
            "names. It must be a variable with one value or one for each channel, or an attribute "
            f"called one of: {', '.join(GAIN_NAMES)}."
        )
    if not (factors := as_numbers(gain.value)) or signal.stored_dtype.kind not in "iuf":
        raise InputError(
            f"'{gain.name}' in {contents.path} cannot scale '{signal.label}': both must be real "
            "numbers. Set source.gain_variable=none."
        )
    packing = {
        key: np.multiply(as_numbers(signal.attributes.get(key)) or default, factors)
        for key, default in (("scale_factor", 1.0), ("add_offset", 0.0))
    }
    if gain.key.casefold() == "yinc" and (origin := contents.nearest_value(signal, ["yorg"])):
        packing["add_offset"] += as_numbers(origin.value) or 0.0
    if not packing["add_offset"].any():
        del packing["add_offset"]
    return replace(signal, attributes={**signal.attributes, **packing})


def notes_on_unapplied(
    contents: Contents, signals: Sequence[Variable], config: SourceConfig
) -> Iterator[str]:
    """Warn of gains and delays, for which no convention says which way they apply."""
    for signal in signals if config.gain_variable is None else ():
        gain = contents.nearest_value(signal, GAIN_NAMES, _n_channels(signal))
        if gain and "scale_factor" not in signal.attributes and set(as_numbers(gain.value)) - {1}:
            name = gain.name.rpartition("/")[2]
            yield (
                f"'{gain.name}' is not applied. To multiply the samples by it, set "
                f"source.gain_variable={name}."
            )
            break
    delays = [contents.nearest_value(it, DELAY_NAMES, _n_channels(it)) for it in signals]
    values: set[float | str] = set() if all(delays) else {0}
    for stated in filter(None, delays):
        values.update(as_numbers(stated.value) or {as_text(stated.value)})
    # A single channel may be one of several files.
    is_single = len(signals) == 1 and signals[0].is_vector
    if (len(values) > 1 or is_single) and values != {0} and (delay := next(filter(None, delays))):
        yield (
            f"'{delay.name}' is not applied, so phases may be off. Give each channel its start "
            "as t0, or its phase shift in source.transfer_functions."
        )


def in_one_unit(channels: Sequence[Channel]) -> list[Channel]:
    """Convert channels whose units differ only in their prefix, such as V and mV, to the plain."""
    matches = [_PREFIXED.fullmatch(channel.units) for channel in channels]
    units = {(match[1], match[2]) for match in matches if match}
    plain = [unit for _, unit in units]
    return [
        replace(it, units=match[2], gain=it.gain * factor, offset=it.offset * factor)
        if match and plain.count(match[2]) > 1 and (factor := _PREFIXES[match[1]])
        else it
        for it, match in zip(channels, matches, strict=True)
    ]


def _n_channels(signal: Variable) -> int:
    return signal.size // max([1, *signal.shape])
