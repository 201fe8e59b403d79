"""A recorded input as a run sees it: a diagnostic, and its samples cut into time chunks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import Span

Samples: TypeAlias = NDArray[Any]
"""An array of (channel, sample), in the type that the source holds."""


@dataclass(frozen=True)
class Chunk:
    index: int
    samples: Samples
    """The samples are C-contiguous, and in the machine's byte order."""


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
        """The samples and the start time of each chunk."""

    @property
    def windows(self) -> Sequence[Span]:
        """The stretches without a gap that the chunks were cut from."""

    @property
    def dark_window(self) -> tuple[float, float] | None:
        """The time in which an ECEI camera sees no plasma, in s."""

    @property
    def dark_spans(self) -> Sequence[Span]:
        """The samples in which the dark level was measured. Empty if the input states it."""

    @property
    def revision(self) -> str:
        """A digest that changes whenever the samples may have changed."""

    @property
    def is_seekable(self) -> bool:
        """Whether many workers can each open the input, and read their own chunks of it cheaply."""

    @property
    def is_fetched(self) -> bool:
        """Whether opening it fetched all of it, so that a run should open it only once."""

    @property
    def as_stored(self) -> "Source":
        """The source whose chunks a store keeps: that of the `digitiser`'s counts, or itself."""

    def chunks(self, indices: Iterable[int]) -> Iterator[Chunk | Gap]:
        """Yield exactly one item for each index, and read it only when it is asked for."""

    def slab(self, indices: range) -> Iterator[Chunk | Gap]:
        """Yield consecutive chunks, and read nothing beyond them. Any thread may call this."""

    def skip_verification(self) -> None:
        """Leave out any check that reads the whole input, since another process has made it."""
