"""Integers and vectors for a kernel that is being traced. Each operation emits LLVM code."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir

from intershot.kernels.jit.numba_internals import get_or_insert_function, int32_t, intp_t
from intershot.kernels.spec.statistic import PACKED_MAX, PACKED_NAN

BUILDER: ContextVar[Any] = ContextVar("builder")
"""The llvmlite builder of the kernel that is being traced."""

# A product and a sum may fuse. Nothing else may change, or NaN would be lost.
_FUSING = ("contract",)
# Adding this to a float32 leaves the nearest integer in its last bits.
_ROUNDER = 1.5 * 2**23
_FLOATS = {4: ir.FloatType(), 8: ir.DoubleType()}


def call(name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of one of LLVM's intrinsics, whose result has the type `result`."""
    builder = BUILDER.get()
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


@dataclass(frozen=True)
class Index:
    """An integer that is known only when the kernel runs."""

    value: Any
    n_lanes: int | None = None
    """The width of the vectors at this index, if it comes from `steps`."""
    mask: Any = None
    """The lanes that are still inside the row, if this is the last of those steps."""

    @classmethod
    def of(cls, number: "Index | int") -> "Index":
        return number if isinstance(number, Index) else cls(intp_t(number))

    def __add__(self, other: "Index | int") -> "Index":
        return self._apply("add", other)

    def __sub__(self, other: "Index | int") -> "Index":
        return self._apply("sub", other)

    def __mul__(self, other: "Index | int") -> "Index":
        return self._apply("mul", other)

    def __floordiv__(self, other: "Index | int") -> "Index":
        """Divide two numbers, neither of which may be negative."""
        return self._apply("udiv", other)

    def __lt__(self, other: "Index | int") -> Any:
        return BUILDER.get().icmp_signed("<", self.value, Index.of(other).value)

    def __gt__(self, other: "Index | int") -> Any:
        return Index.of(other) < self

    def equals(self, other: "Index | int") -> Any:
        return BUILDER.get().icmp_signed("==", self.value, Index.of(other).value)

    def at_most(self, other: "Index | int") -> "Index":
        return Index(BUILDER.get().select(self < other, self.value, Index.of(other).value))

    def _apply(self, operation: str, other: "Index | int") -> "Index":
        value = getattr(BUILDER.get(), operation)(self.value, Index.of(other).value)
        return replace(self, value=value)


@dataclass(frozen=True)
class Vector:
    """A SIMD vector, on which arithmetic works lane by lane. A plain number fills all lanes."""

    value: Any

    def __len__(self) -> int:
        return int(self.value.type.count)

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._apply("fadd", other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._apply("fsub", other)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._apply("fmul", other)

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._apply("fdiv", other)

    def __neg__(self) -> "Vector":
        return Vector(BUILDER.get().fneg(self.value, flags=_FUSING))

    def __abs__(self) -> "Vector":
        return self._function("fabs")

    def __lt__(self, other: "Vector | float") -> Any:
        """Compare each lane, for `where`. A NaN compares false."""
        return self._compare("<", other)

    def __gt__(self, other: "Vector | float") -> Any:
        return self.like(other) < self

    def equals(self, other: "Vector | float") -> Any:
        return self._compare("==", other)

    def sqrt(self) -> "Vector":
        return self._function("sqrt")

    def reduced(self, combine: Callable[["Vector", "Vector"], "Vector"]) -> "Vector":
        """Combine all lanes into a vector of one lane."""
        if (half := len(self) // 2) == 0:
            return self
        return combine(self.pick(range(half)), self.pick(range(half, 2 * half))).reduced(combine)

    def smaller(self, other: "Vector") -> "Vector":
        """Take each lane of `other` that is smaller. If either is NaN, this one stays."""
        return where(other < self, other, self)

    def larger(self, other: "Vector") -> "Vector":
        return where(other > self, other, self)

    def flipped_by(self, other: "Vector") -> "Vector":
        """Negate the lanes in which `other` has its sign bit set. Both must be float32."""
        builder, words = BUILDER.get(), ir.VectorType(int32_t, len(self))
        signs = builder.and_(builder.bitcast(other.value, words), words([-(2**31)] * len(self)))
        flipped = builder.xor(builder.bitcast(self.value, words), signs)
        return Vector(builder.bitcast(flipped, self.value.type))

    def like(self, other: "Vector | float") -> "Vector":
        """Make a vector of this type with a number in every lane. A vector passes unchanged."""
        if isinstance(other, Vector):
            return other
        return Vector(ir.Constant(self.value.type, [float(other)] * len(self)))

    def pick(self, lanes: Sequence[int], then: "Vector | None" = None) -> "Vector":
        """Gather these lanes into a new vector. Lanes beyond this one's are those of `then`."""
        order = ir.Constant(ir.VectorType(int32_t, len(lanes)), list(lanes))
        second = self if then is None else then
        return Vector(BUILDER.get().shuffle_vector(self.value, second.value, order))

    def to_float32(self) -> "Vector":
        """Convert from any type of float, or of signed integer."""
        builder, kind = BUILDER.get(), ir.VectorType(ir.FloatType(), len(self))
        if self.value.type == kind:
            return self
        return Vector((builder.sitofp if self._is_integer else builder.fptrunc)(self.value, kind))

    def to_float64(self) -> "Vector":
        builder, kind = BUILDER.get(), ir.VectorType(ir.DoubleType(), len(self))
        if self.value.type == kind:
            return self
        return Vector((builder.sitofp if self._is_integer else builder.fpext)(self.value, kind))

    def viewed_as(self, dtype: np.dtype[Any]) -> "Vector":
        """Take the same bits as lanes of another type, as `numpy.ndarray.view` does."""
        element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
        n_bytes = len(self) * _n_bytes(self.value.type.element)
        kind = ir.VectorType(element, n_bytes // dtype.itemsize)
        return Vector(BUILDER.get().bitcast(self.value, kind))

    def widened(self) -> "Vector":
        """Extend signed integers to 32 bits, which shuffle faster. Floats pass unchanged."""
        if not self._is_integer:
            return self
        return Vector(BUILDER.get().sext(self.value, ir.VectorType(int32_t, len(self))))

    def packed(self, *, clips_below: bool = True, clips_above: bool = True) -> "Vector":
        """Pack float32 fractions of -1..1 into int16, as `spec.statistic.pack` does.

        A side needs no clipping if the values cannot pass it by 1e-5.
        """
        rounded = self * PACKED_MAX + _ROUNDER
        if clips_below:
            rounded = rounded.larger(self.like(_ROUNDER - PACKED_MAX))
        if clips_above:
            rounded = rounded.smaller(self.like(_ROUNDER + PACKED_MAX))
        rounded = self.like(_ROUNDER + PACKED_NAN).larger(rounded)
        halves = BUILDER.get().bitcast(rounded.value, ir.VectorType(ir.IntType(16), 2 * len(self)))
        return Vector(halves).pick(range(0, 2 * len(self), 2))

    def _apply(self, operation: str, other: "Vector | float") -> "Vector":
        emit = getattr(BUILDER.get(), operation)
        return Vector(emit(self.value, self.like(other).value, flags=_FUSING))

    def _compare(self, operator: str, other: "Vector | float") -> Any:
        builder = BUILDER.get()
        emit = builder.icmp_signed if self._is_integer else builder.fcmp_ordered
        return emit(operator, self.value, self.like(other).value)

    @property
    def _is_integer(self) -> bool:
        return isinstance(self.value.type.element, ir.IntType)

    def _function(self, name: str) -> "Vector":
        return Vector(call(f"llvm.{name}.{suffix(self.value.type)}", self.value.type, self.value))


def suffix(kind: Any) -> str:
    """Spell a vector type as the names of LLVM's intrinsics do, such as v8f32."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _n_bytes(element: Any) -> int:
    if isinstance(element, ir.IntType):
        return int(element.width) // 8
    return 4 if element == _FLOATS[4] else 8


def where(condition: Any, chosen: Vector, otherwise: Vector | float) -> Vector:
    """Choose lane by lane, as `numpy.where` does."""
    return Vector(BUILDER.get().select(condition, chosen.value, chosen.like(otherwise).value))


def count_true(condition: Any) -> Vector:
    """Count the lanes in which a comparison holds, into a vector of one float64."""
    builder, kind = BUILDER.get(), ir.VectorType(ir.DoubleType(), 1)
    count = builder.ctpop(builder.bitcast(condition, ir.IntType(condition.type.count)))
    return Vector(
        builder.insert_element(kind(None), builder.uitofp(count, kind.element), int32_t(0))
    )


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square matrix, whose cells have 32 or 64 bits."""
    n, rows = len(rows), list(rows)
    # Shuffles are cheapest within 128 bits, or if they move those whole.
    n_near = min(n, 16 // _n_bytes(rows[0].value.type.element))
    near = [start + k // 2 + k % 2 * n for start in range(0, n, n_near) for k in range(n_near)]
    for _ in range(n_near.bit_length() - 1):
        rows = [
            rows[first + k].pick([lane + shift for lane in near], rows[first + k + n_near // 2])
            for first in range(0, n, n_near)
            for k in range(n_near // 2)
            for shift in (0, n_near // 2)
        ]
    far = [start + k for start in range(0, 2 * n, 2 * n_near) for k in range(n_near)]
    for _ in range((n // n_near).bit_length() - 1):
        rows = [
            rows[row].pick([lane + shift for lane in far], rows[row + n_near])
            for shift in (0, n_near)
            for row in far[: n // 2]
        ]
    return rows


def joined(parts: Sequence[Vector]) -> Vector:
    """Put vectors of one length end to end. Their number must be a power of two."""
    if len(parts) == 1:
        return parts[0]
    first, second = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return first.pick(range(2 * len(first)), second)


def interleaved(even: Vector, odd: Vector) -> Vector:
    """Join two vectors into one that takes its lanes from each in turn."""
    return even.pick([lane // 2 + lane % 2 * len(even) for lane in range(2 * len(even))], odd)
