"""What NeXus and NetCDF-4 share: both are HDF5."""

import math
import re
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np
import xarray as xr

from intershot._reader.shot import batches


def write_label(group: h5py.Group, name: str, label: xr.Variable) -> h5py.Dataset:
    values = label.to_numpy()
    if values.dtype.kind in "OTU":
        dataset = group.create_dataset(name, data=values.tolist(), dtype=h5py.string_dtype())
        dataset.attrs["long_name"] = label.attrs["long_name"]
    else:
        dataset = group.create_dataset(name, data=values)
        dataset.attrs.update(label.attrs)
    return dataset


def write_result(
    group: h5py.Group, name: str, result: xr.Variable, dtype: np.dtype[Any]
) -> h5py.Dataset:
    """About a million values at a time, however large it is."""
    dataset = group.create_dataset(name, result.shape, dtype)
    dataset.attrs.update(result.attrs)
    n_times, n_rows, *rest = result.shape
    for times in batches(n_times, n_rows * math.prod(rest)):
        for rows in batches(n_rows, math.prod(rest)):
            dataset[times, rows] = result[times, rows].to_numpy().astype(dtype, copy=False)
    return dataset


def plain_names(sources: Iterable[str]) -> dict[str, str]:
    """For each source a name that both formats allow: `PF1:I` becomes `PF1_I`."""
    names: dict[str, str] = {}
    for source in sources:
        name = re.sub(r"^(?=\d)|^$|\W", "_", source, flags=re.ASCII)[:60]
        while name in names:
            name += "_"
        names[name] = source
    return {source: name for name, source in names.items()}
