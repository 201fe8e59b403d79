"""What a server sends from: a file, a spool, or a running program's buffer."""

from typing import Protocol

from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.live.announcement import Announcement
from intershot.pipelines.source import Samples
from intershot.pipelines.streaming.messages import Inventory


class Outbox(Protocol):
    """Any thread may call it."""

    @property
    def announcement(self) -> Announcement: ...

    def inventory(self) -> Inventory: ...

    def read(self, index: int, into: Samples) -> int | None:
        """Copy a chunk and give its checksum, or None if it has left the inventory."""

    def acknowledge(self, stored: ChunkSet) -> None:
        """All that the present receiver has durably. Another receiver may have less."""
