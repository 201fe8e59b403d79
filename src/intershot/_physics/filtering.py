"""Band-passes the raw signal. The filter runs across chunk edges, so they leave no trace."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from intershot._reader.samples import chunks_of, gapless_spans, mean_level, read_signal
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, batches, runs_of_true
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span

_ORDER = 4
# The filter starts early and ends late, by the time in which its slowest pole decays this far.
_SETTLED = 1e-6
_BATCH_VALUES = 2**22


def filtered(view: View, spans: list[Span]) -> Iterator[tuple[slice, Float64]]:
    """Filter the spans to the view's band, for a few channels at a time.

    Each item is a slice of the view's rows, and their signal as (row, sample) with the spans laid
    end to end. It is NaN where a channel is masked.
    """
    shot, level_chunks = view.shot, chunks_of(view.shot, spans)
    sections, margin = _design_filter(view)
    is_raw = view.band is not None  # the run's own filters restart in each chunk, and leave seams
    recorded = list(gapless_spans(shot, shot.finished))
    padded = []
    for span in spans:
        whole = next(other for other in recorded if other.start <= span.start < other.stop)
        start, stop = max(whole.start, span.start - margin), min(whole.stop, span.stop + margin)
        padded.append(span.part(start - span.start, stop - span.start, shot.sample_rate))
    for batch in batches(len(view.rows), sum(span.n_samples for span in padded), _BATCH_VALUES):
        parts = []
        for span, longer in zip(spans, padded, strict=True):
            level = mean_level(shot, level_chunks, view.rows[batch])
            signal = read_signal(shot, view.rows[batch], longer, level, raw=is_raw)
            if sections is not None:
                _filter(signal, sections, margin)
            parts.append(signal[:, span.start - longer.start : span.stop - longer.start])
        yield batch, np.hstack(parts)


def _design_filter(view: View) -> tuple[Float64 | None, int]:
    """Return a Butterworth filter's sections, and the samples that it needs on either side.

    The sections are None if the band holds every frequency.
    """
    from scipy.signal import butter

    nyquist = view.shot.sample_rate / 2
    low, high = view.band or (0, nyquist)
    if low == high or low >= nyquist or high <= 0:
        raise InputError(f"A filter needs a band (low, high) within 0 to {nyquist:g} Hz.")
    design: dict[str, Any] = {"N": _ORDER, "fs": 2 * nyquist}
    if low > 0 and high < nyquist:
        design |= {"btype": "bandpass", "Wn": [low, high]}
    elif low > 0:
        design |= {"btype": "highpass", "Wn": low}
    elif high < nyquist:
        design |= {"btype": "lowpass", "Wn": high}
    else:
        return None, 0
    _, poles, _ = butter(**design, output="zpk")
    slowest = min(np.abs(poles).max(), 1 - 1e-12)
    return butter(**design, output="sos"), math.ceil(math.log(_SETTLED) / math.log(slowest))


def _filter(signal: Float64, sections: Float64, margin: int) -> None:
    """Filter forwards and backwards, in place. Each run of unmasked samples is done on its own."""
    from scipy.signal import sosfiltfilt

    for row in signal:
        for start, stop in runs_of_true(np.isfinite(row)):
            padding = min(margin, stop - start - 1)
            row[start:stop] = sosfiltfilt(sections, row[start:stop], padlen=padding)
