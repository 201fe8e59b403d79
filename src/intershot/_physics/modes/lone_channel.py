"""Tells whether a single channel sees a mode that another diagnostic has found.

One channel cannot be searched. But if it sees the mode, it keeps its phase against the mode's
reference channel. Rayleigh's test on that phase ignores sizes, so a shared burst cannot pass it.
"""

import numpy as np

from intershot._physics.modes.matching import Sighting
from intershot._reader.samples import gapless_spans, read_signal
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Complex128, Float64
from intershot.pipelines.core.timeline import within

_N_WINDOWS = 16
# A shorter window cannot tell the mode from its neighbours, and a longer one only costs time.
_FEWEST_CYCLES, _MOST_CYCLES = 3, 128
# Unrelated phases exceed this value of Rayleigh's statistic less than once in 10,000 times.
_RAYLEIGH_LIMIT = 8.5


def sees_mode(lone: View, reference: View, mode: Sighting) -> bool:
    """Test one channel against a mode's reference channel. Both views are on the common clock."""
    extents = np.array([lone.shot.extent, reference.shot.extent, (mode["t_start"], mode["t_end"])])
    start, end = extents[:, 0].max(), extents[:, 1].min()
    if (end - start) * mode["frequency"] < _N_WINDOWS * _FEWEST_CYCLES:
        return False
    # At even steps, the leakage of another steady line could keep its phase too.
    edges = start + (end - start) * np.linspace(0, 1, _N_WINDOWS + 1) ** 1.15
    ends = np.minimum(edges[1:], edges[:-1] + _MOST_CYCLES / mode["frequency"])
    windows = np.column_stack([edges[:-1], ends])
    products = _amplitudes(lone, mode, windows) * _amplitudes(reference, mode, windows).conj()
    phasors = np.exp(1j * np.angle(products[np.isfinite(products) & (products != 0)]))
    return bool(abs(phasors.sum()) ** 2 > _RAYLEIGH_LIMIT * len(phasors))


def _amplitudes(view: View, mode: Sighting, windows: Float64) -> Complex128:
    """Demodulate a channel along the mode's path in each window, or give NaN if it is not whole."""
    rate, spans = view.shot.sample_rate, list(gapless_spans(view.shot, view.available))
    amplitudes = np.full(len(windows), np.nan, complex)
    for index, (start, end) in enumerate(windows.tolist()):
        pieces = list(within(spans, (start, end), rate))
        if len(pieces) != 1 or pieces[0].n_samples < (end - start) * rate - 2:
            continue
        (signal,) = read_signal(view.shot, view.rows, pieces[0], raw=True)
        times = pieces[0].t_start + np.arange(len(signal)) / rate
        # The phase counts from the window's start, which the two diagnostics share.
        cycles = np.cumsum(mode.frequency_at(times) * np.diff(times, prepend=start))
        taper = np.sin(np.pi * (times - start) / (end - start)) ** 2
        amplitudes[index] = ((signal - signal.mean()) * taper) @ np.exp(-2j * np.pi * cycles)
    return amplitudes
