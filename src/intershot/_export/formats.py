"""Writing a selection as NeXus or as NetCDF-4. Both are HDF5, so h5py writes either."""

import importlib.metadata
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import h5py
import numpy as np
import xarray as xr

from intershot._export.selection import Selection
from intershot.kernels.spec.arrays import batches
from intershot.pipelines.store.slow_values import time_zero_of
from intershot.pipelines.store.summary import describe_input


def write_nexus(file: h5py.File, selection: Selection) -> None:
    """Write one NXentry, with an NXdata for each result and an NXlog for each slow value."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    file.attrs.update(NX_class="NXroot", default="entry", creator="Intershot", file_time=now)
    entry = _create_nexus_group(file, "entry", "NXentry")
    _write_nexus_identity(entry, selection)
    entry["program_name"] = "Intershot"
    entry["program_name"].attrs["version"] = importlib.metadata.version("intershot")
    provenance = _create_nexus_group(entry, "provenance", "NXcollection")
    for key, value in selection.provenance.items():
        provenance[key] = value
    provenance["sample_rate"].attrs["units"] = "Hz"
    if selection.slow_values:
        _write_nexus_logs(_create_nexus_group(entry, "slow_values", "NXcollection"), selection)
    for name in selection.results:
        key = f"{name}_" if name in entry else name  # A custom statistic may be called `title`.
        entry.attrs.setdefault("default", key)
        _write_nexus_data(_create_nexus_group(entry, key, "NXdata"), name, selection)


def _write_nexus_identity(entry: h5py.Group, selection: Selection) -> None:
    """Write the entry's title, and its shot number and dates where they are known."""
    source = selection.shot.store.attributes["source"]
    description = source["description"]
    announcement = source.get("stream", {}).get("announcement", {})
    shot = description.get("shot") or announcement.get("shot_id")
    entry["title"] = describe_input(description | {"shot": shot})
    if shot:
        entry["entry_identifier"] = str(shot)
    if time_zero := description.get("time_zero"):
        for name, time in zip(("start_time", "end_time"), selection.span, strict=True):
            date = datetime.fromisoformat(time_zero) + timedelta(seconds=time)
            entry[name] = date.isoformat()


def _write_nexus_data(group: h5py.Group, name: str, selection: Selection) -> None:
    """Write one result, with its own copy of each coordinate that lies along its axes."""
    result = selection.results[name]
    group.attrs.update(signal=name, axes=list(result.dims))
    _write_result(group, name, result, selection.dtypes[name])
    for key, coordinate in selection.coordinates.items():
        (dimension,) = coordinate.dims
        if dimension in result.dims:
            _write_coordinate(group, key, coordinate)
            group.attrs[f"{key}_indices"] = result.dims.index(dimension)


def _write_nexus_logs(group: h5py.Group, selection: Selection) -> None:
    time_zero = time_zero_of(selection.shot.store.path)
    for source, name in _valid_names(selection.slow_values).items():
        series = selection.slow_values[source]
        log = _create_nexus_group(group, name, "NXlog")
        log["description"] = source
        log["time"] = series.time
        log["value"] = series.value
        log["time"].attrs.update(units="s", start=time_zero)


def _create_nexus_group(parent: h5py.Group, name: str, nexus_class: str) -> h5py.Group:
    group = parent.create_group(name)
    group.attrs["NX_class"] = nexus_class
    return group


def write_netcdf(file: h5py.File, selection: Selection) -> None:
    """Write NetCDF-4 with the store's names. Its dimensions are HDF5's dimension scales."""
    file.attrs.update(selection.provenance)
    _write_netcdf_coordinates(file, selection.coordinates)
    for name, result in selection.results.items():
        dataset = _write_result(file, name, result, selection.dtypes[name])
        _attach_dimensions(dataset, result)
        auxiliary = [
            key
            for key, coordinate in selection.coordinates.items()
            if key not in coordinate.dims and coordinate.dims[0] in result.dims
        ]
        dataset.attrs["coordinates"] = " ".join(auxiliary)
    if selection.slow_values:
        _write_netcdf_logs(file.create_group("slow_values", track_order=True), selection)


def _write_netcdf_logs(group: h5py.Group, selection: Selection) -> None:
    group.attrs["time_zero"] = time_zero_of(selection.shot.store.path)
    for source, name in _valid_names(selection.slow_values).items():
        series = selection.slow_values[source]
        # The dimension cannot be called `time`, since a group inherits that one from the root.
        variables = {
            "reading_time": xr.Variable("reading_time", series.time, {"units": "s"}),
            "value": xr.Variable("reading_time", series.value, {"long_name": source}),
        }
        _write_netcdf_coordinates(group.create_group(name, track_order=True), variables)


def _write_netcdf_coordinates(group: h5py.Group, coordinates: dict[str, xr.Variable]) -> None:
    """Write the axes as dimension scales, and then the other coordinates, which refer to them."""
    for name, coordinate in coordinates.items():
        if name in coordinate.dims:
            _write_coordinate(group, name, coordinate).make_scale(name)
    for name, coordinate in coordinates.items():
        if name not in coordinate.dims:
            _attach_dimensions(_write_coordinate(group, name, coordinate), coordinate)


def _attach_dimensions(dataset: h5py.Dataset, variable: xr.Variable) -> None:
    for axis, dimension in zip(dataset.dims, variable.dims, strict=True):
        axis.attach_scale(dataset.parent[dimension])


def _write_coordinate(group: h5py.Group, name: str, coordinate: xr.Variable) -> h5py.Dataset:
    values = coordinate.to_numpy()
    if values.dtype.kind in "OTU":  # These are NumPy's kinds of text, which has no units.
        dataset = group.create_dataset(name, data=values.tolist(), dtype=h5py.string_dtype())
        dataset.attrs["long_name"] = coordinate.attrs["long_name"]
    else:
        dataset = group.create_dataset(name, data=values)
        dataset.attrs.update(coordinate.attrs)
    return dataset


def _write_result(
    group: h5py.Group, name: str, result: xr.Variable, dtype: np.dtype[Any]
) -> h5py.Dataset:
    """Copy a result about a million values at a time, so that memory does not grow with it."""
    dataset = group.create_dataset(name, result.shape, dtype)
    dataset.attrs.update(result.attrs)
    n_times, n_rows, *rest = result.shape
    row_size = math.prod(rest)
    for times in batches(n_times, n_rows * row_size):
        for rows in batches(n_rows, row_size):
            dataset[times, rows] = result[times, rows].to_numpy().astype(dtype, copy=False)
    return dataset


def _valid_names(sources: Iterable[str]) -> dict[str, str]:
    """Give each source a distinct name that both formats allow: `PF1:I` becomes `PF1_I`."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    for source in sources:
        # An underscore goes before a leading digit, and replaces an empty name or an odd character.
        name = re.sub(r"^(?=\d)|^$|\W", "_", source, flags=re.ASCII)[:60]
        while name in taken:
            name += "_"
        names[source] = name
        taken.add(name)
    return names
