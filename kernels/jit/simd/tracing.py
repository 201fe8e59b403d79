"""The bridge from a function of `Index` and `Array` arguments to Numba's compiler and cache.

Every vector kernel runs through the one Numba function `_run`. The type of its first argument
names the function to trace, so Numba compiles and caches each under a signature of its own.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from intershot.kernels.jit import kernel
from intershot.kernels.jit.numba_internals import TargetContext, Typed, unpack_tuple
from intershot.kernels.jit.simd.memory import Array
from intershot.kernels.jit.simd.values import BUILDER, Index
from intershot.kernels.spec.pair_plan import Tiling

_FUNCTIONS: dict[str, Callable[..., None]] = {}


def vector_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Make a kernel that takes a `Tiling`, and then integers and C-contiguous NumPy arrays.

    `function` receives those as `Index` and `Array`, once, when it is traced.
    """
    name = f"{function.__module__}.{function.__qualname__}"
    if "<" in name:  # lambdas and closures share their names, and so would share machine code
        raise TypeError(f"{name} must be a module's top-level function, to be compiled")
    _FUNCTIONS[name] = function

    @functools.wraps(function)
    def run(tiling: Tiling, *arguments: Any) -> None:
        _run(_program(name, tiling), arguments)

    return run


class _Program(types.Dummy):
    """A Numba type that stands for one function at one tiling."""

    def __init__(self, function: str, tiling: Tiling) -> None:
        self.function, self.tiling = function, tiling
        super().__init__(f"{function}[{tiling}]")


@functools.cache
def _program(function: str, tiling: Tiling) -> Typed:
    return Typed(_Program(function, tiling))


register_model(_Program)(models.OpaqueModel)


@unbox(_Program)
def _unbox_program(_type: Any, _value: Any, unboxer: Any) -> Any:
    return NativeValue(TargetContext(unboxer.context, unboxer.builder).nothing())


@intrinsic
def _trace(_typing: Any, program: Any, arguments: Any) -> Any:
    """Run the program's Python function, which emits its code in the place of this call."""

    def emit(numba_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        context = TargetContext(numba_context, builder)
        token = BUILDER.set(builder)
        try:
            traced: list[Array | Index] = []
            for kind, value in zip(arguments, unpack_tuple(builder, values[1]), strict=True):
                if isinstance(kind, types.Array):
                    traced.append(Array(context, kind, value, program.tiling.n_lanes))
                else:
                    traced.append(Index(context.cast(value, kind, types.intp)))
            _FUNCTIONS[program.function](program.tiling, *traced)
        finally:
            BUILDER.reset(token)
        return context.nothing()

    return types.void(program, arguments), emit


@kernel
def _run(program: Any, arguments: Any) -> None:
    _trace(program, arguments)
