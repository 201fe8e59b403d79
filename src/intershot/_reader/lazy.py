"""Makes xarray variables that read only the values that are asked for.

This is the only module that uses xarray's internals. xarray's guide for backend authors points to
`xarray.core.indexing`, but that is not part of its public API. The public alternative is Dask,
whose graph for a whole shot takes longer to build than a pair takes to read.
tests/unit/test_xarray_internals.py fails if the internals change.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from intershot._reader.parallel import on_cores
from intershot.kernels.spec.arrays import Indices, batches

Read: TypeAlias = Callable[[Indices, Indices], NDArray[Any]]
"""Returns the values at some indices of the first two axes, with the whole of any third axis."""

# Reading a value takes about this much memory, with the copies on its way.
_BYTES_PER_VALUE = 24


def lazy_variable(
    sizes: dict[str, int], dtype: DTypeLike, read: Read, attributes: dict[str, Any]
) -> xr.Variable:
    """Return a variable of two or three dimensions that calls `read` when its values are used."""
    array: Any = indexing.LazilyIndexedArray(_LazyArray(tuple(sizes.values()), dtype, read))
    # As in xarray.open_dataset: what has been loaded is kept, and an assignment changes a copy.
    cached = indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array))
    return xr.Variable(tuple(sizes), cached, attributes)


class _LazyArray(BackendArray):
    """Answers xarray's indexers with calls to a `Read` function."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, read: Read) -> None:
        self.shape, self.dtype, self._read = shape, np.dtype(dtype), read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if not isinstance(key, indexing.VectorizedIndexer):
            return self._select(key.tuple)
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_LazyArray":
        return self  # it is read-only, so copies can share it

    def _select(self, key: tuple[Any, ...]) -> NDArray[Any]:
        """Index each axis on its own, by an integer, a slice or an array."""
        indices = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        times, rows, *rest = map(np.atleast_1d, indices)
        values = np.empty((len(times), len(rows), *map(len, rest)), self.dtype)
        if values.size:
            # NumPy copies a slice of the last axis many times faster than a list of its indices.
            columns = [key[2] if isinstance(key[2], slice) else rest[0]] if rest else []

            def fill(batch: slice) -> None:
                values[batch] = self._read(times[batch], rows)[..., *columns]

            # The third axis is always read whole, so only batches keep the memory bounded.
            time_size = len(rows) * math.prod(self.shape[2:])
            parts = list(batches(len(times), time_size))
            list(on_cores(fill, parts, _BYTES_PER_VALUE * time_size * len(times[parts[0]])))
        # An axis that was indexed by an integer is dropped.
        return values.reshape([len(index) for index in indices if np.ndim(index)])
