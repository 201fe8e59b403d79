"""Keep a consumer group's offsets: which shot is next, and how much of an open one is durable.

Between shots, the offsets say where to look for the next run start. During a shot they follow the
store. Each then carries metadata that names the shot and keeps the offset from before it, so that a
new run or watch finds the start again.
"""

from pydantic import BaseModel, ValidationError

from intershot.pipelines.streams.feed import Sink
from intershot.pipelines.streams.kafka.reader import Offsets, Partition, TopicReader


class _Metadata(BaseModel):
    """The JSON that is committed with each offset while a shot is open."""

    shot: str
    """The identity of the shot's announcement."""
    search_from: int
    """The offset from which a search finds this shot's start again."""
    sink: str = ""
    """The name of the sink that the offset follows."""
    n_stored: int = 0
    """The number of chunks that this sink had at the commit."""


class GroupOffsets:
    """The group's offsets, read from the broker once and committed at every change."""

    def __init__(self, reader: TopicReader) -> None:
        self._reader = reader
        self._offsets: Offsets = {}
        self._metadata: dict[Partition, _Metadata] = {}
        for partition, (offset, text) in reader.committed().items():
            self._offsets[partition] = offset
            if metadata := _parse(text):
                self._metadata[partition] = metadata

    @property
    def search_from(self) -> Offsets:
        """Where to look for the start of the oldest shot that the group has not finished."""
        before_open_shot = {
            partition: metadata.search_from for partition, metadata in self._metadata.items()
        }
        return self._offsets | before_open_shot

    def is_open(self, shot: str) -> bool:
        """Return whether this is the group's open shot.

        No other shot may move the offsets, or the group would skip shots or take them again.
        """
        return any(metadata.shot == shot for metadata in self._metadata.values())

    def resume_point(self, sink: Sink) -> Offsets:
        """Return the offsets that were committed for this sink, unless it has since lost chunks."""
        return {
            partition: self._offsets[partition]
            for partition, metadata in self._metadata.items()
            if metadata.sink == sink.name and metadata.n_stored <= len(sink.stored)
        }

    def shot_context(self, shot: str, search_from: Offsets, data_from: Offsets) -> None:
        """Make this the open shot. Its start is at `search_from`, and its data at `data_from`."""
        if self.is_open(shot):
            return
        self._metadata, offsets = {}, {}
        for partition, offset in search_from.items():
            self._metadata[partition] = _Metadata(shot=shot, search_from=offset)
            offsets[partition] = min(offset, data_from[partition])
        self._commit(offsets, wait=True)

    def advance(self, offsets: Offsets, sink: Sink, n_stored: int) -> None:
        """Record that all of the open shot before `offsets` is durable in the sink."""
        for metadata in self._metadata.values():
            metadata.sink, metadata.n_stored = sink.name, n_stored
        self._commit({partition: offsets[partition] for partition in self._metadata}, wait=False)

    def skip_to(self, search_from: Offsets) -> None:
        """Record that no shot is open, and that none before these offsets is left to take."""
        self._metadata = {}
        self._commit(search_from, wait=True)

    def _commit(self, offsets: Offsets, *, wait: bool) -> None:
        self._offsets = dict(offsets)
        texts = {
            partition: metadata.model_dump_json() for partition, metadata in self._metadata.items()
        }
        self._reader.commit(offsets, texts, wait=wait)


def _parse(text: str) -> _Metadata | None:
    try:
        return _Metadata.model_validate_json(text)
    except ValidationError:  # No shot is open, or another program set the offset.
        return None
