"""Explicit vectors for Numba: complex numbers over adjacent frequencies, held in registers.

LLVM does not find a register-tiled matrix product in plain loops (they are 3 to 4 times
slower), so these intrinsics spell it out. A `Tiling` is part of a kernel's type signature,
which gives each vector width its own machine code from one source.
"""

import functools
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox


@dataclass(frozen=True)
class Tiling:
    """`n_refs` x `n_cmps` channel pairs at `n_lanes` frequencies are summed at once."""

    n_lanes: int
    n_refs: int
    n_cmps: int


AVX512 = Tiling(n_lanes=16, n_refs=2, n_cmps=4)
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


class _TilingType(types.Dummy):
    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        super().__init__(repr(tiling))


class _ComplexVectors(types.Type):
    """`count` complex vectors, as the real and then the imaginary part of each."""

    def __init__(self, count: int, n_lanes: int) -> None:
        self.count, self.n_lanes = count, n_lanes
        super().__init__(f"ComplexVectors({count}, {n_lanes})")


register_model(_TilingType)(models.OpaqueModel)


@typeof_impl.register(Tiling)
def _typeof_tiling(tiling: Tiling, _context: Any) -> _TilingType:
    return _TilingType(tiling)


@unbox(_TilingType)
def _unbox_tiling(_type: Any, _value: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.context.get_dummy_value())


@register_model(_ComplexVectors)
class _ComplexVectorsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _ComplexVectors) -> None:
        super().__init__(manager, kind, ir.ArrayType(_vector(kind.n_lanes), 2 * kind.count))


def _vector(n_lanes: int) -> Any:
    return ir.VectorType(ir.FloatType(), n_lanes)


def _vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, indices: list[Any], n_lanes: int
) -> Any:
    """Point at `n_lanes` elements of the last axis. Honours NUMBA_BOUNDSCHECK at both ends."""
    if array_type.dtype != types.float32 or array_type.layout != "C":
        raise TypeError(f"vectors need a C-contiguous float32 array, not {array_type}")
    view = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        last = [*indices[:-1], builder.add(indices[-1], cgutils.intp_t(n_lanes - 1))]
        cgutils.get_item_pointer(context, builder, array_type, view, last, boundscheck=True)
    pointer = cgutils.get_item_pointer(
        context, builder, array_type, view, indices, boundscheck=context.enable_boundscheck
    )
    return builder.bitcast(pointer, _vector(n_lanes).as_pointer())


def _loader(side: str) -> Any:
    def load(_typing: Any, tiling: Any, spectra: Any, group: Any, first: Any, segment: Any) -> Any:
        count, n_lanes = getattr(tiling.tiling, side), tiling.tiling.n_lanes

        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            _, array, group_index, first_channel, segment_index = args
            parts = []
            for offset in range(count):
                channel = builder.add(first_channel, cgutils.intp_t(offset))
                for part in map(cgutils.intp_t, (0, 1)):
                    at = [group_index, channel, segment_index, part, cgutils.intp_t(0)]
                    pointer = _vector_pointer(context, builder, spectra, array, at, n_lanes)
                    parts.append(builder.load(pointer, align=4))
            return cgutils.pack_array(builder, parts)

        result = _ComplexVectors(count, n_lanes)
        return result(tiling, spectra, types.intp, types.intp, types.intp), emit

    return intrinsic(load)


# (tiling, spectra, frequency group, first channel, segment) -> one vector for each channel
load_refs = _loader("n_refs")
load_cmps = _loader("n_cmps")


@intrinsic
def zero_tile(_typing: Any, tiling: Any) -> Any:
    """One zero vector for each pair of the tile, ref-major."""
    shape = tiling.tiling
    tile = _ComplexVectors(shape.n_refs * shape.n_cmps, shape.n_lanes)

    def emit(context: Any, _builder: Any, _signature: Any, _args: Any) -> Any:
        return context.get_constant_null(tile)

    return tile(tiling), emit


@intrinsic
def add_products(_typing: Any, tile: Any, refs: Any, cmps: Any) -> Any:
    """tile[i, j] + refs[i] conj(cmps[j]), in four fused multiply-adds a pair."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = _vector(tile.n_lanes)
        fmuladd = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * 3),
            f"llvm.fmuladd.v{tile.n_lanes}f32",
        )
        sums, x, y = (cgutils.unpack_tuple(builder, value) for value in args)
        for pair in range(tile.count):
            i, j = divmod(pair, cmps.count)
            (x_re, x_im), (y_re, y_im) = x[2 * i : 2 * i + 2], y[2 * j : 2 * j + 2]
            real = builder.call(fmuladd, [x_re, y_re, sums[2 * pair]])
            imag = builder.call(fmuladd, [x_im, y_re, sums[2 * pair + 1]])
            sums[2 * pair] = builder.call(fmuladd, [x_im, y_im, real])
            sums[2 * pair + 1] = builder.call(fmuladd, [builder.fneg(x_re), y_im, imag])
        return cgutils.pack_array(builder, sums)

    return tile(tile, refs, cmps), emit


@intrinsic
def store_tile(_typing: Any, tile: Any, out: Any, rows: Any, index: Any, at: Any, add: Any) -> Any:
    """Put pair k of the tile in out[rows[index, k], re/im, at:at + lanes], or add it there."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, out_array, rows_array, tile_index, first_frequency, should_add = args
        table = context.make_array(rows)(context, builder, rows_array)
        pointers = []
        for pair in range(tile.count):
            entry = [tile_index, cgutils.intp_t(pair)]
            row = builder.load(
                cgutils.get_item_pointer(
                    context, builder, rows, table, entry, boundscheck=context.enable_boundscheck
                )
            )
            for part in map(cgutils.intp_t, (0, 1)):
                where = [row, part, first_frequency]
                pointers.append(
                    _vector_pointer(context, builder, out, out_array, where, tile.n_lanes)
                )
        targets = list(zip(cgutils.unpack_tuple(builder, sums), pointers, strict=True))
        with builder.if_else(should_add) as (adding, replacing):
            with adding:
                for value, pointer in targets:
                    total = builder.fadd(value, builder.load(pointer, align=4))
                    builder.store(total, pointer, align=4)
            with replacing:
                for value, pointer in targets:
                    builder.store(value, pointer, align=4)
        return context.get_dummy_value()

    return types.void(tile, out, rows, types.intp, types.intp, types.boolean), emit
