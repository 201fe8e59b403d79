"""`shot.intershot`: what a physicist asks of the Dataset that `intershot.open` gives."""

from typing import TYPE_CHECKING, Literal

import numpy as np
import xarray as xr

from intershot._physics import maps, pairs
from intershot._physics.bicoherence import bicoherence
from intershot._physics.correlation import correlation
from intershot._physics.geometry import vertical_neighbours
from intershot._physics.health import health
from intershot._physics.images import images
from intershot._physics.moments import moments
from intershot._physics.velocity import phase_velocity
from intershot._physics.wavenumbers import wavenumber_spectrum
from intershot._reader.dataset import select, view_of
from intershot._reader.view import Channel, Channels, Limits, View, as_names
from intershot.pipelines.core.errors import InputError

if TYPE_CHECKING:
    from intershot._api.plot import Plots


@xr.register_dataset_accessor("intershot")
class Accessor:
    """The methods share these arguments. Each has a figure of the same name in `plot`.

    time
        (start, end) in s, or one time. Spectra are of the chunks whose centres lie in it.
    band
        (low, high) in Hz, or one frequency.
    channels
        Names such as "GT1203" or "1203", rectangles such as "0101-2408", or a list of these.
    nfft
        Compute the spectra anew from the raw signal, with this segment length, and over exactly
        the samples of `time`.
    """

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    @property
    def plot(self) -> "Plots":
        from intershot._api.plot import Plots

        return Plots(self)

    def sel(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.Dataset:
        """A lazy part of the shot, with the pairs among `channels`."""
        return select(self._dataset, self._view(time, band, None, channels), time, band, channels)

    def health(self, *, time: Limits = None, channels: Channels | None = None) -> xr.Dataset:
        """How often each channel is flagged and masked, in the chunks that have plasma."""
        return health(self._view(time, channels=channels))

    def pair(
        self,
        ref: Channel,
        cmp: Channel,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        step: float | None = None,
    ) -> xr.Dataset:
        """The statistics of any pair against time. The phase is positive when `cmp` lags `ref`.

        `step` is the seconds for each spectrum, from the raw signal, in place of the chunks.
        """
        view = self._view(time, band, nfft)
        return pairs.pair(view, view.find(ref, "ref"), view.find(cmp, "cmp"), step)

    def average(
        self,
        ref: Channel,
        cmp: Channel,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        confidence: float = 0.95,
    ) -> xr.Dataset:
        """A pair's power, coherence and phase over all segments of a time span.

        Unrelated signals stay below `significance_level` with the probability `confidence`.
        `phase_error` is one standard deviation. Both allow for the segments' overlap.
        """
        view = self._view(time, band, nfft)
        return pairs.average(view, view.find(ref, "ref"), view.find(cmp, "cmp"), confidence)

    def spectrogram(
        self,
        ref: Channel | None = None,
        cmp: Channel | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        step: float | None = None,
    ) -> xr.DataArray:
        """One channel's power, a pair's cross-power or, with no name, the channels' mean power."""
        view = self._view(time, band, nfft)
        if ref is None and cmp is not None:
            raise InputError("cmp needs a ref.")
        first = None if ref is None else view.find(ref, "ref")
        return pairs.spectrogram(view, first, None if cmp is None else view.find(cmp, "cmp"), step)

    def images(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        step: float | None = None,
        denoise: Literal["svd", "wavelet"] | None = None,
        rank: int | None = None,
    ) -> xr.DataArray:
        """The band-passed signal, dT/T for ECEI, as (time, channel) with masked channels filled.

        `step` is the seconds between frames, and `rank` the patterns that the SVD keeps.
        """
        return images(self._view(time, band, None, channels), step, denoise, rank)

    def band_rms(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.DataArray:
        """The RMS in a band, for each chunk and channel."""
        return maps.band_rms(self._view(time, band, None, channels))

    def rms_map(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.DataArray:
        """Each channel's RMS in a band, over a time span."""
        return maps.rms_map(self._view(time, band, nfft, channels))

    def coherence_map(
        self,
        ref: Channel | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Coherence and phase in a band: of `ref` with each channel, or of vertical neighbours."""
        view = self._view(time, band, nfft, channels)
        return maps.coherence_map(view, None if ref is None else view.find(ref, "ref"))

    def phase_velocity(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """The upward phase velocity between vertical neighbours. NaN where none is coherent."""
        return phase_velocity(self._view(time, band, nfft, channels))

    def correlation(
        self,
        ref: Channel,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.DataArray:
        """(channel, lag), filtered to the band. It peaks at -d where a channel lags `ref` by d."""
        view = self._view(time, band, nfft, channels)
        return correlation(view, view.find(ref, "ref"))

    def wavenumber_spectrum(
        self,
        ref: Channels | None = None,
        cmp: Channels | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """S(k, f), with k upward from the vertical neighbours, or from each `ref` to its `cmp`."""
        view = self._view(time, band, nfft, channels)
        if ref is None and cmp is None:
            lower, upper = vertical_neighbours(view.shot, view.rows)
            return wavenumber_spectrum(view, lower, upper, is_vertical=True)
        if ref is None or cmp is None:
            raise InputError("Give both ref and cmp, or neither.")
        refs, cmps = (
            np.concatenate([view.find_all(name, argument) for name in as_names(names)])
            for argument, names in {"ref": ref, "cmp": cmp}.items()
        )
        if len(refs) != len(cmps):
            raise InputError(f"ref names {len(refs)} channels and cmp {len(cmps)}: pair them up.")
        return wavenumber_spectrum(view, refs, cmps, is_vertical=False)

    def bicoherence(
        self,
        ref: Channel,
        cmp: Channel | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """How `ref` at f1 (in `band`) and f2 couples to `cmp`, or to itself, at f1 + f2."""
        view = self._view(time, band, nfft)
        first = view.find(ref, "ref")
        return bicoherence(view, first, first if cmp is None else view.find(cmp, "cmp"))

    def moments(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.Dataset:
        """Each channel's deviation, skewness and excess kurtosis, after the filter of `images`.

        Without a `time`, it leaves out the chunks in which the plasma rises and falls.
        """
        return moments(self._view(time, band, None, channels))

    def modes(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.Dataset:
        """The coherent modes that the report lists, strongest first."""
        from intershot._physics.modes import modes

        return modes(self._view(time, band, None, channels))

    def _view(
        self,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        channels: Channels | None = None,
    ) -> View:
        return view_of(self._dataset).narrowed(time, band, nfft, channels)
