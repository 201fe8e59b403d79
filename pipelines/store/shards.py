"""Write and read the files of a Zarr array directly, with their checksums.

This is the end of a chunk's way: its raw samples and its results all go through `BlockWriter`.
We do not write through a library, because zarr-python never calls fsync and TensorStore takes more
CPU time. Our arrays are not compressed, so their files are simple.

A block is the part of an array that one file holds. The file of a small array is

    values, CRC-32C

A large array has the dimensions (time, row, ...), where a row is a channel or a pair. Its block is
a shard, which holds rows of one time chunk. They are divided into inner chunks, so that a few rows
can be read and checked without the rest:

    inner chunk 0, CRC-32C, inner chunk 1, CRC-32C, ..., index, CRC-32C

The index has the offset and the size in bytes of each inner chunk, as two uint64. All numbers are
little-endian, and in C order.
"""

import io
import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.errors import RunStoppedError
from intershot.pipelines.store.seal import unsealed
from intershot.pipelines.system.durable import is_in_memory, write_durably

# An array's metadata describes the files above in these terms.
_CODECS = ["bytes", "crc32c"]

_CHECKSUM_BYTES = 4
# A shard's index has this as the offset and the size of an inner chunk that was not written.
_ABSENT = np.iinfo(np.uint64).max
# For a smaller file, bypassing the page cache costs more than it saves.
_MIN_UNCACHED_BYTES = 2**17


class BlockWriter:
    """Writes the blocks of one array. Each file appears whole, and is durable once it has."""

    def __init__(
        self, array: Path, staging: Path, *, cached: bool = True, is_open_ended: bool = False
    ) -> None:
        """Prepare to write to the array in the folder `array`, by way of the folder `staging`.

        Without `cached`, large files bypass the page cache. With `is_open_ended`, blocks may lie
        beyond the end of the first axis, which the caller lengthens afterwards.
        """
        try:
            layout = read_layout(array)
        except ValueError as error:
            raise RunStoppedError(f"{array} is damaged: its zarr.json {error}.") from error
        if not layout.is_supported:
            raise RunStoppedError(
                f"{array} was rewritten in a layout that Intershot cannot add to."
            )
        self.block_shape = layout.block_shape
        self._array, self._staging, self._layout = array, staging, layout
        self._cached = cached or is_in_memory(array)
        self._shape = (math.inf, *layout.shape[1:]) if is_open_ended else layout.shape

    def write(self, position: tuple[int, ...], values: NDArray[Any]) -> int:
        """Write one block, padded with the fill value if `values` is smaller, and count its bytes.

        `position` counts blocks along the leading axes, such as (time chunk, shard).
        """
        position += (0,) * (len(self._shape) - len(position))
        self._check_bounds(position, values.shape)
        values = values.astype(self._layout.dtype, casting="equiv", copy=False)
        if self._layout.is_sharded:
            pieces = self._encode_shard(values)
        else:
            pieces = _with_checksum(_as_bytes(self._padded(values, self.block_shape)))
        file = self._array / self._layout.file_name(*position)
        cached = self._cached or values.nbytes < _MIN_UNCACHED_BYTES
        write_durably(file, pieces, self._staging, cached=cached, is_new=self._layout.is_sharded)
        return self._layout.file_bytes(values.shape)

    def read_back(self, block: int) -> NDArray[Any]:
        """Return a block of an array that is not sharded, for changing and writing again.

        Zarr would take many times the CPU time, which the ingest actor does not have.
        """
        layout = self._layout
        file = self._array / layout.file_name(block)
        values = np.full(self.block_shape, layout.fill_value, layout.dtype)
        if file.exists():
            with file.open("rb") as opened:
                try:
                    _read_checked(opened.fileno(), 0, values.nbytes + _CHECKSUM_BYTES, values)
                except ValueError as error:
                    raise RunStoppedError(f"{file} is damaged: it {error}.") from error
        return values[: layout.shape[0] - block * len(values)]

    def _encode_shard(self, values: NDArray[Any]) -> Iterator[Any]:
        """Yield a shard's bytes piece by piece, so that they are never joined in memory."""
        inner_rows = self._layout.inner_rows
        inner_shape = (1, inner_rows, *self.block_shape[2:])
        values = self._padded(values, (*values.shape[:2], *inner_shape[2:]))
        n_whole, n_left = divmod(values.shape[1], inner_rows)
        n_bytes = math.prod(inner_shape) * values.itemsize
        inner_chunks = list(_as_bytes(values[:, : n_whole * inner_rows]).reshape(-1, n_bytes))
        if n_left:
            inner_chunks.append(_as_bytes(self._padded(values[:, -n_left:], inner_shape)))
        index = np.full((self._layout.n_inner_chunks, 2), _ABSENT, np.uint64)
        index[: len(inner_chunks)] = n_bytes + _CHECKSUM_BYTES
        index[: len(inner_chunks), 0] *= np.arange(len(inner_chunks), dtype=np.uint64)
        for encoded in (*inner_chunks, _as_bytes(index)):
            yield from _with_checksum(encoded)

    def _padded(self, values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        if values.shape == shape:
            return values
        padded = np.full(shape, self._layout.fill_value, values.dtype)
        padded[tuple(map(slice, values.shape))] = values
        return padded

    def _check_bounds(self, position: tuple[int, ...], shape: tuple[int, ...]) -> None:
        axes = zip(position, shape, self.block_shape, self._shape, strict=True)
        for block, size, block_size, array_size in axes:
            start = block * block_size
            if not (0 < size <= block_size and start >= 0 and start + size <= array_size):
                raise IndexError(f"block {position} of shape {shape} is outside {self._array}")


def checksum(values: NDArray[Any]) -> int:
    """Return the CRC-32C of the values, as little-endian bytes in C order."""
    return int(google_crc32c.value(_as_bytes(values)))


def has_good_checksum(content: bytes) -> bool:
    """Say whether the file of a small array ends in the checksum of the rest."""
    stored = int.from_bytes(content[-_CHECKSUM_BYTES:], "little")
    values = content[:-_CHECKSUM_BYTES]
    return len(values) > 0 and bool(google_crc32c.value(values) == stored)


def _with_checksum(encoded: NDArray[np.uint8]) -> Iterator[Any]:
    yield encoded
    yield google_crc32c.value(encoded).to_bytes(_CHECKSUM_BYTES, "little")


def _as_bytes(values: NDArray[Any]) -> Any:
    little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return little_endian.reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class ArrayLayout:
    """How an array is divided into files."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill_value: Any
    block_shape: tuple[int, ...]
    inner_rows: int
    """The number of rows in an inner chunk of a shard, or 0 if the array is not sharded."""
    is_supported: bool
    """Whether the files have the form above, which they may not if another program wrote them."""
    ends_in_checksum: bool
    """Whether each file ends in the checksum of all the rest, as ours of text do too."""
    key_prefix: str
    separator: str

    @property
    def is_sharded(self) -> bool:
        return self.inner_rows > 0

    @property
    def n_inner_chunks(self) -> int:
        """The number of inner chunks in one shard."""
        return self.block_shape[1] // self.inner_rows

    @cached_property
    def inner_bytes(self) -> int:
        """The size of an inner chunk with its checksum."""
        n_values = self.inner_rows * math.prod(self.block_shape[2:])
        return n_values * self.dtype.itemsize + _CHECKSUM_BYTES

    @cached_property
    def index_bytes(self) -> int:
        """The size of a shard's index with its checksum."""
        return 16 * self.n_inner_chunks + _CHECKSUM_BYTES

    def file_bytes(self, shape: tuple[int, ...]) -> int:
        """Return the size of the file for values of this shape. A shard leaves out empty rows."""
        if self.is_sharded:
            return math.ceil(shape[1] / self.inner_rows) * self.inner_bytes + self.index_bytes
        return math.prod(self.block_shape) * self.dtype.itemsize + _CHECKSUM_BYTES

    def file_name(self, *position: int) -> str:
        """Name the file of the block at `position` on the leading axes, such as `c.7.0.0`."""
        position += (0,) * (len(self.shape) - len(position))
        return self.key_prefix + self.separator.join(map(str, position))

    def files_of(self, block: int) -> list[str]:
        """Name all the files at one position on the first axis, which is mostly that of time."""
        return [f"{self.key_prefix}{block}{ending}" for ending in self._endings]

    def blocks(self, n_rows: int) -> range:
        """Give the positions on the first axis that hold its first `n_rows`."""
        return range(math.ceil(n_rows / self.block_shape[0]))

    def may_have_size(self, n_bytes: int) -> bool:
        """Say whether a whole file can be this long. That shows most cuts without reading."""
        if not self.is_supported:
            return n_bytes > 0
        if not self.is_sharded:
            return n_bytes == self.file_bytes(self.block_shape)
        return n_bytes > self.index_bytes and (n_bytes - self.index_bytes) % self.inner_bytes == 0

    @cached_property
    def _endings(self) -> list[str]:
        sizes = zip(self.shape[1:], self.block_shape[1:], strict=True)
        grid = itertools.product(*(range(math.ceil(size / block)) for size, block in sizes))
        return ["".join(f"{self.separator}{it}" for it in position) for position in grid]


def read_layout(array: Path) -> ArrayLayout:
    """Read the layout from the metadata of the array in the folder `array`."""
    return layout_of(unsealed((array / "zarr.json").read_bytes()))


def layout_of(metadata: dict[str, Any]) -> ArrayLayout:
    """Work out an array's layout, or raise a ValueError if its metadata makes no sense."""
    try:
        return _layout_of(metadata)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError("does not describe an array") from error


def _layout_of(metadata: dict[str, Any]) -> ArrayLayout:
    is_text = metadata["data_type"] == "string" or isinstance(metadata["data_type"], dict)
    dtype = np.dtype(object if is_text else metadata["data_type"])
    shape = tuple(metadata["shape"])
    block_shape = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
    if len(block_shape) != len(shape) or not all(block_shape):
        raise ValueError("the blocks do not fit the array")
    keys = metadata["chunk_key_encoding"]
    has_prefix = {"default": True, "v2": False}[keys["name"]]
    separator = keys.get("configuration", {}).get("separator", "/" if has_prefix else ".")
    prefix = f"c{separator}" if has_prefix else ""
    codecs, inner_rows, is_supported = metadata["codecs"], 0, prefix == "c." and not is_text
    ends_in_checksum = codecs[-1]["name"] == "crc32c"
    if codecs[0]["name"] == "sharding_indexed" and len(shape) > 1:
        sharding = codecs[0]["configuration"]
        is_supported &= len(codecs) == 1 and _is_supported_sharding(sharding, block_shape)
        codecs, inner_rows = sharding["codecs"], sharding["chunk_shape"][1]
    is_supported &= [codec["name"] for codec in codecs] == _CODECS
    is_supported &= codecs[0].get("configuration", {}).get("endian", "little") == "little"
    fill_value = metadata["fill_value"]
    if not is_text:  # A complex number is stored as its two parts.
        fill_value = dtype.type(
            complex(*map(float, fill_value)) if dtype.kind == "c" else fill_value
        )
    return ArrayLayout(
        shape, dtype, fill_value, block_shape, inner_rows, is_supported, ends_in_checksum, prefix,
        separator,
    )  # fmt: skip


def _is_supported_sharding(sharding: dict[str, Any], block_shape: tuple[int, ...]) -> bool:
    has_one_time_chunk = block_shape[0] == 1
    has_whole_rows = tuple(sharding["chunk_shape"][2:]) == block_shape[2:]
    has_index_at_end = sharding.get("index_location", "end") == "end"
    has_plain_index = [codec["name"] for codec in sharding["index_codecs"]] == _CODECS
    return has_one_time_chunk and has_whole_rows and has_index_at_end and has_plain_index


def check_shard(file: io.RawIOBase | io.BytesIO, layout: ArrayLayout, n_valid: int = 0) -> int:
    """Read all of a shard, and raise a ValueError unless every checksum in it holds.

    Return the `checksum` of the first `n_valid` values of each of its rows.
    """
    if not layout.may_have_size(size := file.seek(0, os.SEEK_END)):
        raise ValueError("is cut short" if size else "is empty")
    # One inner chunk at a time stays in the processor's cache until it has been checked.
    buffer = np.empty(layout.inner_bytes, np.uint8)
    values = buffer[:-_CHECKSUM_BYTES].view(layout.dtype).reshape(layout.inner_rows, -1)
    n_inner_chunks, total = (size - layout.index_bytes) // len(buffer), 0
    file.seek(0)
    for first_row in range(0, n_inner_chunks * layout.inner_rows, layout.inner_rows):
        _read_next(file, buffer)
        if n_valid:
            valid = values[: layout.shape[1] - first_row, :n_valid]
            total = google_crc32c.extend(total, _as_bytes(valid))
    _read_next(file, np.empty(layout.index_bytes, np.uint8))
    return int(total)


def _read_next(file: io.RawIOBase | io.BytesIO, buffer: NDArray[np.uint8]) -> None:
    """Fill a buffer from a file with bytes that end in their checksum."""
    if file.readinto(buffer.data) != len(buffer):
        raise ValueError("is cut short")
    stored = int.from_bytes(buffer[-_CHECKSUM_BYTES:].tobytes(), "little")
    if google_crc32c.value(buffer[:-_CHECKSUM_BYTES]) != stored:
        raise ValueError("fails its checksum")


class _WantedRows(NamedTuple):
    """The rows that a reader wants of one inner chunk."""

    inner: int
    """The position of the inner chunk in its shard."""
    in_chunk: Indices
    """The positions of the rows in that inner chunk."""
    in_result: Indices
    """The positions of the rows in the result."""
    is_whole: bool
    """Whether all its rows lie together in the result and in order, and so need no copy."""


class ShardReader:
    """Reads the same rows of many time chunks, and works out only once where those rows lie."""

    def __init__(self, array: Path, layout: ArrayLayout, rows: Indices) -> None:
        self._array, self._layout, self._n_rows = array, layout, len(rows)
        self._wanted_by_shard: dict[int, list[_WantedRows]] = {}
        chunk_of_row, place_of_row = np.divmod(rows, layout.inner_rows)
        for inner_chunk in np.unique(chunk_of_row).tolist():
            shard, inner = divmod(inner_chunk, layout.n_inner_chunks)
            in_result = np.flatnonzero(chunk_of_row == inner_chunk)
            in_chunk = place_of_row[in_result]
            is_whole = in_chunk.tolist() == list(range(layout.inner_rows))
            is_whole &= np.ptp(in_result) == len(in_result) - 1
            wanted = _WantedRows(inner, in_chunk, in_result, bool(is_whole))
            self._wanted_by_shard.setdefault(shard, []).append(wanted)

    def read(self, chunk: int) -> NDArray[Any]:
        """Return `array[chunk, rows]`. An absent or damaged file raises OSError or ValueError."""
        layout, row_shape = self._layout, self._layout.block_shape[2:]
        result = np.empty((self._n_rows, *row_shape), layout.dtype)
        for shard, wanted in self._wanted_by_shard.items():
            descriptor = os.open(f"{self._array}/{layout.file_name(chunk, shard)}", os.O_RDONLY)
            try:
                index = self._read_index(descriptor)
                for inner, in_chunk, in_result, is_whole in wanted:
                    offset, n_bytes = index[inner].tolist()
                    if offset == _ABSENT:
                        result[in_result] = layout.fill_value
                    elif is_whole:
                        place = result[in_result[0] : in_result[-1] + 1]
                        _read_checked(descriptor, offset, n_bytes, place)
                    else:
                        values = np.empty((layout.inner_rows, *row_shape), layout.dtype)
                        _read_checked(descriptor, offset, n_bytes, values)
                        result[in_result] = values[in_chunk]
            finally:
                os.close(descriptor)
        return result

    def _read_index(self, descriptor: int) -> NDArray[np.uint64]:
        index = np.empty((self._layout.n_inner_chunks, 2), "<u8")
        n_bytes = index.nbytes + _CHECKSUM_BYTES
        _read_checked(descriptor, os.fstat(descriptor).st_size - n_bytes, n_bytes, index)
        return index


def _read_checked(descriptor: int, offset: int, n_bytes: int, out: NDArray[Any]) -> None:
    """Fill a contiguous array from `n_bytes` of a file, which end in their checksum."""
    content, stored = out.reshape(-1).view(np.uint8), bytearray(_CHECKSUM_BYTES)
    if n_bytes != len(content) + _CHECKSUM_BYTES:
        raise ValueError("has a part of the wrong size")
    if offset < 0 or os.preadv(descriptor, [content.data, stored], offset) < n_bytes:
        raise ValueError("is cut short")
    if google_crc32c.value(content) != int.from_bytes(stored, "little"):
        raise ValueError("fails its checksum")
