"""A thread's access to its GPU, or to the simulator: a stream, memory, transfers and FFTs."""

import logging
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
from intershot.kernels.jit.numba_internals import replace_simulated_shared_memory

_LOG = logging.getLogger(__name__)

_OTHERWISE = 'or set analysis.backend = "cpu".'
# CuPy's pool, the runtime, the driver and cuFFT each report a lack of memory in their own way.
_NO_MEMORY = re.compile("out.of.memory|ALLOC_FAILED", re.IGNORECASE)
_BLOCK_THREADS, _MOST_BLOCKS = 256, 4096
_THREAD = threading.local()

Device: TypeAlias = "Gpu | Simulator"


def this_threads_device() -> Device:
    """Give this thread's device. Each has a stream, so transfers overlap other threads' kernels."""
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
    """One stream on a GPU. CuPy supplies the memory and cuFFT, and Numba runs the kernels."""

    def __init__(self) -> None:
        import cupy
        from numba import cuda

        index = int(os.environ.get(GPU_VARIABLE, 0)) % count_devices()
        _LOG.debug("Opening a stream on GPU %d", index)
        cupy.cuda.Device(index).use()
        cuda.select_device(index)
        warnings.filterwarnings("ignore", r"Grid size \d+ will likely")  # some steps are small
        self._cupy, self._cuda = cupy, cuda
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._numba_stream = cuda.external_stream(self._stream.ptr)
        self._uploading: list[NDArray[Any]] = []

    @contextmanager
    def working(self) -> Iterator[None]:
        """Enclose calls of the other methods. Downloads are complete only once this has ended."""
        try:
            with _explaining_lack_of_memory(), self._stream:
                yield
        finally:
            self._stream.synchronize()
            self._uploading.clear()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return self._cupy.empty(shape, dtype)

    def upload(self, values: NDArray[Any]) -> Any:
        pinned, copy = self._pinned_like(values), self.empty(values.shape, values.dtype)
        pinned[...] = values
        copy.set(pinned, self._stream)
        self._uploading.append(pinned)  # it must outlive the transfer
        return copy

    def download(self, values: Any) -> NDArray[Any]:
        pinned = self._pinned_like(values)
        values.get(self._stream, out=pinned, blocking=False)
        return pinned

    def rfft(self, segments: Any) -> Any:
        return self._cupy.fft.rfft(segments)

    def irfft(self, spectra: Any, nfft: int) -> Any:
        return self._cupy.fft.irfft(spectra, nfft, norm="forward")

    def launch(self, kernel: Any, blocks: Any, threads: int, *arguments: Any) -> None:
        """Queue a kernel on the stream."""
        kernel[blocks, threads, self._numba_stream](*map(self._for_numba, arguments))

    def for_each(self, kernel: Any, count: int, *arguments: Any) -> None:
        """Queue a kernel that strides over `count` items, and so works on any grid."""
        blocks = min(_MOST_BLOCKS, -(-count // _BLOCK_THREADS))
        self.launch(kernel, blocks, _BLOCK_THREADS, *arguments)

    def _for_numba(self, argument: Any) -> Any:
        """Wrap a CuPy array, for which Numba would otherwise wait for the stream."""
        if isinstance(argument, self._cupy.ndarray):
            return self._cuda.as_cuda_array(argument, sync=False)
        return argument

    def _pinned_like(self, values: Any) -> NDArray[Any]:
        import cupyx

        pinned: NDArray[Any] = cupyx.empty_pinned(values.shape, values.dtype)
        return pinned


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

    def launch(self, kernel: Any, blocks: Any, threads: int, *arguments: Any) -> None:
        kernel[blocks, threads](*arguments)

    def for_each(self, kernel: Any, count: int, *arguments: Any) -> None:
        self.launch(kernel, 2, 3, *arguments)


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
