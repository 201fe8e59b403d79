"""The CPU's kernels for pairs of channels, from a chunk's STFT to its statistics.

They lie below both back ends, because the CUDA back end runs them on the host for the statistics
that have no GPU kernel, and for the adaptive analysis.
"""
