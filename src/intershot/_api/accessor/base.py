"""What all groups of the accessor's methods share: the way from their arguments to a `View`."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import xarray as xr

from intershot._reader.dataset import view_of
from intershot._reader.view import Channels, Limits, View


class Selection:
    """Holds the Dataset that the accessor belongs to."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    def _view(
        self,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        channels: Channels | None = None,
    ) -> View:
        """Return the part of the Dataset that these arguments select."""
        return view_of(self._dataset).narrowed(time, band, nfft, channels)
