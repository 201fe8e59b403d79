"""The way back from a Dataset, or from a selection of it, to its shot and a View.

Results are computed from the store, so a change to the Dataset does not reach them. This module
also finds such changes, so that the user can be told.
"""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.errors import InputError

PLACES = ("R", "z", "phi", "theta")
# The key in `Dataset.encoding` under which a Dataset knows its shot.
_ORIGIN = "intershot"
# A user who changes one of these variables would expect other results.
SIGNALS = ("signal", "auto_power", "cross_power", "coherence", "cross_phase", "cross_correlation")
# A selection is understood if its frequencies are in Hz, kHz, MHz or rad/s.
_HERTZ_PER_UNIT = (1, 1e3, 1e6, 1 / (2 * np.pi))
# A frequency that was rounded by this fraction still names its bin.
_ROUNDING = 1e-3


class _Origin:
    """A Dataset's shot, and what the Dataset was like at first. A deep copy shares it."""

    def __init__(self, shot: Shot, dataset: xr.Dataset) -> None:
        self.shot = shot
        self.labels = {
            name: dataset[name].to_numpy().copy()
            for name in ("time", "frequency", "lag", *PLACES)
            if name in dataset.coords
        }
        self.dimensions = {name: variable.dims for name, variable in dataset.variables.items()}
        self.sizes = dict(dataset.sizes)
        self.variance = dataset.variables["variance"].copy(deep=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Origin":
        return self


def remember_origin(dataset: xr.Dataset, shot: Shot) -> None:
    """Mark a Dataset and its signals in `encoding`, which selections keep and arithmetic drops."""
    source = {"source": str(shot.store.path)}
    dataset.encoding = source | {_ORIGIN: _Origin(shot, dataset)}
    for name in SIGNALS:
        if name in dataset.variables:
            dataset.variables[name].encoding = dict(source)


def view_of(dataset: xr.Dataset) -> View:
    """Find the chunks, channels and band that are left in a Dataset after `sel` or `isel`."""
    origin = dataset.encoding.get(_ORIGIN)
    chunks = dataset.coords.get("chunk_index")
    if origin is None or chunks is None or not np.isin(chunks, origin.shot.finished).all():
        raise InputError(
            "The intershot accessor needs the Dataset that intershot.open or intershot.analyse "
            "gave, or a part of it taken with sel or isel."
        )
    shot = origin.shot
    view = View(shot, np.unique(chunks), np.arange(len(shot.channels)))
    if "channel" in dataset.coords:
        names = dataset["channel"].to_numpy().tolist()
        try:
            view = view.narrowed(channels=names)
        except InputError as error:
            if not dataset["channel"].size:
                raise
            raise InputError(
                "The Dataset's channels were renamed, and the accessor knows only the store's "
                "names. Rename them in the result, or for a new run with source.channel_names."
            ) from error
    if "frequency" in dataset.coords and dataset["frequency"].size < len(shot.stored_bins):
        view = view.narrowed(band=_selected_band(dataset, view))
    return view


def bins_of(dataset: xr.Dataset, view: View) -> Indices | None:
    """Return the FFT bin of each of the Dataset's frequencies, or None if that cannot be told."""
    stored = np.array(view.shot.stored_bins)
    in_bins = np.atleast_1d(dataset["frequency"].to_numpy())
    if in_bins.dtype.kind in "iuf":
        in_bins = in_bins.astype(float) / view.bin_width
        for factor in _HERTZ_PER_UNIT:
            bins = np.rint(factor * in_bins)
            if np.isin(bins, stored).all() and np.allclose(factor * in_bins, bins, _ROUNDING, 0):
                return np.asarray(bins, int)
    return stored if len(in_bins) == len(stored) else None


def _selected_band(dataset: xr.Dataset, view: View) -> tuple[float, float]:
    frequencies = dataset["frequency"].to_numpy()
    if frequencies.size == 0:
        raise InputError("This selection holds no frequency.")
    if (bins := bins_of(dataset, view)) is not None:
        low, high = np.array([bins.min(), bins.max()]) * view.shot.sample_rate
        return low / view.segmenting.nfft, high / view.segmenting.nfft
    # After `reindex` or `interp` they lie between the bins, but are still in Hz.
    if frequencies.dtype.kind in "iuf" and frequencies.max() >= view.bin_width:
        return frequencies.min(), frequencies.max()
    raise InputError(
        "The Dataset's frequency was changed, so the accessor cannot tell which bins are selected. "
        "Select from the unchanged Dataset, or give band in Hz."
    )


def changes(dataset: xr.Dataset, view: View) -> list[str]:
    """Name the coordinates and variables that differ from the store's. `view` is the Dataset's."""
    origin, shot = dataset.encoding[_ORIGIN], view.shot
    at: dict[Hashable, Any] = {"time": np.searchsorted(shot.finished, dataset["chunk_index"])}
    if "channel" in dataset.coords and dataset["channel"].size == len(view.rows):
        at["channel"] = view.rows
    changed = []
    # Names in a new order were either sorted with their values, or swapped without them.
    if "channel" in at and "variance" in dataset.variables and (np.diff(view.rows) < 0).any():
        first = origin.variance[np.ravel(at["time"]), view.rows]
        if not _are_same(dataset["variance"].transpose(..., *dataset["channel"].dims), first):
            return ["channel"]
    for name in ("time", *PLACES):
        rows = at.get("time" if name == "time" else "channel")
        is_statistic = name in origin.dimensions and name not in origin.labels  # one may be `phi`
        if name in dataset.variables and rows is not None and not is_statistic:
            first = origin.labels.get(name)
            if first is None or not _are_same(dataset[name], first[rows]):
                changed.append(name)
    for name in ("frequency", "lag"):
        if name in dataset.coords and not np.isin(dataset[name], origin.labels[name]).all():
            changed.append(name)
    for name in SIGNALS:
        if (variable := dataset.variables.get(name)) is not None:
            is_marked = variable.encoding.get("source") == str(shot.store.path)
            if not is_marked or variable.ndim > len(origin.dimensions.get(name, ())):
                changed.append(name)
    if "masked" in dataset.variables and "channel" in at:
        masked = shot.is_masked[np.ix_(np.ravel(dataset["chunk_index"]), view.rows)]
        order = (*dataset["chunk_index"].dims, ...)
        if not _are_same(dataset["masked"].transpose(*order, missing_dims="ignore"), masked):
            changed.append("masked")
    return changed


def lost_selections(dataset: xr.Dataset) -> list[str]:
    """Name the axes along which a part was taken, but whose coordinate is gone or renamed."""
    origin = dataset.encoding[_ORIGIN]
    return [
        axis
        for axis in ("channel", "frequency")
        if axis not in dataset.coords
        and any(
            axis in origin.dimensions.get(name, ()) and origin.sizes[axis] not in variable.shape
            for name, variable in dataset.variables.items()
        )
    ]


def n_skipped_bins(dataset: xr.Dataset, view: View) -> int:
    """Count the bins of the view's band that the Dataset lacks between its first and its last."""
    if "frequency" not in dataset.coords or (bins := bins_of(dataset, view)) is None:
        return 0
    low, high = view.band or (0, math.inf)
    between = np.setdiff1d(np.arange(bins.min(), bins.max()), bins)
    hertz = between * view.shot.sample_rate / view.shot.segmenting.nfft
    return int(np.count_nonzero((hertz >= low) & (hertz <= high)))


def _are_same(found: xr.DataArray, first: Any) -> bool:
    values, first = np.ravel(found), np.ravel(first)
    if values.dtype.kind not in "biuf" or values.shape != first.shape:
        return False
    # Converting to float32 is no change.
    return np.array_equal(values, first, equal_nan=True) or np.array_equal(
        values, first.astype(np.float32), equal_nan=True
    )
