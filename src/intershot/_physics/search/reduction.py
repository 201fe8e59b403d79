"""Turns a stretch's channels into the traces that are searched.

A small shot keeps all its channels, in groups. A large one is reduced to the few sums of channels
in which its blocks' sketches show lines.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot._physics.search.traces import Traces
from intershot.kernels.signal.demodulation import as_traces, project
from intershot.kernels.signal.sketch import sketch
from intershot.kernels.spec.arrays import Complex128, Float32, Float64, batches, median
from intershot.kernels.spec.sketch import BLOCK_SAMPLES, GROUP_SIZE, MEANS, NOISE, PATTERNS

# A pattern gets traces of its own if those chosen so far hold less than this share of its power.
_SHARE_HELD = 0.6
# A line with this share of its power in one channel is that channel's own.
_ONE_CHANNEL = 0.97
_N_BLOCKS_SAMPLED = 16
# A size within 2 to this power of another needs no scale of its own.
_NEAR_OCTAVES = 20


@dataclass(frozen=True)
class Signal:
    """A gapless stretch of some channels' raw samples."""

    n_channels: int
    n_samples: int
    sample_rate: float
    t_start: float
    read: Callable[[int, int], NDArray[Any]]
    """`read(start, stop)` gives (channel, sample), all finite."""
    gains: Callable[[float, float], Float64]
    """`gains(start, stop)` gives the factors that turn raw amplitudes into the analysed units."""
    is_dead: Callable[[Float64], NDArray[np.bool_]]
    """`is_dead(samples)` tells for each (sample, channel) whether the channel is flat there."""
    sketch: Callable[[int, int], Float32] | None = None
    """`sketch(start, stop)` gives a block's sketch. Without it, all channels are kept."""
    identity: Hashable = None
    """Two stretches of one store with the same identity give the same findings."""

    @property
    def t_end(self) -> float:
        return self.t_start + self.n_samples / self.sample_rate

    @property
    def blocks(self) -> list[tuple[int, int]]:
        starts = range(0, self.n_samples, BLOCK_SAMPLES)
        return [(start, min(start + BLOCK_SAMPLES, self.n_samples)) for start in starts]

    def sampled_blocks(self) -> Iterator[NDArray[Any]]:
        """Read a few blocks from across the stretch."""
        blocks = self.blocks[:: -(-len(self.blocks) // _N_BLOCKS_SAMPLED)]
        return (self.read(start, stop) for start, stop in blocks if stop > start + 1)

    def read_averaged(self, start: int, stop: int, most: int) -> tuple[Float32, int]:
        """Give at most `most` means of neighbouring samples as (mean, channel), and their step."""
        step, offsets = -(-(stop - start) // most), None
        means = np.empty(((stop - start) // step, self.n_channels), np.float32)
        for batch in batches(len(means), step, 2 * BLOCK_SAMPLES):
            first = start + batch.start * step
            raw = self.read(first, first + len(means[batch]) * step)
            if step > 1:
                raw = np.einsum("crs->cr", raw.reshape(len(raw), -1, step), dtype=float) / step
            if offsets is None:
                offsets = raw[:, 0].astype(float)
            as_traces(raw, offsets, means[batch])
        return means, step


@dataclass(frozen=True)
class Reduction:
    groups: list[Traces]
    keeps_all: bool
    to_channels: Float64
    """If all channels are kept, this (trace, channel) turns the traces back into them."""
    n_left_out: int
    """The number of patterns that got no traces."""


def in_moderate_units(signal: Signal) -> Signal:
    """Scale a signal whose squares float32 might not hold, such as a density in m^-3.

    The channels share one power of two, which keeps their ratios. Only a channel whose size is far
    from the others' gets its own.
    """
    if signal.read(0, 1).dtype.kind != "f":
        return signal
    blocks = signal.sampled_blocks()
    spans = np.max([it.max(axis=1).astype(float) - it.min(axis=1) for it in blocks], axis=0)
    if not spans.any():
        return signal
    octaves = np.frexp(spans)[1]
    usual = round(median(octaves[spans > 0]))
    shared = usual if abs(usual) > _NEAR_OCTAVES else 0
    is_odd = (spans > 0) & (np.abs(octaves - usual) > _NEAR_OCTAVES)
    if not (shared or is_odd.any()):
        return signal
    units = 2.0 ** np.where(is_odd, octaves, shared).clip(-1000, 1000)

    def read(start: int, stop: int) -> Float64:
        return np.asarray(signal.read(start, stop) / units[:, None])

    return replace(
        signal,
        read=read,
        gains=lambda start, stop: signal.gains(start, stop) * units,
        # A stored sketch is in float32 too.
        sketch=signal.sketch and (lambda start, stop: sketch(read(start, stop))),
    )


def reduce_channels(
    signal: Signal, pool: Executor, on_block: Callable[[int, NDArray[Any]], None]
) -> Reduction:
    """Read a stretch, and give its traces. `on_block` gets each block's start and samples."""
    n_left_out = 0
    if signal.sketch is None:
        offsets, noise, basis, sizes = _rotation(signal)
    else:
        sketches = np.array(list(pool.map(signal.sketch, *zip(*signal.blocks, strict=True))), float)
        offsets, noise = sketches[0, :, MEANS].mean(axis=1), _usual(sketches[:, :, NOISE])
        basis, n_left_out = _choose_basis(_patterns(sketches, noise))
        sizes = [len(basis)] if len(basis) else []
    weights = basis / noise
    edges = np.cumsum([0, *sizes])
    traces = [np.empty((signal.n_samples, size), np.float32) for size in sizes]

    def read_block(start: int, stop: int) -> None:
        raw = signal.read(start, stop)
        on_block(start, raw)
        for group, low, high in zip(traces, edges, edges[1:], strict=False):
            project(raw, offsets, weights[low:high], group[start:stop])

    list(pool.map(read_block, *zip(*signal.blocks, strict=True)))
    groups = list(pool.map(Traces, traces))
    return Reduction(groups, signal.sketch is None, basis * noise, n_left_out)


def _rotation(signal: Signal) -> tuple[Float64, Float64, Float64, list[int]]:
    """Give the channels' offsets and noise, a basis as (trace, channel), and its groups' sizes.

    Within a group the traces are principal components, so shared noise is in only one of them.
    """
    parts = [block.astype(float) for block in signal.sampled_blocks()]
    steps = [np.diff(part) for part in parts]
    noise = _usual(np.array([np.sqrt(np.mean(step**2, axis=1) / 2) for step in steps]))
    scaled = np.hstack(steps) / noise[:, None]
    basis = np.zeros((len(noise), len(noise)))
    groups = np.array_split(np.arange(len(noise)), -(-len(noise) // GROUP_SIZE))
    for rows in groups:
        basis[np.ix_(rows, rows)] = np.linalg.eigh(scaled[rows] @ scaled[rows].T)[1].T
    return parts[0].mean(axis=1), noise, basis, [len(rows) for rows in groups]


def _usual(noise: Float64) -> Float64:
    """Give each channel's median over the blocks in which it varies, from (block, channel)."""
    return np.array([median(it[it > 0]) if it.any() else 1.0 for it in noise.T])


def _patterns(sketches: Float64, noise: Float64) -> Complex128:
    """List the sketches' patterns as (pattern, channel), in units of the stretch's noise.

    What is too slow to show in a block shows in a sketch of the blocks' means.
    """
    means = np.hstack(list(sketches[:, :, MEANS]))
    patterns = []
    for one in [*sketches, sketch(means).astype(float)]:
        found = np.ascontiguousarray(one[:, PATTERNS]).view(complex).T
        scaled = found * one[:, NOISE] / noise
        sizes = np.linalg.norm(scaled, axis=1, keepdims=True)
        patterns.append(scaled * np.linalg.norm(found, axis=1, keepdims=True) / (sizes + 1e-300))
    return np.vstack(patterns)


def _choose_basis(patterns: Complex128) -> tuple[Float64, int]:
    """Give (trace, channel) that holds the patterns, strongest first, and how many are left out."""
    scores = np.linalg.norm(patterns, axis=1)
    scores[np.max(np.abs(patterns), axis=1) ** 2 > _ONE_CHANNEL * scores**2] = 0
    order = np.argsort(-scores)[: np.count_nonzero(scores)]
    patterns = patterns[order] / scores[order, None]
    basis: Sequence[Float64] = []
    left = patterns.copy()
    while len(missed := np.flatnonzero(np.linalg.norm(left, axis=1) ** 2 > 1 - _SHARE_HELD)):
        if len(basis) > GROUP_SIZE - 2:
            return np.array(basis), len(missed)
        # The same pattern in other blocks averages its noise away.
        overlaps = patterns.conj() @ patterns[missed[0]]
        mean = (overlaps * (np.abs(overlaps) > 0.8)) @ left
        _, sizes, directions = np.linalg.svd([mean.real, mean.imag], full_matrices=False)
        new = directions[sizes > 0.2 * sizes[0]]
        basis, left = [*basis, *new], left - left @ new.T @ new
        left[missed[0]] = 0
    return np.reshape(basis, (-1, patterns.shape[1])), 0
