"""Tracks a faint line of changing frequency through noise, by a beam search over its paths.

Each path predicts the next step's complex amplitude with a Kalman filter. Its score is the log of
how much likelier the samples are with that line than without. So noise seldom reaches a score of s,
about once in exp(s), however many paths are tried.
"""

import cmath
import math

import numpy as np

from intershot.kernels.jit import kernel
from intershot.kernels.spec.arrays import Complex128, Float64

# A path is a table with these columns, and a row for the end of each step.
FREQUENCY, SLOPE, POWER, SCORE = COLUMNS = 0, 1, 2, 3

_N_PATHS = 64
# A step may change the slope by these numbers of cycles a step squared, each with its chance.
_BENDS = np.array([0, 0.025, -0.025, 0.08, -0.08, 0.25, -0.25])
_LOG_CHANCES = np.log(np.array([0.6, 0.15, 0.15, 0.04, 0.04, 0.01, 0.01]))
# A step changes the complex amplitude by this share of its power.
_DRIFT = 0.03
# The search ends after this many steps without a better score, or this far below the best.
_PATIENCE, _HOPELESS = 10, 12.0
_FIRST_STEPS, _GONE = 2, 0.02


@kernel
def track(
    matched: Complex128, gains: Float64, trust: Float64, step: int, starts: Float64
) -> Float64:
    """Give the best path, up to the step at which its score is highest.

    `matched` is an analytic signal, divided by its noise's spectral density. `gains` is one over
    that density from 0 to half the rate, and 0 where a line cannot be. `trust` is the weight that
    each step's samples have been given. `starts` has a row for each way to start a path, up to 64.
    """
    n_steps, n_kept = len(trust), min(_N_PATHS, len(starts))
    paths = np.zeros((n_steps + 1, _N_PATHS, len(COLUMNS)))
    parents = np.zeros((n_steps + 1, _N_PATHS), np.int64)
    means, variances = np.zeros(_N_PATHS, np.complex128), np.zeros(_N_PATHS)
    for row in range(n_kept):
        variances[row] = starts[row, POWER]
        for column in range(len(COLUMNS)):
            paths[0, row, column] = starts[row, column]
    n_most = _N_PATHS * len(_BENDS)
    tried, kept = np.zeros((n_most, len(COLUMNS))), np.zeros(_N_PATHS + 1, np.int64)
    new_means, new_variances = np.zeros(n_most, np.complex128), np.zeros(n_most)
    chirps = np.empty((8, n_most))
    last, highest = 0, -np.inf
    for at in range(n_steps):
        samples = matched[at * step : (at + 1) * step]
        n_tried, n_kept = n_kept * len(_BENDS), 0
        _sum_along(samples, paths[at, : n_tried // len(_BENDS)], step, chirps)
        for row in range(n_tried):
            parent, bend = divmod(row, len(_BENDS))
            frequency = paths[at, parent, FREQUENCY]
            slope = paths[at, parent, SLOPE] + _BENDS[bend] / step**2
            total, turn = (
                complex(chirps[0, row], chirps[1, row]),
                complex(chirps[2, row], chirps[3, row]),
            )
            place = min(max(frequency + slope * step / 2, 0.0), 0.5) * 2 * (len(gains) - 1)
            gain = gains[int(place + 0.5)]
            gain, is_possible = gain * step * trust[at], gain > 0

            mean, variance = means[parent], variances[parent]
            spread, surprise = 1 + variance * gain, total - gain * mean
            score = 2 * (mean.conjugate() * total).real - gain * abs(mean) ** 2
            score += variance * abs(surprise) ** 2 / spread - math.log(spread)
            mean += variance * surprise / spread
            new_means[row] = mean * turn.conjugate()
            new_variances[row] = variance / spread + _DRIFT * abs(mean) ** 2
            tried[row, FREQUENCY], tried[row, SLOPE] = frequency + slope * step, slope
            tried[row, POWER] = abs(mean) ** 2
            score += paths[at, parent, SCORE] + _LOG_CHANCES[bend]
            tried[row, SCORE] = score if is_possible else -1e30
            # `kept` lists the best paths so far, in order.
            rank = n_kept
            while rank > 0 and tried[kept[rank - 1], SCORE] < tried[row, SCORE]:
                kept[rank], rank = kept[rank - 1], rank - 1
            kept[rank], n_kept = row, min(_N_PATHS, n_kept + 1)
        for row in range(n_kept):
            means[row], variances[row] = new_means[kept[row]], new_variances[kept[row]]
            parents[at + 1, row] = kept[row] // len(_BENDS)
            for column in range(len(COLUMNS)):
                paths[at + 1, row, column] = tried[kept[row], column]
        if paths[at + 1, 0, SCORE] > highest:
            last, highest = at + 1, paths[at + 1, 0, SCORE]
        if at + 1 - last > _PATIENCE or paths[at + 1, 0, SCORE] < highest - _HOPELESS:
            break
        # Even the best path holds next to nothing of a line that was strong.
        if (
            at >= _FIRST_STEPS
            and highest < 0
            and paths[at + 1, 0, POWER] < _GONE * starts[0, POWER]
        ):
            break
    best, row = np.zeros((last, len(COLUMNS))), 0
    for at in range(last, 0, -1):
        for column in range(len(COLUMNS)):
            best[at - 1, column] = paths[at, row, column]
        row = parents[at, row]
    return best


@kernel
def _sum_along(samples: Complex128, paths: Float64, step: int, chirps: Float64) -> None:
    """Sum samples along the linear chirp of each path and each of its bends.

    `chirps` has a column for each. Its rows get the real and imaginary parts of the sum, of the
    factor that the next sample needs, and of that factor's first and second changes.
    """
    re, im, turn_re, turn_im = chirps[0], chirps[1], chirps[2], chirps[3]
    speed_re, speed_im, bend_re, bend_im = chirps[4], chirps[5], chirps[6], chirps[7]
    half_bends = [cmath.exp(-1j * math.pi * bend / step**2) for bend in _BENDS]
    for parent in range(len(paths)):
        own_speed = cmath.exp(-2j * math.pi * paths[parent, FREQUENCY])
        own_half = cmath.exp(-1j * math.pi * paths[parent, SLOPE])
        for choice in range(len(_BENDS)):
            row, half = parent * len(_BENDS) + choice, own_half * half_bends[choice]
            speed, bend = own_speed * half, half * half
            re[row], im[row], turn_re[row], turn_im[row] = 0.0, 0.0, 1.0, 0.0
            speed_re[row], speed_im[row] = speed.real, speed.imag
            bend_re[row], bend_im[row] = bend.real, bend.imag
    # The chirps are in the inner loops, which can then be vectorised.
    count = len(paths) * len(_BENDS)
    for sample in samples:
        for row in range(count):
            re[row] += sample.real * turn_re[row] - sample.imag * turn_im[row]
            im[row] += sample.real * turn_im[row] + sample.imag * turn_re[row]
        _multiply(turn_re, turn_im, speed_re, speed_im, count)
        _multiply(speed_re, speed_im, bend_re, bend_im, count)


@kernel
def _multiply(re: Float64, im: Float64, by_re: Float64, by_im: Float64, count: int) -> None:
    for at in range(count):
        re[at], im[at] = (
            re[at] * by_re[at] - im[at] * by_im[at],
            re[at] * by_im[at] + im[at] * by_re[at],
        )
