"""Read arrays that lie in a local file as plain bytes, without the format's library.

One system call can fill a channel's row in several chunks, so no sample is copied twice.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.readers.containers.encoding import Encoding
from intershot.pipelines.readers.containers.variable import ReadPart, Variable

# Linux fills at most this many arrays in one call.
_MAX_TARGETS = 1024


class Place(NamedTuple):
    """Where some values start."""

    descriptor: Callable[[], int]
    """Returns the file's descriptor, or raises an error once the file is closed."""
    position: int

    def after(self, n_bytes: int) -> "Place":
        return Place(self.descriptor, self.position + n_bytes)

    def fill(self, targets: Sequence[Any], skipped: int, n_bytes: int) -> None:
        """Fill contiguous vectors, of `n_bytes` in all, with what follows `skipped` bytes."""
        descriptor, position = self.descriptor(), self.position + skipped
        if len(targets) <= _MAX_TARGETS and os.preadv(descriptor, targets, position) == n_bytes:
            return
        for target in targets:  # a call may stop short, as it does at 2 GiB
            rest = target.view(np.uint8)
            while len(rest):
                if not (n_read := os.preadv(descriptor, [rest], position)):
                    raise OSError("the file is truncated")
                rest, position = rest[n_read:], position + n_read


@dataclass(frozen=True)
class PlainArray:
    """A `ReadPart` that also tells where its array lies, if that is as plain bytes in C order.

    Whatever rearranges a variable replaces its `read_stored`, and so drops this knowledge.
    """

    read: ReadPart
    locate: Callable[[], Place | None]

    def __call__(self, index: tuple[slice, ...]) -> NDArray[Any]:
        return self.read(index)


@dataclass(frozen=True)
class PlainChannels:
    """Channels whose samples each lie together as plain bytes, and need no unpacking."""

    dtype: np.dtype[Any]
    places: Sequence[Place]
    encoding: Encoding | None = None
    """Tells which values are missing."""

    @classmethod
    def of(cls, variable: Variable) -> "PlainChannels | None":
        """Describe an array whose last axis is time, or return None if it is not plain."""
        read, encoding = variable.read_stored, variable.encoding
        if not isinstance(read, PlainArray) or encoding is None or encoding.is_packed:
            return None
        if variable.dtype != variable.stored_dtype or (place := read.locate()) is None:
            return None
        row_bytes = variable.shape[-1] * variable.dtype.itemsize
        places = [place.after(row * row_bytes) for row in range(math.prod(variable.shape[:-1]))]
        return cls(variable.dtype, places, encoding if variable.dtype.kind == "f" else None)

    @classmethod
    def joined(cls, parts: Sequence["PlainChannels | None"]) -> "PlainChannels | None":
        """Put channels together, or return None unless all are plain and are decoded alike."""
        first = parts[0]
        alike = [it for it in parts if it and first and it.dtype == first.dtype]
        if first is None or sum(it.encoding == first.encoding for it in alike) < len(parts):
            return None
        return replace(first, places=[place for part in alike for place in part.places])

    def row(self, row: int) -> "PlainChannels":
        return replace(self, places=self.places[row : row + 1])

    def read(self, rows: Sequence[int], edges: Sequence[int]) -> list[NDArray[Any]]:
        """Return a (channel, sample) array for the samples between each two ascending edges."""
        parts = [np.empty((len(rows), stop - start), self.dtype) for start, stop in pairwise(edges)]
        size = self.dtype.itemsize
        skipped, n_bytes = edges[0] * size, (edges[-1] - edges[0]) * size
        for row, *targets in zip(rows, *parts, strict=True):
            self.places[row].fill(targets, skipped, n_bytes)
        for part in parts:
            if self.encoding and (is_missing := self.encoding.missing(part)) is not None:
                part[is_missing] = np.nan
        return parts
