"""Open a store in a folder, read its arrays as they are stored, and find out which files it has."""

import errno
import io
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import LocalStore, StorePath

from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.diagnostic import Digitiser
from intershot.pipelines.core.errors import InputError, describe, newer_format_error
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.content import (
    CHUNK_ARRAYS,
    StoreContent,
    damage_error,
    lacks_spectrum,
    listed_arrays,
)
from intershot.pipelines.store.lease import LEASES
from intershot.pipelines.store.schema import (
    COMMON_FIXED_ARRAYS,
    GAIN,
    JOURNAL_ARRAYS,
    OFFSET,
    PACKING,
    REF_INDEX,
)
from intershot.pipelines.store.seal import unsealed
from intershot.pipelines.store.shards import (
    ArrayLayout,
    ShardReader,
    check_shard,
    checksum,
    has_good_checksum,
    layout_of,
)
from intershot.pipelines.store.spare import STORE_SPARE, read_spare

_LOG = logging.getLogger(__name__)

FORMAT = "intershot"
FORMAT_VERSION = 1

# A store has this file once any chunk's samples are in it.
FIRST_CHECKSUMS = "signal_crc32c/c.0"
LOST = "is lost"
NOT_OURS = "has lost the attributes of a store"
# The first release wrote no file for an array of nothing but NaN, as these may be.
_MAY_BE_UNKNOWN = ("R", "z", "phi", "theta", "channel_gain", "dark_noise")

OpenFile: TypeAlias = Callable[[str], io.RawIOBase | io.BytesIO]
"""Opens one of a store's files by its path in the store, or raises an OSError."""


def is_store(path: Path) -> bool:
    """Say whether `path` is an Intershot store of any version."""
    return _read_root(path) is not None


def has_damaged_root(path: Path) -> bool:
    """Say whether `path` holds a store's arrays, but its `zarr.json` is lost or no longer ours.

    A store that a killed run was building or replacing has no root either, and nothing to keep.
    """
    marks = [STORE_SPARE, FIRST_CHECKSUMS]
    if (path / "zarr.json").exists() or not (path / LEASES).exists():
        marks.append("signal_crc32c/zarr.json")
    if not any((path / mark).is_file() for mark in marks) or is_store(path):
        return False
    # A sound root that is not ours, with no spare, is that of a user's copy of some arrays.
    return (path / STORE_SPARE).is_file() or _root_problem(path) != NOT_OURS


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
            if has_damaged_root(path):
                raise damage_error(path, f"its zarr.json {_root_problem(path)}")
            problem = "is not an Intershot store" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}.")
        version = root["attributes"].get("format_version")
        if type(version) is not int or version > FORMAT_VERSION:
            raise newer_format_error(path, version, FORMAT_VERSION)
        if not root.get("consolidated_metadata"):  # zarr-python may save attributes without it
            root = root | {"consolidated_metadata": listing_of(path)}
        try:
            super().__init__(path, root)
        except (KeyError, TypeError, AttributeError) as error:
            raise damage_error(path, f"its zarr.json is garbled ({describe(error)})") from error
        self._arrays: dict[str, Any] = {}
        self._metadata: dict[str, dict[str, Any]] = {}
        self._layouts: dict[str, ArrayLayout] = {}
        # Whoever deletes an array may consolidate the metadata, which then no longer lists it.
        wanted = {*CHUNK_ARRAYS, *self.statistics}
        if wanted - self._descriptions.keys() and (spare := read_spare(path / STORE_SPARE)):
            n_chunks = self.n_chunks
            for name, it in listed_arrays(spare.root).items():
                if name in wanted:
                    self._descriptions.setdefault(
                        name, it | {"shape": [n_chunks, *it["shape"][1:]]}
                    )

    def __contains__(self, name: str) -> bool:
        return name in self._metadata or (self.path / name / "zarr.json").is_file()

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
        return self._listed_layout(name).dtype

    def layout(self, name: str) -> ArrayLayout:
        if name not in self._layouts:
            self._layouts[name] = layout_of(self.metadata(name))
        return self._layouts[name]

    def metadata(self, name: str) -> dict[str, Any]:
        """Return an array's own Zarr metadata, which must give its values the root's meaning."""
        if name not in self._metadata:
            try:
                with self.open_file(f"{name}/zarr.json") as file:
                    own = unsealed(file.read() or b"")
                layout_of(own)
                if name in self.array_names and not self._means_the_same(name, own):
                    raise ValueError("disagrees with the root's copy of it")
            except (OSError, ValueError) as error:
                problem = f"its {name} cannot be read, since {name}/zarr.json {problem_of(error)}"
                raise damage_error(self.path, problem) from error
            self._metadata[name] = own
        return self._metadata[name]

    def assume_metadata(self, arrays: dict[str, Any]) -> None:
        """Go by this metadata of the arrays, whatever has become of their own."""
        self._metadata |= arrays
        self._descriptions |= arrays
        self._arrays.clear()
        self._layouts.clear()

    def array(self, name: str) -> Any:
        """Return an array as a read-only `zarr.Array`."""
        if name not in self._arrays:
            metadata = self.metadata(name)
            if self.is_from_stream:  # an array is lengthened before the root is
                metadata = metadata | {"shape": self.description(name)["shape"]}
            place = StorePath(LocalStore(self.path / name, read_only=True))
            try:
                self._arrays[name] = zarr.Array.from_dict(place, metadata)
            except (LookupError, TypeError, ValueError) as error:
                raise self._damage_error(name, error) from error
        return self._arrays[name]

    def read(self, name: str, index: Any = ...) -> NDArray[Any]:
        """Return `array[index]`, still packed.

        A file that is absent reads as the fill value, unless no chunk can do without it.
        """
        array = self.array(name)
        try:
            values = np.asarray(array[index])
        except (OSError, ValueError, RuntimeError) as error:  # the last is a decompressor's
            raise self._damage_error(name, error) from error
        # Only a fill value can come from an absent file, so most arrays need no look at theirs.
        is_filled = values == array.fill_value
        if values.dtype.kind == "f":
            is_filled |= np.isnan(values)
        if is_filled.any() and (self.has_every_file or name not in _MAY_BE_UNKNOWN):
            for file in self.vital_files(name):
                if not self.exists(f"{name}/{file}"):
                    raise damage_error(self.path, f"its {name} has lost the file {name}/{file}")
        return values

    def vital_files(self, name: str) -> list[str]:
        """Name the files of an array that must be there, whichever chunks are finished."""
        if name in self.fixed_arrays:
            is_awaited = name.startswith("dark_") and self.is_from_stream
            if is_awaited and not self.has_every_file and not self.exists("variance/c.0.0"):
                return []
            layout = self.layout(name)
            blocks = layout.blocks(self.description(name)["shape"][0])
            return [file for block in blocks for file in layout.files_of(block)]
        if name not in ("chunk_status", "activity") or not self.layout(name).is_supported:
            return []
        if self.has_every_file:
            return ["c.0"]
        if name == "activity":
            is_skipped = self.read("chunk_status") == ChunkStatus.SKIPPED
            return ["c.0"] if is_skipped.any() and self.has_flags()[is_skipped].any() else []
        # A first commit writes the checksums before the statuses, and its run has the lease.
        return ["c.0"] if self.exists(FIRST_CHECKSUMS) and not self.exists(str(LEASES)) else []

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
        has_files = None if is_direct else self.has_files(name)

        def read(chunk: int) -> NDArray[Any]:
            try:
                if direct is not None:
                    return direct.read(chunk)
                if has_files is not None and not has_files[chunk]:
                    raise FileNotFoundError(errno.ENOENT, "A file is absent")
                return np.asarray(self.array(name).oindex[chunk, rows])
            except (OSError, ValueError, RuntimeError) as error:
                raise self._damage_error(name, error, chunk) from error

        return read

    def has_group(self, name: str) -> bool:
        return name in self

    def has_file(self, name: str, chunk: int) -> bool:
        if name not in self:
            return False
        layout = self.layout(name)
        return self.exists(f"{name}/{layout.file_name(chunk // layout.block_shape[0])}")

    def has_files(self, name: str, *, check_sizes: bool = False) -> NDArray[np.bool_]:
        n_chunks = self.n_chunks
        if name not in self:
            return np.zeros(n_chunks, bool)
        layout = self.layout(name)
        if (files := self.list_files(name, with_sizes=check_sizes)) is None:
            return np.ones(n_chunks, bool)  # a lost file then shows only when it is read
        whole = {file for file, size in files.items() if size is None or layout.may_have_size(size)}
        by_block = [whole.issuperset(layout.files_of(block)) for block in layout.blocks(n_chunks)]
        present = np.repeat(by_block, layout.block_shape[0])[:n_chunks]
        if whole and not layout.is_supported and name not in JOURNAL_ARRAYS:
            present |= self.may_lack_blocks(name, self.read("channel_flags"), self._lengths)
        return present

    def may_lack_blocks(
        self, name: str, flags: NDArray[np.uint16], lengths: NDArray[Any]
    ) -> NDArray[np.bool_]:
        """Say for each chunk whether some blocks may rightly be absent from a rewritten array.

        Other programs write no file for a block that holds nothing but the fill value.
        """
        layout, is_blank = self.layout(name), lacks_spectrum(flags)
        if layout.block_shape[1:] == layout.shape[1:]:
            return np.asarray(is_blank.all(axis=1))
        is_padded = (lengths < layout.shape[-1]) & (name in ("signal", "preprocessed"))
        return np.asarray(is_blank.any(axis=1) | is_padded)

    def check_small_arrays(self) -> None:
        for name in (*self.fixed_arrays, *JOURNAL_ARRAYS):
            if name in self.array_names:
                self._check_small_array(name)
        for name in COMMON_FIXED_ARRAYS:
            self.description(name)  # raises an error if the root does not list it

    def exists(self, key: str) -> bool:
        """Say whether the store has a file, such as `time/c.0`."""
        return (self.path / key).exists()

    def open_file(self, key: str) -> io.RawIOBase | io.BytesIO:
        """Open one of the store's files for reading, or raise an OSError."""
        return open_local(self.path, key)

    def list_files(self, name: str, *, with_sizes: bool = False) -> dict[str, int | None] | None:
        """List the files in an array's folder, with their sizes or None for each.

        Return None if the store is on a server that does not list them.
        """
        files: dict[str, int | None] = {}
        folders = [""]
        for folder in folders:
            with suppress(FileNotFoundError), os.scandir(self.path / name / folder) as entries:
                for entry in entries:
                    if entry.is_file():
                        files[folder + entry.name] = entry.stat().st_size if with_sizes else None
                    elif entry.name.isalnum():  # keys with slashes make folders
                        folders.append(f"{folder}{entry.name}/")
        return files

    def found_files(self, name: str) -> set[str]:
        """Name an array's files that are there, without strays such as `.DS_Store`."""
        layout, found = self.layout(name), self.list_files(name) or {}
        blocks = layout.blocks(layout.shape[0])
        return {file for block in blocks for file in layout.files_of(block) if file in found}

    def read_stored_signal(self, index: int, n_samples: int) -> Samples:
        """Return a chunk of `signal` as (channel, sample), unscaled and without its padding."""
        rows = np.arange(self.layout("signal").shape[1])
        return np.ascontiguousarray(self._stored_row_reader("signal", rows)(index)[:, :n_samples])

    def read_signal(self, index: int, n_samples: int, expected_checksum: int) -> Samples:
        """Return a chunk's raw samples as (channel, sample), checked and without their padding."""
        samples = self.read_stored_signal(index, n_samples)
        if checksum(samples) != expected_checksum:
            raise damage_error(self.path, f"chunk {index} of signal fails its checksum")
        if self._digitiser is None:
            return samples
        return self._digitiser.samples(samples, self.dtype("signal"))

    @cached_property
    def _digitiser(self) -> Digitiser | None:
        if GAIN not in self.array_names:
            return None
        return Digitiser(self._listed_layout("signal").dtype, self.read(GAIN), self.read(OFFSET))

    @cached_property
    def _lengths(self) -> NDArray[Any]:
        return self.read("n_samples")

    @property
    def has_every_file(self) -> bool:
        """Whether the store was made with a file even for an array of nothing but fill values."""
        return REF_INDEX in self._descriptions

    def _listed_layout(self, name: str) -> ArrayLayout:
        try:
            return layout_of(self.description(name))
        except InputError:
            raise
        except ValueError as error:
            raise damage_error(
                self.path, f"what its zarr.json says of {name} is garbled"
            ) from error

    def _means_the_same(self, name: str, own: dict[str, Any]) -> bool:
        """Say whether an array, which may have been rewritten, is still what the root lists."""
        listed = self.description(name)
        (length, *rest), (listed_length, *listed_rest) = own["shape"], listed["shape"]
        may_be_longer = self.is_from_stream and listed["dimension_names"][0] == "time"
        has_shape = rest == listed_rest and (
            length >= listed_length if may_be_longer else length == listed_length
        )
        ours, theirs = listed.get("attributes", {}), own.get("attributes", {})
        has_packing = all(theirs[key] == ours.get(key) for key in PACKING if key in theirs)
        return has_shape and has_packing and own["data_type"] == listed.get("data_type")

    def _check_small_array(self, name: str) -> None:
        if problem := self._first_bad_file(name):
            raise damage_error(self.path, f"its {name} cannot be read ({problem})")

    def _first_bad_file(self, name: str, chunk: int | None = None) -> str:
        """Say which of an array's files, or of those of one chunk, is at fault and how, if any."""
        layout = self.layout(name)
        if chunk is not None:
            files = layout.files_of(chunk // layout.block_shape[0])
        else:
            found = self.found_files(name)
            is_optional = name in _MAY_BE_UNKNOWN and not self.has_every_file
            files = sorted({*found, *(() if is_optional else self.vital_files(name))})
        for file in files:
            try:
                check_file(self.open_file, f"{name}/{file}", layout)
            except (OSError, ValueError) as error:
                return f"{name}/{file} {problem_of(error)}"
        return ""

    def _damage_error(self, name: str, error: Exception, chunk: int | None = None) -> InputError:
        if isinstance(error, InputError):
            return error
        where = "" if chunk is None else f" in chunk {chunk}"
        cause = self._first_bad_file(name, chunk) or describe(error)
        return damage_error(self.path, f"its {name} cannot be read{where} ({cause})")


def listing_of(folder: Path) -> dict[str, Any]:
    """Consolidate the metadata of a group's arrays, leaving out any that cannot be read."""
    arrays = {}
    for file in sorted(folder.glob("*/zarr.json")):
        try:
            metadata = unsealed(file.read_bytes())
        except (OSError, ValueError) as error:
            _LOG.debug("%s %s.", file, problem_of(error))
            continue
        if metadata.get("node_type") == "array":
            arrays[file.parent.name] = metadata
    return {"kind": "inline", "must_understand": False, "metadata": arrays}


def open_local(store: Path, key: str) -> io.RawIOBase:
    return (store / key).open("rb", buffering=0)


def check_file(
    open_file: OpenFile, key: str, layout: ArrayLayout, n_valid: int = 0
) -> tuple[int, int]:
    """Read one file of an array, and raise an OSError or a ValueError unless it is sound.

    Return its size and, for a shard, the checksum of the first `n_valid` values of each row.
    """
    with open_file(key) as file:
        if layout.is_supported and layout.is_sharded:
            found = check_shard(file, layout, n_valid)
            return file.tell(), found
        content = file.read() or b""
    if not layout.may_have_size(len(content)):
        raise ValueError("is cut short" if content else "is empty")
    if layout.ends_in_checksum and not has_good_checksum(content):
        raise ValueError("fails its checksum")
    return len(content), 0


def problem_of(error: Exception) -> str:
    """Say what is wrong with a file, from the error of reading it.

    An error that says nothing of the file's content, such as a lack of permission, is raised again.
    """
    if isinstance(error, InputError):
        raise error
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return LOST
    if not isinstance(error, OSError):
        return str(error)
    if error.errno == errno.EIO:
        return "cannot be read from its disk"
    raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _root_problem(path: Path) -> str:
    try:
        unsealed((path / "zarr.json").read_bytes())
    except (OSError, ValueError) as error:
        return problem_of(error)
    return NOT_OURS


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
        root = unsealed(content)
    except ValueError:
        return None
    attributes = root.get("attributes")
    return root if isinstance(attributes, dict) and attributes.get("format") == FORMAT else None
