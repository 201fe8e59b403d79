"""One pair's spectra, against time and averaged."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about, about_power
from intershot._reader import raw_spectra
from intershot._reader.chunk_spectra import chunk_spectra, mean_spectra
from intershot._reader.cross_spectra import CrossSpectra, concatenate
from intershot._reader.dataset import pair_variables, power_variable
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.significance import coherence_level, phase_error
from intershot.pipelines.core.errors import InputError


def pair(view: View, ref: int, cmp: int, step: float | None) -> xr.Dataset:
    shot, rows = view.shot, (np.array([ref]), np.array([cmp]))
    if view.nfft or step is not None:
        spectra = concatenate(_against_time(view, *rows, step))
        times, variables = spectra.times, _variables(view, spectra)
        lags = np.arange(view.segmenting.nfft) - view.segmenting.nfft // 2
        whole = view.narrowed(band=(0, None))
        if whole.bins != view.bins:  # the band does not filter it, as in the store
            spectra = concatenate(_against_time(whole, *rows, step))
        correlation = spectra.correlation(whole.bins, len(lags), lags)
        about_it = about("cross-correlation coefficient")
        variables["cross_correlation"] = xr.Variable(("time", "pair", "lag"), correlation, about_it)
    else:
        chunks, lags = view.chunks, shot.lags
        times, variables = labels.chunk_times(shot, chunks), pair_variables(view, chunks, *rows)
        for name, row in zip(("ref_power", "cmp_power"), rows, strict=True):
            variables[name] = power_variable(view, chunks, row, about_power(shot))
        is_masked = shot.is_masked[chunks][:, [ref, cmp]].any(axis=1)
        counts = np.where(is_masked, 0, shot.n_segments[chunks])
        variables["n_segments"] = xr.Variable("time", counts, about("STFT segments"))
    coordinates = labels.time_coordinates(shot, times) | labels.frequency_coordinate(view)
    coordinates["lag"] = ("lag", lags / shot.sample_rate, shot.about("lag"))
    coordinates |= labels.pair_names(shot, ref, cmp)
    return xr.Dataset(variables, coordinates, labels.provenance(view, times)).isel(pair=0)


def check_custom_statistic(view: View, result: xr.Dataset, name: str) -> None:
    """Say why a user's statistic has no value in what `pair` gave: the store never runs it."""
    shot = view.shot
    if name not in shot.store.custom_statistics:
        return
    if name not in result:
        raise InputError(f"{name} is only as the run stored it: leave out nfft and step.")
    if result[name].notnull().any():
        return
    ref, cmp = (str(result[it].item()) for it in ("ref", "cmp"))
    rows = np.array([view.find(ref, "ref"), view.find(cmp, "cmp")])
    forward, backward = shot.find_pairs(rows, rows[::-1]) >= 0
    if forward:
        cause = "a channel is masked, the chunks were skipped, or the band was not stored"
    elif backward:
        cause = f"it is stored for ({cmp}, {ref}), and a statistic of your own cannot be reversed"
    else:
        cause = "that pair was not among analysis.pairs"
    raise InputError(f"{name} has no value for ({ref}, {cmp}): {cause}.")


def average(view: View, ref: int, cmp: int, confidence: float) -> xr.Dataset:
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}.")
    spectra = mean_spectra(view, np.array([ref]), np.array([cmp]))
    n_independent = spectra.n_independent.item()
    coordinates = labels.frequency_coordinate(view) | labels.pair_names(view.shot, ref, cmp)
    result = xr.Dataset(_variables(view, spectra), attrs=labels.provenance(view, spectra.times))
    result = result.isel(time=0, pair=0).assign_coords(coordinates)
    level = coherence_level(n_independent, 1 - confidence)
    error = phase_error(spectra.coherence[0, 0], n_independent)
    return result.assign(
        phase_error=("frequency", error, about("standard deviation of the cross-phase", "rad")),
        significance_level=((), level, about(f"{100 * confidence:g} % level of noise")),
        n_independent=((), n_independent, about("independent segments, given the overlap")),
    )


def spectrogram(view: View, ref: int | None, cmp: int | None, step: float | None) -> xr.DataArray:
    """Of a pair, of one channel, or the mean of the view's channels."""
    shot, rows = view.shot, view.rows if ref is None else np.array([ref])
    others = rows if cmp is None else np.array([cmp])
    parts = [
        (part.times, _mean_over_pairs(part.ref_power if cmp is None else np.abs(part.cross)))
        for part in _against_time(view, rows, others, step)
    ]
    times, power = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    coordinates = labels.time_coordinates(shot, times) | labels.frequency_coordinate(view)
    for name, row in {"ref": ref, "cmp": cmp}.items():
        coordinates |= {} if row is None else {name: shot.channels[row]}
    attributes = about_power(shot, "power" if cmp is None else "cross-power")
    attributes |= labels.provenance(view, times)
    return xr.DataArray(power, coordinates, ("time", "frequency"), "power", attributes)


def _against_time(
    view: View, ref: Indices, cmp: Indices, step: float | None
) -> Iterator[CrossSpectra]:
    if view.nfft or step is not None:
        return raw_spectra.of_spans(view, raw_spectra.columns(view, step), ref, cmp)
    return chunk_spectra(view, view.chunks, ref, cmp)


def _mean_over_pairs(values: Float64) -> Float64:
    counts = np.isfinite(values).sum(axis=1)
    return np.asarray(np.nansum(values, axis=1) / np.where(counts, counts, np.nan))


def _variables(view: View, spectra: CrossSpectra) -> dict[str, xr.Variable]:
    shot, dimensions = view.shot, ("time", "pair", "frequency")
    return {
        "ref_power": xr.Variable(dimensions, spectra.ref_power, about_power(shot)),
        "cmp_power": xr.Variable(dimensions, spectra.cmp_power, about_power(shot)),
        "cross_power": xr.Variable(
            dimensions, np.abs(spectra.cross), about_power(shot, "cross-power")
        ),
        "coherence": xr.Variable(dimensions, spectra.coherence, about("coherence")),
        "cross_phase": xr.Variable(dimensions, spectra.phase, about("cross-phase", "rad")),
        "n_segments": xr.Variable(
            dimensions[:2], spectra.n_segments.astype(int), about("STFT segments")
        ),
    }
