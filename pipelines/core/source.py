"""What every source gives: a header, and an iterator of chunks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import Span

Samples: TypeAlias = NDArray[Any]
"""(channel, sample), in the type that the source holds."""


@dataclass(frozen=True)
class Chunk:
    index: int
    samples: Samples
    """C-contiguous and in the machine's byte order."""


@dataclass(frozen=True)
class Gap:
    """A chunk that the source cannot deliver."""

    index: int
    status: ChunkStatus
    reason: str


class Source(Protocol):
    @property
    def diagnostic(self) -> Diagnostic: ...

    @property
    def spans(self) -> Sequence[Span]:
        """One for each chunk."""

    @property
    def windows(self) -> Sequence[Span]:
        """The stretches without a gap that the chunks were cut from."""

    @property
    def dark_window(self) -> tuple[float, float] | None: ...

    @property
    def dark_spans(self) -> Sequence[Span]:
        """Where the dark level was measured, unless the input brought it along."""

    @property
    def revision(self) -> str:
        """Changes whenever the samples may have."""

    def chunks(self, indices: Iterable[int]) -> Iterator[Chunk | Gap]:
        """Exactly one item for each index, read only when it is asked for."""
