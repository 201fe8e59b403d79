"""Notices where a view is probably not what its user had in mind, and words a warning."""

import numpy as np

from intershot._reader.view import View
from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.slips import lower_edge_slips, time_slips

# A span is far shorter than its chunks if they last this many times as long.
_FAR_LONGER = 4
# Resampling keeps the powers up to this share of the lower Nyquist frequency.
_PASS_BAND = 0.8


def span_slips(view: View, name: str) -> list[str]:
    """Warn of a time in the wrong unit. `name` is the argument that gave it."""
    # A stream that is still open may yet grow to any length.
    if view.shot.store.is_open or not view.has_chunks:
        return []
    return time_slips(name, view.interval, view.shot.extent)


def widening_slips(view: View, name: str, remedy: str = "") -> list[str]:
    """Warn if a result that is made of whole chunks covers far more than the view's span."""
    start, end = view.interval
    if start == end or not view.has_chunks:
        return []
    times = view.shot.chunk_times(view.chunks)
    if _FAR_LONGER * (end - start) > np.ptp(times, axis=1).sum():
        return []
    return [
        f"{name} spans {end - start:.3g} s, but whole chunks are used, from {times.min():g} to "
        f"{times.max():g} s. {remedy}".strip()
    ]


def bin_slips(view: View) -> list[str]:
    """Warn if a band above 0 Hz comes down to the bin at 0 Hz, as most do that are in kHz."""
    if view.band is None or view.band[1] <= 0 or view.bins != range(1):
        return []
    return [
        f"band is in Hz, and {view.band[0]:g} to {view.band[1]:g} Hz selects only the bin at 0 Hz, "
        f"since the bins are {view.bin_width:g} Hz apart. Was it meant in kHz? If not, raise nfft."
    ]


def open_band_slips(view: View, *, by_chunk: bool) -> list[str]:
    """Warn of a band without an upper end, whose lower one lets next to everything pass."""
    if view.band is None or view.band[1] < np.inf or not view.has_chunks:
        return []
    durations = np.ptp(view.shot.chunk_times(view.chunks), axis=1)
    duration = float(durations.max() if by_chunk else durations.sum())
    return lower_edge_slips("band", view.band[0], duration, view.shot.sample_rate)


def resampling_slips(view: View, rows: Indices) -> list[str]:
    """Warn of frequencies that some channels of a combination never had, or have partly lost."""
    messages = []
    for name, rate in view.shot.resampled_rates(rows).items():
        low, high = view.frequencies[[0, -1]]
        limit = _PASS_BAND * min(rate, view.shot.sample_rate) / 2
        if high > rate / 2:
            messages.append(
                f"{name} was sampled at {rate:g} Hz, so its power, coherence and phase above "
                f"{rate / 2:g} Hz mean nothing. Give a band that ends by {limit:g} Hz."
            )
        elif view.band is not None and (low + high) / 2 > limit:
            messages.append(f"{name} is resampled, which lowers its power above {limit:g} Hz.")
    return messages


def step_slips(view: View, step: object) -> list[str]:
    """Warn of a step that outlasts the shot, as most do that are in ms or in samples."""
    if not (isinstance(step, int | float | np.number) and view.has_chunks):
        return []
    start, end = view.shot.extent
    if view.shot.store.is_open or not 2 * (end - start) < float(step) < np.inf:
        return []
    return [f"step is in s, and {step:g} s is longer than the whole shot, of {end - start:g} s."]
