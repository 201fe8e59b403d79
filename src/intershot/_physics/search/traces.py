"""The traces that are searched, at the full rate and at every half of it.

Throughout the search, times are in samples of the full rate and frequencies in cycles a sample.
"""

import numpy as np

from intershot.kernels.signal.demodulation import demodulate, halve_rate, subtract
from intershot.kernels.spec.arrays import Complex128, Float32, Float64

PASSBAND = 0.35
"""Below the full rate, a level is true up to this share of its own rate."""

# This half-band filter weakens by 90 dB whatever would alias into the passband.
_ODD = np.arange(1, 20, 2)
_KAISER_SINC = np.sinc(_ODD / 2) * np.kaiser(41, 9.0)[20 + _ODD]
_TAPS: Float32 = (_KAISER_SINC / (4 * _KAISER_SINC.sum())).astype(np.float32)
_FEWEST_SAMPLES = 64


class Traces:
    """Holds (sample, trace) at each level, whose rate is the full rate over 2**level."""

    def __init__(self, samples: Float32) -> None:
        self.n_samples, self.count = samples.shape
        self.levels = [samples]
        while len(self.levels[-1]) >= 2 * _FEWEST_SAMPLES:
            self.levels.append(halve_rate(self.levels[-1], _TAPS))

    def bridged(self, spans: Float64) -> "Traces":
        """Give a copy that has straight lines in place of these spans, which are (span, 2)."""
        samples = self.levels[0].copy()
        for start, stop in np.clip(spans.round().astype(int), 1, self.n_samples - 1).tolist():
            reach = max(1, (stop - start) // 2)
            before, after = samples[max(0, start - reach) : start], samples[stop : stop + reach]
            samples[start:stop] = np.linspace(before.mean(axis=0), after.mean(axis=0), stop - start)
        return Traces(samples)

    def demodulate(self, nodes: Float64, phases: Float64) -> Complex128:
        """Give the complex amplitude as (node, trace), from the cheapest level that holds it."""
        highest = np.max(np.diff(phases) / np.diff(nodes)) / (2 * np.pi)
        # With eight samples in a cycle, the nodes' triangles are still smooth.
        level = int(np.clip(np.log2(0.125 / highest), 0, len(self.levels) - 1))
        return demodulate(self.levels[level], extend(nodes) / 2**level, extend(phases))[1:-1]

    def subtract(
        self, nodes: Float64, phases: Float64, envelope: Complex128, pattern: Complex128
    ) -> None:
        """Remove a wave from every level, so that what is weaker can be seen."""
        nodes, phases, envelope = extend(nodes), extend(phases), np.pad(envelope, 1)
        frequencies = np.gradient(phases, nodes) / (2 * np.pi)
        for level, samples in enumerate(self.levels):
            subtract(samples, nodes / 2**level, phases, envelope, pattern.astype(np.complex64))
            envelope = envelope * np.interp(frequencies * 2**level, *_RESPONSE)
            if not envelope.any():
                break


def extend(values: Float64) -> Float64:
    """Add a node at each end, which gives the first and the last their whole triangles."""
    return np.concatenate([[2 * values[0] - values[1]], values, [2 * values[-1] - values[-2]]])


def _response() -> tuple[Float64, Float64]:
    """Give the filter's gain at some frequencies. Beyond the last of them it is zero."""
    frequencies = np.linspace(0, (1 - PASSBAND) / 2, 66)
    gains = 0.5 + 2 * np.cos(2 * np.pi * np.outer(frequencies, _ODD)) @ _TAPS
    return frequencies, np.append(gains[:-1], 0.0)


_RESPONSE = _response()
