"""Open a store, read its arrays as they are stored, and find out what it still lacks."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Indices
from intershot.kernels.statistics import statistic_names
from intershot.pipelines.config.model import TABLE_SETTINGS, Config
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic, TransferFunctions
from intershot.pipelines.core.errors import InputError, describe, newer_format_error
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus
from intershot.pipelines.store.shards import ArrayLayout, ShardReader, checksum, read_layout

FORMAT = "intershot"
FORMAT_VERSION = 1

# The raw write of a chunk fills these arrays.
_RAW_ARRAYS = ("signal", "signal_crc32c", "n_segments")
# The analysis fills these for each channel, even in a chunk whose pairs it skips.
_CHANNEL_ARRAYS = ("auto_power", "variance", "channel_flags")
_OPTIONAL_CHANNEL_ARRAYS = ("mean_level", "preprocessed")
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


class Store:
    """A store that is open for reading.

    It keeps the attributes and the length that it had when it was opened, however much a stream
    has added since.
    """

    def __init__(self, path: Path, root: dict[str, Any] | None = None) -> None:
        """Open the store at `path`. A writer may give the `root` that it is about to publish."""
        root = root or _read_root(path)
        if root is None:
            problem = "is not an Intershot store" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}.")
        self.path, self.root = path, root
        self.attributes: dict[str, Any] = root["attributes"]
        self._arrays: dict[str, Any] = {}
        self._layouts: dict[str, ArrayLayout] = {}
        version = self.attributes.get("format_version")
        if type(version) is not int or version > FORMAT_VERSION:
            raise newer_format_error(path, version, FORMAT_VERSION)

    def __contains__(self, name: str) -> bool:
        """Say whether an array is on disk, whatever the root lists."""
        return (self.path / name / "zarr.json").is_file()

    @cached_property
    def config(self) -> Config:
        """The settings that the store was made with, less the paths of files that may be gone."""
        try:
            settings = self.attributes["configuration"]
            no_paths = dict.fromkeys(("path", *TABLE_SETTINGS))
            settings = settings | {"source": settings["source"] | no_paths}
            self._check_statistics(settings["analysis"]["statistics"])
            return Config.model_validate(settings, context={"stored": self.custom_statistics})
        except InputError:
            raise
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{self.path} was made with settings that this Intershot does not know, perhaps "
                f"by a newer one: {describe(error)}"
            ) from error

    @property
    def custom_statistics(self) -> dict[str, Any]:
        """The store's custom statistics by name, each with its result on fixed noise."""
        return dict(self.attributes.get("own_statistics", {}))

    @property
    def array_names(self) -> list[str]:
        return list(self.root["consolidated_metadata"]["metadata"])

    @property
    def power_scale(self) -> float:
        """The factor by which `cross_power` was divided, so that it fits float32."""
        return float(self.attributes["power_scale"])

    @property
    def is_from_stream(self) -> bool:
        return "stream" in self.attributes["source"]

    @property
    def is_open(self) -> bool:
        """Whether the store is of a stream that has not said where it ends."""
        return self.is_from_stream and not self.attributes["source"]["stream"]["has_ended"]

    @property
    def n_chunks(self) -> int:
        return int(self.array("chunk_status").shape[0])

    def lacks_dark_level(self) -> bool:
        """Say whether the store is of an ECEI stream whose dark window has not arrived."""
        return (
            self.is_from_stream and self._is_calibrated and all(np.isnan(self.read("dark_level")))
        )

    def description(self, name: str) -> dict[str, Any]:
        """Return an array's Zarr metadata, as the root has it."""
        metadata: dict[str, Any] = self.root["consolidated_metadata"]["metadata"][name]
        return metadata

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
        """Return a function that reads `array[chunk, rows]` of a sharded array, for any chunk.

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

    def has_file(self, name: str, chunk: int) -> bool:
        """Say whether an array that has one shard for each time chunk has this chunk's."""
        return name in self and (self.path / name / self.layout(name).file_name(chunk)).is_file()

    def quiet_chunks(self) -> NDArray[np.bool_]:
        """Say for each chunk whether an adaptive analysis skipped it for its low activity.

        A stream's chunks outside `source.time_range` are skipped too, but have no activity.
        """
        is_skipped = self.read("chunk_status") == ChunkStatus.SKIPPED
        if not (is_skipped.any() and "activity" in self):
            return np.zeros(len(is_skipped), bool)
        return np.asarray(is_skipped & np.isfinite(self.read("activity")))

    def statuses(self) -> list[ChunkStatus]:
        """Return each chunk's status, as far as the files on disk bear it out.

        A purge or a partial copy may have lost files. A chunk that lacks results then counts as
        only received, and one that lacks its raw samples as pending.
        """
        codes = self.read("chunk_status").copy()
        has_channels = self._has_channel_files()
        has_pairs = self._has_files(self.attributes["configuration"]["analysis"]["statistics"])
        was_received = np.isin(codes, [status for status in ChunkStatus if status.has_signal])
        codes[(codes == ChunkStatus.DONE) & ~(has_channels & has_pairs)] = ChunkStatus.RECEIVED
        codes[self.quiet_chunks() & ~has_channels] = ChunkStatus.RECEIVED
        codes[was_received & ~self._has_files(_RAW_ARRAYS)] = ChunkStatus.PENDING
        return list(map(ChunkStatus, codes.tolist()))

    def awaiting_pairs(self, statuses: Sequence[ChunkStatus]) -> NDArray[np.bool_]:
        """Say for each chunk whether its per-channel results are durable, but not its pairs.

        Such a chunk's status is still `received`. Its flags are written after its other results
        for single channels, so they vouch for those.
        """
        is_awaiting = np.asarray(np.array(statuses) == ChunkStatus.RECEIVED)
        if is_awaiting.any():
            is_awaiting &= self.has_flags()
        if is_awaiting.any():
            is_awaiting &= self._has_channel_files()
        return is_awaiting

    def has_flags(self) -> NDArray[np.bool_]:
        """Say for each chunk whether its channels' health has been evaluated."""
        flags = self.read("channel_flags", (slice(None), 0))
        return np.asarray(flags != ChannelFlag.NOT_EVALUATED.value)

    def read_signal(self, index: int, n_samples: int, expected_checksum: int) -> Samples:
        """Return a chunk's raw samples as (channel, sample), checked and without their padding."""
        rows = np.arange(self.layout("signal").shape[1])
        samples = np.ascontiguousarray(self.row_reader("signal", rows)(index)[:, :n_samples])
        if checksum(samples) != expected_checksum:
            raise InputError(f"{self.path} is damaged: chunk {index} of signal fails its checksum.")
        return samples

    def pairs(self) -> tuple[Indices, Indices]:
        """Return the index of each stored pair's ref channel, and that of its cmp channel."""
        channels = np.array(self.read("channel").tolist())
        order = np.argsort(channels)
        ref, cmp = (
            order[np.searchsorted(channels, self.read(name).tolist(), sorter=order)]
            for name in ("ref", "cmp")
        )
        return ref, cmp

    def diagnostic(self) -> Diagnostic:
        """Describe the diagnostic that made the samples, from what the store records of it."""
        signal = self.array("signal")
        positions = np.stack([self.read("R"), self.read("z")]) if "R" in self else None
        calibration = None
        if self._is_calibrated:
            calibration = Calibration(
                *map(self.read, ("volts_per_count", "dark_level", "dark_noise"))
            )
        frequencies = self._coil_array("transfer_frequency")
        phases = self._coil_array("transfer_function_phase")
        transfer = None
        if frequencies is not None and phases is not None:
            transfer = TransferFunctions(frequencies, phases)
        return Diagnostic(
            channels=tuple(self.read("channel").tolist()),
            dtype=signal.dtype,
            sample_rate=self.attributes["sample_rate"],
            units=signal.attrs["units"],
            positions=positions,
            calibration=calibration,
            description=self.attributes["source"]["description"],
            phi=self._coil_array("phi"),
            theta=self._coil_array("theta"),
            gain=self._coil_array("channel_gain"),
            transfer=transfer,
        )

    def _coil_array(self, name: str) -> NDArray[Any] | None:
        """Read one of `schema.COIL_ARRAYS`, unless it is absent or a statistic has its name."""
        is_there = name in self.array_names and name not in self.custom_statistics
        return self.read(name) if is_there else None

    @property
    def _is_calibrated(self) -> bool:
        return bool(self.attributes["normalisation"] != "none")

    def _has_channel_files(self) -> NDArray[np.bool_]:
        optional = [name for name in _OPTIONAL_CHANNEL_ARRAYS if name in self.array_names]
        return self._has_files([*_CHANNEL_ARRAYS, *optional])

    def _has_files(self, names: Sequence[str]) -> NDArray[np.bool_]:
        """Say for each time chunk whether these arrays have all their files for it."""
        n_chunks = self.n_chunks
        present = np.ones(n_chunks, bool)
        for name in names:
            if name not in self:
                return np.zeros(n_chunks, bool)
            array = self.array(name)
            chunks_per_block, *block_sizes = array.shards or array.chunks
            sizes = zip(array.shape[1:], block_sizes, strict=True)
            n_expected = math.prod(math.ceil(size / block_size) for size, block_size in sizes)
            matches = (_FILE_NAME.fullmatch(file.name) for file in (self.path / name).iterdir())
            n_found = np.bincount([int(match[1]) for match in matches if match], minlength=n_chunks)
            present &= n_found[np.arange(n_chunks) // chunks_per_block] == n_expected
        return present

    def _check_statistics(self, names: Sequence[str]) -> None:
        known = {*statistic_names(), *self.custom_statistics}
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"{self.path} holds the statistic {unknown[0]}, which this Intershot does not "
                "know. Use the version that made it, or a newer one, or xarray.open_zarr."
            )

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
        root = json.loads((path / "zarr.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    attributes = root.get("attributes") if isinstance(root, dict) else None
    return root if isinstance(attributes, dict) and attributes.get("format") == FORMAT else None
