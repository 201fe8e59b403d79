"""When, for how long and where each chunk went through each stage: the store's group `timings`.

It is a group of its own, so that the results of two runs are equal as a whole.
"""

import json
import secrets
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
from intershot.pipelines.store.creation import create_store
from intershot.pipelines.store.metadata import publish_root
from intershot.pipelines.store.schema import TIMINGS, ArraySpec, known_array
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.durable import write_durably

_ROWS_PER_FILE = 512
# In the order of a Lap's fields, and then the worker.
_ARRAYS = {
    "start": ("f8", np.nan, "start, in seconds after 1970-01-01 UTC", "s"),
    "elapsed": ("f8", np.nan, "elapsed time", "s"),
    "cpu": ("f8", np.nan, "processor time", "s"),
    "bytes": ("i8", 0, "bytes received, read, computed or written", "B"),
    "worker": ("i4", -1, "position in the attribute workers, or -1", "1"),
}


@dataclass(frozen=True)
class Timings:
    """Each array is (chunk, stage)."""

    start: NDArray[Any]
    elapsed: NDArray[Any]
    cpu: NDArray[Any]
    bytes: NDArray[Any]
    worker: NDArray[Any]
    workers: list[dict[str, Any]]
    """Of each: `address`, `threads`, when its `run` began, and when it was `seen`."""


def read_timings(store: Path) -> Timings:
    folder = store / TIMINGS
    if not folder.exists():
        raise InputError(f"{store} has no timings yet.")
    try:
        group: Any = zarr.open_group(folder, mode="r")
        arrays = {name: np.asarray(group[name][...]) for name in _ARRAYS}
        # A running job lists a worker before it writes its rows, so the list is read last.
        workers = json.loads((folder / "zarr.json").read_bytes())["attributes"]["workers"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"The timings of {store} are damaged: {describe(error)}.") from error
    return Timings(**arrays, workers=workers)


class TimingsWriter:
    """Collects from any thread. One thread at a time may `flush`."""

    def __init__(self, store: Path, staging: Path) -> None:
        self._folder, self._staging, self._run = store / TIMINGS, staging, time.time()
        self._lock = threading.Lock()
        self._laps: dict[tuple[int, int], tuple[Lap, str | None]] = {}
        self._workers: dict[str, dict[str, Any]] = {}

    def meet(self, threads_by_worker: Mapping[str, int]) -> None:
        """These are the workers now."""
        now = time.time()
        with self._lock:
            for address, n_threads in threads_by_worker.items():
                first = self._workers.get(address, {"seen": [now]})["seen"][0]
                facts = {"address": address, "threads": n_threads, "run": self._run}
                self._workers[address] = facts | {"seen": [first, now]}

    def record(self, index: int, laps: Mapping[str, Lap], worker: str | None) -> None:
        with self._lock:
            self._laps |= {(index, STAGES.index(it)): (lap, worker) for it, lap in laps.items()}

    def flush(self, n_chunks: int) -> None:
        with self._lock:
            laps, self._laps, ours = self._laps, {}, list(self._workers.values())
        if not laps:
            return
        workers = self._publish(max(n_chunks, max(laps)[0] + 1), ours)
        places = {it["address"]: at for at, it in enumerate(workers) if it["run"] == self._run}
        by_file: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
        for (index, stage), (lap, worker) in laps.items():
            file, row = divmod(index, _ROWS_PER_FILE)
            by_file[file].append((row, stage, *lap, places.get(worker, -1)))
        for column, name in enumerate(_ARRAYS, 2):
            array: Any = zarr.open_array(self._folder / name, mode="r", zarr_format=3)
            writer = BlockWriter(self._folder / name, self._staging)
            for file, cells in by_file.items():
                values = np.array(array.blocks[file])
                for cell in cells:
                    values[cell[:2]] = cell[column]
                writer.write((file,), values)

    def _publish(self, n_chunks: int, ours: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Make the group, or bring its length and its workers up to date."""
        if not self._folder.exists():
            draft = self._staging / secrets.token_hex(8)
            draft.mkdir()
            create_store(draft, _specs(n_chunks), {"workers": ours}, self._staging)
            draft.rename(self._folder)
            return ours
        root = json.loads((self._folder / "zarr.json").read_bytes())
        earlier = [it for it in root["attributes"]["workers"] if it["run"] != self._run]
        root["attributes"]["workers"] = earlier + ours
        for name in _ARRAYS:
            metadata = root["consolidated_metadata"]["metadata"][name]
            if metadata["shape"][0] < n_chunks:
                metadata["shape"][0] = n_chunks
                encoded = json.dumps(metadata).encode()
                write_durably(self._folder / name / "zarr.json", [encoded], self._staging)
        publish_root(self._folder, root, self._staging)
        return earlier + ours


def _specs(n_chunks: int) -> list[ArraySpec]:
    shape, block_shape = (n_chunks, len(STAGES)), (_ROWS_PER_FILE, len(STAGES))
    specs = [known_array("stage", "stage", np.array(STAGES, np.dtypes.StringDType()), "stage")]
    for name, (dtype, fill, long_name, units) in _ARRAYS.items():
        about = {"long_name": long_name, "units": units}
        specs.append(
            ArraySpec(name, ("chunk", "stage"), shape, np.dtype(dtype), fill, about, block_shape)
        )
    return specs
