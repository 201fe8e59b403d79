"""Kernels with explicit vectors, for what LLVM does not find in plain loops.

A `vector_kernel` runs as Python once for each tiling, while Numba compiles it. Its arguments then
stand for values, and each operation on them emits an instruction. So Python's own loops and
lists unroll into registers, and `loop`, `steps` and `when` are the control flow that remains.
"""

from intershot.kernels.jit.simd.control import (
    Sum,
    Variable,
    columns,
    loop,
    steps,
    when,
    wide_and_single,
)
from intershot.kernels.jit.simd.memory import Array
from intershot.kernels.jit.simd.tracing import vector_kernel
from intershot.kernels.jit.simd.values import (
    Index,
    Vector,
    count_true,
    interleaved,
    joined,
    transposed,
    where,
)

__all__ = [
    "Array",
    "Index",
    "Sum",
    "Variable",
    "Vector",
    "columns",
    "count_true",
    "interleaved",
    "joined",
    "loop",
    "steps",
    "transposed",
    "vector_kernel",
    "when",
    "where",
    "wide_and_single",
]
