"""The store's group `timings`: when, for how long and where each chunk went through each stage.

Timings differ from run to run. They are a group of their own so that the results of two runs can
be equal as a whole.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.stages import STAGES, Lap
from intershot.pipelines.store.metadata import GroupEditor, add_group, read_metadata
from intershot.pipelines.store.schema import TIMINGS, ArraySpec, Column, known_array
from intershot.pipelines.store.shards import BlockWriter

_ROWS_PER_FILE = 512
# The columns are a Lap's fields, in the same order, and then the worker.
_COLUMNS = (
    Column("start", "f8", np.nan, "start, in seconds after 1970-01-01 UTC", "s"),
    Column("elapsed", "f8", np.nan, "elapsed time", "s"),
    Column("cpu", "f8", np.nan, "processor time", "s"),
    Column("bytes", "i8", 0, "bytes received, read, computed or written", "B"),
    Column("worker", "i4", -1, "position in the attribute workers, or -1", "1"),
)


@dataclass(frozen=True)
class Timings:
    """The timings of a store. Each array has the dimensions (chunk, stage)."""

    start: NDArray[Any]
    elapsed: NDArray[Any]
    cpu: NDArray[Any]
    bytes: NDArray[Any]
    worker: NDArray[Any]
    workers: list[dict[str, Any]]
    """Each worker's `address` and `threads`, when its `run` began, and when it was `seen`."""


def read_timings(store: Path) -> Timings:
    folder = store / TIMINGS
    if not folder.exists():
        raise InputError(f"{store} has no timings yet.")
    try:
        group: Any = zarr.open_group(folder, mode="r")
        arrays = {column.name: np.asarray(group[column.name][...]) for column in _COLUMNS}
        # A running job lists a worker before it writes its rows, so the list is read last.
        workers = read_metadata(folder)["attributes"]["workers"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"The timings of {store} are damaged: {describe(error)}.") from error
    return Timings(**arrays, workers=workers)


class TimingsWriter:
    """Collects one run's timings from any thread. Only one thread at a time may `flush` them."""

    def __init__(self, store: Path, staging: Path) -> None:
        self._folder, self._staging = store / TIMINGS, staging
        # The time at which it began tells this run's workers from those of earlier runs.
        self._run = time.time()
        self._lock = threading.Lock()
        # By chunk and stage, these are the laps that are not yet written, each with its worker.
        self._laps: dict[tuple[int, int], tuple[Lap, str | None]] = {}
        self._workers: dict[str, dict[str, Any]] = {}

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
                    "run": self._run,
                    "seen": [first_seen, now],
                }

    def record(self, index: int, laps: Mapping[str, Lap], worker: str | None) -> None:
        """Note a chunk's laps, by stage, and the address of the worker that ran them."""
        with self._lock:
            for stage, lap in laps.items():
                self._laps[index, STAGES.index(stage)] = lap, worker

    def flush(self, n_chunks: int) -> None:
        """Write what was noted since the last flush, in a group with at least `n_chunks` rows."""
        with self._lock:
            laps, self._laps = self._laps, {}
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
        cells_by_file: dict[int, dict[tuple[int, int], tuple[float, ...]]] = defaultdict(dict)
        for (index, stage), (lap, address) in laps.items():
            file, row = divmod(index, _ROWS_PER_FILE)
            cells_by_file[file][row, stage] = (*lap, positions.get(address, -1))
        for field, column in enumerate(_COLUMNS):
            array: Any = zarr.open_array(self._folder / column.name, mode="r", zarr_format=3)
            writer = BlockWriter(self._folder / column.name, self._staging)
            for file, cells in cells_by_file.items():
                block = np.array(array.blocks[file])
                for cell, values in cells.items():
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
    return [stages, *(column.spec(("chunk", "stage"), shape, block_shape) for column in _COLUMNS)]
