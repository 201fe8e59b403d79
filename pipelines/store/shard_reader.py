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


def read_rows(array: Path, layout: Layout, chunk: int, rows: Indices) -> NDArray[Any]:
    """`array[chunk, rows]`. A file that is absent or damaged is an OSError or a ValueError."""
    shard_rows, *row_shape = layout.block_shape[1:]
    n_inner = shard_rows // layout.inner_rows
    values = np.empty((len(rows), *row_shape), layout.dtype)
    inners, offsets = np.divmod(rows, layout.inner_rows)
    for shard in np.unique(inners // n_inner).tolist():
        with (array / layout.key(chunk, shard)).open("rb", buffering=0) as file:
            descriptor, index_bytes = file.fileno(), 16 * n_inner + _CHECKSUM_BYTES
            index_start = os.fstat(descriptor).st_size - index_bytes
            index = _read_checked(descriptor, index_start, index_bytes).view("<u8").reshape(-1, 2)
            for inner in np.unique(inners[inners // n_inner == shard]).tolist():
                wanted, (start, n_bytes) = inners == inner, index[inner % n_inner].tolist()
                if start == _ABSENT:
                    values[wanted] = layout.fill_value
                    continue
                block = _read_checked(descriptor, start, n_bytes).view(layout.dtype)
                values[wanted] = block.reshape(layout.inner_rows, *row_shape)[offsets[wanted]]
    return values


def _read_checked(descriptor: int, start: int, n_bytes: int) -> NDArray[np.uint8]:
    data = os.pread(descriptor, n_bytes, start) if start >= 0 else b""
    if len(data) < n_bytes:
        raise ValueError("a file is cut short")
    content = np.frombuffer(data, np.uint8, n_bytes - _CHECKSUM_BYTES)
    if checksum(content) != int.from_bytes(data[-_CHECKSUM_BYTES:], "little"):
        raise ValueError("a checksum does not match")
    return content
