"""A thread's access to its GPU, or to the simulator: streams, memory, transfers and FFTs."""

import functools
import logging
import operator
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from intershot.kernels import GPU_VARIABLE, BackendError
from intershot.kernels.cuda.machine_code import Signature, machine_code
from intershot.kernels.jit.numba_internals import flatten_array, replace_simulated_shared_memory

MOST_ROW_THREADS = 512
"""The size of the largest block that `for_rows` launches."""

_LOG = logging.getLogger(__name__)

_OTHERWISE = 'or set analysis.backend = "cpu".'
# CuPy's pool, the runtime, the driver and cuFFT each report a lack of memory in their own way.
_NO_MEMORY = re.compile("out.of.memory|ALLOC_FAILED", re.IGNORECASE)
_BLOCK_THREADS, _MOST_BLOCKS = 256, 4096
_WARP, _SAMPLES_PER_THREAD = 32, 8
_THREAD = threading.local()
# Without it, each of a worker's threads would compile the same kernel.
_LOADING = threading.Lock()

Device: TypeAlias = "Gpu | Simulator"


def this_threads_device() -> Device:
    """Give this thread's device. Each has its own streams, so threads do not wait in line."""
    if not hasattr(_THREAD, "device"):
        with _explaining_lack_of_memory():
            _THREAD.device = Simulator() if is_simulated() else Gpu()
    device: Device = _THREAD.device
    return device


def is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def count_devices() -> int:
    """Count the visible GPUs, or raise a BackendError that says why none can be used."""
    try:
        from numba import cuda

        if is_simulated():
            return 1
        import cupy
    except (ImportError, RuntimeError) as error:  # a missing shared library is a RuntimeError
        raise BackendError(
            f"The CUDA back end lacks a package ({str(error).strip().splitlines()[0]}). Install "
            f"Intershot with its extra, `pip install '.[cuda]'`, {_OTHERWISE}"
        ) from error
    try:
        count = int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if "NoDevice" not in str(error):
            raise BackendError(
                f"There is no usable NVIDIA driver ({error}). Run on a GPU node whose driver "
                f"supports CUDA 12, {_OTHERWISE}"
            ) from error
        count = 0
    if count == 0:
        raise BackendError(
            "No GPU is visible. Check CUDA_VISIBLE_DEVICES, book one with cluster.gpus under "
            f"Slurm, {_OTHERWISE}"
        )
    if not cuda.is_available():
        raise BackendError(
            "Numba cannot compile for this GPU. Install Intershot with its extra, "
            f"`pip install '.[cuda]'`, {_OTHERWISE}"
        )
    return count


class Gpu:
    """One thread's streams on a GPU. CuPy supplies the memory and cuFFT, and launches kernels."""

    def __init__(self) -> None:
        import cupy
        import cupyx

        self._index = int(os.environ.get(GPU_VARIABLE, 0)) % count_devices()
        _LOG.debug("Opening streams on GPU %d", self._index)
        cupy.cuda.Device(self._index).use()
        self._cupy, self._empty_pinned = cupy, cupyx.empty_pinned
        # Results leave on a stream of their own, so that the next kernel need not wait for them.
        self._stream, self._downloads = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        # CuPy would reuse the memory of these arrays if they were dropped during their transfer.
        self._in_transit: list[Any] = []

    @contextmanager
    def working(self) -> Iterator[None]:
        """Enclose calls of the other methods. Downloads are complete only once this has ended."""
        try:
            with _explaining_lack_of_memory(), self._stream:
                yield
        finally:
            self._stream.synchronize()
            self._downloads.synchronize()
            self._in_transit.clear()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return self._cupy.empty(shape, dtype)

    def upload(self, values: NDArray[Any]) -> Any:
        dtype = values.dtype.newbyteorder("=")
        pinned, copy = self._empty_pinned(values.shape, dtype), self.empty(values.shape, dtype)
        pinned[...] = values
        copy.set(pinned, self._stream)
        self._in_transit.append(pinned)
        return copy

    def download(self, values: Any) -> NDArray[Any]:
        """Queue a copy to the host. No kernel may change `values` until `working` has ended."""
        pinned: NDArray[Any] = self._empty_pinned(values.shape, values.dtype)
        self._downloads.wait_event(self._stream.record())
        values.get(self._downloads, out=pinned, blocking=False)
        self._in_transit += values, pinned
        return pinned

    def rfft(self, segments: Any) -> Any:
        return self._cupy.fft.rfft(segments)

    def irfft(self, spectra: Any, nfft: int) -> Any:
        return self._cupy.fft.irfft(spectra, nfft, norm="forward")

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        """Queue a kernel. Its arguments are integers and C-contiguous arrays on the device."""
        signature = []
        parameters: list[int] = []
        for argument in arguments:
            if isinstance(argument, self._cupy.ndarray):
                signature.append((argument.dtype.str, argument.ndim))
                parameters += flatten_array(argument, argument.data.ptr)
            else:
                signature.append(("int64", 0))
                parameters.append(operator.index(argument))
        with _LOADING:
            loaded = _load(kernel, tuple(signature), self._index)
        loaded((blocks,), (threads,), tuple(parameters))

    def for_each(self, kernel: Any, count: int, *arguments: Any) -> None:
        """Queue a kernel that strides over `count` items, and so works on any grid."""
        blocks = min(_MOST_BLOCKS, -(-count // _BLOCK_THREADS))
        self.launch(kernel, blocks, _BLOCK_THREADS, *arguments)

    def for_rows(self, kernel: Any, n_rows: int, length: int, *arguments: Any) -> None:
        """Queue a kernel with a block for each row. A block's size is a power of two."""
        threads = 1 << (length // _SAMPLES_PER_THREAD).bit_length()
        self.launch(kernel, n_rows, min(MOST_ROW_THREADS, max(_WARP, threads // 2)), *arguments)


@functools.cache
def _load(kernel: Any, signature: Signature, gpu_index: int) -> Any:
    """Load a kernel onto this thread's GPU, once for all threads."""
    import cupy

    code = machine_code(kernel, signature, int(cupy.cuda.Device(gpu_index).compute_capability))
    module = cupy.cuda.Module()
    module.load(code.cubin)
    return module.get_function(code.entry)


class Simulator:
    """Has the methods of `Gpu` for Numba's simulator, which runs CUDA threads as Python threads."""

    # While a kernel runs, the simulator swaps the `cuda` module that it sees, for all threads.
    _ONE_AT_A_TIME = threading.RLock()

    def __init__(self) -> None:
        replace_simulated_shared_memory()

    @contextmanager
    def working(self) -> Iterator[None]:
        # NumPy's scalars warn of NaN, which a GPU does not.
        quiet = warnings.catch_warnings(action="ignore", category=RuntimeWarning)
        with self._ONE_AT_A_TIME, _explaining_lack_of_memory(), quiet:
            usual = sys.getswitchinterval()
            sys.setswitchinterval(1e-4)  # the simulator waits for its threads in a busy loop
            try:
                yield
            finally:
                sys.setswitchinterval(usual)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """Allocate an array full of garbage, so that a kernel cannot rely on zeros."""
        values = np.empty(shape, dtype)
        values.reshape(-1).view(np.uint8).fill(0xFF)
        return values

    def upload(self, values: NDArray[Any]) -> Any:
        return np.array(values, order="C")

    def download(self, values: Any) -> NDArray[Any]:
        return np.array(values)

    def rfft(self, segments: Any) -> Any:
        return np.fft.rfft(segments)

    def irfft(self, spectra: Any, nfft: int) -> Any:
        return np.fft.irfft(spectra, nfft, norm="forward")

    def launch(self, kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
        kernel[blocks, threads](*arguments)

    def for_each(self, kernel: Any, count: int, *arguments: Any) -> None:
        self.launch(kernel, 2, 3, *arguments)

    def for_rows(self, kernel: Any, n_rows: int, length: int, *arguments: Any) -> None:
        self.launch(kernel, n_rows, 4, *arguments)


@contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    """Turn any report that the GPU is out of memory into a BackendError."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        raise BackendError(
            f"The GPU has too little memory ({error}). Lower source.chunk_size, stft.overlap or "
            f"the worker's threads (cluster.cores), free the GPU, {_OTHERWISE}"
        ) from error
