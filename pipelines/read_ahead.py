"""Read in slabs of several chunks, where that saves a file's reader work."""

from collections.abc import Callable

from intershot.pipelines.source import Samples

_MAX_SLAB_BYTES = 2**27
_USUAL_SLAB_BYTES = 2**25


class ReadAhead:
    """A file that is stored in long pieces would have each unpacked again for every chunk in it.

    One that is stored channel by channel would take a short read for each channel and chunk.
    """

    def __init__(
        self,
        read: Callable[[int, int], Samples],
        grain: int,
        sample_bytes: int,
        end: int,
        *,
        is_by_channel: bool = False,
    ) -> None:
        """`grain` is a piece's samples, and `sample_bytes` one sample of every channel."""
        self._read, self._grain, self._end = read, grain, end
        self._most = _MAX_SLAB_BYTES // sample_bytes
        self._usual = _USUAL_SLAB_BYTES // sample_bytes * is_by_channel
        self._slab: Samples | None = None
        self._reach = self._streak = range(0)

    def read(self, start: int, stop: int) -> Samples:
        self._streak = range(self._streak.start if start == self._streak.stop else start, stop)
        if not (start in self._reach and stop - 1 in self._reach):
            last = self._slab_end(start, stop)
            self._slab, self._reach = None, range(start, last)
            try:
                self._slab = self._read(start, last) if last > stop else None
            except Exception:  # noqa: BLE001  (the chunks that it concerns meet it again below)
                self._slab = None
        if self._slab is None:
            return self._read(start, stop)
        return self._slab[:, start - self._reach.start : stop - self._reach.start].copy()

    def _slab_end(self, start: int, stop: int) -> int:
        """Slabs double while the reads are in order, so that the first chunk does not wait."""
        n_chunks = max(1, min(len(self._streak), self._usual) // (stop - start))
        last = start + n_chunks * (stop - start)
        return max(stop, min(last + -last % self._grain, start + self._most, self._end))
