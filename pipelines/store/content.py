"""What a store's arrays and attributes mean, wherever they are kept.

The reader knows only `StoreContent`. A subclass says how the arrays are fetched: `reading.Store`
from a folder, and `memory.MemoryStore` from this process's memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Indices
from intershot.kernels.statistics import statistic_names
from intershot.pipelines.config.model import TABLE_SETTINGS, Config
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic, TransferFunctions
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus
from intershot.pipelines.store.schema import GAIN
from intershot.pipelines.system.paths import folder_size

# The raw write of a chunk fills these arrays.
_RAW_ARRAYS = ("signal", "signal_crc32c", "n_segments")
# The analysis fills these for each channel, even in a chunk whose pairs it skips.
_CHANNEL_ARRAYS = ("auto_power", "variance", "channel_flags")
_OPTIONAL_CHANNEL_ARRAYS = ("mean_level", "preprocessed")


class StoreContent(ABC):
    """A store's settings, diagnostic and arrays.

    `root` is the content of its `zarr.json`, and `path` is what messages call it.
    """

    holds_pairs = True
    """Whether a chunk that is done has its pair statistics. If not, the reader computes them."""
    n_readers = 8
    """The threads that share a long read. They mostly wait, so they help however few the cores."""

    def __init__(self, path: Path, root: dict[str, Any]) -> None:
        self.path, self.root = path, root
        self.attributes: dict[str, Any] = root["attributes"]

    @abstractmethod
    def __contains__(self, name: str) -> bool:
        """Say whether an array is there, whatever the root lists."""

    @abstractmethod
    def dtype(self, name: str) -> np.dtype[Any]:
        """Return the type that `row_reader` gives for an array of numbers."""

    @abstractmethod
    def read(self, name: str, index: Any = ...) -> NDArray[Any]:
        """Return `array[index]`, still packed, as a new array."""

    @abstractmethod
    def row_reader(self, name: str, rows: Indices) -> Callable[[int], NDArray[Any]]:
        """Return a function that reads `array[chunk, rows]` of a large array, for any chunk.

        If `signal` holds a digitiser's counts, they come in the signal's units.
        """

    @abstractmethod
    def has_file(self, name: str, chunk: int) -> bool:
        """Say whether an array that has one shard for each time chunk has this chunk's."""

    @abstractmethod
    def creation_stamp(self) -> int | None:
        """Return a value that changes if the store is replaced or removed."""

    @abstractmethod
    def opener(self) -> Callable[[], "StoreContent"]:
        """Return a function that gives this store, and can be sent to a worker that sees it."""

    @abstractmethod
    def _has_files(self, names: Sequence[str]) -> NDArray[np.bool_]:
        """Say for each time chunk whether these arrays have all their files for it."""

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
    def signal_units(self) -> str:
        """The units in which `row_reader` gives `signal`."""
        name = GAIN if GAIN in self.array_names else "signal"
        return str(self.description(name)["attributes"]["units"])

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
        return int(self.description("chunk_status")["shape"][0])

    def size_bytes(self) -> int:
        """Add up the bytes in the arrays' files. It is 0 if they cannot be listed."""
        return folder_size(self.path)

    def lacks_dark_level(self) -> bool:
        """Say whether the store is of an ECEI stream whose dark window has not arrived."""
        return (
            self.is_from_stream and self._is_calibrated and all(np.isnan(self.read("dark_level")))
        )

    def description(self, name: str) -> dict[str, Any]:
        """Return an array's Zarr metadata, as the root has it."""
        metadata: dict[str, Any] = self.root["consolidated_metadata"]["metadata"][name]
        return metadata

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
            dtype=self.dtype("signal"),
            sample_rate=self.attributes["sample_rate"],
            units=self.signal_units,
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

    def _check_statistics(self, names: Sequence[str]) -> None:
        known = {*statistic_names(), *self.custom_statistics}
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"{self.path} holds the statistic {unknown[0]}, which this Intershot does not "
                "know. Use the version that made it, or a newer one, or xarray.open_zarr."
            )
