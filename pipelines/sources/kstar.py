"""KSTAR's native ECEI files: HDF5 with one dataset of counts for each channel."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from intershot.pipelines.config import SourceConfig
from intershot.pipelines.ecei.acquisition import Layout, ecei_recording
from intershot.pipelines.errors import InputError
from intershot.pipelines.generic.hdf5 import is_hdf5, open_file, plain_offset
from intershot.pipelines.recording import RecordedSource
from intershot.pipelines.source import Samples, Source

LAYOUT = Layout("KSTAR ECEI", hz_per_rate_unit=1e3, amps_per_current_unit=1e3, volts_per_count=1e-4)

_CHANNEL_GROUP = re.compile(r"ECEI_([A-Z]+)(\d\d)(\d\d)")


def recognises(location: str) -> bool:
    if not is_hdf5(Path(location)):
        return False
    with open_file(Path(location)) as file:
        group = file.get("ECEI")
        return hasattr(group, "keys") and any(map(_CHANNEL_GROUP.fullmatch, group))


@contextmanager
def open_source(config: SourceConfig) -> Iterator[Source]:
    path = Path(str(config.path))
    with open_file(path) as file, path.open("rb", buffering=0) as raw:
        group = file["ECEI"]
        matches = list(filter(None, map(_CHANNEL_GROUP.fullmatch, sorted(group))))
        devices = sorted({match[1] for match in matches})
        if len(devices) > 1:
            raise InputError(f"{config.path} mixes the devices {' and '.join(devices)}.")
        datasets = [group[match[0]].get("Voltage") for match in matches]
        for match, dataset in zip(matches, datasets, strict=True):
            if getattr(dataset, "ndim", None) != 1:
                raise InputError(f"{config.path} has no 1-D dataset /ECEI/{match[0]}/Voltage.")
            if len(dataset) != len(datasets[0]):
                raise InputError(
                    f"The channels of {config.path} differ in length: {matches[0][0]} has "
                    f"{len(datasets[0])} samples and {match[0]} has {len(dataset)}."
                )
        dtype = np.result_type(*{dataset.dtype for dataset in datasets})
        # Through h5py, a chunk's 192 short reads take most of a stream's time.
        offsets = [plain_offset(it, file) if it.dtype == dtype else None for it in datasets]

        def read(rows: Sequence[int], start: int, stop: int) -> Samples:
            samples = np.empty((len(rows), stop - start), dtype)
            for target, row in zip(samples, rows, strict=True):
                if (offset := offsets[row]) is None:
                    target[:] = datasets[row][start:stop]
                    continue
                position = offset + start * dtype.itemsize
                if os.preadv(raw.fileno(), [target.data], position) < target.nbytes:
                    raise OSError("the file is truncated")
            return samples

        recording = ecei_recording(
            config,
            LAYOUT,
            group.attrs,
            device=devices[0],
            cells=[(int(match[2]), int(match[3])) for match in matches],
            dtype=dtype,
            n_samples=len(datasets[0]),
            read=read,
        )
        yield RecordedSource(recording, config)
