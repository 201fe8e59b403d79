"""Integers and vectors of a kernel that is being compiled."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba.core import cgutils

BUILDER: ContextVar[Any] = ContextVar("builder")

# A product and a sum may fuse. Nothing else may change, or NaN would be lost.
_FUSING = ("contract",)


def call(name: str, result: Any, *arguments: Any) -> Any:
    """One of LLVM's intrinsics."""
    builder, kind = BUILDER.get(), ir.FunctionType(result, [it.type for it in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@dataclass(frozen=True)
class Index:
    value: Any
    n_lanes: int | None = None
    """For a step along a row: its width."""
    mask: Any = None
    """For the last such step: the lanes that are still inside the row."""

    @classmethod
    def of(cls, number: "Index | int") -> "Index":
        return number if isinstance(number, Index) else cls(cgutils.intp_t(number))

    def __add__(self, other: "Index | int") -> "Index":
        return self._apply("add", other)

    def __sub__(self, other: "Index | int") -> "Index":
        return self._apply("sub", other)

    def __mul__(self, other: "Index | int") -> "Index":
        return self._apply("mul", other)

    def __floordiv__(self, other: "Index | int") -> "Index":
        """Of numbers that are not negative."""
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
        """False for NaN."""
        return BUILDER.get().fcmp_ordered("<", self.value, self.like(other).value)

    def __gt__(self, other: "Vector | float") -> Any:
        return self.like(other) < self

    def sqrt(self) -> "Vector":
        return self._function("sqrt")

    def clipped(self, low: float, high: float) -> "Vector":
        """NaN stays."""
        raised = where(self < low, self.like(low), self)
        return where(raised > high, self.like(high), raised)

    def above(self, floor: float) -> "Vector":
        """What is not above it becomes `floor`, and so does NaN."""
        return where(self > floor, self, floor)

    def flipped_by(self, other: "Vector") -> "Vector":
        """Negated where `other` has its sign bit set. Of float32."""
        builder, words = BUILDER.get(), ir.VectorType(cgutils.int32_t, len(self))
        signs = builder.and_(builder.bitcast(other.value, words), words([-(2**31)] * len(self)))
        flipped = builder.xor(builder.bitcast(self.value, words), signs)
        return Vector(builder.bitcast(flipped, self.value.type))

    def like(self, other: "Vector | float") -> "Vector":
        """A number in every lane of such a vector."""
        if isinstance(other, Vector):
            return other
        return Vector(ir.Constant(self.value.type, [float(other)] * len(self)))

    def pick(self, lanes: Sequence[int], then: "Vector | None" = None) -> "Vector":
        """These lanes, of itself followed by `then`."""
        order = ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), list(lanes))
        second = self if then is None else then
        return Vector(BUILDER.get().shuffle_vector(self.value, second.value, order))

    def to_float32(self) -> "Vector":
        return Vector(BUILDER.get().fptrunc(self.value, ir.VectorType(ir.FloatType(), len(self))))

    def low_bits(self) -> "Vector":
        """Each float32's last 16 bits, as an integer."""
        halves = BUILDER.get().bitcast(self.value, ir.VectorType(ir.IntType(16), 2 * len(self)))
        return Vector(halves).pick(range(0, 2 * len(self), 2))

    def _apply(self, operation: str, other: "Vector | float") -> "Vector":
        emit = getattr(BUILDER.get(), operation)
        return Vector(emit(self.value, self.like(other).value, flags=_FUSING))

    def _function(self, name: str) -> "Vector":
        return Vector(call(f"llvm.{name}.{suffix(self.value.type)}", self.value.type, self.value))


def suffix(kind: Any) -> str:
    """A vector type in the name of an intrinsic."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def where(condition: Any, chosen: Vector, otherwise: Vector | float) -> Vector:
    return Vector(BUILDER.get().select(condition, chosen.value, chosen.like(otherwise).value))


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Of a square whose cells are 32 bits: one lane, or two of int16."""
    n_lanes, rows = len(rows[0]), list(rows)
    for distance in (1 << it for it in range(len(rows).bit_length() - 1)):
        bit = distance * n_lanes // len(rows)
        low = [lane + (n_lanes - bit) * bool(lane & bit) for lane in range(n_lanes)]
        for first in (row for row in range(len(rows)) if not row & distance):
            a, b = rows[first], rows[first + distance]
            rows[first] = a.pick(low, b)
            rows[first + distance] = a.pick([lane + bit for lane in low], b)
    return rows


def interleaved(even: Vector, odd: Vector) -> Vector:
    return even.pick([lane // 2 + lane % 2 * len(even) for lane in range(2 * len(even))], odd)
