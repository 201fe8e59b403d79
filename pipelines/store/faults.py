"""Read all the files of a store's arrays, and name those that are lost or damaged.

The journal is read first. A run writes a chunk's status last and replaces files in one step, so
this may go on while it writes.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.sketch import SKETCH_WIDTH
from intershot.pipelines.core.errors import describe
from intershot.pipelines.core.status import ChannelFlag, ChunkStatus
from intershot.pipelines.store.content import listed_arrays
from intershot.pipelines.store.metadata_faults import Fault, GroupMetadata
from intershot.pipelines.store.reading import (
    FIRST_CHECKSUMS,
    LOST,
    Store,
    check_file,
    problem_of,
)
from intershot.pipelines.store.schema import CHUNK_FACTS, JOURNAL_ARRAYS, SKETCH, TIMINGS
from intershot.pipelines.store.shards import ArrayLayout, layout_of
from intershot.pipelines.store.timings import expected_files

_RAW_ROWS = ("signal_crc32c", "n_segments")


class Rows(NamedTuple):
    """A small array over time, as far as it can be read."""

    values: NDArray[Any]
    """It has the fill value where a file is absent or damaged."""
    is_read: NDArray[np.bool_]
    """Whether each chunk's row came from a sound file."""
    problems: dict[int, str]
    """What is wrong with each block that is absent or damaged."""


class Checker:
    """Checks the arrays of a store whose metadata is known, as they are when it is made.

    `is_idle` says that no run is writing. Only then must files that are written together all exist.
    """

    def __init__(self, store: Store, *, is_idle: bool) -> None:
        self.store, self._is_idle = store, is_idle
        self.sizes: dict[str, int] = {}
        """The size of each sound file that has been read."""
        names = [it for it in (*JOURNAL_ARRAYS, "n_samples") if it in store.array_names]
        # The flags vouch for the other rows as the status does, so they are read before those.
        names.sort(key=lambda name: (name != "chunk_status", name != "channel_flags"))
        self.rows = {name: self._read_rows(name) for name in names}
        codes, flags = self.rows["chunk_status"].values, self.rows["channel_flags"]
        self.has_flags = np.asarray(flags.values[:, 0] != ChannelFlag.NOT_EVALUATED.value)
        if not flags.is_read.all():
            self.has_flags |= ~flags.is_read & store.has_files("auto_power")
        has_activity = "activity" in self.rows and np.isfinite(self.rows["activity"].values)
        self.is_quiet = (codes == ChunkStatus.SKIPPED) & (self.has_flags | has_activity)
        self.is_done = np.asarray(codes == ChunkStatus.DONE)
        self.is_received = np.isin(codes, [it for it in ChunkStatus if it.has_signal])
        awaits_pairs = (codes == ChunkStatus.RECEIVED) & self.has_flags & flags.is_read
        self.is_analysed = self.is_done | self.is_quiet | awaits_pairs

    def promised(self, name: str) -> NDArray[np.bool_]:
        """Say for each chunk whether the journal says that an array has it."""
        if name in ("signal", *_RAW_ROWS):
            return self.is_received
        if name in self.store.statistics:
            return self.is_done
        if name == "activity":
            return np.asarray(self.is_quiet)
        has_sketches = name == SKETCH and self.store.layout(name).shape[2] == SKETCH_WIDTH
        return np.asarray(self.is_analysed & (has_sketches or name in self.store.channel_arrays))

    def fixed_faults(self) -> list[Fault]:
        """Check the arrays that have their values before any chunk is analysed."""
        faults = []
        for name in self.store.fixed_arrays:
            layout = self.store.layout(name)
            for file in sorted({*self.store.vital_files(name), *self.store.found_files(name)}):
                if problem := self._check(f"{name}/{file}", layout):
                    faults.append(Fault(f"{name}/{file}", problem))
        # A stream that was killed while it grew may have lengthened these without filling them.
        lengths = self.rows["n_samples"]
        if (lengths.is_read & (lengths.values == 0)).any():
            faults += [
                Fault(f"{name}/{file}", "lacks values")
                for name in (*CHUNK_FACTS, "time")
                for file in self.store.vital_files(name)
            ]
        return faults

    def journal_faults(self) -> list[Fault]:
        return [it for name in JOURNAL_ARRAYS if name in self.rows for it in self._row_faults(name)]

    def shard_faults(self, only: Iterable[Fault] | None = None) -> list[Fault]:
        """Read the large arrays, or only the chunks of them that had these faults."""
        store = self.store
        small = {*store.fixed_arrays, *JOURNAL_ARRAYS}
        names = [name for name in store.array_names if name not in small]
        if only is None:
            blocks = [(name, block) for name in names for block in self._blocks_of(name)]
        else:
            chunks = {(it.array, chunk) for it in only for chunk in it.chunks if it.array in names}
            blocks = sorted({(it, i // store.layout(it).block_shape[0]) for it, i in chunks})
            blocks += [
                (name, block)
                for name in {it.array for it in only if not it.chunks}.intersection(names)
                for block in self._blocks_of(name)
            ]
        pool = ThreadPoolExecutor(store.n_readers, "intershot-verify")
        try:
            found = pool.map(lambda it: list(self._block_faults(*it)), dict.fromkeys(blocks))
            return [fault for faults in found for fault in faults]
        finally:
            pool.shutdown(cancel_futures=True)

    def group_faults(self, group: GroupMetadata) -> list[Fault]:
        """Check the files of `timings` or `slow_values`."""
        if group.root is None:
            return []
        layouts = {name: layout_of(it) for name, it in listed_arrays(group.root).items()}
        files = [
            f"{name}/{file}"
            for name, layout in layouts.items()
            for block in layout.blocks(layout.shape[0])
            for file in layout.files_of(block)
        ]
        problems = {it: self._check(group.key(it), layouts[it.split("/")[0]]) for it in files}
        expected = files
        if group.name == TIMINGS:  # it has files only for the chunks that were timed
            found = [file.split("/") for file in files if problems[file] != LOST]
            written = expected_files(lambda name: [it[1] for it in found if it[0] == name])
            expected = ["stage/c.0", *(written if self._is_idle else ())]
        return [
            Fault(group.key(file), problem)
            for file, problem in problems.items()
            if problem and (problem != LOST or file in expected)
        ]

    def _read_rows(self, name: str) -> Rows:
        store, layout = self.store, self.store.layout(name)
        shape = store.description(name)["shape"]
        rows = Rows(np.full(shape, layout.fill_value, layout.dtype), np.zeros(shape[0], bool), {})
        for block in layout.blocks(shape[0]):
            place = _rows_of(layout, block)
            keys = [f"{name}/{file}" for file in layout.files_of(block)]
            problems = [self._check(key, layout) for key in keys]
            if not layout.is_supported:  # its writer may have left out blocks of fill values
                problems = [it for it in problems if it != LOST]
            if problem := next(filter(None, problems), "") or self._decode(
                name, place, rows.values
            ):
                rows.problems[block] = problem
            else:
                rows.is_read[place] = True
        return rows

    def _decode(self, name: str, place: slice, out: NDArray[Any] | None = None) -> str:
        """Have Zarr read some rows of an array, and return the problem if it cannot."""
        try:
            values = self.store.array(name)[place]
        except (OSError, ValueError, RuntimeError) as error:
            is_of_file = isinstance(error, OSError) and error.errno
            return problem_of(error) if is_of_file else f"cannot be decoded ({describe(error)})"
        if out is not None:
            out[place] = values
        return ""

    def _row_faults(self, name: str) -> Iterator[Fault]:
        store, rows, layout = self.store, self.rows[name], self.store.layout(name)
        chunks, is_promised = np.arange(store.n_chunks), self.promised(name)
        is_lacking = is_promised & ~rows.is_read
        # A repair that could not restore every row of a file has left the others blank.
        flags = self.rows["channel_flags"]
        is_checked = is_promised & rows.is_read & (self.is_analysed | (name == "signal_crc32c"))
        if layout.dtype.kind == "f":
            is_checked &= flags.is_read & self.has_flags
        filled = chunks[is_checked]
        is_lacking[store.blank_rows(name, rows.values[filled], filled, flags.values)] = True
        for block in layout.blocks(store.n_chunks):
            place, problem = _rows_of(layout, block), rows.problems.get(block)
            lacking = tuple(chunks[place][is_lacking[place]].tolist())
            if lacking or (problem and (problem != LOST or self._is_vital(name, block))):
                yield Fault(f"{name}/{layout.file_name(block)}", problem or "lacks values", lacking)

    def _is_vital(self, name: str, block: int) -> bool:
        store = self.store
        if name == "chunk_status" and self._is_idle:
            checksums = self.rows["signal_crc32c"].values[_rows_of(store.layout(name), block)]
            if checksums.any() or (block == 0 and store.exists(FIRST_CHECKSUMS)):
                return True
        return name in ("chunk_status", "activity") and block == 0 and store.has_every_file

    def _blocks_of(self, name: str) -> Sequence[int]:
        return self.store.layout(name).blocks(self.store.description(name)["shape"][0])

    def _block_faults(self, name: str, block: int) -> Iterator[Fault]:
        """Check the files of one time chunk of a large array, or of a few if it was rewritten."""
        store, layout = self.store, self.store.layout(name)
        place, chunks, is_promised = _rows_of(layout, block), [], False
        if store.description(name)["dimension_names"][0] == "time":
            chunks = list(range(store.n_chunks)[place])
            is_promised = bool(self.promised(name)[place].any())
        # The samples' own checksum also shows a file that is sound, but of another chunk or shot.
        n_valid = expected = 0
        if name == "signal" and layout.is_supported and is_promised:
            n_valid, expected = (
                int(self.rows[it].values[block]) for it in ("n_samples", "signal_crc32c")
            )
        is_sound = True
        for key in (f"{name}/{file}" for file in layout.files_of(block)):
            problem = self._check(key, layout, n_valid if expected else 0, expected)
            if problem == LOST and not (is_promised and self._must_have_all(name, place)):
                continue
            if problem:
                is_sound = False
                yield Fault(key, problem, tuple(chunks))
        if is_sound and not layout.is_supported and (problem := self._decode(name, place)):
            yield Fault(f"{name}/{layout.file_name(block)}", problem, tuple(chunks))

    def _must_have_all(self, name: str, place: slice) -> bool:
        if self.store.layout(name).is_supported:
            return True
        flags, lengths = self.rows["channel_flags"].values, self.rows["n_samples"].values
        return not self.store.may_lack_blocks(name, flags, lengths)[place].all()

    def _check(self, key: str, layout: ArrayLayout, n_valid: int = 0, expected: int = 0) -> str:
        """Read a file, and return what is wrong with it or else ""."""
        try:
            size, found = check_file(self.store.open_file, key, layout, n_valid)
        except (OSError, ValueError) as error:
            return problem_of(error)
        self.sizes[key] = size
        return "holds other samples than were received" if n_valid and found != expected else ""


def _rows_of(layout: ArrayLayout, block: int) -> slice:
    return slice(block * layout.block_shape[0], (block + 1) * layout.block_shape[0])
