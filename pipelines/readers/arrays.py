"""Make a `Recording` from data in memory: an array, a dict, a DataArray or a Dataset.

This only lists the data as `Variable`s. Their roles follow from the rules for generic files.
"""

import fnmatch
import logging
import math
import os
import secrets
from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError, IntershotError, describe, suggest
from intershot.pipelines.readers.containers.variable import (
    PLACE_NAMES,
    Variable,
    in_memory,
    used_attributes,
)
from intershot.pipelines.readers.contents import Contents
from intershot.pipelines.readers.layouts import recording_from_variables
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.time_variables import TimeVariables, is_time_name
from intershot.pipelines.store.reading import FORMAT

Data: TypeAlias = ArrayLike | Mapping[Any, Any] | xr.DataArray | xr.Dataset

DATA_NAME = "<data>"
"""What messages call the data, in place of a file's name."""
LAYOUT = "arrays in memory"

_KINDS = "an array of numbers, a dict of such arrays, a DataArray or a Dataset"
_ONLY_FOR_FILES = ("files", "signals")
# In a dict, these have a value for each channel. With more values, they are channels themselves.
_PER_CHANNEL = (*PLACE_NAMES, "channel")
_MIN_SAMPLES = 64
_LIMITS = {"valid_range", "valid_min", "valid_max"}
_LOG = logging.getLogger(__name__)


class _Listing(NamedTuple):
    variables: list[Variable]
    config: SourceConfig
    """The settings, with the roles that the form of the data settles."""


def recording_of(data: Any, config: SourceConfig) -> Recording:
    """Describe the data without copying it, or raise an InputError that says what is wrong."""
    for name in _ONLY_FOR_FILES:
        if getattr(config, name):
            raise InputError(f"source.{name} has no meaning for data in memory. Leave it out.")
    try:
        data, notes = _on_one_index(data)
        notes += _notes_on_limits(data)
        variables, config = _list(data, config)
        by_name = {variable.name: variable for variable in variables}
        recording = recording_from_variables(DATA_NAME, by_name, LAYOUT, config)
    except IntershotError:
        raise
    except Exception as error:  # the data may be any library's object, or lie in a closed file
        _LOG.debug("Reading the data failed.", exc_info=True)
        raise InputError(f"Cannot read {DATA_NAME}: {describe(error)}.") from error
    # Nothing but the samples can tell whether this is the data of an earlier run.
    diagnostic = recording.diagnostic.with_notes(*notes)
    return replace(recording, diagnostic=diagnostic, revision=secrets.token_hex(16))


def _on_one_index(data: Any) -> tuple[Any, list[str]]:
    """Align pandas' data by an index that numbers the samples. Rows that it skips are missing."""
    entries = dict(data.items()) if isinstance(data, Mapping | pd.DataFrame) else {}
    is_list = isinstance(data, list | tuple) and bool(data) and isinstance(data[0], pd.Series)
    if isinstance(data, pd.Series) or is_list:
        entries = dict(enumerate(data if is_list else [data]))
    indexes = {key: it.index for key, it in entries.items() if isinstance(it, pd.Series)}
    if not indexes or any(is_time_name(str(key)) or "time" in str(key) for key in entries):
        return data, []
    if not all(
        _numbers_rows(it) and len(it) > 1 and it.is_monotonic_increasing and it.is_unique
        for it in indexes.values()
    ):
        return data, []
    first, last = min(it[0] for it in indexes.values()), max(it[-1] for it in indexes.values())
    step = np.gcd.reduce([_common_step(it, first) for it in indexes.values()])
    whole = pd.RangeIndex(first, last + 1, step)
    if all(it.equals(whole[: len(it)]) for it in indexes.values()):
        return data, []
    remedy = "To take the rows as they come, use reset_index(drop=True)."
    if any(it[-1] - it[0] >= 2 * step * (len(it) - 1) for it in indexes.values()):
        raise InputError(
            f"The index of {DATA_NAME} lacks over half of its numbers. If it holds times, name it "
            f"time_us or the like. {remedy}"
        )
    aligned = entries | {key: entries[key].reindex(whole) for key in indexes}
    note = f"The samples are placed by their index, and those that it lacks are missing. {remedy}"
    if isinstance(data, pd.Series):
        return aligned[0], [note]
    return list(aligned.values()) if is_list else aligned, [note]


def _common_step(index: pd.Index, first: int) -> int:
    if isinstance(index, pd.RangeIndex):
        return math.gcd(index.start - first, index.step)
    return int(np.gcd.reduce(index.to_numpy() - first))


def _numbers_rows(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.name in (None, "index", "sample")


def _notes_on_limits(data: Any) -> Iterator[str]:
    """Warn of samples outside a valid range that `_lazy` does not apply."""
    entries = data.items() if isinstance(data, Mapping) else [("signal", data)]
    for name, array in entries:
        if not (isinstance(array, xr.DataArray) and _has_stale_limits(array.variable)):
            continue
        ends = [array.attrs.get("valid_min", -np.inf), array.attrs.get("valid_max", np.inf)]
        ends = np.ravel(array.attrs.get("valid_range", ends)).tolist()
        if n_outside := int(((array < ends[0]) | (array > ends[-1])).sum()):
            yield (
                f"{n_outside:,} samples of '{name}' lie outside its valid range. They are kept, as "
                "xarray keeps them, since arithmetic leaves that range as it was. To make them "
                "missing, use DataArray.where."
            )


def _has_stale_limits(array: xr.Variable) -> bool:
    """Recognise a valid range that may be another array's: xarray's arithmetic drops `encoding`."""
    has_limits = not _LIMITS.isdisjoint(array.attrs)
    is_packed = "scale_factor" in array.attrs or "add_offset" in array.attrs
    return has_limits and not (array.encoding or is_packed) and array.dtype.kind in "iuf"


def _list(data: Any, config: SourceConfig) -> _Listing:
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, str | os.PathLike):
        raise InputError(
            f"The data must be {_KINDS}, not the path {first}. For a file, use intershot.run, and "
            "then intershot.open."
        )
    if isinstance(data, xr.Dataset):
        if data.attrs.get("format") == FORMAT:
            raise InputError(
                "This Dataset holds Intershot's results. Give the data that they came from, or "
                "give intershot.run the path of their store."
            )
        inherited = (_attributes(data),)
        return _Listing([_lazy(str(k), v, inherited) for k, v in data.variables.items()], config)
    if isinstance(data, Mapping) and any(map(_is_group, data.values())):
        return _Listing(list(_nested(data, "")), config)
    if isinstance(data, Mapping | pd.DataFrame):
        return _list_dict(data, config)
    if _is_list_of_channels(data):
        names = [getattr(item, "name", None) for item in data]
        are_named = None not in names and len(set(names)) == len(names)
        return _list_dict(
            dict(zip(names, data, strict=True) if are_named else enumerate(data)), config
        )
    return _list_array(data, config)


def _is_group(value: Any) -> bool:
    """Tell a dict that holds samples from one of settings or other notes."""
    return isinstance(value, Mapping) and any(
        _is_group(item) or (getattr(item, "ndim", 0) and item.size >= _MIN_SAMPLES)
        for item in value.values()
    )


def _nested(data: Mapping[Any, Any], prefix: str) -> Iterator[Variable]:
    """List dicts within dicts as a file's groups are listed."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _nested(value, f"{prefix}{key}/")
        else:
            yield from (
                replace(it, name=prefix + it.name) for it in _with_coordinates(str(key), value)
            )


def _is_list_of_channels(data: Any) -> bool:
    """Tell a list of channels, which may differ in length, from a list of samples or of rows."""
    if not (isinstance(data, list | tuple) and data):
        return False
    if getattr(data[0], "ndim", 1) != 1 or not isinstance(data[0], Sized):
        return False
    return len(data) < len(data[0])


def _list_array(data: Any, config: SourceConfig) -> _Listing:
    signal, *coordinates = _with_coordinates("signal", data)
    if not signal.shape or signal.stored_dtype.kind not in "iufcV":
        what = f"values of {signal.stored_dtype}" if signal.shape else type(data).__name__
        raise InputError(f"The data must be {_KINDS}, not {what}.")
    if not (config.sample_rate or coordinates or signal.attributes or signal.stored_dtype.names):
        raise InputError(
            "An array says nothing of its times. Give its sample rate in Hz: sample_rate for "
            "intershot.analyse, or the setting source.sample_rate for intershot.run."
        )
    if config.variable not in (None, signal.name, getattr(data, "name", None)):
        raise InputError(
            "source.variable is set, but the data is a single array. To select some of its "
            "channels, set source.channels."
        )
    return _Listing([*coordinates, signal], config.model_copy(update={"variable": signal.name}))


def _list_dict(data: Mapping[Any, Any] | pd.DataFrame, config: SourceConfig) -> _Listing:
    """List a dict that has an entry for each channel, or one with a matrix as an NPZ file has."""
    entries = {str(key): _with_coordinates(str(key), value) for key, value in data.items()}
    if len(entries) < len(data.keys()):
        raise InputError(f"{DATA_NAME} has two entries with the same name.")
    heads = [head for head, *_ in entries.values()]
    if any(np.count_nonzero(np.greater(head.shape, 1)) > 1 for head in heads):
        return _Listing(_side_by_side(entries, config), config)

    channels = [head.name for head in heads if _is_channel(head, config, len(heads))]
    # Such times as `time_a` are no channels, unless the user says so or nothing else is left.
    times = TimeVariables(Contents(DATA_NAME, {head.name: head for head in heads}))
    clocks = {name for name, it in times.named.items() if times.is_clock(it)}
    channels = [
        it for it in channels if it not in clocks or it in config.variable_names
    ] or channels
    if not (names := _chosen(channels, config)):
        raise InputError(f"{DATA_NAME} holds no array of samples.")
    others = [head for head in heads if head.name not in channels]
    places = [
        other
        for other in others
        if other.name.casefold() in PLACE_NAMES and other.shape == (len(channels),)
    ]
    variables, signals = [other for other in others if other not in places], []
    for name in names:
        head, *own = entries[name]
        if head.size and head.stored_dtype.kind not in "iufc":
            raise InputError(f"'{name}' in {DATA_NAME} holds {head.stored_dtype}, and not numbers.")
        own += [_element(place, channels.index(name)) for place in places]
        # A channel gets a group of its own. So it keeps its own coordinates, and its name, such
        # as T or z, does not give it another role.
        group = name.replace("/", "\N{DIVISION SLASH}")
        signals.append(f"{group}/signal")
        variables += [replace(it, name=f"{group}/{it.name}") for it in own]
        variables.append(replace(head, name=signals[-1], alias=name))
    roles = {"variable": tuple(signals), "channel_names": config.channel_names or tuple(names)}
    return _Listing(variables, config.model_copy(update=roles))


def _element(vector: Variable, index: int) -> Variable:
    value = vector.read(slice(index, index + 1)).reshape(())
    return in_memory(vector.name, value, attributes={"units": vector.units})


def _side_by_side(entries: dict[str, list[Variable]], config: SourceConfig) -> list[Variable]:
    """List the entries as they are. Only one of those that may be used can bring coordinates."""
    wanted = [name for name in config.variable_names if name in entries] or entries
    labelled = [name for name in wanted if len(entries[name]) > 1]
    if len(labelled) > 1:
        raise InputError(
            f"'{labelled[0]}' and '{labelled[1]}' in {DATA_NAME} each have their own coordinates, "
            "but the entries are not all 1-D. Choose one with source.variable."
        )
    coordinates = entries[labelled[0]][1:] if labelled else []
    return [head for head, *_ in entries.values()] + coordinates


def _is_channel(entry: Variable, config: SourceConfig, n_entries: int) -> bool:
    """Tell a dict's channels from its time, its single values and its channels' positions."""
    name = entry.name.casefold()
    if not entry.shape or entry.is_datetime or entry.name == config.time_variable:
        return False
    if name in _PER_CHANNEL:
        return entry.size > n_entries
    if name == "time" or config.time_variable or not is_time_name(name):
        return name != "time"
    # T may well be a temperature.
    values = np.ravel(entry.read())
    return not (values.dtype.kind in "iuf" and (values[1:] >= values[:-1]).all())


def _chosen(names: list[str], config: SourceConfig) -> list[str]:
    """Keep the entries that `source.variable` names, each of which may be a pattern."""
    if config.variable in names:
        return [str(config.variable)]
    chosen = []
    for wanted in config.variable_names:
        if not (found := [wanted] if wanted in names else fnmatch.filter(names, wanted)):
            raise InputError(
                f"{DATA_NAME} has no channel '{wanted}', which source.variable names."
                + suggest(wanted, names)
            )
        chosen += found
    return list(dict.fromkeys(chosen)) or names


def _with_coordinates(name: str, value: Any) -> list[Variable]:
    """List an array under this name, and then its coordinates if it has any."""
    if isinstance(value, pd.Series):
        index, value = (
            value.index,
            xr.DataArray(_numpy_values(value), dims=value.index.name or "time"),
        )
        # Whole numbers without a name only count the rows.
        if index.name or index.dtype.kind not in "iu":
            value = value.assign_coords({value.dims[0]: _numpy_values(index)})
    if not isinstance(value, xr.DataArray):
        return [_plain(name, value)]
    coordinates = [_lazy(str(key), it.variable) for key, it in value.coords.items()]
    return [_lazy(name, value.variable), *coordinates]


def _plain(name: str, value: Any) -> Variable:
    """Wrap anything that NumPy makes an array of. Masked values read as NaN."""
    array = _numpy_values(value) if isinstance(value, pd.Index) else np.asanyarray(value)
    attributes = _attributes(value)
    # Arrays of netCDF4 and of Pint have `units`, and those of Astropy have `unit`.
    if units := getattr(value, "units", None) or getattr(value, "unit", None):
        attributes.setdefault("units", str(units))
    variable = in_memory(name, np.asarray(array), attributes=attributes)
    if array.dtype.kind not in "iufc" or not np.ma.is_masked(array):
        return variable
    dtype = np.result_type(array.dtype, np.float32)

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        return np.asarray(np.ma.filled(np.ma.asarray(array[index], dtype), np.nan))

    return replace(variable, stored_dtype=dtype, read_stored=read)


def _lazy(name: str, array: xr.Variable, inherited: tuple[dict[str, Any], ...] = ()) -> Variable:
    """Wrap a variable of xarray. One that lies in a file, or in Dask, is read a part at a time."""
    dimensions, attributes = tuple(map(str, array.dims)), _attributes(array)
    if _has_stale_limits(array):
        attributes = {key: value for key, value in attributes.items() if key not in _LIMITS}
    if array.dtype.kind == "f" and {"scale_factor", "add_offset"} & array.encoding.keys():
        attributes = _with_unpacked_limits(attributes, array)
    if not isinstance(array.dtype, np.dtype):  # one of pandas' own types
        values = _numpy_values(pd.Series(array.data))
        return in_memory(
            name, values, dimensions=dimensions, attributes=attributes, inherited=inherited
        )
    blocks = array.encoding.get("preferred_chunks", {}) | {
        dimension: sizes[0] for dimension, sizes in array.chunksizes.items()
    }
    return Variable(
        name,
        array.shape,
        array.dtype,
        lambda index: array[index].to_numpy(),
        dimensions=dimensions,
        attributes=attributes,
        inherited=inherited,
        block_shape=tuple(blocks.get(dimension, 1) for dimension in array.dims),
    )


def _with_unpacked_limits(attributes: dict[str, Any], array: xr.Variable) -> dict[str, Any]:
    """Convert a valid range to the units of the values. xarray unpacks those, but not the range."""
    others = dict(attributes)
    ends = [others.pop("valid_min", -np.inf), others.pop("valid_max", np.inf)]
    ends = others.pop("valid_range", ends)
    scale, offset = array.encoding.get("scale_factor", 1), array.encoding.get("add_offset", 0)
    if others.keys() == attributes.keys() or np.size(scale) > 1 or np.size(offset) > 1:
        return others
    # Half a count more keeps the values at the limits, however they were rounded.
    limits = np.sort((np.ravel(ends) + np.array([-0.5, 0.5])) * scale + offset)
    return others | {"valid_range": limits.astype(array.dtype)}


def _numpy_values(values: pd.Index | pd.Series) -> NDArray[Any]:
    """Convert from pandas, whose dates with a time zone would otherwise become objects."""
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return np.asarray(pd.DatetimeIndex(values).tz_convert(None))
    return np.asarray(values)


def _attributes(value: Any) -> dict[str, Any]:
    attributes = getattr(value, "attrs", {})
    return used_attributes({str(key): attributes[key] for key in attributes})
