"""The vector width and the register tile that suit a CPU."""

import functools
from dataclasses import dataclass

from llvmlite import binding
from numba import config


@dataclass(frozen=True)
class Tiling:
    """`n_refs` x `n_cmps` channel pairs at `n_lanes` frequencies are summed at once."""

    n_lanes: int
    n_refs: int
    n_cmps: int


# 18 sums and 12 operands fit its 32 registers. A larger tile spills.
AVX512 = Tiling(n_lanes=16, n_refs=3, n_cmps=3)
AVX2 = Tiling(n_lanes=8, n_refs=2, n_cmps=2)
PORTABLE = Tiling(n_lanes=4, n_refs=2, n_cmps=2)


@functools.cache
def native_tiling() -> Tiling:
    """The tiling that fills this CPU's registers. Any other is as right, but slower."""
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return AVX512
    return AVX2 if "+avx" in enabled else PORTABLE
