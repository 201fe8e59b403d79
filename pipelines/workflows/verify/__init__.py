"""Verify a store, and repair it.

A repair takes these steps, each of which needs only what those before it have mended:

1. The metadata is restored from its copies (`restoring`).
2. So are the fixed arrays, from the spare, the input (`origin`) or the settings.
3. Lost statuses are worked out from what the store holds.
4. Samples are read from the input again, and results are computed from them (`recomputing`).

It holds the lease, and writes as a run does. It replaces only files that are at fault, each in one
step and only once their new content is known. So a repair that is killed has done no harm, and the
next one goes on from there.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from intershot.pipelines.config.custom_statistics import CustomStatistic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.store.content import listed_arrays, name_chunks
from intershot.pipelines.store.faults import Checker
from intershot.pipelines.store.lease import Lease, acquire_lease, lease_holder
from intershot.pipelines.store.metadata_faults import Fault, check_metadata
from intershot.pipelines.store.reading import Store, has_damaged_root, open_local
from intershot.pipelines.store.schema import SLOW_VALUES, TIMINGS
from intershot.pipelines.store.summary import table_row
from intershot.pipelines.system.durable import write_failure
from intershot.pipelines.system.paths import format_size

_NO_ROOT = (
    "The store's settings cannot be had back, since it has no sound spare of its zarr.json. Run "
    "the input again into another store. Its arrays are untouched, and zarr.open_array reads each "
    "that still has its own zarr.json."
)
_NOT_RECOMPUTED = {
    TIMINGS: "The timings cannot be had back. Only `profile` needs them, so you may delete the "
    "folder timings.",
    SLOW_VALUES: "The slow values cannot be had back, since the store has their only copy.",
}


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What `verify` found in a store, and what it repaired.

    `str()` gives the text that `submit-workflow verify` prints.

    Attributes
    ----------
    store : pathlib.Path
        The store's absolute path, or its URL.
    damaged : dict of str to str
        The files that are now lost or damaged, by their paths in the store, each with its problem.
    chunks : dict of str to tuple of int
        For each array that has such files, the time chunks that it lacks because of them.
    repaired : dict of str to str
        The files that were repaired, each with what was wrong.
    notes : tuple of str
        Sentences that say what cannot be had back, and why.
    size_bytes : int
        The size of the arrays' sound files, all of which were read.

    Examples
    --------
    >>> found = intershot.verify("shot.zarr")
    >>> found.sound, found.damaged
    (True, {})
    """

    store: Path
    damaged: dict[str, str]
    chunks: dict[str, tuple[int, ...]]
    repaired: dict[str, str]
    notes: tuple[str, ...]
    size_bytes: int

    @property
    def sound(self) -> bool:
        """Whether every file that the store should have is there and intact, finished or not."""
        return not self.damaged

    def __str__(self) -> str:
        rows = [
            ("Store", f"{self.store} ({format_size(self.size_bytes)} read)"),
            ("State", "sound" if self.sound else "damaged"),
            *_list_files("Repaired", self.repaired),
            *_list_files("Damaged", self.damaged),
            *(("Lacking", f"{name} of {name_chunks(it)}") for name, it in self.chunks.items()),
            *(("Note", note) for note in self.notes),
        ]
        return "\n".join(table_row(*row) for row in rows)


class _Survey:
    """A store's metadata as it should be, and a checker for its arrays if that can be known."""

    def __init__(self, place: Path | Store, *, is_idle: bool) -> None:
        folder = place if isinstance(place, Path) else None
        open_file = partial(open_local, place) if isinstance(place, Path) else place.open_file
        self.path = place if isinstance(place, Path) else place.path
        self.groups = [check_metadata(open_file, "", folder)]
        self.checker: Checker | None = None
        if (root := self.groups[0].root) is None:
            return
        store = Store(place, root) if isinstance(place, Path) else place
        store.assume_metadata(listed_arrays(root))
        self.checker = Checker(store, is_idle=is_idle)
        for name in (TIMINGS, SLOW_VALUES):
            if store.exists(name) if folder else store.has_group(name):
                self.groups.append(check_metadata(open_file, name, folder))

    def small_faults(self) -> list[Fault]:
        """Check everything but the shards, which takes next to no time."""
        faults = [fault for group in self.groups for fault in group.faults]
        if (checker := self.checker) is not None:
            faults += checker.fixed_faults() + checker.journal_faults()
            faults += [fault for group in self.groups[1:] for fault in checker.group_faults(group)]
        return faults

    def result(
        self, left: Sequence[Fault], found: Sequence[Fault], notes: list[str]
    ) -> Verification:
        """Sum up the faults that are `left` of those that were `found`."""
        damaged = {fault.file: fault.problem for fault in left}
        repaired = {it.file: it.problem for it in found if it.file not in damaged}
        if self.checker is None:
            notes = [*notes, _NO_ROOT]
        elif not (self.groups[0].has_spare or damaged):
            notes = [*notes, "The first release gave this store no spare root. --repair adds one."]
        return Verification(
            store=self.path,
            damaged=damaged,
            chunks=_chunks_by_array(left),
            repaired=repaired,
            notes=tuple(dict.fromkeys(notes)),
            size_bytes=sum(self.checker.sizes.values()) if self.checker else 0,
        )


def verify_store(place: Path | Store) -> Verification:
    """Check the store in a folder, or one on a server that is already open. Nothing is written."""
    holder = None
    if isinstance(place, Path):
        _check_is_store(place)
        holder = lease_holder(place)
    survey = _Survey(place, is_idle=holder is None)
    faults = survey.small_faults() + (survey.checker.shard_faults() if survey.checker else [])
    notes = [f"A run is writing to it ({holder}). What it adds was not checked."] if holder else []
    return survey.result(faults, [], notes)


def repair_store(
    path: Path, input: str | None, custom: Sequence[CustomStatistic], listener: Listener
) -> Verification:
    """Check a store and mend it. `input` is where its input is now, if that has moved."""
    _check_is_store(path)
    if check_metadata(partial(open_local, path), "", path).root is None:
        return verify_store(path)
    with ExitStack() as stack:
        try:
            lease = stack.enter_context(acquire_lease(path, listener.say))
        except OSError as error:
            found = verify_store(path)
            note = f"Cannot write to the store ({error.strerror}). To repair it, make a copy."
            return found if found.sound else replace(found, notes=(*found.notes, note))
        try:
            return _repair(path, lease, input, custom, listener)
        except OSError as error:
            lease.check()
            raise write_failure(path, error) from error


def _repair(
    path: Path,
    lease: Lease,
    input: str | None,
    custom: Sequence[CustomStatistic],
    listener: Listener,
) -> Verification:
    # These take a second to import, which a mere check should not wait for.
    from intershot.pipelines.workflows.verify import recomputing, restoring
    from intershot.pipelines.workflows.verify.origin import Origin

    staging, notes = lease.new_staging(), []
    survey = _Survey(path, is_idle=True)
    found = survey.small_faults()

    def checker_after(has_changed: bool) -> Checker:
        nonlocal survey
        if has_changed:
            survey = _Survey(path, is_idle=True)
            found.extend(survey.small_faults())
        assert survey.checker is not None
        return survey.checker

    checker = checker_after(False)
    for group in survey.groups:
        notes += restoring.restore_metadata(checker, group, staging)
    checker = checker_after(any(group.faults for group in survey.groups))
    with closing(Origin(checker.store, input, listener)) as origin:
        faults = checker.fixed_faults()
        notes += restoring.restore_fixed_arrays(checker, faults, origin, staging)
        checker = checker_after(bool(faults))
        faults = [fault for fault in checker.journal_faults() if fault.array == "chunk_status"]
        notes += restoring.restore_statuses(checker, faults, staging)
        checker = checker_after(bool(faults))
        shard_faults = checker.shard_faults()
        sizes, faults = checker.sizes, checker.journal_faults() + shard_faults
        notes += recomputing.recompute(checker, faults, origin, custom, staging, listener)
    checker = checker_after(bool(faults))
    left = survey.small_faults() + checker.shard_faults(only=shard_faults)
    # An earlier release's store gets a spare only if that would not vouch for any damage.
    if not (left or survey.groups[0].has_spare):
        restoring.add_spare(checker.store, staging)
        survey.groups[0].has_spare = True
    checker.sizes = sizes | checker.sizes
    notes += [
        note for name, note in _NOT_RECOMPUTED.items() if any(it.array == name for it in left)
    ]
    return survey.result(left, found + shard_faults, notes)


def _check_is_store(path: Path) -> None:
    """Refuse what is no store, or a newer one. One whose root is at fault is still a store."""
    try:
        Store(path)
    except InputError:
        if not (has_damaged_root(path) or _lacks_only_listing(path)):
            raise


def _lacks_only_listing(path: Path) -> bool:
    group = check_metadata(partial(open_local, path), "", None)
    return group.is_rebuilt and group.root is not None


def _chunks_by_array(faults: Sequence[Fault]) -> dict[str, tuple[int, ...]]:
    chunks: dict[str, set[int]] = {}
    for fault in faults:
        if fault.chunks:
            chunks.setdefault(fault.array, set()).update(fault.chunks)
    return {name: tuple(sorted(found)) for name, found in chunks.items()}


def _list_files(title: str, problems: dict[str, str]) -> list[tuple[str, str]]:
    """Give a row for each array and problem, so that a purge of thousands of files takes few."""
    alike: dict[tuple[str, str], list[str]] = {}
    for file, problem in problems.items():
        alike.setdefault((file.rpartition("/c")[0] or file, problem), []).append(file)
    rows = [(title, f"{len(problems):,} file{'s' if len(problems) > 1 else ''}")] if alike else []
    for (_, problem), (first, *others) in alike.items():
        more = f", and {len(others):,} more like it" if others else ""
        rows.append(("", f"{first} {problem}{more}"))
    return rows
