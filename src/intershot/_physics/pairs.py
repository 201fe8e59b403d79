"""One pair's spectra and statistics, against time or averaged, and spectrograms."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about, about_power
from intershot._reader import raw_spectra
from intershot._reader.chunk_spectra import chunk_spectra, mean_spectra
from intershot._reader.dataset import pair_variables, power_variable
from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot.kernels.reference import CrossSpectra, apply_to_spectra, concatenate
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.significance import coherence_level, phase_error
from intershot.kernels.spec.statistic import Statistic
from intershot.kernels.statistics import DEFAULT_STATISTICS, load_statistic
from intershot.pipelines.core.errors import InputError


def pair(view: View, ref: int, cmp: int, step: float | None) -> xr.Dataset:
    """Give a pair's statistics for each chunk or, with nfft or `step`, from the raw signal."""
    shot, refs, cmps = view.shot, np.array([ref]), np.array([cmp])
    if view.nfft or step is not None:
        lags = np.arange(view.segmenting.nfft) - view.segmenting.nfft // 2
        times, variables = _from_raw_signal(view, refs, cmps, step, lags)
    else:
        lags = shot.lags
        times, variables = shot.chunk_times(view.chunks), _by_chunk(view, refs, cmps)
    coordinates = labels.time_coordinates(shot, times) | labels.frequency_coordinate(view)
    coordinates["lag"] = ("lag", lags / shot.sample_rate, shot.about("lag"))
    coordinates |= labels.pair_names(shot, ref, cmp)
    return xr.Dataset(variables, coordinates, labels.provenance(view, times)).isel(pair=0)


def average(view: View, ref: int, cmp: int, confidence: float) -> xr.Dataset:
    """Give a pair's statistics over all segments of the view, with their significance.

    A statistic is left out unless it is a function of the mean spectra at each frequency.
    """
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, such as 0.95, not {confidence!r}.")
    refs, cmps = np.array([ref]), np.array([cmp])
    spectra = mean_spectra(view, refs, cmps)
    n_independent = spectra.n_independent.item()
    coordinates = labels.frequency_coordinate(view) | labels.pair_names(view.shot, ref, cmp)
    result = xr.Dataset(
        _variables(view, spectra, refs, cmps), attrs=labels.provenance(view, spectra.times)
    )
    result = result.isel(time=0, pair=0).assign_coords(coordinates)
    level = coherence_level(n_independent, 1 - confidence)
    error = phase_error(spectra.coherence[0, 0], n_independent)
    return result.assign(
        phase_error=("frequency", error, about("standard deviation of the cross-phase", "rad")),
        significance_level=((), level, about(f"{100 * confidence:g} % level of noise")),
        n_independent=((), n_independent, about("independent segments, given the overlap")),
    )


def spectrogram(view: View, ref: int | None, cmp: int | None, step: float | None) -> xr.DataArray:
    """Give a pair's cross-power, one channel's power, or the mean power of the view's channels."""
    shot = view.shot
    refs = view.of_main_diagnostic().rows if ref is None else np.array([ref])
    cmps = refs if cmp is None else np.array([cmp])
    parts = [
        (part.times, _mean_over_pairs(part.ref_power if cmp is None else np.abs(part.cross)))
        for part in _against_time(view, refs, cmps, step)
    ]
    times, power = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    coordinates = labels.time_coordinates(shot, times) | labels.frequency_coordinate(view)
    for name, row in {"ref": ref, "cmp": cmp}.items():
        if row is not None:
            coordinates[name] = shot.channels[row]
    attributes = about_power(shot, "power" if cmp is None else "cross-power", refs, cmps)
    attributes |= labels.provenance(view, times)
    if ref is None and (named := shot.channel_labels(refs)):
        attributes["diagnostic"] = str(named["diagnostic"][1][0])
    return xr.DataArray(power, coordinates, ("time", "frequency"), "power", attributes)


def check_stored_statistic(view: View, result: xr.Dataset, name: str) -> None:
    """Raise an InputError that says why, if what `pair` gave has no value of a stored statistic.

    That happens mostly to a user's statistic, whose function a reader never runs.
    """
    shot = view.shot
    if name in shot.statistics and name not in result:
        raise InputError(f"{name} is only as the run stored it: leave out nfft and step.")
    if name not in shot.store.custom_statistics or result[name].notnull().any():
        return
    ref, cmp = str(result["ref"].item()), str(result["cmp"].item())
    rows = np.array([view.find(ref, "ref"), view.find(cmp, "cmp")])
    forward, backward = shot.find_pairs(rows, rows[::-1]) >= 0
    if forward:
        cause = "a channel is masked, the chunks were skipped, or the band was not stored"
    elif backward:
        cause = f"it is stored for ({cmp}, {ref}), and a statistic of your own cannot be reversed"
    else:
        cause = "that pair was not among analysis.pairs"
    raise InputError(f"{name} has no value for ({ref}, {cmp}): {cause}.")


def _by_chunk(view: View, ref: Indices, cmp: Indices) -> dict[str, xr.Variable]:
    """Make one pair's lazy variables, with a time for each chunk."""
    shot, chunks = view.shot, view.chunks
    variables = pair_variables(view, chunks, ref, cmp)
    variables["ref_power"] = power_variable(view, chunks, ref, about_power(shot, ref=ref))
    variables["cmp_power"] = power_variable(view, chunks, cmp, about_power(shot, ref=cmp))
    is_masked = shot.is_masked[chunks][:, [*ref, *cmp]].any(axis=1)
    counts = np.where(is_masked, 0, shot.n_segments[chunks])
    variables["n_segments"] = xr.Variable("time", counts, about("STFT segments"))
    return variables


def _from_raw_signal(
    view: View, ref: Indices, cmp: Indices, step: float | None, lags: Indices
) -> tuple[Float64, dict[str, xr.Variable]]:
    """Compute one pair's variables in columns of `step` seconds, and give their times too."""
    spectra = concatenate(_against_time(view, ref, cmp, step))
    times, variables = spectra.times, _variables(view, spectra, ref, cmp)
    # The band does not filter the correlation, just as it does not in the store.
    whole = view.narrowed(band=(0, None))
    if whole.bins != view.bins:
        spectra = concatenate(_against_time(whole, ref, cmp, step))
    variables["cross_correlation"] = xr.Variable(
        ("time", "pair", "lag"),
        spectra.correlation(whole.bins, view.segmenting.nfft, lags),
        about("cross-correlation coefficient"),
    )
    return times, variables


def _against_time(
    view: View, ref: Indices, cmp: Indices, step: float | None
) -> Iterator[CrossSpectra]:
    if view.nfft or step is not None:
        return raw_spectra.of_spans(view, raw_spectra.columns(view, step), ref, cmp)
    return chunk_spectra(view, view.chunks, ref, cmp)


def _mean_over_pairs(values: Float64) -> Float64:
    """Average (time, pair, frequency) over the pairs that are not NaN, without a warning."""
    counts = np.isfinite(values).sum(axis=1)
    return np.asarray(np.nansum(values, axis=1) / np.where(counts, counts, np.nan))


def _variables(
    view: View, spectra: CrossSpectra, ref: Indices, cmp: Indices
) -> dict[str, xr.Variable]:
    """Make the variables of frequency that follow from mean spectra."""
    shot, dimensions = view.shot, ("time", "pair", "frequency")
    variables = {
        "ref_power": xr.Variable(dimensions, spectra.ref_power, about_power(shot, ref=ref)),
        "cmp_power": xr.Variable(dimensions, spectra.cmp_power, about_power(shot, ref=cmp)),
        "cross_power": xr.Variable(
            dimensions, np.abs(spectra.cross), about_power(shot, "cross-power", ref, cmp)
        ),
        "coherence": xr.Variable(dimensions, spectra.coherence, about("coherence")),
        "cross_phase": xr.Variable(dimensions, spectra.phase, about("cross-phase", "rad")),
        "n_segments": xr.Variable(
            dimensions[:2], spectra.n_segments.astype(int), about("STFT segments")
        ),
    }
    for statistic in _optional_statistics(shot):
        if statistic.from_spectra is not None and statistic.axis == "frequency":
            axes = statistic.axes(view.segmenting, view.bins, lags=[])
            values = apply_to_spectra(statistic, spectra, axes)
            variables[statistic.name] = xr.Variable(dimensions, values, shot.about(statistic.name))
    return variables


def _optional_statistics(shot: Shot) -> list[Statistic]:
    """List the built-in statistics that the store holds besides the default ones."""
    others = {*DEFAULT_STATISTICS, *shot.store.custom_statistics}
    return [load_statistic(name) for name in shot.statistics if name not in others]
