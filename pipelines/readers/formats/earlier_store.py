"""An Intershot store as input: its raw signal is analysed again, with any other settings."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import join_chunks, overlaps
from intershot.pipelines.readers.per_channel import normalised
from intershot.pipelines.readers.recording import Recording, SamplesAbsentError
from intershot.pipelines.store.reading import Store, has_damaged_root, is_store

NAME = "Intershot store"


def recognises(location: str) -> bool:
    return is_store(Path(location)) or has_damaged_root(Path(location))


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    yield recording_of(Store(Path(location)), config)


def recording_of(store: Store, config: SourceConfig) -> Recording:
    diagnostic = store.diagnostic()
    _check_settings(store, config)
    statuses, checksums = store.statuses(), store.read("signal_crc32c")
    lengths = store.read("n_samples").tolist()
    chunk_edges = np.cumsum([0, *lengths]).tolist()

    @functools.lru_cache(maxsize=1)  # smaller chunks read the same stored one in turn
    def stored_chunk(index: int) -> Samples:
        only_analysis_failed = statuses[index] is ChunkStatus.FAILED and checksums[index] != 0
        if not (statuses[index].has_signal or only_analysis_failed):
            raise SamplesAbsentError(f"is not in {store.path}, whose chunk {index} never arrived")
        return store.read_signal(index, lengths[index], int(checksums[index]))

    def read(rows: Sequence[int], start: int, stop: int) -> Samples:
        pieces = [
            stored_chunk(index)[rows, columns.start : columns.stop]
            for index, columns in overlaps(chunk_edges, start, stop)
        ]
        return np.hstack(pieces)

    spans = join_chunks(store.read("t_start").tolist(), lengths, diagnostic.sample_rate)
    notes = (f"{store.path} is of a stream whose end has not arrived.",) if store.is_open else ()
    description = diagnostic.description | {"layout": NAME}
    diagnostic = replace(diagnostic, description=description, notes=notes)
    # A stored chunk is read whole, so many workers would each read a long one again.
    is_seekable = max(lengths) <= config.chunk_size
    recording = Recording(store.path, diagnostic, spans, read, is_seekable=is_seekable)
    return normalised(recording, config)


def _check_settings(store: Store, config: SourceConfig) -> None:
    for name in ("sample_rate", "shot", "t_start"):
        if getattr(config, name) not in (None, getattr(store.config.source, name)):
            raise InputError(f"source.{name} cannot be changed when the input is a store.")
    if store.lacks_dark_level() and config.dark_window is None:
        raise InputError(
            f"The dark window of {store.path} never arrived. Set source.dark_window to an interval "
            "without plasma that it does hold."
        )
