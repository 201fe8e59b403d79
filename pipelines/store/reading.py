"""Open a store by its arrays."""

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
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.shards import ArrayLayout, ShardReader, checksum, read_layout

FORMAT = "intershot"
FORMAT_VERSION = 1

_LANDED = ("signal", "signal_crc32c", "n_segments")
_ALWAYS_COMPUTED = ("auto_power", "variance", "channel_flags")


def is_store(path: Path) -> bool:
    """Whether `path` is an Intershot store of any version."""
    return _read_root(path) is not None


def stores_in(folder: Path) -> Iterator[Path]:
    for parent, names, _ in os.walk(folder):
        paths = [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        yield from filter(is_store, paths)
        names[:] = [path.name for path in paths if not (path / "zarr.json").exists()]


class Store:
    """As its root described it when it was opened, however much it has grown since."""

    def __init__(self, path: Path, root: dict[str, Any] | None = None) -> None:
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
            raise InputError(
                f"{path} has format_version {version}, and this Intershot reads up to "
                f"{FORMAT_VERSION}. Upgrade Intershot to open it."
            )

    def __contains__(self, name: str) -> bool:
        return (self.path / name / "zarr.json").is_file()

    @cached_property
    def config(self) -> Config:
        """The settings that it was made with, but not the input's path, which may be gone."""
        try:
            settings = self.attributes["configuration"]
            settings = settings | {"source": settings["source"] | {"path": None}}
            return Config.model_validate(settings, context={"stored": self.custom_statistics})
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{self.path} was made with settings that this Intershot does not know, perhaps "
                f"by a newer one: {describe(error)}"
            ) from error

    @property
    def custom_statistics(self) -> dict[str, Any]:
        """The users' statistics in it, each with its result on a trial."""
        return dict(self.attributes.get("own_statistics", {}))

    @property
    def array_names(self) -> list[str]:
        return list(self.root["consolidated_metadata"]["metadata"])

    @property
    def power_scale(self) -> float:
        return float(self.attributes["power_scale"])

    @property
    def is_of_stream(self) -> bool:
        return "stream" in self.attributes["source"]

    @property
    def is_open(self) -> bool:
        """It is of a stream whose end is not known."""
        return self.is_of_stream and not self.attributes["source"]["stream"]["has_ended"]

    @property
    def n_chunks(self) -> int:
        return int(self.array("chunk_status").shape[0])

    def lacks_dark_level(self) -> bool:
        """It is of an ECEI stream whose dark window has not arrived."""
        return self.is_of_stream and self._is_calibrated and all(np.isnan(self.read("dark_level")))

    def description(self, name: str) -> dict[str, Any]:
        """An array's Zarr metadata, as the root has it."""
        metadata: dict[str, Any] = self.root["consolidated_metadata"]["metadata"][name]
        return metadata

    def layout(self, name: str) -> ArrayLayout:
        if name not in self._layouts:
            try:
                self._layouts[name] = read_layout(self.path / name)
            except (OSError, ValueError) as error:
                raise self._damage(name, error) from error
        return self._layouts[name]

    def array(self, name: str) -> Any:
        if name not in self._arrays:
            try:
                array = zarr.open_array(self.path / name, mode="r", zarr_format=3)
            except (OSError, ValueError) as error:
                raise self._damage(name, error) from error
            if self.is_of_stream:  # an array is lengthened before the root is
                shape = tuple(self.description(name)["shape"])
                array = zarr.Array(
                    zarr.AsyncArray(array.metadata.update_shape(shape), array.store_path)
                )
            self._arrays[name] = array
        return self._arrays[name]

    def read(self, name: str, index: Any = ...) -> NDArray[Any]:
        array = self.array(name)
        try:
            return np.asarray(array[index])
        except (OSError, ValueError) as error:
            raise self._damage(name, error) from error

    def row_reader(self, name: str, rows: Indices) -> Callable[[int], NDArray[Any]]:
        """Gives `array[chunk, rows]` of a sharded array. Unlike in `read`, a lost file raises."""
        layout = self.layout(name)
        is_direct = layout.is_ours and layout.inner_rows
        direct = ShardReader(self.path / name, layout, rows) if is_direct else None

        def read(chunk: int) -> NDArray[Any]:
            try:
                if direct is not None:
                    return direct.read(chunk)
                return np.asarray(self.array(name).oindex[chunk, rows])
            except (OSError, ValueError) as error:
                raise self._damage(name, error) from error

        return read

    def quiet_chunks(self) -> NDArray[np.bool_]:
        """Skipped for their low activity, and not for lying outside a stream's time range."""
        is_skipped = self.read("chunk_status") == ChunkStatus.SKIPPED
        if not (is_skipped.any() and "activity" in self):
            return np.zeros(len(is_skipped), bool)
        return np.asarray(is_skipped & np.isfinite(self.read("activity")))

    def statuses(self) -> list[ChunkStatus]:
        """`chunk_status`, taken back for chunks whose files a purge or a partial copy has lost."""
        codes = self.read("chunk_status").copy()
        optional = [name for name in ("mean_level", "preprocessed") if name in self.array_names]
        has_channels = self._on_disk([*_ALWAYS_COMPUTED, *optional])
        has_pairs = self._on_disk(self.attributes["configuration"]["analysis"]["statistics"])
        claims_signal = np.isin(codes, [status for status in ChunkStatus if status.has_signal])
        codes[(codes == ChunkStatus.DONE) & ~(has_channels & has_pairs)] = ChunkStatus.RECEIVED
        codes[self.quiet_chunks() & ~has_channels] = ChunkStatus.RECEIVED
        codes[claims_signal & ~self._on_disk(_LANDED)] = ChunkStatus.PENDING
        return list(map(ChunkStatus, codes.tolist()))

    def read_signal(self, index: int, n_samples: int, expected_checksum: int) -> Samples:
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
        signal = self.array("signal")
        positions = np.stack([self.read("R"), self.read("z")]) if "R" in self else None
        calibration = None
        if self._is_calibrated:
            calibration = Calibration(
                *map(self.read, ("volts_per_count", "dark_level", "dark_noise"))
            )
        return Diagnostic(
            channels=tuple(self.read("channel").tolist()),
            dtype=signal.dtype,
            sample_rate=self.attributes["sample_rate"],
            units=signal.attrs["units"],
            positions=positions,
            calibration=calibration,
            description=self.attributes["source"]["description"],
        )

    @property
    def _is_calibrated(self) -> bool:
        return bool(self.attributes["normalisation"] != "none")

    def _on_disk(self, names: Sequence[str]) -> NDArray[np.bool_]:
        """For each time chunk, whether these arrays have all their files for it."""
        n_chunks = self.n_chunks
        present = np.ones(n_chunks, bool)
        for name in names:
            if name not in self:
                return np.zeros(n_chunks, bool)
            array = self.array(name)
            length, *others = array.shards or array.chunks
            n_each = math.prod(
                -(-n // step) for n, step in zip(array.shape[1:], others, strict=True)
            )
            keys = (
                re.fullmatch(r"c\.(\d+)[.\d]*", file.name) for file in (self.path / name).iterdir()
            )
            counts = np.bincount([int(key[1]) for key in keys if key], minlength=n_chunks)
            present &= counts[np.arange(n_chunks) // length] == n_each
        return present

    def _damage(self, name: str, error: Exception) -> InputError:
        return InputError(f"{self.path} is damaged: its {name} cannot be read ({describe(error)}).")


def _read_root(path: Path) -> dict[str, Any] | None:
    try:
        root = json.loads((path / "zarr.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    attributes = root.get("attributes") if isinstance(root, dict) else None
    return root if isinstance(attributes, dict) and attributes.get("format") == FORMAT else None
