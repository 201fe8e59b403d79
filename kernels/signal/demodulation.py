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
    Sum,
    Variable,
    Vector,
    joined,
    loop,
    steps,
    transposed,
    vector_kernel,
    wide_and_single,
)
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.signal.sample_types import as_bytes, as_float, each_type, readable
from intershot.kernels.spec.arrays import (
    Complex64,
    Complex128,
    Float32,
    Float64,
    Indices,
    aligned_empty,
)
from intershot.kernels.spec.pair_plan import Tiling

_RUN = 32
_N_SUMS = 5
# The sums of this many traces fit the registers, and this many rows can be fetched ahead at once.
_TRACES_AT_ONCE, _CHANNELS_AT_ONCE = 4, 8


def demodulate(traces: Float32, nodes: Float64, phases: Float64) -> Complex128:
    """Give A at each (node, trace), where the trace is near Re(A exp(i phase)).

    Each node averages the samples as far as its neighbours, under a triangle. If the nodes are
    whole cycles apart, that also removes the mean, a trend and all harmonics.
    """
    edges = np.ceil(nodes).clip(0, len(traces)).astype(np.int64)
    weights, totals, leaks = weigh_samples(nodes, phases, edges)
    sums = np.empty((len(nodes) - 1, _N_SUMS, traces.shape[1]), np.float32)
    _sum_intervals(native_tiling(), traces, edges, weights, sums)
    return join_intervals(sums, edges, totals, leaks)


@kernel
def weigh_samples(
    nodes: Float64, phases: Float64, edges: Indices
) -> tuple[Float32, Float64, Complex128]:
    """Give each sample's complex weights for the node before it and for the node after it.

    Also give the area of each node's triangle, and the sum of its weights.
    """
    weights = np.empty((edges[-1] - edges[0], 4), np.float32)
    totals, leaks = np.zeros(len(nodes)), np.zeros(len(nodes), np.complex128)
    for node in range(len(nodes) - 1):
        start, stop, turn, step = _interval(nodes, phases, node, edges[-1])
        slope, lateness, whole, later = 1 / (nodes[node + 1] - nodes[node]), 0.0, 0j, 0j
        for sample in range(start, stop):
            late, row = (sample - nodes[node]) * slope, sample - edges[0]
            weights[row, 0], weights[row, 1] = (1 - late) * turn.real, (late - 1) * turn.imag
            weights[row, 2], weights[row, 3] = late * turn.real, -late * turn.imag
            lateness, whole, later = lateness + late, whole + turn, later + late * turn
            turn *= step
        totals[node] += max(0, stop - start) - lateness
        totals[node + 1] += lateness
        leaks[node] += (whole - later).conjugate()
        leaks[node + 1] += later.conjugate()
    return weights, totals, leaks


@vector_kernel
def _sum_intervals(
    tiling: Tiling, traces: Array, edges: Array, weights: Array, sums: Array
) -> None:
    """Sum the samples between each two edges under each of their weights, and then plainly."""
    weights.assume_ending(_N_SUMS - 1)
    for interval in loop(0, sums.shape[0]):
        for first in steps(traces.shape[1], 2 * tiling.n_lanes, tiling.n_lanes):
            *weighted, plain = totals = [Sum(first.n_lanes or 1) for _ in range(_N_SUMS)]
            for sample in loop(edges.index(interval), edges.index(interval + 1)):
                values, row = traces.load(sample, first), sample - edges.index(0)
                for k, total in enumerate(weighted):
                    total.add(values * weights.spread(row, k, n_lanes=len(values)))
                plain.add(values)
            for k, total in enumerate(totals):
                sums.store(total.value, interval, k, first)


@kernel
def join_intervals(sums: Float32, edges: Indices, totals: Float64, leaks: Complex128) -> Complex128:
    """Give each node's amplitude from the sums of the intervals on its two sides."""
    n_intervals, _, n_traces = sums.shape
    amplitudes = np.empty((n_intervals + 1, n_traces), np.complex128)
    for node in range(n_intervals + 1):
        count = edges[min(node + 1, n_intervals)] - edges[max(node - 1, 0)]
        # A sampled triangle lets a little of the mean through, which is taken out here.
        leak, gain = leaks[node] / max(count, 1), 2 / max(totals[node], 1e-9)
        for trace in range(n_traces):
            total, plain = 0j, 0.0
            if node > 0:
                total += complex(sums[node - 1, 2, trace], sums[node - 1, 3, trace])
                plain += sums[node - 1, 4, trace]
            if node < n_intervals:
                total += complex(sums[node, 0, trace], sums[node, 1, trace])
                plain += sums[node, 4, trace]
            amplitudes[node, trace] = (total - leak * plain) * gain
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


def as_traces(samples: NDArray[Any], offsets: Float64, out: Float32) -> None:
    """Fill out[sample, channel] with (channel, sample), less its offsets."""
    _transpose(native_tiling(), *as_bytes(readable(samples)), offsets, out)


@vector_kernel
def _transpose(tiling: Tiling, raw: Array, itemsize: Index, offsets: Array, out: Array) -> None:
    n_lanes, (n_samples, n_channels) = tiling.n_lanes, out.shape
    n_whole = n_samples // n_lanes * n_lanes
    for dtype in each_type(itemsize):

        def read(row: Index, at: Index, count: int, dtype: np.dtype[Any] = dtype) -> Vector:
            values = as_float(raw.load_as(dtype, row, at, n_lanes=count), dtype)
            return (values - as_float(offsets.spread(row, n_lanes=count), dtype)).to_float32()

        for first in steps(n_channels, n_lanes):
            rows = [(Index(first.value) + k).at_most(n_channels - 1) for k in range(n_lanes)]
            for at in loop(0, n_whole, n_lanes):
                for k, column in enumerate(transposed([read(row, at, n_lanes) for row in rows])):
                    out.store(column, at + k, first)
            for at in loop(n_whole, n_samples):
                out.store(joined([read(row, at, 1) for row in rows]), at, first)


def project(samples: NDArray[Any], offsets: Float64, weights: Float64, out: Float32) -> None:
    """Fill out[sample, trace] with weighted sums of (channel, sample), less its offsets."""
    used = np.flatnonzero(weights.any(axis=0))
    n_traces, n_padded = len(weights), len(weights) + -len(weights) % _TRACES_AT_ONCE
    table = np.zeros((len(used), n_padded), np.float32)
    table[:, :n_traces] = weights.T[used]
    sums = aligned_empty((n_padded, len(out)))
    sums[:] = 0
    _add_weighted(native_tiling(), *as_bytes(readable(samples)), used, offsets, table, sums)
    out[:] = sums[:n_traces].T


@vector_kernel
def _add_weighted(
    tiling: Tiling,
    raw: Array,
    itemsize: Index,
    channels: Array,
    offsets: Array,
    weights: Array,
    sums: Array,
) -> None:
    """Add these channels to sums[trace, sample]. `weights` has a row for each of them."""
    n_channels, (n_traces, n_samples) = channels.shape[0], sums.shape
    for dtype in each_type(itemsize):
        for first in loop(0, n_channels, _CHANNELS_AT_ONCE):
            for trace in loop(0, n_traces, _TRACES_AT_ONCE):
                for width, start, stop in wide_and_single(0, n_samples, 2 * tiling.n_lanes):
                    for at in loop(start, stop, width):
                        totals = [
                            Variable(sums.load(trace + k, at, n_lanes=width))
                            for k in range(_TRACES_AT_ONCE)
                        ]
                        for place in loop(first, (first + _CHANNELS_AT_ONCE).at_most(n_channels)):
                            row = channels.index(place)
                            values = as_float(raw.load_as(dtype, row, at, n_lanes=width), dtype)
                            offset = as_float(offsets.spread(row, n_lanes=width), dtype)
                            centred = (values - offset).to_float32()
                            for k, total in enumerate(totals):
                                total.add(centred * weights.spread(place, trace + k, n_lanes=width))
                        for k, total in enumerate(totals):
                            sums.store(total.value, trace + k, at)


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
