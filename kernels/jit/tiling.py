"""The vector width and the register tile that suit a CPU."""

import functools

from llvmlite import binding

from intershot.kernels.jit.numba_internals import cpu_features_override
from intershot.kernels.spec.pair_plan import Tiling

# A pair has three sums. With their operands, these tiles fill AVX-512's 32 registers and AVX2's 16.
# A larger tile spills. Its refs stay in the first-level cache, so it has few cmps.
AVX512 = Tiling(n_lanes=16, n_refs=4, n_cmps=2)
AVX2 = Tiling(n_lanes=8, n_refs=3, n_cmps=1)
PORTABLE = Tiling(n_lanes=4, n_refs=3, n_cmps=1)


@functools.cache
def native_tiling() -> Tiling:
    """Choose the tiling that fills this CPU's registers. Any other is correct too, but slower."""
    features = cpu_features_override()
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return AVX512
    return AVX2 if "+avx" in enabled else PORTABLE
