"""Open a store in a folder, read its arrays as they are stored, and find out which files it has."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.diagnostic import Digitiser
from intershot.pipelines.core.errors import InputError, describe, newer_format_error
from intershot.pipelines.core.source import Samples
from intershot.pipelines.store.content import StoreContent
from intershot.pipelines.store.schema import GAIN, OFFSET
from intershot.pipelines.store.shards import ArrayLayout, ShardReader, checksum, read_layout

FORMAT = "intershot"
FORMAT_VERSION = 1

# The first number in the name of an array's file is its block's position in time.
_FILE_NAME = re.compile(r"c\.(\d+)[.\d]*")


def is_store(path: Path) -> bool:
    """Say whether `path` is an Intershot store of any version."""
    return _read_root(path) is not None


def stores_in(folder: Path) -> Iterator[Path]:
    """Yield the stores at any depth below `folder`, but none in a hidden folder or a Zarr group."""
    for parent, names, _ in os.walk(folder):
        paths = [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        yield from filter(is_store, paths)
        names[:] = [path.name for path in paths if not (path / "zarr.json").exists()]


class Store(StoreContent):
    """A store in a folder, which is open for reading.

    It keeps the attributes and the length that it had when it was opened, however much a stream
    has added since.
    """

    def __init__(self, path: Path, root: dict[str, Any] | None = None) -> None:
        """Open the store at `path`. A writer may give the `root` that it is about to publish."""
        root = root or _read_root(path)
        if root is None:
            problem = "is not an Intershot store" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}.")
        super().__init__(path, root)
        self._arrays: dict[str, Any] = {}
        self._layouts: dict[str, ArrayLayout] = {}
        version = self.attributes.get("format_version")
        if type(version) is not int or version > FORMAT_VERSION:
            raise newer_format_error(path, version, FORMAT_VERSION)

    def __contains__(self, name: str) -> bool:
        return (self.path / name / "zarr.json").is_file()

    def creation_stamp(self) -> int | None:
        """Return the modification time of a file that is written only when the store is made."""
        try:
            return (self.path / "channel" / "zarr.json").stat().st_mtime_ns
        except FileNotFoundError:
            return None

    def opener(self) -> Callable[[], "Store"]:
        return partial(Store, self.path)

    def dtype(self, name: str) -> np.dtype[Any]:
        if name == "signal" and GAIN in self.array_names:
            return np.dtype(str(self.description(name)["attributes"]["scaled_type"]))
        return self.layout(name).dtype

    def layout(self, name: str) -> ArrayLayout:
        if name not in self._layouts:
            try:
                self._layouts[name] = read_layout(self.path / name)
            except (OSError, ValueError) as error:
                raise self._damage_error(name, error) from error
        return self._layouts[name]

    def array(self, name: str) -> Any:
        """Return an array as a read-only `zarr.Array`."""
        if name not in self._arrays:
            try:
                array = zarr.open_array(self.path / name, mode="r", zarr_format=3)
            except (OSError, ValueError) as error:
                raise self._damage_error(name, error) from error
            if self.is_from_stream:  # an array is lengthened before the root is
                array = _with_shape(array, tuple(self.description(name)["shape"]))
            self._arrays[name] = array
        return self._arrays[name]

    def read(self, name: str, index: Any = ...) -> NDArray[Any]:
        """Return `array[index]`, still packed. A file that is absent reads as the fill value."""
        array = self.array(name)
        try:
            return np.asarray(array[index])
        except (OSError, ValueError) as error:
            raise self._damage_error(name, error) from error

    def row_reader(self, name: str, rows: Indices) -> Callable[[int], NDArray[Any]]:
        read = self._stored_row_reader(name, rows)
        if name != "signal" or self._digitiser is None:
            return read
        digitiser, dtype, lengths = self._digitiser.select(rows), self.dtype(name), self._lengths

        def read_scaled(chunk: int) -> NDArray[Any]:
            samples = digitiser.samples(read(chunk), dtype)
            samples[:, lengths[chunk] :] = np.nan
            return samples

        return read_scaled

    def _stored_row_reader(self, name: str, rows: Indices) -> Callable[[int], NDArray[Any]]:
        """Return a function that reads `array[chunk, rows]` of a sharded array, as it is stored.

        It reads the shards directly, and then an absent file is an error. An array that another
        program has rewritten in another layout goes through zarr-python.
        """
        layout = self.layout(name)
        is_direct = layout.is_supported and layout.is_sharded
        direct = ShardReader(self.path / name, layout, rows) if is_direct else None

        def read(chunk: int) -> NDArray[Any]:
            try:
                if direct is not None:
                    return direct.read(chunk)
                return np.asarray(self.array(name).oindex[chunk, rows])
            except (OSError, ValueError) as error:
                raise self._damage_error(name, error) from error

        return read

    def has_group(self, name: str) -> bool:
        return name in self

    def has_file(self, name: str, chunk: int) -> bool:
        return name in self and (self.path / name / self.layout(name).file_name(chunk)).is_file()

    def read_signal(self, index: int, n_samples: int, expected_checksum: int) -> Samples:
        """Return a chunk's raw samples as (channel, sample), checked and without their padding."""
        rows = np.arange(self.layout("signal").shape[1])
        read = self._stored_row_reader("signal", rows)
        samples = np.ascontiguousarray(read(index)[:, :n_samples])
        if checksum(samples) != expected_checksum:
            raise InputError(f"{self.path} is damaged: chunk {index} of signal fails its checksum.")
        if self._digitiser is None:
            return samples
        return self._digitiser.samples(samples, self.dtype("signal"))

    @cached_property
    def _digitiser(self) -> Digitiser | None:
        if GAIN not in self.array_names:
            return None
        return Digitiser(self.layout("signal").dtype, self.read(GAIN), self.read(OFFSET))

    @cached_property
    def _lengths(self) -> NDArray[Any]:
        return self.read("n_samples")

    def _has_files(self, names: Sequence[str]) -> NDArray[np.bool_]:
        n_chunks = self.n_chunks
        present = np.ones(n_chunks, bool)
        for name in names:
            if name not in self:
                return np.zeros(n_chunks, bool)
            array = self.array(name)
            chunks_per_block, *block_sizes = array.shards or array.chunks
            sizes = zip(array.shape[1:], block_sizes, strict=True)
            n_expected = math.prod(math.ceil(size / block_size) for size, block_size in sizes)
            matches = map(_FILE_NAME.fullmatch, self._file_names(name))
            n_found = np.bincount([int(match[1]) for match in matches if match], minlength=n_chunks)
            present &= n_found[np.arange(n_chunks) // chunks_per_block] == n_expected
        return present

    def _file_names(self, name: str) -> Iterable[str]:
        return (file.name for file in (self.path / name).iterdir())

    def _damage_error(self, name: str, error: Exception) -> InputError:
        return InputError(f"{self.path} is damaged: its {name} cannot be read ({describe(error)}).")


def _with_shape(array: Any, shape: tuple[int, ...]) -> Any:
    """Return a view of a Zarr array with another shape. Nothing changes on disk."""
    if array.shape == shape:
        return array
    return zarr.Array.from_dict(array.store_path, array.metadata.to_dict() | {"shape": shape})


def _read_root(path: Path) -> dict[str, Any] | None:
    """Return the content of a store's `zarr.json`, or None if `path` is not a store."""
    try:
        return parse_root((path / "zarr.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def parse_root(content: bytes) -> dict[str, Any] | None:
    """Parse a `zarr.json`, or return None unless it is the root of a store."""
    try:
        root = json.loads(content)
    except ValueError:
        return None
    attributes = root.get("attributes") if isinstance(root, dict) else None
    return root if isinstance(attributes, dict) and attributes.get("format") == FORMAT else None
