"""What a client asks an ingest actor to do."""

import enum
from dataclasses import dataclass, field
from pathlib import Path

from intershot.pipelines.config.model import Config
from intershot.pipelines.streams.security import StreamKey


class RunMode(enum.Enum):
    """Where a run gets its raw chunks from."""

    FILE = enum.auto()
    """It reads the chunks that the store lacks from a recorded input."""
    STREAM = enum.auto()
    """It receives the chunks that the store lacks from a sender."""
    FILL = enum.auto()
    """It has no input, and analyses the chunks whose samples are already in the store."""
    CATCH_UP = enum.auto()
    """It finishes a streamed shot whose sender has gone, and marks what never came as missing."""


@dataclass(frozen=True)
class Assignment:
    mode: RunMode
    config: Config
    store: Path
    staging: Path
    """The folder in which files are written before they are moved into the store."""
    stream_key: StreamKey | None = field(default=None, repr=False)
