"""An HDF5 file with one dataset for each channel, as both of KSTAR's layouts have."""

import os
import re
from collections.abc import Mapping, Sequence
from io import RawIOBase
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.errors import InputError
from intershot.pipelines.generic.hdf5 import plain_offset
from intershot.pipelines.source import Samples

CHANNEL_NAME = re.compile(r"(?:ECEI_)?([A-Z]+)(\d\d)(\d\d)")


class ChannelDatasets:
    def __init__(self, path: Path, file: Any, raw: RawIOBase, found: Mapping[str, Any]) -> None:
        """`found` has each channel's dataset, or None. `raw` is the same file as plain bytes."""
        absent = sorted(name for name, it in found.items() if not getattr(it, "size", 0))
        names = sorted(found.keys() - absent)
        if not names:
            raise InputError(f"{path} holds no samples.")
        matches = list(filter(None, map(CHANNEL_NAME.fullmatch, names)))
        devices = sorted({match[1] for match in matches})
        if len(devices) > 1:
            raise InputError(f"{path} mixes the devices {' and '.join(devices)}.")
        self.device = devices[0]
        self.cells = [(int(match[2]), int(match[3])) for match in matches]
        self.datasets = datasets = [found[name] for name in names]
        self.n_samples = datasets[0].size
        for name, dataset in zip(names, datasets, strict=True):
            if dataset.ndim != 1:
                raise InputError(f"{dataset.name} in {path} has shape {dataset.shape}, not 1-D.")
            if dataset.size != self.n_samples:
                raise InputError(
                    f"The channels of {path} differ in length: {names[0]} has {self.n_samples} "
                    f"samples and {name} has {dataset.size}."
                )
        self.dtype = np.result_type(*{dataset.dtype for dataset in datasets})
        self.grain = max((it.chunks[0] for it in datasets if it.chunks), default=1)
        self.notes = [f"Left out, as they hold no samples: {', '.join(absent)}."] * bool(absent)
        # Through h5py, a chunk's 192 short reads take most of a stream's time.
        self._offsets = [
            plain_offset(it, file) if it.dtype == self.dtype else None for it in datasets
        ]
        self._raw = raw

    def read(self, rows: Sequence[int], start: int, stop: int) -> Samples:
        samples = np.empty((len(rows), stop - start), self.dtype)
        for target, row in zip(samples, rows, strict=True):
            if (offset := self._offsets[row]) is None:
                target[:] = self.datasets[row][start:stop]
                continue
            position = offset + start * self.dtype.itemsize
            if os.preadv(self._raw.fileno(), [target.data], position) < target.nbytes:
                raise OSError("the file is truncated")
        return samples
