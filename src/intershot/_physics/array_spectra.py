"""Mode numbers straight from an array's spectra: in one band, or in each cell of a spectrogram.

The channels' lags are those of the leading eigenvector of their coherency matrix.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import betaincinv

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._physics.mode_numbers import best_fit, fit_mode_numbers, resonance, toroidal_numbers
from intershot._physics.phase_fit import MAX_NUMBER, PhaseFit, Phases, channel_angles, layouts
from intershot._reader import segments
from intershot._reader.flux import equilibrium_in
from intershot._reader.raw_spectra import columns, transforms
from intershot._reader.samples import read_signal, selected_spans, span_times
from intershot._reader.view import View
from intershot.kernels.reference import transform
from intershot.kernels.spec.arrays import Complex128, Float64, Indices, batches
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span

# Unrelated channels pass for coherent about this often.
_FALSE_ALARMS = 1e-4
# By default, a band's top is this many bins from zero, and a span is this many segments long.
_MIN_BINS, _MIN_LENGTHS = 16, 4
# By default, a spectrogram's column has this many segments, or more if there would be too many.
_COLUMN_SEGMENTS, _MAX_COLUMNS = 8, 600
_MIN_NFFT = 8
# Leakage is allowed for over this many bins, and up to this share of a peak's power.
_SKIRT_BINS, _MAX_LEAK = 32, 0.05
_MAX_POLARITY_CELLS = 64
_BATCH_VALUES = 2**21
_CANDIDATES = np.arange(-MAX_NUMBER, MAX_NUMBER + 1)


class _Patterns(NamedTuple):
    """The strongest pattern of each cross-spectral matrix whose channels are coherent."""

    indices: Indices
    """The places of those matrices among all."""
    amplitudes: Complex128
    """As (pattern, channel): the modulus is the coherence with the pattern, the angle the lag."""
    errors: Float64


def mode_number(view: View, warn: Callable[[str], None] | None = None) -> xr.Dataset:
    """Fit n and m to the strongest coherent pattern in the view's band and time.

    An m from one side of the plasma is given only if there is a way to `warn` of it.
    """
    view = _with_segment_length(_with_angles(view))
    shot, rows = view.shot, view.rows
    matrix = np.zeros((len(rows), len(rows)), complex)
    power = np.zeros((len(rows), len(view.bins)))
    n_segments, correction = 0, _correction(view)
    for _, stft in transforms(view, rows):
        stft = np.nan_to_num(stft) * correction
        flat = stft.reshape(len(rows), -1)
        matrix += flat @ flat.conj().T
        power += np.sum(np.abs(stft) ** 2, axis=1)
        n_segments += stft.shape[1]
    spectrum = np.sum(power / _nonzero(power.sum(axis=1, keepdims=True)), axis=0)
    # A band whose power lies in a few of its bins averages no better than those few.
    n_bins = spectrum.sum() ** 2 / _nonzero(np.sum(spectrum**2))
    n_bins = max(1.0, float(n_bins) / view.segmenting.bins_per_independent)
    n_independent = float(segments.n_independent(view, np.ones(n_segments, bool)))
    found = _patterns(matrix[np.newaxis], n_bins * n_independent)
    amplitudes, errors = found.amplitudes, found.errors
    if not len(found.indices):
        amplitudes, errors = np.zeros((1, len(rows)), complex), np.ones((1, len(rows)))

    frequency = view.frequencies[[spectrum.argmax()]]
    diagnostic = replace(shot.diagnostic, transfer=None)  # it is already taken out, bin by bin
    equilibrium = equilibrium_in(view)
    array_fit = fit_mode_numbers(diagnostic, rows, frequency, amplitudes, errors, [equilibrium])
    (numbers,) = array_fit.modes
    if warn is None:
        numbers = numbers.without_doubtful_m()
    elif numbers.m is not None and numbers.is_from_one_side:
        warn(
            "The coils cover less than half a turn of theta*, so m is far less sure than the fit "
            "suggests. In a shaped plasma it can be much too large."
        )
    is_reversed = np.isin(rows, array_fit.reversed_rows)
    phases = Phases.of(diagnostic, rows, frequency, amplitudes, errors)[0]
    ways = layouts(diagnostic, rows, equilibrium)
    fit = best_fit(ways, phases, is_reversed)
    n_residuals, m_residuals = _residuals(fit)
    lags = np.where(phases.is_seen, np.angle(fit.phases.phasors), np.nan)
    n = fit.best[0] if numbers.n is None else numbers.n
    deviations = fit.deviations(n, fit.best_m_for(n))
    phase_errors = np.where(phases.is_seen, np.sqrt(phases.variances), np.nan)
    return xr.Dataset(
        {
            "n": ((), _or_nan(numbers.n), about("toroidal mode number")),
            "m": ((), _or_nan(numbers.m), about("poloidal mode number")),
            "residual": ("candidate", n_residuals, about("RMS residual as n", "rad")),
            "m_residual": ("candidate", m_residuals, about("RMS residual as m", "rad")),
            "n_alternative": (
                "candidate",
                np.isin(_CANDIDATES, numbers.n_alternatives),
                about("another n that fits"),
            ),
            "m_alternative": (
                "candidate",
                np.isin(_CANDIDATES, numbers.m_alternatives),
                about("another m that fits"),
            ),
            "frequency": ((), frequency[0], about("frequency of the band's peak", "Hz")),
            "coherence": ("channel", np.abs(amplitudes[0]), about("coherence with the pattern")),
            "phase": ("channel", lags, about("phase lag", "rad")),
            "phase_error": ("channel", phase_errors, about("statistical error", "rad")),
            "deviation": ("channel", deviations, about("phase lag less the best fit's", "rad")),
            "reversed": ("channel", is_reversed, about("wired the other way round")),
            **resonance(ways[0], fit.phases, numbers, equilibrium),
        },
        labels.channel_coordinates(shot, rows, span_times(selected_spans(view), shot.sample_rate))
        | {"candidate": ("candidate", _CANDIDATES, about("mode number"))},
        labels.provenance(view, span_times(selected_spans(view), shot.sample_rate)),
    )


def mode_number_spectrogram(
    view: View, step: float | None, spans: list[Span] | None = None
) -> xr.DataArray:
    """Give n against time and frequency, with NaN where the array cannot tell.

    The columns are `step` seconds long, unless `spans` gives each one's samples.
    """
    view = _with_segment_length(_with_angles(view))
    shot, rows, segmenting = view.shot, view.rows, view.segmenting
    diagnostic = replace(shot.diagnostic, transfer=None)  # it is taken out of the spectra
    layout = layouts(diagnostic, rows, equilibrium_in(view))[-1]
    if not layout.phi.varies:
        raise InputError("This needs channels at different phi.")
    if step is None:
        total = sum(span.n_samples for span in selected_spans(view))
        least = segmenting.nfft + (_COLUMN_SEGMENTS - 1) * segmenting.hop
        step = max(least, total / _MAX_COLUMNS) / shot.sample_rate
    spans = spans or columns(view, step)
    correction, frequencies = _correction(view), view.frequencies

    # Removing a segment's mean mixes the first bin with its mirror image, whose n is opposite.
    is_lowest = np.array(view.bins) <= 1
    skirt = _skirt(segmenting.window)

    cells, patterns = [], []
    for column, span in enumerate(spans):
        stft = transform(read_signal(shot, rows, span), segmenting, view.bins)
        by_bin = np.ascontiguousarray((np.nan_to_num(stft) * correction).transpose(2, 0, 1))
        by_bin[is_lowest | _is_leakage(np.sum(np.abs(by_bin) ** 2, axis=(1, 2)), skirt)] = 0
        n_independent = float(segmenting.n_independent(stft.shape[1]))
        for batch in batches(len(by_bin), len(rows) ** 2, _BATCH_VALUES):
            patterns.append(_patterns(by_bin[batch] @ by_bin[batch].conj().mT, n_independent))
            cells.append(column * len(frequencies) + batch.start + patterns[-1].indices)
    places = np.concatenate(cells)
    amplitudes = np.concatenate([found.amplitudes for found in patterns])
    errors = np.concatenate([found.errors for found in patterns])
    bins = places % len(frequencies)

    # The clearest cell of each frequency has a say on the wiring.
    order = np.argsort(-np.abs(amplitudes).sum(axis=1))
    clear = order[np.sort(np.unique(bins[order], return_index=True)[1])[:_MAX_POLARITY_CELLS]]
    equilibria = [equilibrium_in(view)] * len(clear)
    wiring = fit_mode_numbers(
        diagnostic, rows, frequencies[bins[clear]], amplitudes[clear], errors[clear], equilibria
    )
    is_reversed = np.isin(rows, wiring.reversed_rows)
    phases = Phases.of(diagnostic, rows, frequencies[bins], amplitudes, errors).reversing(
        is_reversed
    )
    numbers = np.full((len(spans), len(frequencies)), np.nan)
    for batch in batches(len(places), layout.log_prior.size * len(rows), _BATCH_VALUES):
        numbers.flat[places[batch]] = toroidal_numbers(layout, phases[batch])
    limits = span_times(spans, shot.sample_rate)
    return xr.DataArray(
        numbers,
        labels.time_coordinates(shot, limits) | labels.frequency_coordinate(view),
        ("time", "frequency"),
        "n",
        about("toroidal mode number n")
        | labels.provenance(view, limits)
        | {"reversed_channels": shot.channels[rows[is_reversed]].tolist()},
    )


def _with_angles(view: View) -> View:
    """Keep the channels that have an angle, or refuse if those say nothing."""
    diagnostic, equilibrium = view.shot.diagnostic, equilibrium_in(view)
    is_known = np.isfinite(channel_angles(diagnostic, view.rows, equilibrium)).any(axis=0)
    if not (diagnostic.angles or is_known.any()):
        raise InputError(
            f"This needs the channels' phi or theta, which {view.shot.store.path} lacks. Analyse "
            "it again with the angles in source.geometry. `run` takes a store as its input."
        )
    rows = _of_one_kind(view, view.rows[is_known])
    if not layouts(diagnostic, rows, equilibrium):
        raise InputError("This needs at least two channels at different, known angles.")
    return replace(view, rows=rows)


def _of_one_kind(view: View, rows: Indices) -> Indices:
    """Keep the diagnostics that are alike and cover the most angles.

    A coil and a radiometer see one mode with different phases, even at the same angle.
    """
    shot, kinds = view.shot, dict[tuple[str, bool], list[int]]()
    every_row = np.arange(len(shot.channels))
    angles = np.nan_to_num(channel_angles(shot.diagnostic, every_row, equilibrium_in(view)))

    def count_angles(some: Indices | list[int]) -> int:
        return int(np.unique(angles[:, some], axis=1).shape[1])

    for own in (rows[places] for places in shot.by_diagnostic(rows) if len(places)):
        is_at_one_port = count_angles(own) == 1 < len(own)
        kinds.setdefault((shot.units_of(own), is_at_one_port), []).extend(own.tolist())
    return rows[np.isin(rows, max(kinds.values(), key=count_angles, default=[]))]


def _with_segment_length(view: View) -> View:
    """Change the run's segments if they cannot resolve the band, or are too long for the time."""
    if view.nfft is not None:
        return view
    nfft, rate = view.segmenting.nfft, view.shot.sample_rate
    longest = max(span.n_samples for span in selected_spans(view)) // _MIN_LENGTHS
    if view.band is not None and view.band[1] > 0:
        low, high = view.band
        width = min(high / _MIN_BINS, (high - low) / 2 or math.inf)
        nfft = max(nfft, math.ceil(min(rate / width, _BATCH_VALUES)))
    nfft = max(_MIN_NFFT, min(nfft, longest))
    return view if nfft == view.segmenting.nfft else replace(view, nfft=nfft)


def _correction(view: View) -> Complex128:
    """Return the factors, as (channel, 1, bin), that take the transfer functions out of an STFT.

    They are 0 at 0 Hz and at the Nyquist frequency, where a spectrum has no phase.
    """
    factors = np.ones((len(view.rows), len(view.bins)), complex)
    if (transfer := view.shot.diagnostic.transfer) is not None:
        factors = np.exp(-1j * transfer.select(view.rows.tolist()).phases_at(view.frequencies).T)
    factors[:, view.segmenting.n_sides[view.bins] == 1] = 0
    return factors[:, np.newaxis]


def _skirt(window: Float64) -> Float64:
    """Bound the share of a line's peak power that the window leaks 0, 1, 2, ... bins away."""
    response = np.abs(np.fft.rfft(window, 2 * len(window))) ** 2  # in steps of half a bin
    envelope = np.maximum.accumulate(response[::-1])[::-1]
    # The worst line lies half a bin from its peak, and the nearest two bins are the line itself.
    shares = np.minimum(2 * envelope[5::2] / envelope[1], _MAX_LEAK)
    return np.concatenate([np.zeros(3), shares])[:_SKIRT_BINS]


def _is_leakage(power: Float64, skirt: Float64) -> NDArray[np.bool_]:
    """Mark the bins whose power a stronger bin's skirt explains, so that a line stays narrow."""
    padded = np.pad(power, len(skirt) - 1)
    around = np.lib.stride_tricks.sliding_window_view(padded, 2 * len(skirt) - 1)
    return np.asarray(power < (around * np.concatenate([skirt[:0:-1], skirt])).max(axis=1))


def _patterns(matrices: Complex128, n_independent: float) -> _Patterns:
    """Find the patterns of (any, channel, channel), each a mean of so many independent spectra."""
    sizes = np.sqrt(np.einsum("...ii->...i", matrices).real)
    n_live = np.asarray(np.count_nonzero(sizes, axis=1), np.intp)
    sizes = _nonzero(sizes)
    coherency = matrices / sizes[:, :, np.newaxis] / sizes[:, np.newaxis]
    is_coherent = _is_coherent(coherency, n_live, n_independent)
    values, vectors = np.linalg.eigh(coherency[is_coherent])
    largest, n_live = values[:, -1:], n_live[is_coherent, np.newaxis]
    # The largest eigenvalue holds as much of the noise as each of the others.
    signal = largest - (n_live - largest) / (n_live - 1)
    amplitudes = np.sqrt(signal) * vectors[:, :, -1].conj()
    noise = np.maximum(1 - np.abs(amplitudes) ** 2, 1e-12)
    errors = np.sqrt(noise * largest / signal / n_independent)
    return _Patterns(np.flatnonzero(is_coherent), amplitudes, errors)


def _is_coherent(coherency: Complex128, n_live: Indices, n_independent: float) -> NDArray[np.bool_]:
    """Test the pairs' mean squared coherence against that of unrelated channels.

    Each pair's is then Beta(1, N - 1), and the mean is taken as a Beta of its mean and variance.
    """
    counts, places = np.unique(n_live, return_inverse=True)
    n_pairs = np.maximum(counts * (counts - 1) / 2, 1)
    total = (n_independent + 1) * n_pairs - 1
    levels = betaincinv(total / n_independent, total * (1 - 1 / n_independent), 1 - _FALSE_ALARMS)
    squares = (np.sum(np.abs(coherency) ** 2, axis=(1, 2)) - n_live) / 2
    return np.asarray(squares > (levels * n_pairs)[places])


def _residuals(fit: PhaseFit) -> tuple[Float64, Float64]:
    """Give each candidate's residual as n and as m, with the best value of the other number."""
    as_n, as_m = np.full((2, len(_CANDIDATES)), np.nan)
    if fit.spans(fit.layout.phi):
        as_n[:] = [fit.residual(n, fit.best_m_for(n)) for n in _CANDIDATES.tolist()]
    if fit.spans(fit.layout.theta):
        best_n = fit.layout.phi.candidates[fit.posterior.argmax(axis=0)]
        as_m[:] = [fit.residual(n, m) for n, m in zip(best_n, _CANDIDATES.tolist(), strict=True)]
    return as_n, as_m


def _nonzero(divisors: Float64) -> Float64:
    return np.where(divisors > 0, divisors, 1.0)


def _or_nan(number: int | None) -> float:
    return math.nan if number is None else float(number)
