"""KSTAR's native ECEI files: HDF5 with one dataset of counts for each channel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers.containers.hdf5 import is_hdf5, open_file
from intershot.pipelines.readers.ecei import EceiLayout, ecei_recording
from intershot.pipelines.readers.ecei_hdf5 import (
    CHANNEL_NAME,
    ChannelDatasets,
    ReadEach,
    read_each_from,
)
from intershot.pipelines.readers.recording import Recording

NAME = "KSTAR HDF5"
LAYOUT = EceiLayout(
    "KSTAR ECEI", hz_per_rate_unit=1e3, amps_per_current_unit=1e3, volts_per_count=1e-4
)


def recognises(location: str) -> bool:
    if not is_hdf5(Path(location)):
        return False
    with open_file(Path(location)) as file:
        return is_layout_of(file)


def is_layout_of(file: Any) -> bool:
    return any(_channel_names(file))


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    path = Path(location)
    with open_file(path) as file, path.open("rb", buffering=0) as raw:
        yield recording_of(path, file, partial(read_each_from, raw), config)


def recording_of(path: Path, file: Any, read_each: ReadEach, config: SourceConfig) -> Recording:
    """Describe an open h5py `file`, which may be remote."""
    found = {name: file.get(f"ECEI/{name}/Voltage") for name in _channel_names(file)}
    channels = ChannelDatasets(path, file, read_each, found)
    recording = ecei_recording(
        config,
        LAYOUT,
        file["ECEI"].attrs,
        device=channels.device,
        cells=channels.cells,
        dtype=channels.dtype,
        n_samples=channels.n_samples,
        read=channels.read,
    )
    return replace(
        recording,
        diagnostic=recording.diagnostic.with_notes(*channels.notes),
        block_size=channels.block_size,
        is_by_channel=True,
        plain=channels.plain,
        is_seekable=True,
    )


def _channel_names(file: Any) -> Iterator[str]:
    """List the names like ECEI_GT1203 in the group /ECEI, if there is one."""
    group = file.get("ECEI")
    names = group if hasattr(group, "keys") else ()
    return (name for name in names if name.startswith("ECEI_") and CHANNEL_NAME.fullmatch(name))
