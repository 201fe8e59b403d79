"""The numerical core: arrays in and arrays out, with no I/O, Dask or configuration.

Each part imports only those above it in this list.

spec/         What is to be computed: segments, pairs, statistics and their packing.
reference.py  The same computation in plain float64 NumPy, for readers of a store and for tests.
jit/          Compiling with Numba, caching the machine code, and explicit vectors.
signal/       Kernels for single channels, which both back ends and the physics modules call.
pairs/        The CPU's kernels for pairs of channels, which the CUDA back end also falls back on.
statistics/   One file for each pair statistic. Its docstring says how to add one.
cpu/, cuda/   The back ends, of which neither imports the other.
imaging/      Facets, subgrids and degridding, which only `bench-imaging` loads.
backend.py    The interface of a back end, and the choice of one.

Importing spec/, reference.py or statistics/ does not import Numba.
"""

GPU_VARIABLE = "INTERSHOT_GPU"
"""The environment variable that holds a worker's index on its node.

The worker uses the GPU with that index, modulo the number of visible GPUs.
"""


class BackendError(Exception):
    """A back end's hardware or software cannot be used. The message names the remedy."""
