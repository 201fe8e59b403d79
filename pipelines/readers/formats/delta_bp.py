"""ADIOS2 BP files in the layout of Delta's stream: one (channel, sample) array of volts a step."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.timeline import overlaps
from intershot.pipelines.readers.bp import BpReader, check_index
from intershot.pipelines.readers.delta_layout import choose_variable, describe_variable
from intershot.pipelines.readers.ecei import DELTA_LAYOUT, ecei_recording
from intershot.pipelines.readers.recording import Recording, read_rows

NAME = "ADIOS2 BP"


def recognises(location: str) -> bool:
    return any((Path(location) / name).is_file() for name in ("md.idx", "md.0"))


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    notes = check_index(Path(location))
    with closing(BpReader(Path(location))) as reader:
        content = reader.describe()
        name = choose_variable(list(content["variables"]), config)
        dtype, shapes = content["variables"][name]["dtype"], content["variables"][name]["shapes"]
        attributes, device, cells = describe_variable(name, shapes, content["stream_attrs"], config)
        step_edges = np.cumsum([0] + [shape[1] for shape in shapes]).tolist()
        n_samples = step_edges[-1]

        def read(rows: Sequence[int], start: int, stop: int) -> Samples:
            def read_range(channels: range) -> Samples:
                pieces = [
                    reader.read(name, step, channels, columns, dtype)
                    for step, columns in overlaps(step_edges, start, stop)
                ]
                return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

            return read_rows(rows, read_range)

        recording = ecei_recording(
            config,
            DELTA_LAYOUT,
            attributes,
            device=device,
            cells=cells,
            dtype=np.dtype(dtype),
            n_samples=n_samples,
            read=read,
        )
        # Reading the very last sample makes a truncated file fail now, and not during the run.
        read([len(cells) - 1], n_samples - 1, n_samples)
        yield replace(
            recording, diagnostic=recording.diagnostic.with_notes(*notes), is_seekable=True
        )
