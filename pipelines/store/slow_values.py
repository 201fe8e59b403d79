"""The store's group `slow_values`: slow measurements that came with a shot, such as a coil current.

One table serves all sources, since a stream does not say beforehand which there will be. It has a
row for each reading, in the order of arrival.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import describe
from intershot.pipelines.store.content import damage_error
from intershot.pipelines.store.metadata import GroupEditor, add_group, read_metadata
from intershot.pipelines.store.schema import SLOW_VALUES, Column
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.durable import sync

# The writer holds the whole table in memory.
MAX_READINGS = 1_000_000

_ROWS_PER_FILE = 4096
_COLUMNS = (
    Column("source", "i4", -1, "position in the attribute sources", "1"),
    Column("time", "f8", np.nan, "time, on the shot's own axis", "s"),
    Column("value", "f8", np.nan, "value, in the source's own unit", "1"),
)


class Reading(NamedTuple):
    """One value of one source, at a time in s on the shot's own axis."""

    source: str
    time: float
    value: float


@dataclass(frozen=True)
class Series:
    """The readings of one source, in the order of time."""

    time: Float64
    value: Float64


def read_slow_values(store: Path) -> dict[str, Series]:
    """Return a store's slow values by the source's name. Most stores have none."""
    _, sources, table = _read_table(store / SLOW_VALUES)
    order = np.lexsort((table["time"], table["source"]))
    starts = np.searchsorted(table["source"][order], np.arange(len(sources) + 1))
    series = {}
    for position, name in enumerate(sources):
        rows = order[starts[position] : starts[position + 1]]
        series[name] = Series(table["time"][rows], table["value"][rows])
    return series


def time_zero_of(store: Path) -> str:
    """Return the date at which the shot's time is 0. The store must have slow values."""
    return str(read_metadata(store / SLOW_VALUES)["attributes"]["time_zero"])


class SlowValueWriter:
    """Appends readings to the table, and creates it for the first."""

    def __init__(self, store: Path, staging: Path, time_zero: str) -> None:
        """Read what the store already has. `time_zero` is the date of time 0, in ISO 8601."""
        self._folder, self._staging, self.time_zero = store / SLOW_VALUES, staging, time_zero
        root, sources, self._table = _read_table(self._folder)
        self._editor = GroupEditor(self._folder, root, staging) if root else None
        self._positions = {name: position for position, name in enumerate(sources)}
        self.n_readings = len(self._table["time"])
        """This many readings are durable."""
        # A resumed stream repeats readings, which are recognised by their source and their time.
        self._known = set(
            zip(self._table["source"].tolist(), self._table["time"].tolist(), strict=True)
        )

    def add(self, readings: Iterable[Reading]) -> int:
        """Make the new readings durable, and return the number for which there was no room."""
        rows, n_refused = [], 0
        for name, time, value in readings:
            if (self._positions.get(name), time) in self._known:
                continue
            if len(self._known) >= MAX_READINGS:
                n_refused += 1
                continue
            position = self._positions.setdefault(name, len(self._positions))
            self._known.add((position, time))
            rows.append((position, time, value))
        if rows:
            self._append(rows)
        return n_refused

    def readings(self, start: int, stop: int) -> list[Reading]:
        """Return some durable readings, in the order of arrival. Another thread may be adding."""
        rows = slice(start, min(stop, self.n_readings))
        names = list(self._positions)
        columns = (self._table[column.name][rows].tolist() for column in _COLUMNS)
        return [Reading(names[at], time, value) for at, time, value in zip(*columns, strict=True)]

    def _append(self, rows: list[tuple[int, float, float]]) -> None:
        if self._editor is None:
            self._editor = self._create_group()
        first_file = len(self._table["time"]) // _ROWS_PER_FILE
        new_columns = zip(*rows, strict=True)
        for column, new_values in zip(_COLUMNS, new_columns, strict=True):
            values = np.append(self._table[column.name], np.array(new_values, column.dtype))
            self._table[column.name] = values
            writer = BlockWriter(self._folder / column.name, self._staging, is_open_ended=True)
            for file in range(first_file, math.ceil(len(values) / _ROWS_PER_FILE)):
                start = file * _ROWS_PER_FILE
                writer.write((file,), values[start : start + _ROWS_PER_FILE])
            self._editor.lengthen_array(column.name, len(values))
        has_same_sources = self._editor.attributes["sources"] == list(self._positions)
        self._editor.attributes["sources"] = list(self._positions)
        self._editor.publish(only_grew=has_same_sources)
        self.n_readings = len(self._table["time"])

    def _create_group(self) -> GroupEditor:
        specs = [column.spec(("reading",), (0,), (_ROWS_PER_FILE,)) for column in _COLUMNS]
        add_group(self._folder, specs, {"sources": [], "time_zero": self.time_zero}, self._staging)
        sync(self._folder.parent)
        return GroupEditor(self._folder, read_metadata(self._folder), self._staging)


def _read_table(folder: Path) -> tuple[dict[str, Any], list[str], dict[str, NDArray[Any]]]:
    """Return the group's root, the sources' names and the columns, which may all be empty."""
    if not folder.exists():
        return {}, [], {column.name: np.empty(0, column.dtype) for column in _COLUMNS}
    try:
        root = read_metadata(folder)
        # The columns are lengthened one by one, so only the root says how many rows are whole.
        length = root["consolidated_metadata"]["metadata"]["time"]["shape"][0]
        table = {}
        for column in _COLUMNS:
            read_metadata(folder / column.name)  # Zarr does not check the seal
            for file in range(math.ceil(length / _ROWS_PER_FILE)):
                (folder / column.name / f"c.{file}").stat()  # nor that a file is there
            array = zarr.open_array(folder / column.name, mode="r", zarr_format=3)
            table[column.name] = np.asarray(array[:length])
        if (table["source"] < 0).any() or np.isnan(table["time"]).any():  # Zarr's fill values
            raise ValueError("some of its readings are lost")
        return root, root["attributes"]["sources"], table
    except (OSError, ValueError, KeyError) as error:
        problem = f"its {SLOW_VALUES} cannot be read ({describe(error)})"
        raise damage_error(folder.parent, problem) from error
