"""ADIOS2 BP files in the layout of Delta's stream: one (channel, sample) array of volts a step."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.source import Samples, Source
from intershot.pipelines.core.timeline import overlaps
from intershot.pipelines.readers.bp import BpReader, check_index
from intershot.pipelines.readers.ecei import (
    LAYOUT,
    choose_variable,
    describe_variable,
    ecei_recording,
)
from intershot.pipelines.readers.recording import RecordedSource, read_rows


def recognises(location: str) -> bool:
    return any((Path(location) / name).is_file() for name in ("md.idx", "md.0"))


@contextmanager
def open_source(config: SourceConfig) -> Iterator[Source]:
    notes = check_index(Path(str(config.path)))
    with closing(BpReader(Path(str(config.path)))) as reader:
        content = reader.describe()
        name = choose_variable(list(content["variables"]), config)
        dtype, shapes = content["variables"][name]["dtype"], content["variables"][name]["shapes"]
        attributes, device, cells = describe_variable(name, shapes, content["stream_attrs"], config)
        edges = np.cumsum([0] + [shape[1] for shape in shapes]).tolist()

        def read(rows: Sequence[int], start: int, stop: int) -> Samples:
            def read_range(covering: range) -> Samples:
                pieces = [
                    reader.read(name, step, covering, columns, dtype)
                    for step, columns in overlaps(edges, start, stop)
                ]
                return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

            return read_rows(rows, read_range)

        recording = ecei_recording(
            config,
            LAYOUT,
            attributes,
            device=device,
            cells=cells,
            dtype=np.dtype(dtype),
            n_samples=edges[-1],
            read=read,
        )
        read([len(cells) - 1], edges[-1] - 1, edges[-1])  # fails now if the data is truncated
        yield RecordedSource(
            replace(recording, diagnostic=recording.diagnostic.with_notes(*notes)), config
        )
