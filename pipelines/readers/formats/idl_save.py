"""IDL's save files, which SciPy loads whole. Their variables get the rules of a generic file."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers import starts_with
from intershot.pipelines.readers.containers.variable import Variable, in_memory
from intershot.pipelines.readers.layouts import recording_from_variables
from intershot.pipelines.readers.recording import Recording

NAME = "IDL save file"

# The second is that of a file that was saved with /COMPRESS.
_SIGNATURES = (b"SR\0\x04", b"SR\0\x06")
_END_MARKER = 6
# The fields of structures that are nested more deeply are left out.
_MAX_DEPTH = 8


def recognises(location: str) -> bool:
    return any(starts_with(Path(location), signature) for signature in _SIGNATURES)


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    from scipy.io import readsav  # slow to import, and seldom needed

    _check_whole(Path(location))
    saved = readsav(location, python_dict=True)
    variables = {it.name: it for name, value in saved.items() for it in _flatten(name, value)}
    # IDL's names have no letter case, and SciPy gives them in lower case.
    lowered = {
        "variable": config.variable and _lower(config.variable),
        "time_variable": config.time_variable and config.time_variable.lower(),
    }
    yield recording_from_variables(
        Path(location), variables, NAME, config.model_copy(update=lowered)
    )


def _check_whole(path: Path) -> None:
    """Follow the records to the last, since SciPy would load all that comes before the cut."""
    with path.open("rb") as file:
        file.seek(len(_SIGNATURES[0]))
        while len(header := file.read(16)) == 16:
            kind, low, high = struct.unpack(">lII4x", header)
            if kind == _END_MARKER:
                return
            if (following := low + (high << 32)) < file.tell():
                break
            file.seek(following)
    raise InputError(f"{path} is truncated or damaged: it lacks the record that ends a save file.")


def _lower(names: str | tuple[str, ...]) -> str | tuple[str, ...]:
    return names.lower() if isinstance(names, str) else tuple(name.lower() for name in names)


def _flatten(name: str, value: Any, depth: int = 0) -> Iterator[Variable]:
    """Yield an array, or a structure's fields as `name/field`.

    The elements of an array of structures or of pointers are `name/0`, `name/1` and so on. But if
    the structures hold only single values, they are a table's rows, and each field is one array.
    """
    if value is None or depth > _MAX_DEPTH:
        return
    values = np.asarray(value)
    if fields := values.dtype.names:
        rows = values.ravel()
        is_table = len(rows) > 1 and not any(isinstance(it, np.ndarray) for it in rows[0].tolist())
        if is_table:
            for field in fields:
                yield from _flatten(f"{name}/{field.lower()}", rows[field], depth + 1)
        elif len(rows) <= MAX_CHANNELS:
            for number, row in enumerate(rows):
                prefix = name if len(rows) == 1 else f"{name}/{number}"
                for field in fields:
                    yield from _flatten(f"{prefix}/{field.lower()}", row[field], depth + 1)
    elif values.dtype.kind not in "OS":
        yield in_memory(name, values)
    elif all(isinstance(item, bytes | str) for item in values.flat):
        yield in_memory(name, np.reshape([as_text(item) for item in values.flat], values.shape))
    elif values.size <= MAX_CHANNELS:
        for number, item in enumerate(values.flat):
            if isinstance(item, np.ndarray | np.generic):
                yield from _flatten(f"{name}/{number}", item, depth + 1)
