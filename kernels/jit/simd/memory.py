"""The arrays of a kernel that is being compiled. They honour NUMBA_BOUNDSCHECK."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from intershot.kernels.jit.simd.values import BUILDER, Index, Vector, call, suffix


class Array:
    def __init__(self, context: Any, kind: Any, value: Any, n_lanes: int) -> None:
        if kind.layout != "C":
            raise TypeError(f"vectors need a C-contiguous array, not {kind}")
        self._context, self._kind, self._n_lanes = context, kind, n_lanes
        self._view = context.make_array(kind)(context, BUILDER.get(), value)
        self.shape = [Index(it) for it in cgutils.unpack_tuple(BUILDER.get(), self._view.shape)]

    def assume_ending(self, *lengths: int) -> None:
        """The last axes have these lengths. Known strides leave registers free."""
        for axis, length in enumerate(lengths, self._kind.ndim - len(lengths)):
            if self._context.enable_boundscheck:
                with BUILDER.get().if_then(BUILDER.get().not_(self.shape[axis].equals(length))):
                    self._context.call_conv.return_user_exc(BUILDER.get(), IndexError)
            self.shape[axis] = Index.of(length)

    def index(self, *at: Index | int) -> Index:
        """One element of an array of integers."""
        value = BUILDER.get().load(self._pointer(at))
        return Index(BUILDER.get().sext(value, cgutils.intp_t))

    def spread(self, *at: Index | int) -> Vector:
        """One element, in every lane."""
        return self.load(*at, n_lanes=1).pick([0] * self._n_lanes)

    def load(self, *at: Index | int, n_lanes: int | None = None) -> Vector:
        """The elements from `at` on along the last axis. Lanes that a mask leaves out are 0."""
        element = self._context.get_data_type(self._kind.dtype)
        kind = ir.VectorType(element, n_lanes or Index.of(at[-1]).n_lanes or self._n_lanes)
        pointer, mask = self._vector_pointer(at, kind), Index.of(at[-1]).mask
        if mask is None:
            return Vector(BUILDER.get().load(pointer, align=1))
        name = f"llvm.masked.load.{suffix(kind)}.p0"
        return Vector(call(name, kind, pointer, cgutils.int32_t(1), mask, kind(None)))

    def store(self, vector: Vector, *at: Index | int) -> None:
        kind = vector.value.type
        if kind.element != self._context.get_data_type(self._kind.dtype):
            raise TypeError(f"{kind} does not go into {self._kind}")
        pointer, mask = self._vector_pointer(at, kind), Index.of(at[-1]).mask
        if mask is None:
            BUILDER.get().store(vector.value, pointer, align=1)
        else:
            name = f"llvm.masked.store.{suffix(kind)}.p0"
            call(name, ir.VoidType(), vector.value, pointer, cgutils.int32_t(1), mask)

    def prefetch(self, *at: Index | int) -> None:
        """Have this element's cache line fetched meanwhile. It may lie outside the array."""
        pointer = BUILDER.get().bitcast(self._pointer(at, is_checked=False), cgutils.voidptr_t)
        call("llvm.prefetch.p0", ir.VoidType(), pointer, *map(cgutils.int32_t, (0, 2, 1)))

    def _vector_pointer(self, at: tuple[Index | int, ...], kind: Any) -> Any:
        builder, first = BUILDER.get(), Index.of(at[-1])
        if self._context.enable_boundscheck:
            count = Index.of(kind.count)
            if first.mask is not None:
                bits = builder.ctpop(builder.bitcast(first.mask, ir.IntType(kind.count)))
                count = Index(builder.zext(bits, cgutils.intp_t))
            self._pointer((*at[:-1], first + count - 1))
        return builder.bitcast(self._pointer(at), kind.as_pointer())

    def _pointer(self, at: tuple[Index | int, ...], *, is_checked: bool = True) -> Any:
        if len(at) != self._kind.ndim:
            raise TypeError(f"{len(at)} indices for {self._kind}")
        indices = [Index.of(it).value for it in at]
        is_checked &= self._context.enable_boundscheck
        shape = [length.value for length in self.shape]
        return cgutils.get_item_pointer2(
            self._context, BUILDER.get(), self._view.data, shape, None, "C", indices,
            boundscheck=is_checked,
        )  # fmt: skip
