"""Make a store's chunks whole again: samples from the input, and results from the samples.

The analysis is a run's own, so it gives the same bytes on the same kind of processor. It takes
place in this process, and writes only the files that are at fault.
"""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.signal.sketch import sketch
from intershot.kernels.spec.segmenting import Segmenting
from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.config.custom_statistics import (
    CustomStatistic,
    missing_functions,
    resolve_statistics,
)
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.content import name_chunks
from intershot.pipelines.store.faults import Checker
from intershot.pipelines.store.metadata_faults import Fault
from intershot.pipelines.store.reading import LOST
from intershot.pipelines.store.resuming import analysis_of, changed_functions
from intershot.pipelines.store.schema import JOURNAL_ARRAYS, SKETCH
from intershot.pipelines.store.shards import BlockWriter, checksum
from intershot.pipelines.system.paths import format_size, free_bytes
from intershot.pipelines.workflows.verify.origin import Origin

_MAX_THREADS = 8
_MAX_BYTES_AT_ONCE = 2**31
# No activity is below this threshold, so the analysis measures it and skips no pairs.
_NEVER_QUIET = -1.0


def recompute(
    checker: Checker,
    faults: Sequence[Fault],
    origin: Origin,
    custom: Sequence[CustomStatistic],
    staging: Path,
    listener: Listener,
) -> list[str]:
    """Mend these files of the journal and the shards, and say what cannot be had back."""
    faults = [fault for fault in faults if fault.array != "chunk_status"]
    if not faults:
        return []
    repair = _Repair(checker, custom, staging)
    repair.plan(faults)
    repair.restore_samples(origin)
    repair.restore_results(listener)
    repair.write_rows()
    return repair.notes()


class _Repair:
    """Knows which chunks each array lacks, and why any of those cannot be had back."""

    def __init__(self, checker: Checker, custom: Sequence[CustomStatistic], staging: Path) -> None:
        self._checker, self._store, self._staging = checker, checker.store, staging
        self._custom = custom
        self._faults: dict[str, Fault] = {}
        self._wanted: dict[int, set[str]] = defaultdict(set)
        self._rows = {name: rows.values.copy() for name, rows in checker.rows.items()}
        self._new_rows: set[tuple[str, int]] = set()
        self._failures: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._remarks: list[str] = []
        self._planning = threading.Lock()
        self._analyser: ChunkAnalyser | None = None

    def plan(self, faults: Sequence[Fault]) -> None:
        """Sort the faults by chunk, and set aside those of arrays that cannot be written."""
        refusals = {name: self._refusal(name) for name in {fault.array for fault in faults}}
        for fault in faults:
            if reason := refusals[fault.array]:
                self._failures[fault.array, reason] += fault.chunks
                continue
            self._faults[fault.file] = fault
            for chunk in {*fault.chunks, *self._unpromised_rows(fault)}:
                self._wanted[chunk].add(fault.array)
        self._check_space()

    def restore_samples(self, origin: Origin) -> None:
        """Read damaged chunks of `signal` from the input. Nothing else can be had without them."""
        checksums = self._rows["signal_crc32c"]
        for chunk in sorted(chunk for chunk, names in self._wanted.items() if "signal" in names):
            try:
                samples = origin.samples(chunk, int(checksums[chunk]))
            except InputError as error:
                self._failures["signal", str(error)].append(chunk)
                for name in self._wanted[chunk] - {"signal", "n_segments"}:
                    self._failures[name, "That needs the signal."].append(chunk)
                self._wanted[chunk] &= {"n_segments"}
            else:
                self._write("signal", (chunk,), samples)
                self._wanted[chunk].remove("signal")

    def restore_results(self, listener: Listener) -> None:
        if not (chunks := sorted(chunk for chunk, names in self._wanted.items() if names)):
            return
        listener.say(f"Computing what is lacking of {name_chunks(chunks)}.")
        # A chunk in the making takes its samples, their STFT and one shard of each statistic.
        n_bytes = 32 * math.prod(self._store.description("signal")["shape"][1:]) + 2**26
        n_threads = min(_MAX_THREADS, len(os.sched_getaffinity(0)), _MAX_BYTES_AT_ONCE // n_bytes)
        pool = ThreadPoolExecutor(max(1, n_threads), "intershot-repair")
        try:
            for chunk, reason in zip(chunks, pool.map(self._try_chunk, chunks), strict=True):
                for name in self._wanted[chunk] if reason else ():
                    self._failures[name, reason].append(chunk)
        finally:
            pool.shutdown(cancel_futures=True)

    def write_rows(self) -> None:
        """Write the journal's files, each once all of its rows that can be had are known."""
        # As in a commit, the flags go last, since they vouch for the rest.
        for fault in sorted(self._faults.values(), key=lambda it: it.array == "channel_flags"):
            name = fault.array
            if name not in JOURNAL_ARRAYS:
                continue
            block, rows = self._block_of(fault)
            if not fault.chunks or any((name, chunk) in self._new_rows for chunk in rows):
                values = self._rows[name][rows.start : rows.stop]
                BlockWriter(self._store.path / name, self._staging).write((block,), values)

    def notes(self) -> list[str]:
        return self._remarks + [
            f"{name}{f' of {name_chunks(sorted(set(chunks)))}' if chunks else ''} cannot be had "
            f"back. {reason}"
            for (name, reason), chunks in self._failures.items()
        ]

    def _refusal(self, name: str) -> str:
        """Say why an array cannot be written again, or return "" if it can."""
        store = self._store
        ours = {"signal", SKETCH, *JOURNAL_ARRAYS, *store.channel_arrays, *store.statistics}
        if name not in ours:
            return "This Intershot does not make such an array."
        if not store.layout(name).is_supported:
            return "Another program rewrote it. Give the store to `run` as the input."
        if name in store.custom_statistics and name not in self._functions:
            return (
                "That needs the function as it was in the run. Install it, or give it in Python: "
                f"intershot.verify(store, repair=True, statistics=[{name}])."
            )
        return ""

    @cached_property
    def _functions(self) -> dict[str, CustomStatistic]:
        """The custom statistics whose functions are at hand, and unchanged."""
        names = self._store.attributes.get("own_statistics", {})
        found = {it.name: it for it in self._custom}
        absent = missing_functions(names, [])
        try:
            installed = [name for name in names if name not in (*absent, *found)]
            found |= {it.name: it for it in resolve_statistics(installed, stored=())[1]}
            functions = [found[name] for name in names if name in found]
            changed = changed_functions(self._store, functions) if functions else []
        except ValueError as error:
            self._remarks.append(f"The custom statistics cannot be used: {error}")
            return {}
        return {it.name: it for it in functions if it.name not in changed}

    def _unpromised_rows(self, fault: Fault) -> list[int]:
        """List the chunks whose rows were in a lost file, although no status says so."""
        checker, name = self._checker, fault.array
        if name not in ("activity", "signal_crc32c", "n_segments"):
            return []
        if name != "activity":  # a stream's failed chunk is tried again from its stored samples
            is_failed = self._rows["chunk_status"] == ChunkStatus.FAILED
            had_row = is_failed & self._store.has_files("signal", check_sizes=True)
        else:
            had_row = checker.is_analysed & checker.is_quiet.any()
            if not had_row.any():
                self._remarks.append("If the run was adaptive, its activity is now NaN.")
        is_lost = had_row & ~checker.rows[name].is_read
        return [chunk for chunk in self._block_of(fault)[1] if is_lost[chunk]]

    def _block_of(self, fault: Fault) -> tuple[int, range]:
        """Return the position of one of the journal's files, and the chunks that it holds."""
        block, n_rows = (
            int(fault.file.split(".")[1]),
            self._store.layout(fault.array).block_shape[0],
        )
        return block, range(self._store.n_chunks)[block * n_rows : (block + 1) * n_rows]

    def _check_space(self) -> None:
        """Leave out the lost shards if they do not fit, so that the rest is still mended."""
        lost = [
            fault
            for fault in self._faults.values()
            if fault.problem == LOST and fault.array not in JOURNAL_ARRAYS
        ]
        layouts = [self._store.layout(fault.array) for fault in lost]
        needed = sum(math.prod(it.block_shape) * it.dtype.itemsize for it in layouts)
        if needed <= (free := free_bytes(self._store.path)):
            return
        self._remarks.append(
            f"The lost shards were left out: they need {format_size(needed)}, and "
            f"{format_size(free)} is free."
        )
        for fault in lost:
            del self._faults[fault.file]
        still_wanted = {(it.array, chunk) for it in self._faults.values() for chunk in it.chunks}
        for fault in lost:
            if (fault.array, fault.chunks[0]) not in still_wanted:
                self._wanted[fault.chunks[0]].discard(fault.array)

    def _try_chunk(self, chunk: int) -> str:
        """Restore what a chunk lacks, and return the reason if that fails."""
        try:
            self._restore_chunk(chunk, self._wanted[chunk])
        except InputError as error:
            return str(error)
        return ""

    def _restore_chunk(self, chunk: int, wanted: set[str]) -> None:
        """Restore the arrays in `wanted`, and take each out of it."""
        store, n_samples = self._store, int(self._lengths[chunk])

        def keep_row(name: str, row: Any) -> None:
            if name in wanted:
                self._rows[name][chunk] = row
                self._new_rows.add((name, chunk))
                wanted.remove(name)

        keep_row("n_segments", self._segmenting.n_segments(n_samples))
        if "signal_crc32c" in wanted:
            keep_row("signal_crc32c", checksum(store.read_stored_signal(chunk, n_samples)))
        if not wanted:
            return
        samples: Samples = store.read_signal(
            chunk, n_samples, int(self._rows["signal_crc32c"][chunk])
        )
        results = self._planned_analyser().analyse(samples)
        if SKETCH in wanted:
            results.by_channel[SKETCH] = sketch(samples)
        for name, row in results.rows.items():
            keep_row(name, row)
        for name in wanted & results.by_channel.keys():
            self._write(name, (chunk,), results.by_channel[name])
            wanted.remove(name)
        for group, statistics in enumerate(results.pair_groups if wanted else ()):
            for name in wanted:
                self._write(name, (chunk, group), statistics[name])
        wanted.clear()

    def _write(self, name: str, position: tuple[int, ...], values: NDArray[Any]) -> None:
        """Write a shard, unless the one that is there is sound."""
        if f"{name}/{self._store.layout(name).file_name(*position)}" in self._faults:
            writer = BlockWriter(self._store.path / name, self._staging)
            writer.write(position, values[np.newaxis])

    @cached_property
    def _lengths(self) -> NDArray[Any]:
        return self._store.read("n_samples")

    @cached_property
    def _segmenting(self) -> Segmenting:
        store, stft = self._store, self._store.config.stft
        store.check_settings_are_known("stft")
        rate = store.attributes["sample_rate"]
        return Segmenting(store.read("stft_window"), stft.hop, stft.detrend, rate)

    def _planned_analyser(self) -> ChunkAnalyser:
        with self._planning:
            if self._analyser is None:
                store = self._store
                analysis = analysis_of(store, list(self._functions.values()))
                names = [it for it in store.statistics if it in store.array_names]
                ours = [store.layout(it) for it in names if store.layout(it).is_supported]
                n_pairs = ours[0].block_shape[1] if ours else len(analysis.ref)
                has_activity = any(it.array == "activity" for it in self._faults.values())
                self._analyser = ChunkAnalyser(analysis, n_pairs, has_activity and _NEVER_QUIET)
            return self._analyser
