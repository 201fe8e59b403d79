"""Restore the small files that give a store's samples their meaning.

Each function returns sentences that say what it could not have back.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.analysis.window import MIN_SEGMENTS, make_window
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import Span, within
from intershot.pipelines.store.content import listed_arrays, name_chunks
from intershot.pipelines.store.faults import Checker
from intershot.pipelines.store.metadata import GroupEditor, encode_array
from intershot.pipelines.store.metadata_faults import Fault, GroupMetadata
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.schema import CHANNEL_FACTS, CHUNK_FACTS, ArraySpec, time_rows
from intershot.pipelines.store.spare import STORE_SPARE, read_spare, write_spare
from intershot.pipelines.streams.stored import DarkWindow, must_measure_dark, recorded_stream
from intershot.pipelines.system.durable import sync, write_durably
from intershot.pipelines.workflows.plan import plan_from_store
from intershot.pipelines.workflows.verify.origin import Origin

_DARK = ("dark_level", "dark_noise")


def restore_metadata(checker: Checker, group: GroupMetadata, staging: Path) -> list[str]:
    """Write each `zarr.json` of a group that is at fault, with the root last."""
    if group.root is None or not group.faults:
        return []
    folder = checker.store.path / group.name
    editor = GroupEditor(folder, group.root, staging)
    if group.is_rebuilt and not group.name and checker.store.is_open:
        editor.attributes["source"]["stream"]["n_samples"] = _samples_so_far(checker)
    for name in listed_arrays(group.root):
        if group.is_faulty(f"{name}/zarr.json") and name not in group.undecided:
            _make_folder(folder / name)
            editor.write_array(name)
    if group.undecided:  # a seal on the root would settle the matter by chance
        return [
            f"Nothing shows whether {group.key(name)}/zarr.json or the root's copy of it is right. "
            "Correct the wrong one, or delete the first to have it restored from the root."
            for name in group.undecided
        ]
    if group.unlisted:
        return [
            f"{name} cannot be had back, since neither the root nor a spare describes it. Run the "
            "input again into another store."
            for name in group.unlisted
        ]
    if group.is_faulty("zarr.json"):
        editor.publish()
    elif any(not fault.file.endswith("zarr.json") for fault in group.faults):
        write_spare(folder, group.root, staging)
    return []


def add_spare(store: Store, staging: Path) -> None:
    """Give a sound store of the first release a sealed root and a spare."""
    GroupEditor(store.path, store.root, staging).publish()


def restore_fixed_arrays(
    checker: Checker, faults: Sequence[Fault], origin: Origin, staging: Path
) -> list[str]:
    """Restore first what came from the input, and then what follows from that and the settings."""
    store, notes = checker.store, []
    spare = read_spare(store.path / STORE_SPARE) if faults else None
    facts = (*CHANNEL_FACTS, *CHUNK_FACTS)
    names = dict.fromkeys(fault.array for fault in faults)
    # A stream's dark level is measured in its samples, which need their lengths.
    for name in sorted(names, key=lambda name: (name not in facts, name in _DARK)):
        files = [fault.file for fault in faults if fault.array == name]
        try:
            if spare and all(_is_spared(spare.files, file) for file in files):
                contents = spare.files
            else:
                values = _fixed_values(checker, name, origin, set(names))
                encoded = encode_array(store.metadata(name), values)
                contents = {f"{name}/{file}": content for file, content in encoded.items()}
        except InputError as error:
            notes.append(f"{name} cannot be had back. {error}")
            continue
        for file in files:
            _make_folder((store.path / file).parent)
            write_durably(store.path / file, [contents[file]], staging)
    if faults and spare:
        write_spare(store.path, store.root, staging)
    return notes


def restore_statuses(checker: Checker, faults: Sequence[Fault], staging: Path) -> list[str]:
    """Work out lost statuses from the rows and the files that a run writes before them."""
    if not faults:
        return []
    store, rows = checker.store, checker.rows
    try:
        lengths, is_wanted = store.read("n_samples"), _is_wanted(store)
    except InputError as error:
        return [f"chunk_status cannot be had back. {error}"]
    checksums, stft = rows["signal_crc32c"], store.config.stft
    is_received = np.where(checksums.is_read, checksums.values != 0, store.has_files("signal"))
    has_pairs = np.zeros(store.n_chunks, bool)
    for name in store.statistics:
        has_pairs |= store.has_files(name)
    has_activity = "activity" in rows and np.isfinite(rows["activity"].values)
    is_quiet = has_activity & ~has_pairs & bool(store.statistics)
    conditions = {
        ChunkStatus.PENDING: ~(is_received | checker.has_flags),
        ChunkStatus.SKIPPED: (checker.has_flags & is_quiet) | ~(is_wanted | checker.has_flags),
        ChunkStatus.DONE: checker.has_flags,
        ChunkStatus.TOO_SHORT: lengths < stft.nfft + (MIN_SEGMENTS - 1) * stft.hop,
    }
    codes = np.select(list(conditions.values()), list(conditions), ChunkStatus.RECEIVED)
    known = rows["chunk_status"]
    codes = np.where(known.is_read, known.values, codes).astype(np.int8)
    encoded = encode_array(store.metadata("chunk_status"), codes)
    for fault in faults:
        write_durably(store.path / fault.file, [encoded[fault.file.partition("/")[2]]], staging)
    if pending := np.flatnonzero(~known.is_read & (codes == ChunkStatus.PENDING)).tolist():
        return [
            f"The store holds nothing of {name_chunks(pending)}, and the status there is now "
            "pending. Only a run on the input can fill that gap."
        ]
    return []


def _is_wanted(store: Store) -> NDArray[np.bool_]:
    """Say for each chunk whether it was to be analysed. A stream's store also keeps the others."""
    source, rate = store.config.source, store.attributes["sample_rate"]
    is_wanted = np.ones(store.n_chunks, bool)
    if store.is_from_stream:
        is_wanted[source.max_chunks or store.n_chunks :] = False
        if source.time_range:
            times = zip(store.read("n_samples").tolist(), store.read("t_start"), strict=True)
            spans = [Span(0, n_samples, t_start) for n_samples, t_start in times]
            is_wanted &= [bool(within([span], source.time_range, rate)) for span in spans]
    return is_wanted


def _samples_so_far(checker: Checker) -> int:
    """Count the samples that the store of an unended stream has room for, which its spare lacks."""
    store = checker.store
    announcement, length = recorded_stream(store)
    if store.n_chunks == 1 and not checker.is_received[0]:  # a store begins with one chunk
        return length.n_samples
    last = announcement.timeline.span(store.n_chunks - 1)
    return last.start + int(checker.rows["n_samples"].values[-1] or last.n_samples)


def _is_spared(files: dict[str, bytes], file: str) -> bool:
    """Say whether the spare has a file. A stream's may be from before its dark window came."""
    if file not in files or not file.startswith(_DARK):
        return file in files
    level = files.get("dark_level/c.0", b"")
    return not np.isnan(np.frombuffer(level, "<f8", len(level) // 8)).all()


def _fixed_values(checker: Checker, name: str, origin: Origin, faulty: set[str]) -> NDArray[Any]:
    store = checker.store
    store.check_settings_are_known()
    if name == "stft_window":
        return make_window(store.config.stft)
    if store.is_from_stream and name in CHUNK_FACTS:
        announcement, length = recorded_stream(store)
        timeline, n_samples = announcement.timeline, length.n_samples or None
        spans = [timeline.span(index, n_samples) for index in range(store.n_chunks)]
        return time_rows(spans, timeline.sample_rate)[name]
    if store.is_from_stream and name in _DARK and (checker.has_flags | checker.is_done).any():
        announcement, length = recorded_stream(store)
        if must_measure_dark(announcement, store.config.source):
            dark = DarkWindow(announcement, store.config.source).calibration(store, length)
            return np.asarray(getattr(dark, name))
    if name in (*CHANNEL_FACTS, *CHUNK_FACTS):
        return _planned_values(store, name, origin.specs, faulty)
    return _planned_values(store, name, lambda: plan_from_store(store.config, store).specs, faulty)


def _planned_values(
    store: Store, name: str, plan: Callable[[], list[ArraySpec]], faulty: set[str]
) -> NDArray[Any]:
    """Take an array's values from a new plan, if that agrees with the store's intact arrays.

    It may not, since a table of positions may have changed, or the choice of neighbours.
    """
    planned = {spec.name: spec for spec in plan() if spec.values is not None}
    wanted, shape = planned.get(name), tuple(store.description(name)["shape"])
    is_same = wanted is not None and wanted.shape == shape
    for other in planned.keys() & {*store.fixed_arrays} - faulty - {*_DARK}:
        spec = planned[other]
        if is_same and wanted and spec.values is not None and spec.dimensions == wanted.dimensions:
            is_same = _are_close(spec.values, store.read(other))
    if not is_same or wanted is None or wanted.values is None:
        raise InputError("The input and the settings no longer give what the store was made with.")
    return wanted.values


def _are_close(planned: NDArray[Any], stored: NDArray[Any]) -> bool:
    if planned.shape != stored.shape or planned.dtype.kind != "f":
        return bool(planned.tolist() == stored.tolist())
    return np.allclose(planned, stored, rtol=1e-7, atol=1e-12, equal_nan=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(parents=True)
        sync(folder.parent)
