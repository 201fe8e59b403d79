"""Takes the complex amplitude of traces along a path of changing frequency, and removes it again.

Traces are (sample, trace). A path is its phase at some *nodes*, which are times in samples. The
phase is linear between them.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import kernel
from intershot.kernels.jit.simd import (
    Array,
    Index,
    Vector,
    joined,
    loop,
    steps,
    transposed,
    vector_kernel,
)
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.signal.sample_types import as_bytes, each_type, readable
from intershot.kernels.spec.arrays import Complex64, Complex128, Float32, Float64
from intershot.kernels.spec.pair_plan import Tiling

_RUN = 32


@kernel
def demodulate(traces: Float32, nodes: Float64, phases: Float64) -> Complex128:
    """Give A at each (node, trace), where the trace is near Re(A exp(i phase)).

    Each node averages the samples as far as its neighbours, under a triangle. If the nodes are
    whole cycles apart, that also removes the mean, a trend and all harmonics.
    """
    n_traces = traces.shape[1]
    amplitudes, totals = np.zeros((len(nodes), n_traces), np.complex128), np.zeros(len(nodes))
    # A sampled triangle lets a little of the mean through, which is measured here and taken out.
    means, leaks = np.zeros((len(nodes), n_traces)), np.zeros(len(nodes), np.complex128)
    sums = np.empty((5, n_traces), np.float32)
    for node in range(len(nodes) - 1):
        start, stop, turn, step = _interval(nodes, phases, node, len(traces))
        sums[:] = 0
        for sample in range(start, stop):
            late = (sample - nodes[node]) / (nodes[node + 1] - nodes[node])
            a, b = np.float32(turn.real), np.float32(-turn.imag)
            c, d = np.float32(late) * a, np.float32(late) * b
            for trace in range(n_traces):
                value = traces[sample, trace]
                sums[0, trace] += a * value
                sums[1, trace] += b * value
                sums[2, trace] += c * value
                sums[3, trace] += d * value
                sums[4, trace] += value
            totals[node] += 1 - late
            totals[node + 1] += late
            leaks[node] += complex(a - c, b - d)
            leaks[node + 1] += complex(c, d)
            turn *= step
        for trace in range(n_traces):
            later = complex(sums[2, trace], sums[3, trace])
            amplitudes[node, trace] += complex(sums[0, trace], sums[1, trace]) - later
            amplitudes[node + 1, trace] += later
            means[node, trace] += sums[4, trace]
            means[node + 1, trace] += sums[4, trace]
    for node in range(len(nodes)):
        start = max(0, math.ceil(nodes[max(node - 1, 0)]))
        count = min(len(traces), math.ceil(nodes[min(node + 1, len(nodes) - 1)])) - start
        for trace in range(n_traces):
            leak = leaks[node] * means[node, trace] / max(count, 1)
            amplitudes[node, trace] = (amplitudes[node, trace] - leak) * 2 / max(totals[node], 1e-9)
    return amplitudes


@kernel
def subtract(
    traces: Float32, nodes: Float64, phases: Float64, envelope: Complex128, pattern: Complex64
) -> None:
    """Subtract Re(pattern envelope exp(i phase)) from the traces."""
    re, im = pattern.real.copy(), pattern.imag.copy()
    for node in range(len(nodes) - 1):
        if envelope[node] == 0 and envelope[node + 1] == 0:
            continue
        start, stop, turn, step = _interval(nodes, phases, node, len(traces))
        slope = (envelope[node + 1] - envelope[node]) / (nodes[node + 1] - nodes[node])
        for sample in range(start, stop):
            wave = (envelope[node] + slope * (sample - nodes[node])) * turn
            a, b = np.float32(wave.real), np.float32(wave.imag)
            for trace in range(len(pattern)):
                traces[sample, trace] -= a * re[trace] - b * im[trace]
            turn *= step


@kernel
def transform_at(
    traces: Float32, starts: Float64, taper: Float32, frequencies: Float64
) -> Complex64:
    """Give (frame, trace) for the windows at `starts`, each at one frequency in cycles a sample.

    `taper` has each of the window's weights once for each trace, in the order of `traces`.
    """
    n_traces, flat = traces.shape[1], traces.reshape(-1)
    cells = np.zeros((len(starts), n_traces), np.complex64)
    # The window is folded into one short run, which takes a phase factor for each run and not
    # for each sample, and so vectorises.
    run = min(len(taper), _RUN * n_traces)
    re, im = np.empty(run, np.float32), np.empty(run, np.float32)
    for frame in range(len(starts)):
        angle, first = -2 * math.pi * frequencies[frame], int(starts[frame]) * n_traces
        turn, step = 1 + 0j, complex(math.cos(_RUN * angle), math.sin(_RUN * angle))
        re[:], im[:] = 0, 0
        for offset in range(0, len(taper), run):
            weights, values = taper[offset : offset + run], flat[first + offset :]
            a, b = np.float32(turn.real), np.float32(turn.imag)
            for at in range(len(weights)):
                re[at] += a * (weights[at] * values[at])
                im[at] += b * (weights[at] * values[at])
            turn *= step
        turn, step = 1 + 0j, complex(math.cos(angle), math.sin(angle))
        for offset in range(0, run, n_traces):
            for trace in range(n_traces):
                cells[frame, trace] += turn * complex(re[offset + trace], im[offset + trace])
            turn *= step
    return cells


@kernel
def cut_frames(traces: Float32, starts: Float64, taper: Float32, out: Float32) -> None:
    """Fill each row of `out` with the tapered window at a start. See `transform_at`."""
    flat = traces.reshape(-1)
    for frame in range(len(starts)):
        values, row = flat[int(starts[frame]) * traces.shape[1] :], out[frame]
        for at in range(len(taper)):
            row[at] = taper[at] * values[at]


def as_traces(samples: NDArray[Any], offsets: Float64, out: Float32) -> None:
    """Fill out[sample, channel] with (channel, sample), less its offsets."""
    _transpose(native_tiling(), *as_bytes(readable(samples)), offsets, out)


@vector_kernel
def _transpose(tiling: Tiling, raw: Array, itemsize: Index, offsets: Array, out: Array) -> None:
    n_lanes, (n_samples, n_channels) = tiling.n_lanes, out.shape
    n_whole = n_samples // n_lanes * n_lanes
    for dtype in each_type(itemsize):

        def read(row: Index, at: Index, count: int, dtype: np.dtype[Any] = dtype) -> Vector:
            values = raw.load_as(dtype, row, at, n_lanes=count).to_float64()
            return (values - offsets.load(row, n_lanes=1).pick([0] * count)).to_float32()

        for first in steps(n_channels, n_lanes):
            rows = [(Index(first.value) + k).at_most(n_channels - 1) for k in range(n_lanes)]
            for at in loop(0, n_whole, n_lanes):
                for k, column in enumerate(transposed([read(row, at, n_lanes) for row in rows])):
                    out.store(column, at + k, first)
            for at in loop(n_whole, n_samples):
                out.store(joined([read(row, at, 1) for row in rows]), at, first)


@kernel
def project(samples: NDArray[Any], offsets: NDArray[Any], weights: Float64, out: Float32) -> None:
    """Fill out[sample, trace] with weighted sums of (channel, sample), less its offsets."""
    block = 512
    sums, centred = np.empty((len(weights), block), np.float32), np.empty(block, np.float32)
    for first in range(0, len(out), block):
        count = min(block, len(out) - first)
        sums[:] = 0
        for channel in range(len(samples)):
            row, offset = samples[channel, first : first + count], offsets[channel]
            for sample in range(count):
                centred[sample] = row[sample] - offset
            for trace in range(len(weights)):
                weight, total = np.float32(weights[trace, channel]), sums[trace]
                if weight != 0:
                    for sample in range(count):
                        total[sample] += weight * centred[sample]
        for sample in range(count):
            for trace in range(len(weights)):
                out[first + sample, trace] = sums[trace, sample]


@kernel
def halve_rate(traces: Float32, taps: Float32) -> Float32:
    """Filter with a half-band filter, and keep every second sample from the first.

    `taps` are those 1, 3, 5 and so on from the middle. The ends are continued by point reflection,
    so that a trend makes no kink.
    """
    n_samples, n_traces = traces.shape
    last, reach = n_samples - 1, 2 * len(taps) - 1
    out = np.empty(((n_samples + 1) // 2, n_traces), np.float32)
    block, flat = 256, out.reshape(-1)
    odd = np.empty((block + reach, n_traces), np.float32)
    values = odd.reshape(-1)
    for first in range(0, len(out), block):
        count = min(block, len(out) - first)
        for row in range(count + reach):
            at = 2 * (first + row) - reach
            end = min(max(at, 0), last)
            mirrored = min(max(2 * end - at, 0), last)
            for trace in range(n_traces):
                odd[row, trace] = 2 * traces[end, trace] - traces[mirrored, trace]
        for row in range(first, first + count):
            for trace in range(n_traces):
                out[row, trace] = np.float32(0.5) * traces[2 * row, trace]
        result = flat[first * n_traces : (first + count) * n_traces]
        for place, tap in enumerate(taps):
            before = values[(len(taps) - 1 - place) * n_traces :]
            after = values[(len(taps) + place) * n_traces :]
            for at in range(len(result)):
                result[at] += tap * (before[at] + after[at])
    return out


@kernel
def _interval(
    nodes: Float64, phases: Float64, node: int, n_samples: int
) -> tuple[int, int, complex, complex]:
    """Give the samples up to the next node, exp(i phase) at the first, and its factor a sample."""
    start, stop = max(0, math.ceil(nodes[node])), min(n_samples, math.ceil(nodes[node + 1]))
    speed = (phases[node + 1] - phases[node]) / (nodes[node + 1] - nodes[node])
    phase = phases[node] + speed * (start - nodes[node])
    turn, step = complex(math.cos(phase), math.sin(phase)), np.exp(1j * speed)
    return start, stop, turn, step
