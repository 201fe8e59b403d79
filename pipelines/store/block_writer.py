"""Write one file of a Zarr array, a shard or a plain chunk, straight from memory.

zarr-python never calls fsync, and TensorStore takes more CPU time. Our arrays are
uncompressed, so a shard is only its rows, their checksums and an index. All array metadata is
left to zarr-python.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.errors import RunStoppedError
from intershot.pipelines.store.durable import is_in_memory, write_durably
from intershot.pipelines.store.layout import read_layout

# Below this, bypassing the page cache costs more than it saves.
_SMALL_BYTES = 2**17


def checksum(values: NDArray[Any]) -> int:
    """CRC-32C of the values in C order, little-endian."""
    return int(google_crc32c.value(_as_bytes(values)))


class BlockWriter:
    def __init__(
        self, array: Path, staging: Path, *, cached: bool = True, is_open_ended: bool = False
    ) -> None:
        """With `is_open_ended`, the caller lengthens the first axis after writing beyond it."""
        self._layout = layout = read_layout(array)
        self._array, self._staging, self._cached = array, staging, cached or is_in_memory(array)
        length, *others = layout.shape
        self._shape = (math.inf if is_open_ended else length, *others)
        self.block_shape = layout.block_shape
        if not layout.is_ours:
            raise RunStoppedError(
                f"{array} was rewritten in a layout that Intershot cannot add to."
            )

    def write(self, position: tuple[int, ...], values: NDArray[Any]) -> None:
        """Write the block at `position` on the leading axes, padded with the fill value."""
        position += (0,) * (len(self._shape) - len(position))
        for place, step, count, size in zip(
            position, self.block_shape, values.shape, self._shape, strict=True
        ):
            if not (0 < count <= step and 0 <= place * step <= size - count):
                raise IndexError(
                    f"block {position} of shape {values.shape} is outside {self._array}"
                )
        values = values.astype(self._layout.dtype, casting="equiv", copy=False)
        is_sharded, key = self._layout.inner_rows > 0, self._layout.key(*position)
        pieces = self._shard(values) if is_sharded else self._chunk(values, self.block_shape)
        cached = self._cached or values.nbytes < _SMALL_BYTES
        write_durably(self._array / key, pieces, self._staging, cached=cached)

    def _chunk(self, values: NDArray[Any], shape: tuple[int, ...]) -> Iterator[Any]:
        if values.shape != shape:
            padding = [(0, size - count) for size, count in zip(shape, values.shape, strict=True)]
            values = np.pad(values, padding, constant_values=self._layout.fill_value)
        return _with_checksum(values)

    def _shard(self, values: NDArray[Any]) -> Iterator[Any]:
        rows = self._layout.inner_rows
        inner_shape = (1, rows, *self.block_shape[2:])
        n_bytes = math.prod(inner_shape) * values.itemsize + 4
        index = np.full((self.block_shape[1] // rows, 2), np.iinfo(np.uint64).max, np.uint64)
        for inner, start in enumerate(range(0, values.shape[1], rows)):
            index[inner] = inner * n_bytes, n_bytes
            yield from self._chunk(values[:, start : start + rows], inner_shape)
        yield from _with_checksum(index)


def _as_bytes(values: NDArray[Any]) -> Any:
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


def _with_checksum(values: NDArray[Any]) -> Iterator[Any]:
    encoded = _as_bytes(values)
    yield encoded.data
    yield checksum(encoded).to_bytes(4, "little")
