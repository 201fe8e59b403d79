"""What a store's arrays and attributes mean, wherever they are kept.

The reader knows only `StoreContent`. A subclass says how the arrays are fetched: `reading.Store`
from a folder, and `memory.MemoryStore` from this process's memory.
"""

import copy
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from intershot.kernels.spec.arrays import Indices
from intershot.kernels.statistics import statistic_names
from intershot.pipelines.config.model import TABLE_SETTINGS, Config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic, TransferFunctions
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus
from intershot.pipelines.store.schema import FIXED_ARRAYS, GAIN
from intershot.pipelines.system.paths import folder_size

# The raw write of a chunk fills these arrays.
_RAW_ARRAYS = ("signal", "signal_crc32c", "n_segments")
# The analysis fills these for each channel, even in a chunk whose pairs it skips.
_CHANNEL_ARRAYS = ("auto_power", "variance", "channel_flags")
_OPTIONAL_CHANNEL_ARRAYS = ("mean_level", "preprocessed")
# Every store has these arrays, which are filled chunk by chunk.
CHUNK_ARRAYS = ("chunk_status", *_RAW_ARRAYS, *_CHANNEL_ARRAYS)
_NO_SPECTRUM = ChannelFlag.FLAT | ChannelFlag.NON_FINITE


def damage_error(store: Path, problem: str) -> InputError:
    """Make the error for a file that is lost or damaged, with the remedy."""
    return InputError(
        f"{store} is damaged: {problem}. `submit-workflow verify {shlex.quote(str(store))}` lists "
        "all the damage, and mends what it can with --repair."
    )


def lacks_spectrum(flags: NDArray[np.uint16]) -> NDArray[np.bool_]:
    """Tell from channels' flags whether all their results are NaN."""
    return np.asarray(flags & _NO_SPECTRUM != 0)


def name_chunks(chunks: Sequence[int]) -> str:
    """Write "chunk 3" or "chunks 0-2, 5"."""
    return f"chunk{'s' if len(chunks) > 1 else ''} {ChunkSet.of(chunks)}"


def listed_arrays(root: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata of a group's arrays by name, as its root has it.

    If another program has consolidated the metadata, the root also lists the groups within.
    """
    listed = root["consolidated_metadata"]["metadata"].items()
    return {name: it for name, it in listed if "/" not in name and it.get("dimension_names")}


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
        self._descriptions = listed_arrays(root)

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
        """Say whether an array has the first of the files that hold this chunk."""

    @abstractmethod
    def creation_stamp(self) -> int | None:
        """Return a value that changes if the store is replaced or removed."""

    @abstractmethod
    def opener(self) -> Callable[[], "StoreContent"]:
        """Return a function that gives this store, and can be sent to a worker that sees it."""

    @abstractmethod
    def has_files(self, name: str, *, check_sizes: bool = False) -> NDArray[np.bool_]:
        """Say for each time chunk whether an array has all its files for it.

        With `check_sizes`, a file of the wrong size does not count. That takes a call to the file
        system for each file, which is too slow for opening a store on a network.
        """

    @abstractmethod
    def check_small_arrays(self) -> None:
        """Raise an error if any file of the small arrays is damaged, or a vital one is lost."""

    @property
    def config(self) -> Config:
        """The settings that the store was made with, less the paths of files that may be gone.

        Those that this release does not know are left out too. `check_settings_are_known` is for
        whoever would compute with them.
        """
        return self._settings[0]

    def check_settings_are_known(self, *sections: str) -> None:
        """Refuse to compute if a later release made the store with more in any of these sections.

        Without `sections`, all count.
        """
        for key in self._settings[1]:
            if not sections or key.partition(".")[0] in sections:
                raise InputError(
                    f"{self.path} was made with the setting {key}, which this Intershot does not "
                    "know. It can read the stored results, but computing others needs the version "
                    "that made the store, or a newer one."
                )

    @cached_property
    def _settings(self) -> tuple[Config, list[str]]:
        """The settings that this release knows, and the keys of the others that were in use."""
        unknown = []
        try:
            settings = copy.deepcopy(self.attributes["configuration"])
            settings["source"] |= dict.fromkeys(("path", *TABLE_SETTINGS))
            validate = partial(Config.model_validate, context={"stored": self.custom_statistics})
            try:
                return validate(settings), []
            except ValidationError as error:
                for *tables, key in dict.fromkeys(it["loc"][:2] for it in error.errors()):
                    value = (settings[tables[0]] if tables else settings).pop(key)
                    if value is not None:
                        unknown.append(".".join(map(str, [*tables, key])))
            return validate(settings), unknown
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} was made with settings that this Intershot does not know, perhaps "
                f"by a newer one: {describe(error)}"
            ) from error

    @property
    def custom_statistics(self) -> dict[str, Any]:
        """The store's custom statistics by name, each with its result on fixed noise.

        A later release's statistic counts as one: it can be read, but not computed.
        """
        later = dict.fromkeys(it for it in self.statistics if it not in statistic_names())
        return later | dict(self.attributes.get("own_statistics", {}))

    @property
    def statistics(self) -> list[str]:
        """The names of the pair statistics that the run stored."""
        analysis = self.attributes.get("configuration", {}).get("analysis", {})
        return list(analysis.get("statistics", ()))

    @property
    def array_names(self) -> list[str]:
        return list(self._descriptions)

    @property
    def fixed_arrays(self) -> list[str]:
        """The names of the arrays that have their values before any chunk is analysed."""
        custom = self.attributes.get("own_statistics", {})
        return [it for it in self._descriptions if it in FIXED_ARRAYS and it not in custom]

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
        if name not in self._descriptions:
            raise damage_error(self.path, f"its zarr.json does not list {name}")
        metadata: dict[str, Any] = self._descriptions[name]
        return metadata

    def quiet_chunks(self) -> NDArray[np.bool_]:
        """Say for each chunk whether an adaptive analysis skipped it for its low activity.

        A stream's chunks outside `source.time_range` are skipped too, but have no activity.
        """
        is_skipped = self.read("chunk_status") == ChunkStatus.SKIPPED
        if not (is_skipped.any() and "activity" in self.array_names):
            return np.zeros(len(is_skipped), bool)
        return np.asarray(is_skipped & np.isfinite(self.read("activity")))

    def recorded_statuses(self) -> list[ChunkStatus]:
        """Return how far the runs took each chunk, whatever has become of its files since."""
        return list(map(ChunkStatus, self.read("chunk_status").tolist()))

    def promises(self) -> dict[str, NDArray[np.bool_]]:
        """Say, for each array that is filled chunk by chunk, which chunks the runs put into it."""
        codes = self.read("chunk_status")
        is_quiet = (codes == ChunkStatus.SKIPPED) & self.quiet_chunks()
        is_done = codes == ChunkStatus.DONE
        was_received = np.isin(codes, [status for status in ChunkStatus if status.has_signal])
        promised = dict.fromkeys(_RAW_ARRAYS, was_received)
        promised |= dict.fromkeys(self.channel_arrays, is_done | is_quiet)
        return promised | dict.fromkeys(self.statistics, is_done)

    def losses(self) -> dict[str, NDArray[np.bool_]]:
        """Say for each of those arrays which of its chunks have since been deleted or cut."""
        return {
            name: is_promised & ~self.has_files(name, check_sizes=True)
            for name, is_promised in self.promises().items()
            if is_promised.any()
        }

    def statuses(self, losses: dict[str, NDArray[np.bool_]] | None = None) -> list[ChunkStatus]:
        """Return each chunk's status for a run, as far as the files on disk bear it out.

        A purge, a partial copy or a user may have removed files. A chunk that lacks results then
        counts as only received, and one that lacks its raw samples as pending. A caller that has
        the `losses` already may pass them.
        """
        codes = self.read("chunk_status")
        losses = self.losses() if losses is None else losses
        for name in sorted(losses, key=_RAW_ARRAYS.__contains__):
            is_raw = name in _RAW_ARRAYS
            codes[losses[name]] = ChunkStatus.PENDING if is_raw else ChunkStatus.RECEIVED
        return list(map(ChunkStatus, codes.tolist()))

    def blank_rows(
        self, name: str, values: NDArray[Any], chunks: Indices, flags: NDArray[np.uint16]
    ) -> Indices:
        """Pick the chunks whose rows of a journal's array are as if they had never been written.

        `values` has a row for each of `chunks`, all of which have been analysed. `flags` has one
        for every chunk of the store.
        """
        rows = values if values.ndim == 2 else values[:, np.newaxis]
        if name == "channel_flags":
            return np.asarray(chunks[rows[:, 0] & ChannelFlag.NOT_EVALUATED.value != 0])
        if rows.dtype.kind != "f":
            return np.asarray(chunks[rows[:, 0] == 0])
        # A chunk without any spectrum rightly has no other values.
        has_spectrum = ~lacks_spectrum(flags[chunks]).all(axis=1)
        return np.asarray(chunks[np.isnan(rows).all(axis=1) & has_spectrum])

    def awaiting_pairs(self, statuses: Sequence[ChunkStatus]) -> NDArray[np.bool_]:
        """Say for each chunk whether its per-channel results are durable, but not its pairs.

        Such a chunk's status is still `received`. Its flags are written after its other results
        for single channels, so they vouch for those.
        """
        is_awaiting = np.asarray(np.array(statuses) == ChunkStatus.RECEIVED)
        if is_awaiting.any():
            is_awaiting &= self.has_flags()
        for name in self.channel_arrays if is_awaiting.any() else ():
            is_awaiting &= self.has_files(name, check_sizes=True)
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
        has_positions = "R" in self.array_names or "R" in self
        positions = np.stack([self.read("R"), self.read("z")]) if has_positions else None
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

    @property
    def channel_arrays(self) -> list[str]:
        """The names of the results for single channels, which the analysis of any chunk gives."""
        optional = [name for name in _OPTIONAL_CHANNEL_ARRAYS if name in self.array_names]
        return [*_CHANNEL_ARRAYS, *optional]
