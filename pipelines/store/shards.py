"""The files of a Zarr array, written and read directly and with their checksums.

zarr-python never calls fsync, and TensorStore takes more CPU time. Our arrays are uncompressed, so
a shard is only its rows, their checksums and an index. All array metadata is left to zarr-python.
"""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.errors import RunStoppedError
from intershot.pipelines.system.durable import is_in_memory, write_durably

_KEY_ENCODING = {"name": "default", "configuration": {"separator": "."}}
_CODECS = ["bytes", "crc32c"]
# Below this, bypassing the page cache costs more than it saves.
_SMALL_BYTES = 2**17
_CHECKSUM_BYTES = 4
_ABSENT = np.iinfo(np.uint64).max


@dataclass(frozen=True)
class ArrayLayout:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill_value: Any
    block_shape: tuple[int, ...]
    """What one file holds."""
    inner_rows: int
    """Of the second axis, in one inner chunk of a shard. 0 without shards."""
    is_ours: bool

    def key(self, *position: int) -> str:
        """The file of the block at `position` on the leading axes."""
        return ".".join(map(str, ("c", *position, *[0] * (len(self.shape) - len(position)))))


def read_layout(array: Path) -> ArrayLayout:
    metadata = json.loads((array / "zarr.json").read_bytes())
    dtype = np.dtype(metadata["data_type"])
    block_shape = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
    codecs, inner_rows = metadata["codecs"], 0
    is_ours = metadata["chunk_key_encoding"] == _KEY_ENCODING
    if codecs[0]["name"] == "sharding_indexed":
        sharding = codecs[0]["configuration"]
        codecs, inner_shape = sharding["codecs"], sharding["chunk_shape"]
        inner_rows = inner_shape[1]
        is_ours &= block_shape[0] == 1 and tuple(inner_shape[2:]) == block_shape[2:]
        is_ours &= sharding.get("index_location", "end") == "end"
        is_ours &= [codec["name"] for codec in sharding["index_codecs"]] == _CODECS
    is_ours &= [codec["name"] for codec in codecs] == _CODECS
    is_ours &= codecs[0].get("configuration", {}).get("endian", "little") == "little"
    fill_value = dtype.type(metadata["fill_value"])
    return ArrayLayout(
        tuple(metadata["shape"]), dtype, fill_value, block_shape, inner_rows, is_ours
    )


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


class ShardReader:
    """Works out once where the rows lie, since the same are wanted of many chunks."""

    def __init__(self, array: Path, layout: ArrayLayout, rows: Indices) -> None:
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
