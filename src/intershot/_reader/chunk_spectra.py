"""Any pair's results for each chunk: read where the store has them, and computed where not.

A built-in statistic's declaration in `kernels/statistics/` says how. The only statistics that are
known here by name are those from which the complex cross-spectrum is restored.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot._reader import derived, raw_spectra
from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot.kernels.reference import CrossSpectra, apply_to_spectra, average, concatenate
from intershot.kernels.spec.arrays import Float64, Indices, batches
from intershot.kernels.spec.statistic import Statistic
from intershot.kernels.statistics import load_statistic
from intershot.pipelines.core.status import ChannelFlag


def read_statistic(view: View, name: str, chunks: Indices, ref: Indices, cmp: Indices) -> Float64:
    """Give a statistic as (chunk, pair, ...), with NaN where a channel is masked.

    The last axis, if it has one, holds the view's bins or the store's lags.
    """
    shot, is_masked = view.shot, view.shot.is_masked[chunks]
    if name in shot.store.custom_statistics:
        values = _read_custom(view, name, chunks, ref, cmp)
    else:
        statistic = load_statistic(name)
        is_stored = np.full(len(chunks), _is_stored(view, statistic, ref, cmp))
        if is_stored.any():
            is_stored &= shot.holds(name, chunks)
        if is_stored.all():
            values = _read_stored(shot, statistic, chunks, ref, cmp, view.bins)
        elif not is_stored.any():
            values = _compute(view, statistic, chunks, ref, cmp)
        else:
            stored = _read_stored(shot, statistic, chunks[is_stored], ref, cmp, view.bins)
            values = np.empty((len(chunks), *stored.shape[1:]))
            values[is_stored] = stored
            values[~is_stored] = _compute(view, statistic, chunks[~is_stored], ref, cmp)
        if statistic.is_power:  # what is computed here is float64, and so always in range
            is_masked = is_masked | (_is_out_of_range(shot.flags[chunks]) & is_stored[:, None])
    values[is_masked[:, ref] | is_masked[:, cmp]] = np.nan
    return values


def mean_spectra(view: View, ref: Indices, cmp: Indices) -> CrossSpectra:
    """Average the spectra over the view's chunks or, if it sets nfft, over exactly its time."""
    if view.spans is not None:
        return raw_spectra.over_span_list(view, ref, cmp)
    if view.nfft:
        return average(raw_spectra.over_interval(view, ref, cmp))
    return average(chunk_spectra(view, view.chunks, ref, cmp))


def chunk_spectra(
    view: View, chunks: Indices, ref: Indices, cmp: Indices
) -> Iterator[CrossSpectra]:
    """Yield the pairs' spectra in each chunk, a few chunks at a time and in order."""
    shot = view.shot
    is_stored = shot.holds("auto_power", chunks) & _has_bins(view)
    if (ref != cmp).any():  # a channel with itself needs only its auto-power
        is_listed = (shot.find_pairs(ref, cmp) >= 0) | (shot.find_pairs(cmp, ref) >= 0)
        is_stored &= _has_cross_spectra(shot, chunks) & all(is_listed | (ref == cmp))
    # Each run is a stretch of chunks that are all stored, or all not.
    for run in np.split(np.arange(len(chunks)), np.flatnonzero(np.diff(is_stored)) + 1):
        if is_stored[run[0]]:
            for batch in batches(len(run), len(ref) * len(shot.stored_bins)):
                yield _restore_spectra(shot, chunks[run[batch]], ref, cmp, view.bins)
        else:
            yield from derived.spectra(shot, chunks[run], ref, cmp, view.bins)


def _is_stored(view: View, statistic: Statistic, ref: Indices, cmp: Indices) -> bool:
    """Tell whether an analysed chunk holds the statistic for all these pairs and bins."""
    shot = view.shot
    if statistic.name not in shot.statistics:
        return False
    if statistic.axis == "frequency" and not _has_bins(view):
        return False
    is_listed = shot.find_pairs(ref, cmp) >= 0
    if statistic.swapped is not None:
        is_listed |= shot.find_pairs(cmp, ref) >= 0
    return bool(is_listed.all())


def _read_stored(
    shot: Shot, statistic: Statistic, chunks: Indices, ref: Indices, cmp: Indices, bins: range
) -> Float64:
    """Read a built-in statistic, and convert the pairs that are stored in the other order."""
    forward = shot.find_pairs(ref, cmp)
    is_swapped = forward < 0
    pairs = np.where(is_swapped, shot.find_pairs(cmp, ref), forward)
    values = _unpack(shot, statistic.name, chunks, pairs)
    if statistic.swapped == "negated":
        values[:, is_swapped] *= -1
    elif statistic.swapped == "mirrored":
        # Lags are circular, so the lag -nfft / 2 is its own opposite.
        opposite = (-shot.lags - shot.lags[0]) % shot.segmenting.nfft
        values[:, is_swapped] = values[:, is_swapped][..., opposite]
    return _crop(shot, values, bins) if statistic.axis == "frequency" else values


def _compute(
    view: View, statistic: Statistic, chunks: Indices, ref: Indices, cmp: Indices
) -> Float64:
    """Evaluate a built-in statistic's formula, for pairs or chunks that the store lacks."""
    shot = view.shot
    # A statistic that has no frequency axis takes the same bins as in the run, whatever the band.
    if statistic.axis == "lag":
        view = replace(view, band=(0, np.inf))
    elif statistic.axis is None:
        view = replace(view, band=None)
    axes = statistic.axes(shot.segmenting, view.bins, shot.lags)
    # A few pairs' spectra may be stored or cached, and then serve all their statistics.
    if statistic.from_spectra is not None and not derived.are_many_pairs(shot, chunks, ref, cmp):
        spectra = concatenate(chunk_spectra(view, chunks, ref, cmp))
        return np.require(apply_to_spectra(statistic, spectra, axes), float, "W")
    return derived.statistic(shot, statistic, chunks, ref, cmp, axes)


def _read_custom(view: View, name: str, chunks: Indices, ref: Indices, cmp: Indices) -> Float64:
    """Read a user's statistic, which is NaN unless the store holds it in just this order.

    A reader never runs a user's function, and does not know how it changes with the order.
    """
    shot, pairs = view.shot, view.shot.find_pairs(ref, cmp)
    description = shot.store.description(name)
    has_frequency = "frequency" in description["dimension_names"]
    row_shape = (len(view.bins),) if has_frequency else description["shape"][2:]
    values = np.full((len(chunks), len(ref), *row_shape), np.nan)
    is_stored = shot.is_done[chunks] & (_has_bins(view) and all(pairs >= 0))
    if is_stored.any():
        stored = _unpack(shot, name, chunks[is_stored], pairs)
        values[is_stored] = _crop(shot, stored, view.bins) if has_frequency else stored
    return values


def _restore_spectra(
    shot: Shot, chunks: Indices, ref: Indices, cmp: Indices, bins: range
) -> CrossSpectra:
    """Rebuild the spectra from the stored powers, phase, and coherence or cross-power."""
    rows, sides = raw_spectra.distinct_rows(ref, cmp)
    power = _crop(shot, shot.auto_power(chunks, rows), bins)
    ref_power, cmp_power = (power[:, side] for side in sides)
    # This is already right for a channel with itself.
    cross = (np.sqrt(ref_power) * np.sqrt(cmp_power)).astype(complex)
    if (is_cross := ref != cmp).any():

        def read(name: str, some: Any = ...) -> Float64:
            statistic = load_statistic(name)
            return _read_stored(shot, statistic, chunks[some], ref[is_cross], cmp[is_cross], bins)

        scale = cross[:, is_cross].real
        if (has_coherence := _holds(shot, "coherence", chunks)).all():
            magnitude = read("coherence") * scale
        else:
            magnitude = np.empty_like(scale)
            magnitude[~has_coherence] = read("cross_power", ~has_coherence)
            if has_coherence.any():
                magnitude[has_coherence] = read("coherence", has_coherence) * scale[has_coherence]
        cross[:, is_cross] = np.where(
            scale > 0, magnitude * np.exp(1j * read("cross_phase")), scale
        )
    is_masked = shot.is_masked[chunks]
    is_usable = ~(is_masked[:, ref] | is_masked[:, cmp])
    counts = np.where(is_usable, shot.n_segments[chunks, None], 0).astype(float)
    n_independent = shot.segmenting.n_independent(counts)
    times = shot.chunk_times(chunks)
    return CrossSpectra(cross, ref_power, cmp_power, counts, n_independent, times)


def _has_cross_spectra(shot: Shot, chunks: Indices) -> NDArray[np.bool_]:
    """Tell for each chunk whether the stored statistics are enough for `_restore_spectra`."""
    has_magnitude = _holds(shot, "coherence", chunks)
    if not (has_magnitude.all() or _is_out_of_range(shot.flags).any()):
        has_magnitude |= _holds(shot, "cross_power", chunks)
    return has_magnitude & _holds(shot, "cross_phase", chunks)


def _holds(shot: Shot, statistic: str, chunks: Indices) -> NDArray[np.bool_]:
    if statistic not in shot.statistics:
        return np.zeros(len(chunks), bool)
    return shot.holds(statistic, chunks)


def _has_bins(view: View) -> bool:
    """Tell whether the store holds all the view's bins."""
    stored = view.shot.stored_bins
    return stored.start <= view.bins.start and view.bins.stop <= stored.stop


def _is_out_of_range(flags: NDArray[np.uint16]) -> NDArray[np.bool_]:
    """Tell for each (chunk, channel) whether its power did not fit float32."""
    return np.asarray(flags & ChannelFlag.POWER_OUT_OF_RANGE.value != 0)


def _unpack(shot: Shot, name: str, chunks: Indices, pairs: Indices) -> Float64:
    """Read (chunk, pair, ...) of a stored statistic, and undo its packing."""
    packed = shot.read(name, chunks, pairs)
    attributes = shot.store.description(name)["attributes"]
    values = packed.astype(np.float64)
    values *= attributes.get("scale_factor", 1)
    if "_FillValue" in attributes:
        values[packed == attributes["_FillValue"]] = np.nan
    return values


def _crop(shot: Shot, values: Float64, bins: range) -> Float64:
    """Select these bins from a last axis that holds the stored ones."""
    first = bins.start - shot.stored_bins.start
    return values[..., first : first + len(bins)]
