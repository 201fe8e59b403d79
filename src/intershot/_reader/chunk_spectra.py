"""Any pair's results for each chunk: read where they are stored, and worked out where not."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from intershot._reader import raw_spectra
from intershot._reader.cross_spectra import CrossSpectra, average, concatenate
from intershot._reader.samples import chunk_span
from intershot._reader.shot import Shot, batches
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.statistics import statistic_names
from intershot.pipelines.core.status import ChannelFlag


def mean_spectra(view: View, ref: Indices, cmp: Indices) -> CrossSpectra:
    """Over the view's chunks or, with its own nfft, over exactly its interval."""
    if view.nfft:
        return average(raw_spectra.over_interval(view, ref, cmp))
    return average(chunk_spectra(view, view.chunks, ref, cmp))


def chunk_spectra(
    view: View, chunks: Indices, ref: Indices, cmp: Indices
) -> Iterator[CrossSpectra]:
    """A few chunks at a time, in order."""
    shot, bins, stored = view.shot, view.bins, view.shot.stored_bins
    is_stored = np.full(len(chunks), stored.start <= bins.start and bins.stop <= stored.stop)
    if (ref != cmp).any():
        is_listed = (shot.find_pairs(ref, cmp) >= 0) | (shot.find_pairs(cmp, ref) >= 0)
        is_stored &= shot.is_done[chunks] & _has_cross_spectra(shot) & all(is_listed | (ref == cmp))
    for run in np.split(np.arange(len(chunks)), np.flatnonzero(np.diff(is_stored)) + 1):
        if is_stored[run[0]]:
            for batch in batches(len(run), len(ref) * len(stored)):
                yield _restore(shot, chunks[run[batch]], ref, cmp, bins)
        else:
            spans = [chunk_span(shot, chunk) for chunk in chunks[run]]
            yield from raw_spectra.of_spans(view, spans, ref, cmp)


def statistic(view: View, name: str, chunks: Indices, ref: Indices, cmp: Indices) -> Float64:
    """(chunk, pair, the view's bins or the store's lags), and NaN where masked."""
    shot, stored, bins = view.shot, view.shot.stored_bins, view.bins
    is_own, is_by_lag = name not in statistic_names(), name == "cross_correlation"
    is_listed = shot.find_pairs(ref, cmp) >= 0
    if not is_own:  # how a user's statistic changes with the order is not known
        is_listed |= shot.find_pairs(cmp, ref) >= 0
    is_covered = is_by_lag or (stored.start <= bins.start and bins.stop <= stored.stop)
    is_stored = shot.is_done[chunks] & (name in shot.statistics and is_covered and all(is_listed))
    has_axis = not is_own or len(shot.store.description(name)["shape"]) == 3
    length = [len(shot.lags) if is_by_lag else len(bins)] * has_axis
    values = np.full((len(chunks), len(ref), *length), np.nan)
    if is_stored.any():
        found = _unpack(shot, name, chunks[is_stored], ref, cmp)
        values[is_stored] = _crop(shot, found, bins) if has_axis and not is_by_lag else found
    if not (is_stored.all() or is_own):
        values[~is_stored] = _derive(view, name, chunks[~is_stored], ref, cmp)
    is_masked = shot.is_masked[chunks]
    if name == "cross_power":
        is_beyond = shot.flags[chunks] & ChannelFlag.POWER_OUT_OF_RANGE.value != 0
        is_masked = is_masked | (is_beyond & is_stored[:, None])
    values[is_masked[:, ref] | is_masked[:, cmp]] = np.nan
    return values


def _has_cross_spectra(shot: Shot) -> bool:
    is_in_range = not (shot.flags & ChannelFlag.POWER_OUT_OF_RANGE.value).any()
    has_size = "coherence" in shot.statistics or ("cross_power" in shot.statistics and is_in_range)
    return has_size and "cross_phase" in shot.statistics


def _crop(shot: Shot, values: Float64, bins: range) -> Float64:
    first = bins.start - shot.stored_bins.start
    return values[..., first : first + len(bins)]


def _unpack(shot: Shot, name: str, chunks: Indices, ref: Indices, cmp: Indices) -> Float64:
    """Each pair must be stored in one order or the other."""
    forward = shot.find_pairs(ref, cmp)
    is_swapped = forward < 0
    packed = shot.read(name, chunks, np.where(is_swapped, shot.find_pairs(cmp, ref), forward))
    attributes = shot.store.description(name)["attributes"]
    values = packed.astype(np.float64)
    values *= attributes.get("scale_factor", 1)
    if "_FillValue" in attributes:
        values[packed == attributes["_FillValue"]] = np.nan
    if name == "cross_phase":
        values[:, is_swapped] *= -1
    elif name == "cross_correlation":
        # The correlation is circular, so the lag -nfft / 2 is its own opposite.
        opposite = (-shot.lags - shot.lags[0]) % shot.segmenting.nfft
        values[:, is_swapped] = values[:, is_swapped][..., opposite]
    return values


def _restore(shot: Shot, chunks: Indices, ref: Indices, cmp: Indices, bins: range) -> CrossSpectra:
    rows, places = np.unique([ref, cmp], return_inverse=True)
    power = _crop(shot, shot.auto_power(chunks, rows), bins)
    ref_power, cmp_power = (power[:, side] for side in places.reshape(2, -1))
    cross = (np.sqrt(ref_power) * np.sqrt(cmp_power)).astype(complex)
    if (two := ref != cmp).any():
        name = "coherence" if "coherence" in shot.statistics else "cross_power"
        size, phase = (
            _crop(shot, _unpack(shot, it, chunks, ref[two], cmp[two]), bins)
            for it in (name, "cross_phase")
        )
        scale = cross[:, two].real
        size = size * scale if name == "coherence" else size
        cross[:, two] = np.where(scale > 0, size * np.exp(1j * phase), scale)
    is_masked = shot.is_masked[chunks]
    counts = ~(is_masked[:, ref] | is_masked[:, cmp]) * shot.n_segments[chunks, None].astype(float)
    times = np.stack([shot.t_start[chunks], shot.t_end[chunks]], axis=1)
    n_independent = shot.segmenting.n_independent(counts)
    return CrossSpectra(cross, ref_power, cmp_power, counts, n_independent, times)


def _derive(view: View, name: str, chunks: Indices, ref: Indices, cmp: Indices) -> Float64:
    shot = view.shot
    if name == "phase_locking":
        spans = [chunk_span(shot, chunk) for chunk in chunks]
        parts = raw_spectra.of_spans(view, spans, ref, cmp, phases_only=True)
        return np.abs(concatenate(parts).cross)
    if name == "cross_correlation":
        view = replace(view, band=(0, np.inf))
    spectra = concatenate(chunk_spectra(view, chunks, ref, cmp))
    if name == "cross_correlation":
        return spectra.correlation(view.bins, shot.segmenting.nfft, shot.lags)
    if name == "cross_power":
        return np.abs(spectra.cross)
    return spectra.coherence if name == "coherence" else spectra.phase
