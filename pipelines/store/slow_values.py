"""Slow measurements that came with a shot, such as a coil current: the group `slow_values`.

One table serves all sources, since a stream does not say beforehand which there will be.
"""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.store.creation import create_store
from intershot.pipelines.store.metadata import publish_root
from intershot.pipelines.store.schema import SLOW_VALUES, ArraySpec
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.durable import sync, write_durably

MAX_READINGS = 1_000_000

_ROWS_PER_FILE = 4096
_ARRAYS = {
    "source": ("i4", -1, "position in the attribute sources", "1"),
    "time": ("f8", np.nan, "time, on the shot's own axis", "s"),
    "value": ("f8", np.nan, "value, in the source's own unit", "1"),
}


class Reading(NamedTuple):
    source: str
    time: float
    value: float


@dataclass(frozen=True)
class Series:
    time: Float64
    value: Float64


def read_slow_values(store: Path) -> dict[str, Series]:
    """By source, each in the order of time. Most stores have none."""
    _, names, table = _read_table(store / SLOW_VALUES)
    order = np.lexsort((table["time"], table["source"]))
    edges = np.searchsorted(table["source"][order], np.arange(len(names) + 1))
    return {
        name: Series(table["time"][order[start:stop]], table["value"][order[start:stop]])
        for name, start, stop in zip(names, edges, edges[1:], strict=False)
    }


class SlowValueWriter:
    def __init__(self, store: Path, staging: Path, time_zero: str) -> None:
        """`time_zero` is the date at which the shot's time is 0, in ISO 8601."""
        self._folder, self._staging, self._time_zero = store / SLOW_VALUES, staging, time_zero
        self._root, names, self._table = _read_table(self._folder)
        self._places = {name: place for place, name in enumerate(names)}
        self._known = set(
            zip(self._table["source"].tolist(), self._table["time"].tolist(), strict=True)
        )

    def add(self, readings: Iterable[Reading]) -> int:
        """Make those durable that are new, and count those for which there is no room."""
        rows, n_refused = [], 0
        for name, time, value in readings:
            if (self._places.get(name), time) in self._known:
                continue
            if len(self._known) >= MAX_READINGS:
                n_refused += 1
                continue
            place = self._places.setdefault(name, len(self._places))
            self._known.add((place, time))
            rows.append((place, time, value))
        if rows:
            self._append(rows)
        return n_refused

    def _append(self, rows: list[tuple[int, float, float]]) -> None:
        root = self._root = self._root or self._create()
        first_file = len(self._table["time"]) // _ROWS_PER_FILE
        for name, column in zip(_ARRAYS, zip(*rows, strict=True), strict=True):
            values = np.append(self._table[name], np.array(column, self._table[name].dtype))
            self._table[name] = values
            writer = BlockWriter(self._folder / name, self._staging, is_open_ended=True)
            for file in range(first_file, -(-len(values) // _ROWS_PER_FILE)):
                writer.write((file,), values[file * _ROWS_PER_FILE :][:_ROWS_PER_FILE])
            metadata = root["consolidated_metadata"]["metadata"][name]
            metadata["shape"] = [len(values)]
            encoded = json.dumps(metadata).encode()
            write_durably(self._folder / name / "zarr.json", [encoded], self._staging)
        # As in the store itself, the root says how long the table is.
        root["attributes"]["sources"] = list(self._places)
        publish_root(self._folder, root, self._staging)

    def _create(self) -> dict[str, Any]:
        specs = []
        for name, (dtype, fill, long_name, units) in _ARRAYS.items():
            about = {"long_name": long_name, "units": units}
            specs.append(
                ArraySpec(name, ("reading",), (0,), np.dtype(dtype), fill, about, (_ROWS_PER_FILE,))
            )
        draft = self._staging / secrets.token_hex(8)
        draft.mkdir()
        create_store(draft, specs, {"sources": [], "time_zero": self._time_zero}, self._staging)
        draft.rename(self._folder)
        sync(self._folder.parent)
        return _read_table(self._folder)[0]


def time_zero_of(store: Path) -> str:
    """Of a store that has slow values."""
    return str(_read_table(store / SLOW_VALUES)[0]["attributes"]["time_zero"])


def _read_table(folder: Path) -> tuple[dict[str, Any], list[str], dict[str, NDArray[Any]]]:
    """The group's root, the sources' names and the columns."""
    if not folder.exists():
        return {}, [], {name: np.empty(0, about[0]) for name, about in _ARRAYS.items()}
    try:
        root = json.loads((folder / "zarr.json").read_bytes())
        length = root["consolidated_metadata"]["metadata"]["time"]["shape"][0]
        table = {
            name: np.asarray(zarr.open_array(folder / name, mode="r", zarr_format=3)[:length])
            for name in _ARRAYS
        }
        return root, root["attributes"]["sources"], table
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} is damaged: {describe(error)}.") from error
