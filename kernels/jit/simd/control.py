"""Loops and conditions of a kernel that is being compiled. Do not `break` out of them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from intershot.kernels.jit.simd.values import BUILDER, Index, Vector


def loop(start: Index | int, stop: Index | int, step: Index | int = 1) -> Iterator[Index]:
    limits = (Index.of(it).value for it in (start, stop, step))
    with cgutils.for_range_slice(BUILDER.get(), *limits) as (index, _):
        yield Index(index)


def when(condition: Any) -> AbstractContextManager[None]:
    block: AbstractContextManager[None] = BUILDER.get().if_then(condition)
    return block


def steps(length: Index, *widths: int) -> Iterator[Index]:
    """Along a row, with each width as far as it goes. The last step's vectors end with the row."""
    start = Index.of(0)
    for width in widths:
        stop = length // width * width
        yield from (Index(at.value, width) for at in loop(start, stop, width))
        start = stop
    with when(start < length):
        builder, kind = BUILDER.get(), ir.VectorType(cgutils.int32_t, widths[-1])
        n_left = builder.trunc((length - start).value, cgutils.int32_t)
        spread = Vector(builder.insert_element(kind(None), n_left, cgutils.int32_t(0)))
        lanes = kind(list(range(widths[-1])))
        mask = builder.icmp_signed("<", lanes, spread.pick([0] * widths[-1]).value)
        yield Index(start.value, widths[-1], mask)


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
