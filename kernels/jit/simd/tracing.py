"""Hand a function of `Index` and `Array` arguments to Numba, to compile and to cache."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from intershot.kernels.jit import kernel
from intershot.kernels.jit.simd.memory import Array
from intershot.kernels.jit.simd.values import BUILDER, Index
from intershot.kernels.jit.tiling import Tiling

_FUNCTIONS: dict[str, Callable[..., None]] = {}


def vector_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """It is called with a `Tiling`, and then with integers and C-contiguous NumPy arrays."""
    name = f"{function.__module__}.{function.__qualname__}"
    _FUNCTIONS[name] = function

    @functools.wraps(function)
    def run(tiling: Tiling, *arguments: Any) -> None:
        _run(_program(name, tiling), arguments)

    return run


class _Program(types.Dummy):
    """A function and a tiling. As a type, it gives each its own machine code."""

    def __init__(self, function: str, tiling: Tiling) -> None:
        self.function, self.tiling = function, tiling
        super().__init__(f"{function}[{tiling}]")


class _Argument:
    def __init__(self, program: _Program) -> None:
        self._numba_type_ = program


@functools.cache
def _program(function: str, tiling: Tiling) -> _Argument:
    return _Argument(_Program(function, tiling))


register_model(_Program)(models.OpaqueModel)


@unbox(_Program)
def _unbox_program(_type: Any, _value: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.context.get_dummy_value())


@intrinsic
def _trace(_typing: Any, program: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        token = BUILDER.set(builder)
        try:
            traced = [
                Array(context, kind, value, program.tiling.n_lanes)
                if isinstance(kind, types.Array)
                else Index(context.cast(builder, value, kind, types.intp))
                for kind, value in zip(
                    arguments, cgutils.unpack_tuple(builder, values[1]), strict=True
                )
            ]
            _FUNCTIONS[program.function](program.tiling, *traced)
        finally:
            BUILDER.reset(token)
        return context.get_dummy_value()

    return types.void(program, arguments), emit


@kernel
def _run(program: Any, arguments: Any) -> None:
    _trace(program, arguments)
