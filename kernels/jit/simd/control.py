"""Loops, conditions and running sums for a kernel that is being traced.

The body of a loop runs once in Python, and emits its code. Never `break` out of one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir

from intershot.kernels.jit.numba_internals import alloca_once_value, for_range_slice, int32_t
from intershot.kernels.jit.simd.values import BUILDER, Index, Vector, joined, transposed


def loop(start: Index | int, stop: Index | int, step: Index | int = 1) -> Iterator[Index]:
    """Emit a loop like that over `range`, and yield its counter."""
    limits = (Index.of(limit).value for limit in (start, stop, step))
    with for_range_slice(BUILDER.get(), *limits) as (index, _):
        yield Index(index)


def when(condition: Any) -> AbstractContextManager[None]:
    """Emit the body of a `with` statement so that it runs only if the condition holds."""
    block: AbstractContextManager[None] = BUILDER.get().if_then(condition)
    return block


def steps(length: Index, *widths: int) -> Iterator[Index]:
    """Emit loops along a row, in vectors of each width for as far as whole ones fit.

    A last, masked step covers the remainder, so that no load or store passes the row's end.
    """
    start = Index.of(0)
    for width in widths:
        stop = length // width * width
        yield from (Index(at.value, width) for at in loop(start, stop, width))
        start = stop
    with when(start < length):
        builder, kind = BUILDER.get(), ir.VectorType(int32_t, widths[-1])
        n_left = builder.trunc((length - start).value, int32_t)
        spread = Vector(builder.insert_element(kind(None), n_left, int32_t(0)))
        lanes = kind(list(range(widths[-1])))
        mask = builder.icmp_signed("<", lanes, spread.pick([0] * widths[-1]).value)
        yield Index(start.value, widths[-1], mask)


def wide_and_single(start: Index | int, stop: Index, width: int) -> list[tuple[int, Index, Index]]:
    """Split a range into whole vectors and single samples, and give each part's lanes and ends."""
    start = Index.of(start)
    middle = start + (stop - start) // width * width
    return [(width, start, middle), (1, middle, stop)]


def columns(
    rows: Sequence[Index], n_columns: Index, read: Callable[[Index, Index, int], Vector]
) -> Iterator[tuple[Index, Vector]]:
    """Emit a loop over a matrix's columns, and yield each one's place and its rows as lanes.

    `read(row, at, n_lanes)` loads along a row. Square blocks are transposed in registers.
    """
    for count, start, stop in wide_and_single(0, n_columns, len(rows)):
        for at in loop(start, stop, count):
            block = [read(row, at, count) for row in rows]
            for offset, column in enumerate(transposed(block) if count > 1 else [joined(block)]):
                yield at + offset, column


class Variable:
    """A vector that stays in a register across a loop's iterations, or a condition's branches."""

    def __init__(self, initial: Vector) -> None:
        self._place = alloca_once_value(BUILDER.get(), initial.value)

    @property
    def value(self) -> Vector:
        return Vector(BUILDER.get().load(self._place))

    def set(self, value: Vector) -> None:
        BUILDER.get().store(value.value, self._place)

    def add(self, term: Vector) -> None:
        self.set(self.value + term)


class Sum(Variable):
    """A running sum, which starts at zero."""

    def __init__(self, n_lanes: int, n_bits: int = 32) -> None:
        kind = ir.VectorType(ir.FloatType() if n_bits == 32 else ir.DoubleType(), n_lanes)
        super().__init__(Vector(kind(None)))
