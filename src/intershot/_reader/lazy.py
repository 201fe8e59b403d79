"""xarray variables that read only what is asked for."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from intershot._reader.shot import batches
from intershot.kernels.spec.arrays import Indices

Read: TypeAlias = Callable[[Indices, Indices], NDArray[Any]]
"""Gives the values for some places on the first axis and some on the second."""


def lazy_variable(
    sizes: dict[str, int], dtype: DTypeLike, read: Read, attributes: dict[str, Any]
) -> xr.Variable:
    array: Any = indexing.LazilyIndexedArray(_Array(tuple(sizes.values()), dtype, read))
    cached = indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array))
    return xr.Variable(tuple(sizes), cached, attributes)


class _Array(BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, read: Read) -> None:
        self.shape, self.dtype, self._read = shape, np.dtype(dtype), read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if not isinstance(key, indexing.VectorizedIndexer):
            return self._select(key.tuple)
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Array":
        return self  # it cannot be written to

    def _select(self, key: tuple[Any, ...]) -> NDArray[Any]:
        places = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        times, rows, *rest = map(np.atleast_1d, places)
        values = np.empty((len(times), len(rows), *map(len, rest)), self.dtype)
        # In batches, or one frequency of every pair would need all of them in memory.
        for batch in batches(len(times) * bool(values.size), len(rows) * math.prod(self.shape[2:])):
            found = self._read(times[batch], rows)
            values[batch] = found[..., rest[0]] if rest else found
        return values.reshape([len(place) for place in places if np.ndim(place)])
