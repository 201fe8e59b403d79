"""ADIOS2 BP files in the layout of Delta's stream: one (channel, sample) array of volts a step."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.config import SourceConfig
from intershot.pipelines.ecei.acquisition import Layout, ecei_recording
from intershot.pipelines.ecei.grid import rectangle
from intershot.pipelines.errors import InputError
from intershot.pipelines.recording import RecordedSource, read_rows
from intershot.pipelines.source import Samples, Source
from intershot.pipelines.sources._bp_index import check_index
from intershot.pipelines.sources._bp_reader import BpReader
from intershot.pipelines.timeline import overlaps

LAYOUT = Layout("Delta BP", hz_per_rate_unit=1, amps_per_current_unit=1, volts_per_count=1)


def recognises(location: str) -> bool:
    return any((Path(location) / name).is_file() for name in ("md.idx", "md.0"))


@contextmanager
def open_source(config: SourceConfig) -> Iterator[Source]:
    notes = check_index(Path(str(config.path)))
    with closing(BpReader(Path(str(config.path)))) as reader:
        content = reader.describe()
        name = _choose_variable(list(content["variables"]), config)
        dtype, shapes = content["variables"][name]["dtype"], content["variables"][name]["shapes"]
        device, cells = rectangle(name) or ("", [])
        if any(shape[0] != len(cells) for shape in shapes):
            raise InputError(
                f"The variable '{name}' of {config.path} should have {len(cells)} rows in every "
                f"step, one for each channel of its name, but it starts with shape {shapes[0]}."
            )
        attributes = _parse_attributes(content["stream_attrs"], config)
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
            device=str(attributes.get("dev") or device or "ECEI"),
            cells=cells,
            dtype=np.dtype(dtype),
            n_samples=edges[-1],
            read=read,
        )
        read([len(cells) - 1], edges[-1] - 1, edges[-1])  # fails now if the data is truncated
        header = replace(recording.header, notes=notes + recording.header.notes)
        yield RecordedSource(replace(recording, header=header), config)


def _choose_variable(names: list[str], config: SourceConfig) -> str:
    candidates = [name for name in names if rectangle(name)]
    if config.variable in candidates:
        return str(config.variable)
    if config.variable is None and len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(f"Set source.variable to one of {candidates}, which {config.path} holds.")
    raise InputError(
        f"{config.path} has no complete step in Delta's layout, which is a 2-D variable named "
        f"after its channels, such as '0101-2408'. Its 2-D variables: {names or 'none'}."
    )


def _parse_attributes(text: str | None, config: SourceConfig) -> dict[str, Any]:
    try:
        attributes = json.loads(text or "")
    except json.JSONDecodeError:
        attributes = None
    if not isinstance(attributes, dict):
        raise InputError(
            f"{config.path} has no 'stream_attrs' attribute with a JSON object, where Delta's "
            "layout keeps the sample rate and the trigger time."
        )
    return attributes
