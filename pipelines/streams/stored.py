"""What a store keeps of a stream: its announcement, its length and its dark level."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.diagnostic import Calibration
from intershot.pipelines.core.errors import (
    InputError,
)
from intershot.pipelines.core.timeline import Span, within
from intershot.pipelines.ecei.calibration import check_dark_size, measure_dark, usual_dark_window
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.store.spare import write_spare
from intershot.pipelines.streams.announcement import Announcement, Length, first_problem


def must_measure_dark(announcement: Announcement, config: SourceConfig) -> bool:
    """Tell whether the dark level must be measured here, because the sender has not given it."""
    if announcement.volts_per_count is None:
        if config.dark_window is not None:
            raise InputError(f"source.dark_window is for ECEI data, which {config.path} is not.")
        return False
    return announcement.dark is None or config.dark_window not in (None, announcement.dark_window)


class DarkWindow:
    """The time in which a streamed ECEI shot sees no plasma, and the chunks that hold it."""

    def __init__(self, announcement: Announcement, config: SourceConfig) -> None:
        self._timeline = timeline = announcement.timeline
        self._window = config.dark_window or announcement.dark_window
        windows = timeline.windows()
        if self._window is None and (windows[0].t_start < 0 or not announcement.is_open_ended):
            self._window = usual_dark_window(windows, timeline.sample_rate)
        if self._window is not None:
            spans = within(windows, self._window, timeline.sample_rate)
            if not spans:
                raise InputError(
                    f"The dark window ({self}) holds no sample of {config.path}, which starts at "
                    f"{windows[0].t_start:g} s. Set another source.dark_window."
                )
            check_dark_size(spans, len(announcement.channels))

    def __str__(self) -> str:
        return "{:g} to {:g} s".format(*self._window) if self._window else "the last 10 ms"

    def chunks(self, length: Length) -> ChunkSet:
        """Return the chunks that hold the window: none while it depends on the unknown end."""
        index_of = self._timeline.index_of
        return ChunkSet.from_ranges(
            (index_of(span.start), index_of(span.stop - 1) + 1) for span in self._spans(length)
        )

    def measure(self, store: Store, length: Length, staging: Path) -> None:
        """Measure the dark level and noise from the stored samples, and store both."""
        dark = self.calibration(store, length)
        # The level goes last, since it is what shows that this was done.
        for name, values in (("dark_noise", dark.dark_noise), ("dark_level", dark.dark_level)):
            BlockWriter(store.path / name, staging).write((0,), values)
        write_spare(store.path, store.root, staging)

    def calibration(self, store: Store, length: Length) -> Calibration:
        lengths, checksums = store.read("n_samples").tolist(), store.read("signal_crc32c").tolist()
        pieces = []
        for index in self.chunks(length):
            samples = store.read_signal(index, lengths[index], checksums[index])
            start = self._timeline.span(index).start
            pieces += [
                samples[:, max(0, span.start - start) : span.stop - start].copy()
                for span in self._spans(length)
                if span.stop > start
            ]
        return measure_dark(np.hstack(pieces), store.read("volts_per_count"))

    def _spans(self, length: Length) -> list[Span]:
        windows = self._timeline.windows(length.n_samples if length.is_final else None)
        if not windows or (self._window is None and not length.is_final):
            return []
        rate = self._timeline.sample_rate
        return within(windows, self._window or usual_dark_window(windows, rate), rate)


def stream_record(location: str, announcement: Announcement, length: Length) -> dict[str, Any]:
    """Build a stream's `source` attribute, which holds enough to go on without the sender."""
    return {
        "path": location,
        "identity": announcement.identity,
        "description": announcement.description,
        "stream": {"announcement": announcement.model_dump(mode="json")} | length_record(length),
    }


def length_record(length: Length) -> dict[str, Any]:
    return {"n_samples": length.n_samples, "has_ended": length.is_final}


def recorded_stream(store: Store) -> tuple[Announcement, Length]:
    """Read back what `stream_record` put in a store."""
    record = store.attributes["source"]["stream"]
    try:
        announcement = Announcement.model_validate(record["announcement"])
    except ValidationError as error:
        raise InputError(f"{store.path} is damaged: {first_problem(error)}.") from None
    return announcement, Length(record["n_samples"], record["has_ended"])
