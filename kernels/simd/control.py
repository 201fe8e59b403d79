"""Loops and conditions of a kernel that is being compiled. Do not `break` out of them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from intershot.kernels.simd.values import BUILDER, Index, Vector


def loop(start: Index | int, stop: Index | int, step: Index | int = 1) -> Iterator[Index]:
    limits = (Index.of(it).value for it in (start, stop, step))
    with cgutils.for_range_slice(BUILDER.get(), *limits) as (index, _):
        yield Index(index)


def when(condition: Any) -> AbstractContextManager[None]:
    block: AbstractContextManager[None] = BUILDER.get().if_then(condition)
    return block


def steps(length: Index, n_lanes: int) -> Iterator[Index]:
    """Along a row, a vector at a time. The last step's loads and stores end with the row."""
    whole = length // n_lanes * n_lanes
    yield from loop(0, whole, n_lanes)
    with when(whole < length):
        builder, kind = BUILDER.get(), ir.VectorType(cgutils.int32_t, n_lanes)
        n_left = builder.trunc((length - whole).value, cgutils.int32_t)
        spread = Vector(builder.insert_element(kind(None), n_left, cgutils.int32_t(0)))
        mask = builder.icmp_signed("<", kind(list(range(n_lanes))), spread.pick([0] * n_lanes).value)
        yield Index(whole.value, mask)


class Sum:
    """A vector that outlasts the turns of a loop, in a register. It starts at zero."""

    def __init__(self, n_lanes: int, n_bits: int = 32) -> None:
        kind = ir.VectorType(ir.FloatType() if n_bits == 32 else ir.DoubleType(), n_lanes)
        self._place = cgutils.alloca_once_value(BUILDER.get(), kind(None))

    @property
    def total(self) -> Vector:
        return Vector(BUILDER.get().load(self._place))

    def add(self, term: Vector) -> None:
        BUILDER.get().store((self.total + term).value, self._place)
