"""Read in slabs where a file is compressed in longer pieces than our chunks."""

from collections.abc import Callable

from intershot.pipelines.source import Samples

_MAX_SLAB_BYTES = 2**27


class ReadAhead:
    """Or each piece would be unpacked again for every chunk that it holds."""

    def __init__(
        self, read: Callable[[int, int], Samples], grain: int, sample_bytes: int, end: int
    ) -> None:
        """`grain` is a piece's samples, and `sample_bytes` one sample of every channel."""
        self._read, self._grain, self._end = read, grain, end
        self._most = _MAX_SLAB_BYTES // sample_bytes
        self._slab: Samples | None = None
        self._reach = range(0)

    def read(self, start: int, stop: int) -> Samples:
        """A slab goes from `start` to the end of the piece in which `stop` lies."""
        if not (start in self._reach and stop - 1 in self._reach):
            last = max(stop, min(stop + -stop % self._grain, start + self._most, self._end))
            self._slab, self._reach = None, range(start, last)
            try:
                self._slab = self._read(start, last) if last > stop else None
            except Exception:  # noqa: BLE001  (the chunks that it concerns meet it again below)
                self._slab = None
        if self._slab is None:
            return self._read(start, stop)
        return self._slab[:, start - self._reach.start : stop - self._reach.start].copy()
