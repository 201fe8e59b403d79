"""The layout of a block's sketch, which has a row for each channel."""

BLOCK_SAMPLES = 10_000
"""The search for modes reads blocks of this length, whatever the length of a store's chunks."""

GROUP_SIZE = 16
"""Channels are searched in groups of at most this many, in which a local mode is not diluted."""

_MOST_VALUES_SEARCHED = 2**25

N_MEANS, N_PATTERNS = 16, 6

NOISE = 0
"""This column has the noise, as the RMS step between samples over the root of 2."""
MEANS = slice(1, 1 + N_MEANS)
"""These columns have the means of equal parts of the block."""
PATTERNS = slice(MEANS.stop, MEANS.stop + 2 * N_PATTERNS)
"""These columns have the real and imaginary part of each pattern, in units of the noise."""
SKETCH_WIDTH = PATTERNS.stop


def needs_sketches(n_channels: int, n_samples: float) -> bool:
    """Tell whether a shot is too large for all of its channels to be searched."""
    return n_channels > GROUP_SIZE and n_channels * n_samples > _MOST_VALUES_SEARCHED
