"""Cut blocks of any length into a stream's chunks, for a feed that cannot ask for them again."""

import numpy as np

from intershot.pipelines.live.feed import Sink
from intershot.pipelines.live.length import Length
from intershot.pipelines.source import Chunk, Samples
from intershot.pipelines.store.block_writer import checksum


class Cutter:
    """Blocks come in order. A chunk that a gap between them touches is left out."""

    def __init__(self, sink: Sink) -> None:
        self._sink, self._timeline = sink, sink.announcement.timeline
        self.taken = sink.stored
        self.position = 0
        """Where the last block ended."""
        self._pieces: list[Samples] = []

    def add(self, start: int, block: Samples) -> None:
        timeline, stop = self._timeline, start + block.shape[1]
        if start != self.position:
            self._pieces.clear()
        if stop > timeline.n_samples:
            self._sink.reach(Length(stop))  # refuses it
        self.position = stop
        for index in range(timeline.index_of(start), timeline.count(stop)):
            span = timeline.span(index)
            piece = block[:, max(0, span.start - start) : span.stop - start]
            if span.start < start and not self._pieces:
                continue
            if span.stop > stop:
                self._pieces.append(piece.copy())
            else:
                self._pieces.append(piece)
                self._put(index)

    def flush(self) -> None:
        """What is left over is the last chunk."""
        if self._pieces:
            self._put(self._timeline.index_of(self.position - 1))

    def _put(self, index: int) -> None:
        pieces, self._pieces = self._pieces, []
        if index not in self.taken:
            samples = np.ascontiguousarray(pieces[0] if len(pieces) == 1 else np.hstack(pieces))
            self._sink.put(Chunk(index, samples), checksum(samples))
            self.taken = self.taken.plus(index)
