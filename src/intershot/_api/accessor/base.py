"""What all groups of the accessor's methods share: the way from their arguments to a `View`.

This is also where the user is warned of a slip, such as a band in kHz or a changed coordinate.
"""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from typing import Literal, cast

import numpy as np
import xarray as xr

from intershot._reader import origin, segments, slips
from intershot._reader.view import Channels, Limits, Times, View
from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.slips import band_slips

# What the results for one pair depend on, and what those across the channels do.
FOR_PAIR = ("time", "frequency", "channel", "masked", *origin.SIGNALS)
FOR_CHANNELS = (*FOR_PAIR, *origin.PLACES)
_AXES = {
    "time": "time, in s",
    "frequency": "frequency, in Hz",
    "lag": "lag, in s",
    "channel": "names",
}


class Selection:
    """Holds the Dataset that the accessor belongs to."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    def _view(
        self,
        time: Times = None,
        band: Limits = None,
        nfft: int | None = None,
        channels: Channels | None = None,
        *,
        step: float | None = None,
        by_sample: bool = False,
        by_bin: bool = True,
        averages: Literal["segments", "samples"] | None = None,
        uses: Sequence[str] = FOR_CHANNELS,
        remedy: str = "Give nfft to use exactly the span's samples.",
    ) -> View:
        """Return the part of the Dataset that these arguments select, and warn of any slip.

        The keywords describe the method. It works `by_sample` if it always takes exactly the
        samples of `time`, and `by_bin` if it rounds `band` to the FFT bins. Only a change to
        the coordinates and variables that it `uses` is worth a warning. `remedy` says how to avoid
        the widening of a short span. Only a method that `averages` takes a list of spans. If it
        averages segments, they are fitted into the spans unless the user gave `nfft`.
        """
        whole = origin.view_of(self._dataset)
        view = whole.during(time) if averages else whole.narrowed(cast(Limits, time))
        view = view.narrowed(None, band, nfft, channels)
        changed = [name for name in origin.changes(self._dataset, whole) if name in uses]
        messages = [*_describe_changes(changed), *slips.span_slips(view, "time")]
        if "signal" in uses:
            messages += self._describe_ignored_selections(view)
        too_coarse = []
        if view.spans is not None and averages == "segments":
            if nfft is None:
                longest = view.segmenting.nfft if by_bin else segments.resolving_length(view)
                view = segments.with_fitting_segments(view, longest)
                too_coarse = segments.coarse_bin_slips(view) if view.nfft != longest else []
            messages += segments.short_span_slips(view)
        elif not (by_sample or nfft or step is not None):
            messages += slips.widening_slips(view, "time", remedy)
        if too_coarse:
            messages += too_coarse
        elif band is not None and view.band is not None:
            rate = view.shot.sample_rate
            messages += slips.bin_slips(view) if by_bin else band_slips("band", view.band[1], rate)
            messages += slips.open_band_slips(view, by_chunk=by_bin and not view.nfft)
        for message in [*messages, *slips.step_slips(view, step)]:
            warn(message)
        return view

    def _describe_ignored_selections(self, view: View) -> list[str]:
        messages = [
            f"The Dataset's coordinate {axis} was dropped or renamed, so the accessor ignores the "
            "selection along it."
            for axis in origin.lost_selections(self._dataset)
        ]
        if count := origin.n_skipped_bins(self._dataset, view):
            messages.append(
                "The accessor uses the whole band from the Dataset's lowest frequency to its "
                f"highest, including {count} that the selection left out."
            )
        return messages


def _describe_changes(changed: list[str]) -> list[str]:
    messages = [
        f"The Dataset's {name} was changed, which the accessor ignores. Its arguments and its "
        f"results have the store's {_AXES[name]}."
        for name in changed
        if name in _AXES
    ]
    if places := [name for name in changed if name in origin.PLACES]:
        messages.append(
            f"The accessor ignores the Dataset's changed {' and '.join(places)}, and uses the "
            "store's. To move the channels, analyse again with source.geometry."
        )
    if values := [name for name in changed if name not in (*_AXES, *places)]:
        messages.append(
            f"The accessor ignores the Dataset's changed {' and '.join(values)}, and computes "
            "from the store. Give changed samples to intershot.analyse, and channels to mask "
            "to bad_channels."
        )
    return messages


def warn_of_resampling(view: View, *rows: int | Indices | None) -> None:
    """Warn if the view's frequencies go beyond those that these channels hold."""
    given = [it for it in rows if it is not None]
    for message in slips.resampling_slips(view, np.hstack(given)):
        warn(message)


def warn(message: str) -> None:
    """Issue a UserWarning that points to the user's own line, however deep the call is."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("intershot."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
