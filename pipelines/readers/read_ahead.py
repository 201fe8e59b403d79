"""Reads several chunks at once, as a slab, where a file makes single chunks slow."""

import bisect
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise

from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.timeline import Span

# Slabs of a file that is stored by channel grow to the usual size. A slab is longer than that only
# to reach the end of one of the file's blocks.
_USUAL_SLAB_BYTES = 2**25
_MAX_SLAB_BYTES = 2**27
# A longer read of one channel gains little, and its chunks would leave the CPU's cache unused.
_USUAL_PLAIN_READ_BYTES = 2**19


class ReadAhead:
    """Serves chunks from slabs of several chunks, where the file makes single chunks slow.

    A file in long compressed blocks would have each block decompressed again for every chunk in
    it. A file that is stored by channel would take one short read for each channel and chunk.
    Any other file is read a chunk at a time.
    """

    def __init__(
        self,
        read: Callable[[int, int], Samples],
        block_size: int,
        sample_bytes: int,
        end: int,
        *,
        is_by_channel: bool = False,
        is_remote: bool = False,
    ) -> None:
        """`sample_bytes` is the size of one sample of all channels. No slab goes past `end`."""
        self._read, self._block_size, self._end = read, block_size, end
        self._max_samples = _MAX_SLAB_BYTES // sample_bytes
        slab_bytes, self._growth = (_MAX_SLAB_BYTES, 16) if is_remote else (_USUAL_SLAB_BYTES, 2)
        self._usual_samples = slab_bytes // sample_bytes if is_by_channel else 0
        self._slab: Samples | None = None
        self._slab_range = range(0)
        self._in_order = range(0)
        """The samples of the latest reads, as far back as each began where the last ended."""

    def read(self, start: int, stop: int) -> Samples:
        first = self._in_order.start if start == self._in_order.stop else start
        self._in_order = range(first, stop)
        if not (start in self._slab_range and stop - 1 in self._slab_range):
            self._read_slab(start, stop)
        if self._slab is None:
            return self._read(start, stop)
        offset = self._slab_range.start
        return self._slab[:, start - offset : stop - offset].copy()

    def load(self, start: int, stop: int) -> None:
        """Read these samples as one slab, from which the next reads are served."""
        self._slab, self._slab_range = None, range(start, stop)
        # After an error these chunks are read one by one, and only the damaged ones fail.
        with suppress(Exception):
            self._slab = self._read(start, stop)

    def _read_slab(self, start: int, stop: int) -> None:
        """Read a slab that begins with the chunk `start:stop`, unless it would be no longer."""
        # Slabs start at one chunk and grow, so that the first chunk does not wait.
        grown = len(self._in_order) + (self._growth - 2) * (start - self._in_order.start)
        n_chunks = max(1, min(grown, self._usual_samples) // (stop - start))
        end = start + n_chunks * (stop - start)
        end += -end % self._block_size
        end = max(stop, min(end, start + self._max_samples, self._end))
        self._slab, self._slab_range = None, range(start, end)
        if end > stop:
            self.load(start, end)


class PlainReadAhead:
    """Does what `ReadAhead` does, but reads a slab straight into an array for each chunk."""

    def __init__(
        self,
        read: Callable[[Sequence[int]], list[Samples]],
        spans: Sequence[Span],
        n_channels: int,
        sample_bytes: int,
        end: int,
    ) -> None:
        """`read(edges)` returns the samples between each two edges. No slab goes past `end`."""
        self._read, self._spans, self._end = read, spans, end
        slab_bytes = min(_USUAL_SLAB_BYTES, _USUAL_PLAIN_READ_BYTES * n_channels)
        self._usual_samples = slab_bytes // sample_bytes
        self._chunks: dict[tuple[int, int], Samples] = {}
        self._slab_range = range(0)
        self._in_order = range(0)

    def read(self, start: int, stop: int) -> Samples:
        first = self._in_order.start if start == self._in_order.stop else start
        self._in_order = range(first, stop)
        if start not in self._slab_range:
            # Slabs start at one chunk and grow, so that the first chunk does not wait.
            self.load(start, min(start + min(stop - first, self._usual_samples), self._end))
        samples = self._chunks.pop((start, stop), None)
        return self._read([start, stop])[0] if samples is None else samples

    def load(self, start: int, stop: int) -> None:
        """Read the whole chunks among these samples, from which the next reads are served."""
        at, edges = bisect.bisect_left(self._spans, start, key=lambda span: span.start), [start]
        for span in map(self._spans.__getitem__, range(at, len(self._spans))):
            if span.start != edges[-1] or span.stop > stop:
                break
            edges.append(span.stop)
        self._chunks, self._slab_range = {}, range(start, edges[-1])
        if len(edges) > 2:
            # After an error these chunks are read one by one, and only the damaged ones fail.
            with suppress(OSError):
                self._chunks = dict(zip(pairwise(edges), self._read(edges), strict=True))
