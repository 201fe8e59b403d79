"""The data that a Python program gives to `intershot.run`, which only its own process can read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers.recording import Recording

NAME = "arrays in Python"
LOCATION = "memory://data"
"""The `source.path` of a run on such data."""

_GIVEN: ContextVar[Recording | None] = ContextVar("given data", default=None)


@contextmanager
def given(recording: Recording) -> Iterator[None]:
    """Have `LOCATION` lead to this recording, within the block and on this thread."""
    token = _GIVEN.set(recording)
    try:
        yield
    finally:
        _GIVEN.reset(token)


def recognises(location: str) -> bool:
    return location == LOCATION and _GIVEN.get() is not None


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    recording = _GIVEN.get()
    assert recording is not None
    yield replace(recording, is_fetched=True)
