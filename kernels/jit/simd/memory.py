"""Vector loads and stores for a kernel that is being traced. They honour NUMBA_BOUNDSCHECK."""

from typing import Any

import numpy as np
from llvmlite import ir

from intershot.kernels.jit.numba_internals import TargetContext, int32_t, intp_t, voidptr_t
from intershot.kernels.jit.simd.values import BUILDER, Index, Vector, call, suffix
from intershot.kernels.spec.arrays import CACHE_LINE_BYTES


class Array:
    """A C-contiguous array argument of a kernel. Vectors lie along its last axis."""

    def __init__(self, context: TargetContext, kind: Any, value: Any, n_lanes: int) -> None:
        if kind.layout != "C":
            raise TypeError(f"vectors need a C-contiguous array, not {kind}")
        self._context, self._kind = context, kind
        self.n_lanes = n_lanes // 2 if kind.dtype.bitwidth == 64 else n_lanes
        """The usual width of its vectors. A register holds half as many float64 as float32."""
        self._structure, lengths = context.open_array(kind, value)
        self.shape = [Index(length) for length in lengths]

    def assume_ending(self, *lengths: int) -> None:
        """Tell the compiler the lengths of the last axes. Known strides leave registers free."""
        for axis, length in enumerate(lengths, self._kind.ndim - len(lengths)):
            if self._context.checks_bounds:
                with BUILDER.get().if_then(BUILDER.get().not_(self.shape[axis].equals(length))):
                    self._context.raise_index_error()
            self.shape[axis] = Index.of(length)

    def index(self, *at: Index | int) -> Index:
        """Load one element of an array of integers."""
        value = BUILDER.get().load(self._pointer(at))
        return Index(BUILDER.get().sext(value, intp_t))

    def spread(self, *at: Index | int, n_lanes: int | None = None) -> Vector:
        """Load one element into every lane."""
        return self.load(*at, n_lanes=1).pick([0] * (n_lanes or self.n_lanes))

    def load(self, *at: Index | int, n_lanes: int | None = None) -> Vector:
        """Load the vector that starts at `at`. Lanes that a mask leaves out are 0."""
        element = self._context.element_type(self._kind)
        kind = ir.VectorType(element, n_lanes or Index.of(at[-1]).n_lanes or self.n_lanes)
        pointer, mask = self._vector_pointer(at, kind), Index.of(at[-1]).mask
        if mask is None:
            return Vector(BUILDER.get().load(pointer, align=1))
        name = f"llvm.masked.load.{suffix(kind)}.p0"
        return Vector(call(name, kind, pointer, int32_t(1), mask, kind(None)))

    def load_as(self, dtype: np.dtype[Any], *at: Index | int, n_lanes: int) -> Vector:
        """Load from an array of bytes as if it had this type, which must be native."""
        *outer, last = map(Index.of, at)
        if last.mask is not None:
            raise TypeError("bytes cannot be loaded with a mask")
        raw = self.load(*outer, last * dtype.itemsize, n_lanes=n_lanes * dtype.itemsize)
        return raw.viewed_as(dtype)

    def store(self, vector: Vector, *at: Index | int) -> None:
        """Store a vector from `at` on, except for the lanes that a mask leaves out."""
        kind = vector.value.type
        if kind.element != self._context.element_type(self._kind):
            raise TypeError(f"{kind} does not go into {self._kind}")
        pointer, mask = self._vector_pointer(at, kind), Index.of(at[-1]).mask
        if mask is None:
            BUILDER.get().store(vector.value, pointer, align=1)
        else:
            name = f"llvm.masked.store.{suffix(kind)}.p0"
            call(name, ir.VoidType(), vector.value, pointer, int32_t(1), mask)

    def prefetch(self, *at: Index | int) -> None:
        """Start to fetch this element's cache line. The element may lie outside the array."""
        pointer = BUILDER.get().bitcast(self._pointer(at, is_checked=False), voidptr_t)
        for_reading, locality, is_data = map(int32_t, (0, 2, 1))
        call("llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, locality, is_data)

    def prefetch_vector(self, *at: Index | int) -> None:
        """Start to fetch as many cache lines as the vector at `at` fills."""
        *outer, last = map(Index.of, at)
        n_per_line = 8 * CACHE_LINE_BYTES // self._kind.dtype.bitwidth
        for offset in range(0, last.n_lanes or self.n_lanes, n_per_line):
            self.prefetch(*outer, last + offset)

    def _vector_pointer(self, at: tuple[Index | int, ...], kind: Any) -> Any:
        builder, first = BUILDER.get(), Index.of(at[-1])
        if self._context.checks_bounds:  # of the last lane too
            count = Index.of(kind.count)
            if first.mask is not None:
                bits = builder.ctpop(builder.bitcast(first.mask, ir.IntType(kind.count)))
                count = Index(builder.zext(bits, intp_t))
            self._pointer((*at[:-1], first + count - 1))
        return builder.bitcast(self._pointer(at), kind.as_pointer())

    def _pointer(self, at: tuple[Index | int, ...], *, is_checked: bool = True) -> Any:
        if len(at) != self._kind.ndim:
            raise TypeError(f"{len(at)} indices for {self._kind}")
        indices = [Index.of(index).value for index in at]
        is_checked &= self._context.checks_bounds
        shape = [length.value for length in self.shape]
        return self._context.item_pointer(self._structure, shape, indices, is_checked=is_checked)
