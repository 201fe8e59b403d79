"""A consumer group's offsets: which shot is next, and how much of an open one is durable.

Between shots, they are where to look for the next start. During a shot they follow the store, and
each carries a note that names the shot and keeps the earlier place, so that a new run or watch
finds its start again.
"""

from pydantic import BaseModel, ValidationError

from intershot.pipelines.streams.feed import Sink
from intershot.pipelines.streams.kafka.reader import Offsets, Partition, Reader


class _Note(BaseModel):
    shot: str
    search_from: int
    sink: str = ""
    n_stored: int = 0


class Bookmark:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        committed = reader.committed()
        self._offsets = {partition: offset for partition, (offset, _) in committed.items()}
        notes = {partition: _parse(text) for partition, (_, text) in committed.items()}
        self._notes: dict[Partition, _Note] = {key: it for key, it in notes.items() if it}

    @property
    def search_from(self) -> Offsets:
        return self._offsets | {key: note.search_from for key, note in self._notes.items()}

    def is_at(self, shot: str) -> bool:
        """Only then may the offsets move, or the group would skip shots or take them again."""
        return any(note.shot == shot for note in self._notes.values())

    def resume_point(self, sink: Sink) -> Offsets:
        """Nothing unless they speak of this sink, and it still has what it had."""
        return {
            partition: self._offsets[partition]
            for partition, note in self._notes.items()
            if note.sink == sink.name and note.n_stored <= len(sink.stored)
        }

    def open_shot(self, shot: str, search_from: Offsets, data_from: Offsets) -> None:
        if not self.is_at(shot):
            self._notes = {it: _Note(shot=shot, search_from=at) for it, at in search_from.items()}
            self._commit({it: min(at, data_from[it]) for it, at in search_from.items()}, wait=True)

    def advance(self, offsets: Offsets, sink: Sink, n_stored: int) -> None:
        """All of the shot that lies before `offsets` is durable."""
        progress = {"sink": sink.name, "n_stored": n_stored}
        self._notes = {key: note.model_copy(update=progress) for key, note in self._notes.items()}
        self._commit({partition: offsets[partition] for partition in self._notes}, wait=False)

    def move_on(self, search_from: Offsets) -> None:
        """No start before these offsets is still to be taken."""
        self._notes = {}
        self._commit(search_from, wait=True)

    def _commit(self, offsets: Offsets, *, wait: bool) -> None:
        self._offsets = dict(offsets)
        notes = {partition: note.model_dump_json() for partition, note in self._notes.items()}
        self._reader.commit(offsets, notes, wait=wait)


def _parse(text: str) -> _Note | None:
    try:
        return _Note.model_validate_json(text)
    except ValidationError:  # no shot is open, or another program set the offset
        return None
