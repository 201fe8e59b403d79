"""The signal in a band, filtered across chunk edges so that they leave no trace."""

import math
from collections.abc import Iterator

import numpy as np

from intershot._reader.samples import chunks_of, read_signal, unbroken
from intershot._reader.shot import batches
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span

_ORDER = 4
# The filter runs in for as long as its slowest pole takes to decay this far.
_SETTLED = 1e-6
_BATCH_VALUES = 2**22


def filtered(view: View, spans: list[Span]) -> Iterator[tuple[slice, Float64]]:
    """The spans laid end to end, for a few of the view's rows at a time. NaN where masked."""
    shot, level_of = view.shot, chunks_of(view.shot, spans)
    sections, margin = _design(view)
    is_raw = view.band is not None  # the run's own filters would leave seams
    record = list(unbroken(shot, shot.finished))
    padded = []
    for span in spans:
        whole = next(it for it in record if it.start <= span.start < it.stop)
        start, stop = max(whole.start, span.start - margin), min(whole.stop, span.stop + margin)
        padded.append(span.part(start - span.start, stop - span.start, shot.sample_rate))
    for batch in batches(len(view.rows), sum(it.n_samples for it in padded), _BATCH_VALUES):
        parts = []
        for span, longer in zip(spans, padded, strict=True):
            signal = read_signal(shot, view.rows[batch], longer, level_of, raw=is_raw)
            if sections is not None:
                _filter(signal, sections, margin)
            parts.append(signal[:, span.start - longer.start :][:, : span.n_samples])
        yield batch, np.hstack(parts)


def _design(view: View) -> tuple[Float64 | None, int]:
    """A Butterworth filter, and the samples that it needs on either side."""
    from scipy.signal import butter

    nyquist = view.shot.sample_rate / 2
    low, high = view.band or (0, nyquist)
    if low == high or low >= nyquist or high <= 0:
        raise InputError(f"A filter needs a band (low, high) within 0 to {nyquist:g} Hz.")
    edges = {"highpass": low} if low > 0 else {}
    edges |= {"lowpass": high} if high < nyquist else {}
    if not edges:
        return None, 0
    kind, limits = ("bandpass", [low, high]) if len(edges) == 2 else edges.popitem()
    design = {"N": _ORDER, "Wn": limits, "btype": kind, "fs": 2 * nyquist}
    slowest = min(np.abs(butter(**design, output="zpk")[1]).max(), 1 - 1e-12)
    return butter(**design, output="sos"), math.ceil(math.log(_SETTLED) / math.log(slowest))


def _filter(signal: Float64, sections: Float64, margin: int) -> None:
    """Forwards and backwards, in place, and apart on either side of a masked stretch."""
    from scipy.signal import sosfiltfilt

    for row in signal:
        edges = np.flatnonzero(np.diff(np.isfinite(row), prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            padding = min(margin, stop - start - 1)
            row[start:stop] = sosfiltfilt(sections, row[start:stop], padlen=padding)
