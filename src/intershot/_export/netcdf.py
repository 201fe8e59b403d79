"""NetCDF-4 with the store's names. Its dimensions are HDF5's dimension scales."""

import h5py
import xarray as xr

from intershot._export.hdf5 import plain_names, write_label, write_result
from intershot._export.selection import Selection
from intershot.pipelines.store.slow_values import time_zero_of


def write_netcdf(file: h5py.File, selection: Selection) -> None:
    file.attrs.update(selection.provenance)
    _write_labels(file, selection.labels)
    others = {name: it for name, it in selection.labels.items() if name not in it.dims}
    for name, result in selection.results.items():
        dataset = write_result(file, name, result, selection.dtypes[name])
        _attach(dataset, result)
        own = [key for key, label in others.items() if label.dims[0] in result.dims]
        dataset.attrs["coordinates"] = " ".join(own)
    if not selection.slow_values:
        return
    logs = file.create_group("slow_values", track_order=True)
    logs.attrs["time_zero"] = time_zero_of(selection.shot.store.path)
    for source, name in plain_names(selection.slow_values).items():
        series = selection.slow_values[source]
        # Not `time`, which a group would inherit from the root.
        labels = {
            "reading_time": xr.Variable("reading_time", series.time, {"units": "s"}),
            "value": xr.Variable("reading_time", series.value, {"long_name": source}),
        }
        _write_labels(logs.create_group(name, track_order=True), labels)


def _write_labels(group: h5py.Group, labels: dict[str, xr.Variable]) -> None:
    for name in sorted(labels, key=lambda name: name not in labels[name].dims):  # axes first
        dataset = write_label(group, name, labels[name])
        if name in labels[name].dims:
            dataset.make_scale(name)
        else:
            _attach(dataset, labels[name])


def _attach(dataset: h5py.Dataset, variable: xr.Variable) -> None:
    for axis, dimension in zip(dataset.dims, variable.dims, strict=True):
        axis.attach_scale(dataset.parent[dimension])
