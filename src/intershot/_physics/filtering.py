"""Band-passes the raw signal. The filter runs across chunk edges, so they leave no trace."""

import bisect
import itertools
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
    stretches = stretches_round(view, spans, margin)
    n_read = sum(stretch.n_samples for stretch, _ in stretches)
    n_kept = sum(span.n_samples for span in spans)
    for batch in batches(len(view.rows), max(n_read, n_kept), _BATCH_VALUES):
        level, parts = mean_level(shot, level_chunks, view.rows[batch]), []
        for stretch, inside in stretches:
            signal = read_signal(shot, view.rows[batch], stretch, level, raw=is_raw)
            if sections is not None:
                _filter(signal, sections, margin)
            parts += [
                signal[:, it.start - stretch.start : it.stop - stretch.start] for it in inside
            ]
        yield batch, np.hstack(parts)


def stretches_round(view: View, spans: list[Span], margin: int) -> list[tuple[Span, list[Span]]]:
    """Return the stretches to read and filter, each with the spans that lie in it.

    A stretch has a margin round its spans. Those less than a chunk apart share one, so that no
    chunk is read twice.
    """
    shot, stretches = view.shot, []
    recorded, near = list(gapless_spans(shot, shot.finished)), int(shot.n_samples.max())
    starts = [whole.start for whole in recorded]
    for index, group in itertools.groupby(spans, lambda it: bisect.bisect(starts, it.start) - 1):
        whole, inside = recorded[index], list(group)
        limits = np.array([(it.start - margin, it.stop + margin) for it in inside]) - whole.start
        firsts, lasts = np.clip(limits, 0, whole.n_samples).T
        breaks = np.flatnonzero(firsts[1:] - lasts[:-1] >= near) + 1
        for a, b in itertools.pairwise([0, *breaks, len(inside)]):
            stretch = whole.part(int(firsts[a:b].min()), int(lasts[a:b].max()), shot.sample_rate)
            stretches.append((stretch, inside[a:b]))
    return stretches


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
