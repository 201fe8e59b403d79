"""Read some rows of one time chunk from its shards, in a tenth of zarr-python's time."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.arrays import Indices
from intershot.pipelines.store.block_writer import checksum
from intershot.pipelines.store.layout import Layout

_CHECKSUM_BYTES = 4
_ABSENT = np.iinfo(np.uint64).max


class ShardReader:
    """Works out once where the rows lie, since the same are wanted of many chunks."""

    def __init__(self, array: Path, layout: Layout, rows: Indices) -> None:
        self._array, self._layout, self._n_rows = array, layout, len(rows)
        self._n_inner = layout.block_shape[1] // layout.inner_rows
        inners, offsets = np.divmod(rows, layout.inner_rows)
        self._shards: dict[int, list[tuple[int, Indices, Indices]]] = {}
        for inner in np.unique(inners).tolist():
            shard, place = divmod(inner, self._n_inner)
            wanted = np.flatnonzero(inners == inner)
            self._shards.setdefault(shard, []).append((place, wanted, offsets[wanted]))

    def read(self, chunk: int) -> NDArray[Any]:
        """`array[chunk, rows]`. A file that is absent or damaged is an OSError or a ValueError."""
        layout, row_shape = self._layout, self._layout.block_shape[2:]
        values = np.empty((self._n_rows, *row_shape), layout.dtype)
        for shard, inners in self._shards.items():
            descriptor = os.open(f"{self._array}/{layout.key(chunk, shard)}", os.O_RDONLY)
            try:
                index = self._read_index(descriptor)
                for place, wanted, offsets in inners:
                    start, n_bytes = index[place].tolist()
                    if start == _ABSENT:
                        values[wanted] = layout.fill_value
                        continue
                    block = _read_checked(descriptor, start, n_bytes).view(layout.dtype)
                    values[wanted] = block.reshape(layout.inner_rows, *row_shape)[offsets]
            finally:
                os.close(descriptor)
        return values

    def _read_index(self, descriptor: int) -> NDArray[np.uint64]:
        n_bytes = 16 * self._n_inner + _CHECKSUM_BYTES
        start = os.fstat(descriptor).st_size - n_bytes
        return _read_checked(descriptor, start, n_bytes).view("<u8").reshape(-1, 2)


def _read_checked(descriptor: int, start: int, n_bytes: int) -> NDArray[np.uint8]:
    data = os.pread(descriptor, n_bytes, start) if start >= 0 else b""
    if len(data) < n_bytes:
        raise ValueError("a file is cut short")
    content = np.frombuffer(data, np.uint8, n_bytes - _CHECKSUM_BYTES)
    if checksum(content) != int.from_bytes(data[-_CHECKSUM_BYTES:], "little"):
        raise ValueError("a checksum does not match")
    return content
