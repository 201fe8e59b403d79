"""Follows ridges through a spectrogram of several traces, and weighs the evidence for each.

`spectra` is the STFT as (frame, bin, trace). A mode has one complex *pattern* across the traces.
Its *beam* is the sum of the traces, weighted so that the pattern adds up and the noise does not.

The kernels spell out their loops, since Numba takes seconds to compile operations on whole arrays.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.spec.arrays import Complex64, Float32, Float64, Indices

FIRST_BIN = 4
"""No ridge lies below this bin, since it needs a flank between itself and 0 Hz."""
LOG_BIAS = 1.781
"""The mean power of Gaussian noise is this many times its geometric mean."""

# A ridge is given as a table with these columns, and a row for each frame of a ridge.
FRAME, BIN, POWER, NOISE = COLUMNS = 0, 1, 2, 3

# A Hann window spreads a line over two bins on each side, so the flanks begin at the third.
_FLANK = 3
# A ridge moves by at most this many bins a frame, beyond what its slope predicts.
_REACH = 2
# A ridge is in a frame if its beam is this far above the noise, and holds this share of the excess.
_HIT, _MATCH = 4.5, 0.6
# A ridge ends when its frames have fallen short of `_HIT` by this much in all.
_PATIENCE = 12.0
# Flanks this far above their usual level mean a burst, which says little of what lies under it.
_BURST = 3.0
# The noise beside a ridge is pooled over this many frames before and after.
_POOL = 12
# The log of one frame's lowest bin is seldom this far below the median of a flank.
_VALLEY = 8.0
# Below this bin, a hump of turbulence is narrow enough to lie between a ridge's flanks.
_LOW_BIN = 14
# Noise passes for a ridge about once in exp(this) cells.
_RARITY = 20.0


@summing_kernel
def geometric_mean_power(parts: Float32, edges: Indices) -> Float32:
    """Average the power over the frames between `edges`. `parts` is (frame, value, re or im).

    A geometric mean hardly notices a burst. A float's bits are near enough to its logarithm.
    """
    n_values = parts.shape[1] // 2
    means = np.empty((len(edges) - 1, n_values), np.int32)
    power, total = np.empty(n_values, np.float32), np.empty(n_values, np.int64)
    bits = power.view(np.int32)
    for tile in range(len(means)):
        total[:] = 0
        for frame in range(edges[tile], edges[tile + 1]):
            row = parts[frame]
            for at in range(n_values):
                power[at] = row[2 * at] * row[2 * at] + row[2 * at + 1] * row[2 * at + 1]
            for at in range(n_values):
                total[at] += bits[at]
        for at in range(n_values):
            means[tile, at] = total[at] / (edges[tile + 1] - edges[tile])
    return means.view(np.float32)


@summing_kernel
def mean_contrast(parts: Float32, weights: Float32, tiles: Indices) -> Float32:
    """Give the traces' mean power over their background, as (frame, bin).

    `weights` is one over the background as (tile, bin, trace), and `tiles` has each frame's.
    """
    _, n_bins, n_traces = weights.shape
    contrast = np.zeros((len(parts), n_bins), np.float32)
    ratios = np.empty(n_bins * n_traces, np.float32)
    for frame in range(len(parts)):
        row, weight, result = parts[frame], weights[tiles[frame]].reshape(-1), contrast[frame]
        for at in range(len(ratios)):
            power = row[2 * at] * row[2 * at] + row[2 * at + 1] * row[2 * at + 1]
            ratios[at] = power * weight[at] * np.float32(1 / n_traces)
        for trace in range(n_traces):
            column = ratios[trace:]
            for at in range(n_bins):
                result[at] += column[np.uint64(at * n_traces)]
    return contrast


@kernel
def needed_evidence(n_frames: float, n_traces: int) -> float:
    """Give the sum of a beam's power over the noise that a ridge of this length must exceed.

    Fitting a pattern to noise gives about (sqrt(frames) + sqrt(traces))², the edge of the
    Marchenko-Pastur law. Choosing a path through it makes each frame count for more.
    """
    return (math.sqrt(2.5 * n_frames) + math.sqrt(n_traces) + 1.8) ** 2


@kernel
def find_seeds(contrast: Float32, least: float) -> Indices:
    """List the cells, as flat indices, that are peaks and stand this far above their flanks."""
    n_frames, n_bins = contrast.shape
    seeds = []
    for frame in range(n_frames):
        row = contrast[frame]
        for at in range(FIRST_BIN, n_bins - 1):
            is_peak = row[at] > least and row[at] > row[at - 1] and row[at] >= row[at + 1]
            if is_peak and row[at] > least * _flank_level(row, at):
                seeds.append(frame * n_bins + at)
    return np.array(seeds, np.int64)


@kernel
def follow_ridges(
    spectra: Complex64, weights: Float32, tiles: Indices, contrast: Float32, seeds: Indices
) -> tuple[list[Float64], list[Complex64]]:
    """Follow a ridge both ways from each seed in turn, and keep those that noise does not explain.

    `weights` is one over the background as (tile, bin, trace), and `contrast` is the traces' mean
    power over it. Give each ridge's table of `COLUMNS`, and its beam's weights and pattern.
    """
    n_frames, n_bins, n_traces = spectra.shape
    is_taken = np.zeros((n_frames, n_bins + 1), np.bool_)
    bins = np.zeros(n_frames, np.int64)
    tables, vectors = [], []
    for seed in seeds:
        frame, at = divmod(seed, n_bins)
        if is_taken[frame, at]:
            continue
        bins[frame] = at
        # Numba would compile the function again for each literal direction.
        back, on = np.int64(-1), np.int64(1)
        first, before = _follow(spectra, weights, tiles, contrast, is_taken, bins, frame, back)
        last, after = _follow(spectra, weights, tiles, contrast, is_taken, bins, frame, on)
        for place in range(first, last + 1):
            centre = abs(bins[place])
            is_taken[place, centre - 1 : centre + 2] = True
        own = n_traces * contrast[frame, at] / _flank_level(contrast[frame], at)
        if own + before + after > needed_evidence(last - first + 1, n_traces):
            path = bins[first : last + 1]
            beam = _fit_beam(spectra, weights, tiles, contrast, first, path)
            table = _weigh(spectra, contrast, first, path, beam[0])
            if len(table):
                tables.append(table)
                vectors.append(beam)
    return tables, vectors


@kernel
def _follow(
    spectra: Complex64,
    weights: Float32,
    tiles: Indices,
    contrast: Float32,
    is_taken: NDArray[np.bool_],
    bins: Indices,
    start: int,
    step: np.int64,
) -> tuple[int, float]:
    """Fill `bins` in one direction, negative where the ridge is not seen.

    Give the last frame that has the ridge, and the sum of its beam's power over the noise.
    """
    n_frames, n_bins, n_traces = spectra.shape
    seen, at, slope = start, bins[start], 0.0
    pattern, size = np.zeros(n_traces, np.complex64), math.sqrt(n_traces * contrast[start, at])
    for trace in range(n_traces):
        pattern[trace] = spectra[start, at, trace] / size
    powers, beams = np.zeros(2 * _REACH + 3), np.zeros(2 * _REACH + 3, np.complex64)
    end, evidence, pending, shortfall = start, 0.0, 0.0, 0.0
    for frame in range(start + step, n_frames if step > 0 else -1, step):
        guess = at + slope * abs(frame - seen)
        centre = min(max(round(guess), FIRST_BIN), n_bins - 2)
        weight, lowest = weights[tiles[frame], centre], centre - _REACH - 1
        norm = 0.0
        for trace in range(n_traces):
            norm += _square(pattern[trace]) * weight[trace]
        for place in range(len(powers)):
            cell, total = spectra[frame, min(lowest + place, n_bins - 1)], np.complex64(0)
            for trace in range(n_traces):
                total += pattern[trace].conjugate() * weight[trace] * cell[trace]
            beams[place], powers[place] = total / math.sqrt(norm), _square(total) / norm
        best, most = -1, 0.0
        for place in range(max(1, FIRST_BIN - lowest), min(len(powers), n_bins - lowest) - 1):
            likely = powers[place] / (1 + 0.25 * (lowest + place - guess) ** 2)
            if powers[place - 1] <= powers[place] >= powers[place + 1] and likely > most:
                best, most = place, likely

        found = centre if best < 0 else lowest + best
        level, power = _flank_level(contrast[frame], found), 0.0 if best < 0 else powers[best]
        whole = 0.0
        for trace in range(n_traces):
            whole += _square(spectra[frame, found, trace]) * weight[trace]
        is_match = power > _MATCH * (whole - 1.5 * n_traces * level)
        if power > _HIT * level and is_match and not is_taken[frame, found]:
            slope += 0.3 * ((found - at) / abs(frame - seen) - slope)
            seen, at, bins[frame] = frame, found, found
            gain = beams[best].conjugate() / np.float32(power + 2 * _HIT * level)
            for trace in range(n_traces):
                pattern[trace] = np.float32(0.9) * pattern[trace] + gain * spectra[frame, at, trace]
            pending += power / level
            shortfall -= power / level - _HIT
            if shortfall <= 0:
                end, evidence, pending, shortfall = frame, evidence + pending, 0.0, 0.0
        else:
            bins[frame] = -centre
            is_hidden = level > _BURST or is_taken[frame, found] or not is_match
            shortfall += 1.0 if is_hidden else _HIT - power / level
            if shortfall > _PATIENCE:
                break
    return end, evidence


@kernel
def _fit_beam(
    spectra: Complex64,
    weights: Float32,
    tiles: Indices,
    contrast: Float32,
    first: int,
    path: Indices,
) -> Complex64:
    """Give a ridge's beam weights, and its pattern of length 1, whose gain in that beam is 1."""
    n_traces, places = spectra.shape[2], _seen_places(path)
    stride = 1 + len(places) // 64
    cells = np.empty(((len(places) - 1) // stride + 1, n_traces), np.complex128)
    noise, strongest, most = np.zeros(n_traces), 0, 0.0
    for row in range(len(cells)):
        frame, at = first + places[row * stride], path[places[row * stride]]
        level = _flank_level(contrast[frame], at)
        for trace in range(n_traces):
            cells[row, trace] = spectra[frame, at, trace] / math.sqrt(level)
            noise[trace] += 1 / weights[tiles[frame], at, trace]
        if contrast[frame, at] / level > most:
            strongest, most = row, contrast[frame, at] / level

    result, pattern = np.empty((2, n_traces), np.complex64), np.zeros(n_traces, np.complex128)
    for trace in range(n_traces):
        result[1, trace] = cells[strongest, trace]
    for _ in range(3):  # power iteration
        for row in range(len(cells)):
            seen = 0j
            for trace in range(n_traces):
                seen += result[1, trace] * cells[row, trace].conjugate() / noise[trace]
            for trace in range(n_traces):
                pattern[trace] += cells[row, trace] * seen
        square = gain = 0.0
        for trace in range(n_traces):
            square += _square(pattern[trace])
            gain += _square(pattern[trace]) / noise[trace]
        for trace in range(n_traces):
            unit, pattern[trace] = pattern[trace] / math.sqrt(square), 0
            result[0, trace] = unit.conjugate() / noise[trace] * square / gain
            result[1, trace] = unit
    return result


@kernel
def _seen_places(path: Indices) -> Indices:
    """List the places along a path at which its ridge is seen."""
    places, count = np.zeros(len(path), np.int64), 0
    for place in range(len(path)):
        places[count] = place
        count += path[place] > 0
    return places[:count]


@kernel
def _weigh(
    spectra: Complex64, contrast: Float32, first: int, path: Indices, beam: Complex64
) -> Float64:
    """Give a ridge's table, or an empty one if its beam is not far enough above its own flanks.

    Noise that the traces share is as strong in the beam's flanks as on the ridge, and so cancels.
    """
    n_frames, n_bins, n_traces = spectra.shape
    low, high = max(0, first - _POOL), min(n_frames, first + len(path) + _POOL)
    width = max(5, min(24, 60 // n_frames))
    # These are cumulative over the frames, as (frame, side, distance).
    logs = np.zeros((high - low + 1, 2, width))
    counts = np.zeros((high - low + 1, 2, width))
    for row, frame in enumerate(range(low, high)):
        centre = abs(path[min(max(frame - first, 0), len(path) - 1)])
        for side in range(2):
            for step in range(width):
                at = centre + (2 * side - 1) * (_FLANK + step)
                is_inside = 1 <= at < n_bins - 1
                value = math.log(_power(beam, spectra[frame, at]) + 1e-30) if is_inside else 0.0
                logs[row + 1, side, step] = logs[row, side, step] + value
                counts[row + 1, side, step] = counts[row, side, step] + is_inside

    around = _level_around(spectra, first, path, beam)
    one_frame = needed_evidence(1, n_traces) / _RARITY
    places = _seen_places(path)
    table, evidence, means = np.empty((len(places), len(COLUMNS))), 0.0, np.empty(width)
    for index in range(len(places)):
        frame, at = first + int(places[index]), path[places[index]]
        row = frame - low
        start, stop = max(0, row - _POOL), min(high - low, row + _POOL + 1)
        usual = _higher_side(logs, counts, start, stop, means)
        n_now = _total(counts[row + 1]) - _total(counts[row])
        now = LOG_BIAS * math.exp((_total(logs[row + 1]) - _total(logs[row])) / n_now)
        level = _flank_level(contrast[frame], at)
        is_burst = level > _BURST or now > _BURST * usual
        noise = max(usual, now) if is_burst else usual * level
        power = _power(beam, spectra[frame, at])
        ratio = power / max(noise, around)
        if is_burst:  # whose level is known only from this frame's few cells
            ratio = min(ratio, one_frame * n_now / 2 * math.log1p(2 * ratio / n_now))
        evidence += ratio
        below, above = _power(beam, spectra[frame, at - 1]), _power(beam, spectra[frame, at + 1])
        table[index, FRAME], table[index, BIN] = frame, at + _offset(below, power, above)
        table[index, POWER], table[index, NOISE] = power, noise

    # The fewer cells the flanks have, the likelier it is that they are low by chance.
    n_independent = _total(counts[-1]) / 3
    margin = n_independent * math.expm1(_RARITY / n_independent) / _RARITY
    return table if evidence > margin * needed_evidence(len(path), n_traces) else table[:0]


@kernel
def _higher_side(logs: Float64, counts: Float64, start: int, stop: int, means: Float64) -> float:
    """Give the noise on the higher flank, so that neither a slope nor an edge is a ridge.

    A flank's level is a median over its bins, unless that is far above the lowest of them, as it
    is beside another line.
    """
    highest = -np.inf
    for side in range(2):
        n_means = 0
        for step in range(len(means)):
            count = counts[stop, side, step] - counts[start, side, step]
            if count > 0:
                value, at = (logs[stop, side, step] - logs[start, side, step]) / count, n_means
                while at > 0 and means[at - 1] > value:
                    means[at], at = means[at - 1], at - 1
                means[at], n_means = value, n_means + 1
        if n_means:
            median = (means[n_means // 2] + means[(n_means - 1) // 2]) / 2
            highest = max(highest, min(median, means[0] + _VALLEY / math.sqrt(stop - start)))
    return LOG_BIAS * math.exp(highest)


@kernel
def _level_around(spectra: Complex64, first: int, path: Indices, beam: Complex64) -> float:
    """Give the beam's power before and after a ridge, or 0 if that does not matter.

    A ridge that is no higher than that is a passing peak of something that lasts. Only a short
    ridge can be one, or one in the lowest bins, where a wide hump looks like a line.
    """
    total = n_seen = 0
    for at in path:
        total, n_seen = total + max(at, 0), n_seen + (at > 0)
    middle = int(total / n_seen + 0.5)
    is_short, is_low = len(path) < 2 * _POOL, middle < _LOW_BIN
    if not (is_short or is_low):
        return 0.0
    # Near an end of the record one side decides alone, so it must not reach the next mode.
    reach = min(max(_POOL, min(first, len(spectra) - first - len(path))), 5 * _POOL)
    levels = np.zeros(2)
    for side, step in enumerate((-1, 1)):
        end, at_end, at_middle, count = (len(path) - 1) * side, 0.0, 0.0, 0
        for frame in range(first + end + 2 * step, first + end + reach * step, step):
            if 0 <= frame < len(spectra):
                at_end += math.log(_power(beam, spectra[frame, path[end]]) + 1e-30)
                at_middle += math.log(_power(beam, spectra[frame, middle]) + 1e-30)
                count += 1
        levels[side] = LOG_BIAS * math.exp(max(at_end, at_middle) / count) if count >= 3 else np.inf
    lower, higher = min(levels[0], levels[1]), max(levels[0], levels[1])
    # A quiet side means that something starts or ends here, which may be a mode.
    if higher < _BURST * lower or (is_short and is_low and higher < np.inf):
        return float(higher)
    return float(lower) if lower < np.inf else 0.0


@kernel
def _flank_level(contrast: Float32, at: int) -> float:
    """Give the contrast beside a bin in one frame, which is 1 unless there is a burst."""
    last = len(contrast) - 1
    left, right = at - _FLANK, at + _FLANK
    below = _median(contrast[left], contrast[max(1, left - 2)], contrast[max(1, left - 4)])
    if right >= last:
        return max(1.0, below)
    above = _median(
        contrast[right], contrast[min(last - 1, right + 2)], contrast[min(last - 1, right + 4)]
    )
    return max(1.0, math.sqrt(below * above))


@kernel
def _total(values: Float64) -> float:
    total = 0.0
    for value in values.flat:
        total += value
    return total


@kernel
def _median(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@kernel
def _offset(below: float, power: float, above: float) -> float:
    """Give a line's distance in bins from the middle one of three, under a Hann window."""
    a, b, c = math.sqrt(below), math.sqrt(power), math.sqrt(above)
    return min(0.6, max(-0.6, 2 * (c - a) / (a + 2 * b + c + 1e-30)))


@kernel
def _power(beam: Complex64, cell: Complex64) -> float:
    total = np.complex64(0)
    for trace in range(len(beam)):
        total += beam[trace] * cell[trace]
    return _square(total)


@kernel
def _square(value: Any) -> float:
    square: float = value.real * value.real + value.imag * value.imag
    return square
