"""Defines `intershot.combine`, which makes one Dataset of several diagnostics of a shot."""

# With this, help() shows short type names, and not the unions behind them.
from __future__ import annotations

import math
import os
from collections.abc import Sequence
from numbers import Real

import xarray as xr

from intershot._api.accessor.base import Selection, warn
from intershot._reader.combined import CombinedShot
from intershot._reader.common_time import Part, make_parts, mismatches
from intershot._reader.dataset import make_dataset
from intershot._reader.flux import EquilibriumSource, equilibrium_slips, load_equilibria
from intershot._reader.view import View, open_shot
from intershot.pipelines.core.errors import InputError

# A rate beyond this multiple of the highest, or this share of the lowest, is taken for a slip.
_MOST_FACTOR, _LEAST_SHARE = 16, 1 / 500


def combine(
    *shots: xr.Dataset | str | os.PathLike[str],
    names: Sequence[str] | None = None,
    offsets: Sequence[float] | None = None,
    sample_rate: float | None = None,
    equilibrium: EquilibriumSource = None,
) -> xr.Dataset:
    """Combine several diagnostics of a shot into one lazy Dataset, over their common time.

    Any channel then pairs with any other. Signals are resampled when they are read, with no added
    phase, and with a gain of 1 up to 80 % of the lower Nyquist frequency. Each channel keeps its
    units, its calibration, its masks and its run's preprocessing.

    Parameters
    ----------
    *shots : xarray.Dataset, str or path
        What `open` or `analyse` gave, a part of that taken with `sel` or `isel`, or a store's path.
        A combination counts as its diagnostics, which bring their names and their offsets along.
    names : list of str, or None
        A name for each diagnostic. As `channels`, it selects all of that diagnostic's. A channel's
        name that is in several gets it as a prefix: "coils:1". None takes the stores' names, and
        "data1", "data2" and so on for data in memory.
    offsets : list of float, or None
        For each diagnostic, what to add to its times to bring it to the common clock, in s.
    sample_rate : float or None
        The common rate, in Hz. None takes the lowest. A diagnostic that has this rate gives the
        sampling times, the chunks and the STFT, so its samples stay as they are.
    equilibrium : path, list or dict of paths, or None
        The equilibrium as `open` takes it, with its times on the common clock. None takes that of
        the first Dataset that has one.

    Returns
    -------
    xarray.Dataset
        The variables that `open` describes, and its accessor `intershot`. The coordinates
        `diagnostic` and `channel_units` say where each channel is from, and what it measures in.
        The `units` of a variable whose channels differ in them are "mixed". A mean over channels
        or a figure of channels takes one diagnostic: by default the largest that has positions.

    Raises
    ------
    InputError
        If the diagnostics have no time in common, or an argument cannot be used.

    Warns
    -----
    UserWarning
        If the diagnostics state different shot numbers.

    See Also
    --------
    report : List the modes of several stores, each searched at its own rate.

    Examples
    --------
    A coil at 1.25 MHz sees the camera's mode of 12 kHz:

    >>> t = np.arange(200_000) / 1.25e6
    >>> coil = intershot.analyse({"MC1": np.cos(2 * np.pi * 12e3 * t)}, sample_rate=1.25e6)
    >>> both = intershot.combine("shot.zarr", coil)
    >>> both.attrs["sample_rate"], both.sizes["channel"]
    (500000.0, 17)
    >>> mean = both.intershot.average("MC1", "GT1203", time=(0.06, 0.14), band=12e3)
    >>> print(f"{mean.coherence.item():.1f}")
    1.0
    >>> ax = both.intershot.plot.coherence_map("MC1", time=(0.06, 0.14), band=12e3)
    """
    if len(shots) == 1 and isinstance(shots[0], list | tuple):
        shots = tuple(shots[0])
    if not shots:
        raise InputError("Give the diagnostics to combine, as Datasets or as paths of stores.")
    views = [_view_of(shot) for shot in shots]
    given: list[View | Part] = []
    for view in views:
        given += view.shot.parts_in(view) if isinstance(view.shot, CombinedShot) else [view]
    parts = make_parts(given, names, offsets)
    if sample_rate is not None:
        _check_rate(sample_rate, [part.sample_rate for part in parts])
    shot = CombinedShot(parts, sample_rate and float(sample_rate))
    known = [load_equilibria(equilibrium), *(view.shot.equilibria for view in views)]
    shot.equilibria = next(filter(None, known), None)
    for message in mismatches(parts) + ([] if equilibrium is None else equilibrium_slips(shot)):
        warn(message)
    return make_dataset(shot)


def _view_of(shot: object) -> View:
    if isinstance(shot, xr.Dataset):
        view = Selection(shot)._view()  # This warns of changes, such as a shifted time.
    elif isinstance(shot, str | os.PathLike):
        view = View.whole(open_shot(shot, mask=True, bad_channels=()))
    else:
        raise InputError(
            f"combine takes Datasets and paths of stores, not {type(shot).__name__}. For data in "
            "memory, intershot.analyse gives a Dataset."
        )
    if not view.has_chunks:
        raise view.no_chunk_error()
    return view


def _check_rate(sample_rate: object, rates: list[float]) -> None:
    low, high = _LEAST_SHARE * min(rates), _MOST_FACTOR * max(rates)
    rate = float(sample_rate) if isinstance(sample_rate, Real) else math.nan
    if not low <= rate <= high:
        raise InputError(
            f"sample_rate is in Hz, and must be from {low:g} to {high:g} for these diagnostics, "
            f"not {sample_rate!r}."
        )
