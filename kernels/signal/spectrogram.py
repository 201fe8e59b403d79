"""The spectrogram of a few traces, in which the search for modes looks for ridges.

Traces are (sample, trace). A vector holds two neighbouring traces in each of several frames, which
fills its lanes however few the traces are.
"""

from collections.abc import Sequence

import numpy as np
import scipy.fft

from intershot.kernels.jit.simd import Array, Index, interleaved, joined, loop, vector_kernel
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.signal.lane_fft import Complex, LaneFft, plan_fft
from intershot.kernels.spec.arrays import Complex64, Float32, Indices, aligned_empty
from intershot.kernels.spec.pair_plan import Tiling


def hann(nfft: int) -> Float32:
    """Give a Hann taper under which a sine's bin has the sine's amplitude."""
    return np.asarray(4 / nfft * np.sin(np.pi * np.arange(nfft) / nfft) ** 2, np.float32)


def spectrogram(traces: Float32, starts: Indices, nfft: int, out: Complex64) -> None:
    """Fill out[frame, bin, trace] with the lowest bins of the frames at `starts`, under `hann`.

    Adding half of bin 0 to bin 1 removes a frame's mean. Both bins hold that sum.
    """
    plan, n_bins = plan_fft(nfft, np.float32), out.shape[1]
    if plan is None:
        frames = traces[starts[:, None] + np.arange(nfft)] * hann(nfft)[:, None]
        out[:] = scipy.fft.rfft(frames, axis=1)[:, :n_bins]
        out[:, :2] = out[:, 1:2] + out[:, :1] / 2
    else:
        tiling = native_tiling()
        values = aligned_empty((nfft + 2, tiling.n_lanes))
        # The lane FFT gives twice the spectrum.
        arguments = starts, hann(nfft) / 2, values, *plan
        if traces.shape[1] > 1:
            _transform(tiling, traces, *arguments, out.view(np.float32))
        else:
            twice = np.empty((len(starts), n_bins, 2), np.complex64)
            _transform(tiling, np.repeat(traces, 2, axis=1), *arguments, twice.view(np.float32))
            out[:] = twice[..., :1]


@vector_kernel
def _transform(
    tiling: Tiling,
    traces: Array,
    starts: Array,
    taper: Array,
    values: Array,
    passes: Array,
    roots: Array,
    places: Array,
    out: Array,
) -> None:
    """Transform all frames. Spare lanes repeat the last frame, or the last trace but one."""
    fft, n_at_once = LaneFft(values, passes, roots, places), tiling.n_lanes // 2
    n_frames, n_traces = starts.shape[0], traces.shape[1]

    def keep(bins: Sequence[Index], spectrum: Sequence[Complex]) -> None:
        for at, value in zip(bins, spectrum, strict=True):
            fft.store(at, value)

    for first in loop(0, n_frames, n_at_once):
        frames = [(first + k).at_most(n_frames - 1) for k in range(n_at_once)]
        begins = [starts.index(frame) for frame in frames]
        for wanted in loop(0, n_traces, 2):
            trace = wanted.at_most(n_traces - 2)
            for point in loop(0, fft.half):
                even, odd = (
                    joined([traces.load(begin + at, trace, n_lanes=2) for begin in begins])
                    * taper.spread(at)
                    for at in (point * 2, point * 2 + 1)
                )
                fft.store(places.index(point), Complex(even, odd))
            fft.forward(fft.load, keep)
            lowest = fft.load(Index.of(1)).plus(fft.load(Index.of(0)).scaled(0.5))
            keep([Index.of(0), Index.of(1)], [lowest, lowest])
            for at in loop(0, out.shape[1]):
                cells = interleaved(*fft.load(at))
                for k, frame in enumerate(frames):
                    out.store(cells.pick(range(4 * k, 4 * k + 4)), frame, at, trace * 2)
