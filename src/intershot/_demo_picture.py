"""The demo's picture, drawn from the store with plain xarray, beside what was put in."""

from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from intershot.pipelines.synthetic.plasma import TRUTH

_REF, _ABOVE = "GT1203", "GT1303"


def draw(store: Path) -> Figure:
    shot = xr.open_zarr(store, chunks=None)
    with_plasma = shot.sel(time=slice(0.02, None))  # dT/T means nothing in the dark
    onset = TRUTH.mode_first_onset_s
    with_mode = shot.sel(time=slice(onset, onset + TRUTH.mode_duration_s))

    figure = Figure(figsize=(12, 6.4), layout="constrained")
    figure.suptitle("Synthetic KSTAR ECEI shot")
    axes = figure.subplot_mosaic("SSM;CPM", width_ratios=(1, 1, 0.85))
    _draw_spectrogram(axes["S"], with_plasma)
    _draw_pair(axes["C"], axes["P"], with_mode)
    _draw_mode(axes["M"], with_mode)
    return figure


def _mean_cross_spectrum(shot: xr.Dataset) -> xr.DataArray:
    """Average the complex spectra: coherences and angles cannot be averaged."""
    spectrum = shot.cross_power * (1j * shot.cross_phase).pipe(np.exp)
    mean: xr.DataArray = spectrum.mean("time", skipna=False)
    return mean


def _draw_spectrogram(ax: Axes, shot: xr.Dataset) -> None:
    power = shot.auto_power.sel(channel=_REF, frequency=slice(1, 150e3))
    mesh = ax.pcolormesh(power.time, power.frequency / 1e3, power.T, norm=LogNorm(), cmap="magma")
    ax.figure.colorbar(mesh, ax=ax, label="power of dT/T (1/Hz)")
    ax.set(title=f"Spectrogram of {_REF}", xlabel="time (s)", ylabel="frequency (kHz)")


def _draw_pair(coherence_ax: Axes, phase_ax: Axes, shot: xr.Dataset) -> None:
    (index,) = np.flatnonzero((shot.ref == _REF) & (shot.cmp == _ABOVE))
    pair = shot.isel(pair=index).sel(channel=[_REF, _ABOVE], frequency=slice(1, 150e3))
    spectrum, kilohertz = _mean_cross_spectrum(pair), pair.frequency / 1e3
    coherence = abs(spectrum) / np.sqrt(pair.auto_power.mean("time").prod("channel"))
    coherence_ax.plot(kilohertz, coherence)
    coherence_ax.set(title=f"{_REF} with {_ABOVE} above it", ylabel="coherence", ylim=(0, 1.02))

    rise = float(pair.z[1] - pair.z[0])
    drift = 2 * np.pi * pair.frequency * rise / TRUTH.turbulence_velocity_m_per_s
    phase = np.where(coherence > 0.3, np.angle(spectrum), np.nan)
    phase_ax.plot(kilohertz, phase, ".", label="measured")
    phase_ax.plot(kilohertz, drift, "k--", linewidth=1, label="turbulence put in")
    island = TRUTH.mode_frequency_hz / 1e3, TRUTH.mode_k_z_rad_per_m * rise
    phase_ax.plot(
        *island, "o", color="C3", markerfacecolor="none", markersize=11, label="island put in"
    )
    phase_ax.set(title="Phase where coherence > 0.3", ylabel="cross-phase (rad)")
    phase_ax.legend(loc="lower left", frameon=False, fontsize="small")
    for ax in (coherence_ax, phase_ax):
        ax.set(xlabel="frequency (kHz)", xlim=(0, 150))


def _draw_mode(ax: Axes, shot: xr.Dataset) -> None:
    pairs = shot.isel(pair=np.flatnonzero((shot.ref == _REF) | (shot.cmp == _REF)))
    pairs = pairs.sel(frequency=TRUTH.mode_frequency_hz, method="nearest")
    # The part in phase with the reference, whichever side of the pair that is on.
    in_phase = _mean_cross_spectrum(pairs).real / pairs.auto_power.sel(channel=_REF).mean("time")
    is_flagged = (shot.channel_flags != 0).any("time").to_numpy()
    radius, height, values = (
        np.reshape(array, (24, 8))
        for array in (shot.R.to_numpy(), shot.z.to_numpy(), np.where(is_flagged, np.nan, in_phase))
    )
    mesh = ax.pcolormesh(radius, height, values, cmap="RdBu_r", vmin=-1.1, vmax=1.1)
    ax.plot(shot.R[is_flagged], shot.z[is_flagged], "kx", label="flagged channel")
    ax.figure.colorbar(mesh, ax=ax, label=f"amplitude in phase with {_REF}, relative to it")
    ax.set(
        title=f"The island at {TRUTH.mode_frequency_hz / 1e3:g} kHz", xlabel="R (m)", ylabel="z (m)"
    )
    ax.set_aspect("equal")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.09), frameon=False)
