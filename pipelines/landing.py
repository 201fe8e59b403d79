"""Bring raw chunks from the source into the store, where nothing can lose them."""

from collections.abc import Generator, Sequence
from pathlib import Path

import numpy as np

from intershot.pipelines.chunk_task import RawChunk
from intershot.pipelines.config import SourceConfig
from intershot.pipelines.source import Gap
from intershot.pipelines.sources import open_source
from intershot.pipelines.store.block_writer import BlockWriter, checksum
from intershot.pipelines.store.identity import check_unchanged
from intershot.pipelines.store.reading import Store


def land_chunks(
    config: SourceConfig, store: Store, staging: Path, indices: Sequence[int]
) -> Generator[RawChunk | Gap, None, None]:
    """Yield each chunk once it is durable, with one at a time in memory."""
    if not indices:
        return
    writer = BlockWriter(store.path / "signal", staging)
    with open_source(config) as source:
        check_unchanged(store, source)
        for item in source.chunks(indices):
            if isinstance(item, Gap):
                yield item
                continue
            writer.write((item.index,), item.samples[np.newaxis])
            yield RawChunk(item.index, item.samples.shape[1], checksum(item.samples))
