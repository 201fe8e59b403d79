"""Read ECEI samples from an HDF5 file that has one dataset for each channel."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from io import RawIOBase
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.readers.containers.hdf5 import contiguous_offset, is_local, load_filters
from intershot.pipelines.readers.containers.plain import Place, PlainChannels

# The groups are the device, the row and the column, as in ECEI_GT1203.
CHANNEL_NAME = re.compile(r"(?:ECEI_)?([A-Z]+)(\d\d)(\d\d)")

ReadEach: TypeAlias = Callable[[Sequence[int], Sequence[memoryview]], None]
"""`read_each(positions, targets)` fills each target with a file's bytes at that position."""


def read_each_from(raw: RawIOBase, positions: Sequence[int], targets: Sequence[memoryview]) -> None:
    """Fill each target from its position in a local file, as a `ReadEach` does."""
    for position, target in zip(positions, targets, strict=True):
        if os.preadv(raw.fileno(), [target], position) < target.nbytes:
            raise OSError("the file is truncated")


class ChannelDatasets:
    """The datasets of one device, sorted by name and read as one (channel, sample) array."""

    def __init__(
        self, path: Path, file: Any, read_each: ReadEach, found: Mapping[str, Any]
    ) -> None:
        """`found` maps each channel's name to its dataset in the h5py `file`, or to None.

        `read_each` reads the same file as plain bytes.
        """
        empty = sorted(name for name, dataset in found.items() if not getattr(dataset, "size", 0))
        names = sorted(found.keys() - empty)
        if not names:
            raise InputError(f"{path} holds no samples.")
        matches = [match for name in names if (match := CHANNEL_NAME.fullmatch(name))]
        devices = sorted({match[1] for match in matches})
        if len(devices) > 1:
            raise InputError(f"{path} mixes the devices {' and '.join(devices)}.")
        datasets = [found[name] for name in names]
        _check_shapes(path, names, datasets)
        for dataset in datasets:
            load_filters(dataset)

        self.device = devices[0]
        self.cells = [(int(match[2]), int(match[3])) for match in matches]
        self.datasets = datasets
        self.n_samples = datasets[0].size
        self.dtype = np.result_type(*{dataset.dtype for dataset in datasets})
        self.block_size = max(
            (dataset.chunks[0] for dataset in datasets if dataset.chunks), default=1
        )
        self.notes = [f"Left out, as they hold no samples: {', '.join(empty)}."] if empty else []
        # Contiguous datasets are read straight from the file. Through h5py, the 192 short reads
        # of each chunk would take most of the time of sending a shot.
        self._offsets = [
            contiguous_offset(dataset, file) if dataset.dtype == self.dtype else None
            for dataset in datasets
        ]
        self._read_each = read_each
        self.plain: PlainChannels | None = None
        if is_local(file) and None not in self._offsets:
            places = [Place(file.id.get_vfd_handle, offset or 0) for offset in self._offsets]
            self.plain = PlainChannels(self.dtype, places)

    def read(self, rows: Sequence[int], start: int, stop: int) -> Samples:
        samples = np.empty((len(rows), stop - start), self.dtype)
        positions, targets = [], []
        for target, row in zip(samples, rows, strict=True):
            if (offset := self._offsets[row]) is None:
                target[:] = self.datasets[row][start:stop]
                continue
            positions.append(offset + start * self.dtype.itemsize)
            targets.append(target.view(np.uint8).data)
        self._read_each(positions, targets)
        return samples


def _check_shapes(path: Path, names: Sequence[str], datasets: Sequence[Any]) -> None:
    n_samples = datasets[0].size
    for name, dataset in zip(names, datasets, strict=True):
        if dataset.ndim != 1:
            raise InputError(f"{dataset.name} in {path} has shape {dataset.shape}, not 1-D.")
        if dataset.size != n_samples:
            raise InputError(
                f"The channels of {path} differ in length: {names[0]} has {n_samples} "
                f"samples and {name} has {dataset.size}."
            )
