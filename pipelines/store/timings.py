"""The store's group `timings`: when, for how long and where each chunk went through each stage.

Timings differ from run to run. They are a group of their own so that the results of two runs can
be equal as a whole.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import zarr
from numpy.typing import NDArray

from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.stages import STAGES, Lap
from intershot.pipelines.store.lease import lease_holder
from intershot.pipelines.store.metadata import GroupEditor, add_group, read_metadata
from intershot.pipelines.store.schema import TIMINGS, ArraySpec, Column, known_array
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.durable import is_in_memory
from intershot.pipelines.system.worker import has_one_core

_ROWS_PER_FILE = 512
# The columns are a Lap's fields, in the same order, and then the worker.
_COLUMNS = (
    Column("start", "f8", np.nan, "start, in seconds after 1970-01-01 UTC", "s"),
    Column("elapsed", "f8", np.nan, "elapsed time", "s"),
    Column("cpu", "f8", np.nan, "processor time", "s"),
    Column("bytes", "i8", 0, "bytes received, read, computed or written", "B"),
    Column("worker", "i4", -1, "position in the attribute workers, or -1", "1"),
)
# A chunk whose pairs were put off has two tasks, and the columns above hold their sum. These hold
# the first two fields of the first task alone. Stores of earlier releases lack them.
_FIRST_COLUMNS = (
    Column("first_start", "f8", np.nan, "start in the chunk's first task", "s"),
    Column("first_elapsed", "f8", np.nan, "elapsed time in the chunk's first task", "s"),
)
_Cells: TypeAlias = dict[tuple[int, int], tuple[Any, ...]]
"""A value for each column, by chunk and stage."""


@dataclass(frozen=True)
class Timings:
    """The timings of a store. Each array has the dimensions (chunk, stage)."""

    start: NDArray[Any]
    elapsed: NDArray[Any]
    cpu: NDArray[Any]
    bytes: NDArray[Any]
    worker: NDArray[Any]
    first_start: NDArray[Any]
    first_elapsed: NDArray[Any]
    workers: list[dict[str, Any]]
    """Each worker's `address` and `threads`, when its `run` began, and when it was `seen`.

    Earlier releases did not note its `cores`, nor whether it wrote to a `ram_disk`.
    """


def read_timings(store: Path) -> Timings:
    folder = store / TIMINGS
    if not folder.exists():
        raise InputError(f"{store} has no timings yet.")
    try:
        group: Any = zarr.open_group(folder, mode="r")
        arrays = {column.name: np.asarray(group[column.name][...]) for column in _COLUMNS}
        for column, whole in zip(_FIRST_COLUMNS, ("start", "elapsed"), strict=True):
            is_there = column.name in group
            arrays[column.name] = np.asarray(group[column.name][...]) if is_there else arrays[whole]
        # A running job lists a worker before it writes its rows, so the list is read last.
        workers = read_metadata(folder)["attributes"]["workers"]
        if lease_holder(store) is None:  # or else the columns are being written, one by one
            for key in expected_files(lambda name: [it.name for it in (folder / name).glob("c.*")]):
                (folder / key).stat()
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"The timings of {store} are damaged: {describe(error)}.") from error
    # A stream's arrays may have grown between two of those reads.
    n_chunks = min(map(len, arrays.values()))
    arrays = {name: array[:n_chunks] for name, array in arrays.items()}
    return Timings(**arrays, workers=workers)


def expected_files(list_files: Callable[[str], Iterable[str]]) -> list[str]:
    """Name the files that the columns must have, from those that `list_files` finds for each.

    Columns that are written together have the same files.
    """
    keys = []
    for columns in (_COLUMNS, _FIRST_COLUMNS):
        files = {file for it in columns for file in list_files(it.name) if file.startswith("c.")}
        keys += [f"{column.name}/{file}" for column in columns for file in sorted(files)]
    return keys


class TimingsWriter:
    """Collects one run's timings from any thread. Only one thread at a time may `flush` them.

    It lives on a worker, and takes all the others to be set up like that one.
    """

    def __init__(self, store: Path, staging: Path) -> None:
        self._folder, self._staging = store / TIMINGS, staging
        # The time at which it began tells this run's workers from those of earlier runs.
        self._run = time.time()
        self._lock = threading.Lock()
        # By chunk and stage, these are the laps that are not yet written, each with its worker.
        self._laps: dict[tuple[int, int], tuple[Lap, str | None]] = {}
        self._first_laps: _Cells = {}
        self._analysed: set[int] = set()
        self._workers: dict[str, dict[str, Any]] = {}
        self._has_one_core, self._is_on_ram_disk = has_one_core(), is_in_memory(store)

    def note_workers(self, threads_by_worker: Mapping[str, int]) -> None:
        """Note that the workers at these addresses are there now."""
        now = time.time()
        with self._lock:
            for address, n_threads in threads_by_worker.items():
                known = self._workers.get(address)
                first_seen = known["seen"][0] if known else now
                self._workers[address] = {
                    "address": address,
                    "threads": n_threads,
                    "cores": 1 if self._has_one_core else n_threads,
                    "ram_disk": self._is_on_ram_disk,
                    "run": self._run,
                    "seen": [first_seen, now],
                }

    def record(self, index: int, laps: Mapping[str, Lap], worker: str | None) -> None:
        """Note a chunk's laps, by stage, and the address of the worker that ran them."""
        with self._lock:
            for stage, lap in laps.items():
                self._laps[index, STAGES.index(stage)] = lap, worker
            if "read" in laps and index not in self._analysed:
                self._analysed.add(index)
                for place, stage in enumerate(STAGES):  # This also clears an earlier run's.
                    self._first_laps[index, place] = laps.get(stage, (np.nan, np.nan))

    def flush(self, n_chunks: int) -> None:
        """Write what was noted since the last flush, in a group with at least `n_chunks` rows."""
        with self._lock:
            laps, self._laps = self._laps, {}
            first_laps, self._first_laps = self._first_laps, {}
            our_workers = list(self._workers.values())
        if not laps:
            return
        last_chunk = max(index for index, _ in laps)
        workers = self._update_group(max(n_chunks, last_chunk + 1), our_workers)
        positions = {
            worker["address"]: position
            for position, worker in enumerate(workers)
            if worker["run"] == self._run
        }
        cells = {cell: (*lap, positions.get(address, -1)) for cell, (lap, address) in laps.items()}
        if (self._folder / _FIRST_COLUMNS[0].name).exists():
            self._write(_FIRST_COLUMNS, first_laps)
        self._write(_COLUMNS, cells)

    def _write(self, columns: Sequence[Column], cells: _Cells) -> None:
        cells_by_file: dict[int, _Cells] = defaultdict(dict)
        for (index, stage), values in cells.items():
            file, row = divmod(index, _ROWS_PER_FILE)
            cells_by_file[file][row, stage] = values
        for field, column in enumerate(columns):
            array: Any = zarr.open_array(self._folder / column.name, mode="r", zarr_format=3)
            writer = BlockWriter(self._folder / column.name, self._staging)
            for file, own_cells in cells_by_file.items():
                block = np.array(array.blocks[file])
                for cell, values in own_cells.items():
                    block[cell] = values[field]
                writer.write((file,), block)

    def _update_group(
        self, n_chunks: int, our_workers: list[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        """Create the group, or update its length and its workers. Return every run's workers."""
        if not self._folder.exists():
            add_group(self._folder, _specs(n_chunks), {"workers": our_workers}, self._staging)
            return our_workers
        editor = GroupEditor(self._folder, read_metadata(self._folder), self._staging)
        earlier = [worker for worker in editor.attributes["workers"] if worker["run"] != self._run]
        editor.attributes["workers"] = workers = earlier + our_workers
        editor.lengthen_dimension("chunk", n_chunks)
        editor.publish()
        return workers


def _specs(n_chunks: int) -> list[ArraySpec]:
    shape, block_shape = (n_chunks, len(STAGES)), (_ROWS_PER_FILE, len(STAGES))
    stages = known_array("stage", "stage", np.array(STAGES, np.dtypes.StringDType()), "stage")
    columns = (*_COLUMNS, *_FIRST_COLUMNS)
    return [stages, *(column.spec(("chunk", "stage"), shape, block_shape) for column in columns)]
