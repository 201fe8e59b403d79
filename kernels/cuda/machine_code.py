"""Compile a Numba kernel to a GPU's machine code, and keep that on disk.

Numba only compiles the kernels, and CuPy launches them. Numba's own launch spends longer on
inspecting a kernel's arrays than the GPU spends on running it.
"""

import importlib.metadata
import inspect
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from intershot.kernels.jit.cache import KernelFiles
from intershot.kernels.jit.numba_internals import cache_folder

Signature: TypeAlias = tuple[tuple[str, int], ...]
"""Each argument's data type and number of dimensions. An integer is ("int64", 0)."""


class MachineCode(NamedTuple):
    cubin: bytes
    entry: str
    """The kernel's name in the cubin."""


def machine_code(kernel: Any, signature: Signature, capability: int) -> MachineCode:
    """Load or compile a `cuda.jit` kernel for a GPU whose compute capability is, say, 90."""
    function = kernel.py_func
    folder = cache_folder(function)
    if folder is None:
        return _compile(kernel, signature, capability)
    files = KernelFiles(folder, f"cuda-{function.__name__}", Path(inspect.getfile(function)))
    versions = [importlib.metadata.version(name) for name in ("numba-cuda", "cuda-bindings")]
    key = signature, capability, versions
    code: MachineCode | None = files.load(key)
    if code is None:
        code = _compile(kernel, signature, capability)
        files.save(key, code)
    return code


def to_ptx(kernel: Any, signature: Signature, capability: int) -> str:
    """Compile a kernel to NVIDIA's assembly language."""
    import numba
    from numba import cuda

    types = []
    for dtype, n_dimensions in signature:
        scalar = numba.from_dtype(np.dtype(dtype))
        types.append(numba.types.Array(scalar, n_dimensions, "C") if n_dimensions else scalar)
    return str(cuda.compile_ptx(kernel.py_func, tuple(types), cc=divmod(capability, 10))[0])


def _compile(kernel: Any, signature: Signature, capability: int) -> MachineCode:
    from cuda.core import Linker, LinkerOptions, ObjectCode

    ptx = to_ptx(kernel, signature, capability)
    # The driver could assemble the PTX too, but refuses that of a toolkit newer than itself.
    options = LinkerOptions(arch=f"sm_{capability}")
    linked = Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin")
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    return MachineCode(bytes(linked.code), entry)
