"""Defines `shot.intershot`, the accessor of the Dataset that `open` and `analyse` return.

Each module here has the methods for one subject. A method turns its arguments into a `View`, and
`_physics` computes the result. A line such as `$time` in a docstring stands for a parameter that
`docstrings.py` describes.
"""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from typing import TYPE_CHECKING

import xarray as xr

from intershot._api.accessor.amplitudes import AmplitudeMethods
from intershot._api.accessor.conditional import ConditionalMethods
from intershot._api.accessor.modes import ModeMethods
from intershot._api.accessor.propagation import PropagationMethods
from intershot._api.accessor.signals import SignalMethods
from intershot._api.accessor.spectra import SpectraMethods
from intershot._api.accessor.viewing import ViewerMethods
from intershot._api.completion import complete_channel_names
from intershot._api.docstrings import fill_docstrings
from intershot._physics.health import health
from intershot._reader.dataset import select
from intershot._reader.origin import PLACES
from intershot._reader.view import Channels, Limits

if TYPE_CHECKING:
    from intershot._api.plot import Plots

complete_channel_names()


@xr.register_dataset_accessor("intershot")
@fill_docstrings
class Accessor(
    SpectraMethods,
    AmplitudeMethods,
    PropagationMethods,
    ModeMethods,
    ConditionalMethods,
    ViewerMethods,
    SignalMethods,
):
    """Computes labelled results from a shot. It is `shot.intershot`.

    It works on the Dataset of `intershot.open` or `intershot.analyse`, and on a part that was taken
    with `sel` or `isel`, but not on the result of arithmetic. It computes from the store, and warns
    if the Dataset's coordinates were changed, or if `time` or `band` seems to be in another unit.
    Most results have a figure of the same name in `shot.intershot.plot`.

    Results leave out a channel in the chunks in which it is masked. Their attributes `shot`,
    `t_start`, `t_end` and `band` say what they come from, and each variable has `units`. Below, the
    signal's units are those of the input, or 1 for ECEI, whose signal is dT/T. A result for each
    channel has the coordinates `R` and `z` in m, and `phi` and `theta` in rad, if they are known.

    Parameters
    ----------
    dataset : xarray.Dataset
        The Dataset of the shot. xarray passes it.

    Examples
    --------
    >>> shot = intershot.open("shot.zarr")
    >>> mean = shot.intershot.average("GT1203", "GT1303", time=(0.06, 0.14))
    >>> ax = shot.intershot.plot.spectrogram("GT1203")
    """

    @property
    def plot(self) -> Plots:
        """The figures, such as `shot.intershot.plot.spectrogram()`."""
        from intershot._api.plot import Plots  # Matplotlib is slow to import

        return Plots(self, self._dataset)

    def sel(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.Dataset:
        """Select a part of the shot, without reading it.

        Parameters
        ----------
        $time
        $band
        $channels

        Returns
        -------
        xarray.Dataset
            The same variables, still lazy, with the stored pairs whose channels are both selected.
            It has this accessor too.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> part = shot.intershot.sel(time=(0.06, 0.1), band=(10e3, 14e3), channels="1203-1304")
        >>> part.coherence.shape  # time, pair, frequency
        (2, 10, 4)
        """
        # The part keeps the Dataset's own labels and values, so only the arguments can mislead.
        used = [axis for axis, given in (("time", time), ("frequency", band)) if given is not None]
        view = self._view(time, band, None, channels, uses=used, remedy="")
        return select(self._dataset, view, time, band, channels)

    def health(self, *, time: Limits = None, channels: Channels | None = None) -> xr.Dataset:
        """Count how often each channel is flagged and masked.

        Only the chunks with plasma count, unless `time` holds no other.

        Parameters
        ----------
        $time
        $channels

        Returns
        -------
        xarray.Dataset
            flagged : (flag, channel)
                The share of the chunks, from 0 to 1, that have a flag such as "flat" or "clipped".
            masked : (channel)
                The share of the chunks in which the channel is masked.
            bad : (channel)
                True if the channel is masked in half of the chunks or more.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr", bad_channels="GT1205")
        >>> health = shot.intershot.health()
        >>> health.channel[health.bad].values.tolist()
        ['GT1205']
        """
        return health(
            self._view(
                time, channels=channels, uses=("time", "channel", "masked", *PLACES), remedy=""
            )
        )
