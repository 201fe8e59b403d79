"""A file for each channel: all those in a folder, or those that `source.files` names.

Each file is opened by its own format's reader, and `per_channel` then aligns them.
"""

import errno
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.core.errors import InputError, IntershotError, describe
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.formats import all_readers, earlier_store
from intershot.pipelines.readers.gains import in_one_unit
from intershot.pipelines.readers.names import natural_key, some_of
from intershot.pipelines.readers.per_channel import (
    Channel,
    NoSamplesError,
    channels_of,
    combine_channels,
)
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.revision import revision_of, watching_for_change
from intershot.pipelines.readers.time_units import stated_units
from intershot.pipelines.readers.time_variables import is_time_name
from intershot.pipelines.readers.timing import Timing, read_times
from intershot.pipelines.system.paths import is_zarr

NAME = "a file for each channel"
# These settings apply to the combined channels, and not to each file.
_OF_THE_WHOLE = {
    **dict.fromkeys(("files", "channels", "channel_names", "t_start", "dark_window")),
    "bad_channels": (),
    "normalise": False,
}
# Every file may have the same fault, so only this many files' notes are passed on.
_MAX_NOTED_FILES = 2
_LOG = logging.getLogger(__name__)


def recognises(location: str) -> bool:
    folder = Path(location)
    if not folder.is_dir() or _reader_of(folder):
        return False
    return any(map(_reader_of, _files_in(folder)))


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    folder = Path(location)
    names, notes = (list(config.files), []) if config.files else _choose_files(folder, config)
    names = sorted((name for name in names if not _is_index(folder / name)), key=natural_key)
    if len(names) > MAX_CHANNELS:
        raise InputError(f"{folder} has {len(names):,} files, over the limit of {MAX_CHANNELS:,}.")
    with ExitStack() as stack:
        check_unchanged = stack.enter_context(watching_for_change(folder, names))
        # Recognising opens and closes a file, which takes HDF5 longer the more files are open.
        readers = {name: _reader_for(folder / name) for name in names}
        each, timing = config, None
        if clock := _file_of_times(folder, readers, config, stack):
            del readers[clock.label]
            timing = read_times(clock, folder, config)
            each = config.model_copy(
                update={"sample_rate": timing.sample_rate, "time_variable": None}
            )
            notes += _notes_on_clock(clock, timing, config)
        opened = {name: _open(folder / name, it, each, stack) for name, it in readers.items()}
        parts = {name: part for name, part in opened.items() if part}
        if not parts:
            raise NoSamplesError(f"The files in {folder} hold no samples.")
        noted = [(name, part) for name, part in parts.items() if part.diagnostic.notes]
        for name, part in noted[:_MAX_NOTED_FILES]:
            notes += [f"{name}: {note}" for note in part.diagnostic.notes]
        if len(noted) > _MAX_NOTED_FILES:
            notes.append(f"{len(noted) - _MAX_NOTED_FILES} more of the files have such warnings.")
        channels, description = _channels(opened), _describe(list(parts.values()))
        if clock and timing:
            channels = [_dated(channel, clock, timing, folder) for channel in channels]
            description["time"] = timing.origin
        whole = combine_channels(
            folder,
            in_one_unit(channels),
            config,
            description=description,
            choices={"Files": f"{len(names)}: {some_of(names)}"},
            notes=notes,
            is_seekable=all(part.is_seekable for part in parts.values()),
        )

        def skip_verification() -> None:
            for part in parts.values():
                part.skip_verification()

        # The folder's other files, such as the store that is being written, may change.
        revision = revision_of(folder, names)
        yield replace(
            whole,
            check_unchanged=check_unchanged,
            skip_verification=skip_verification,
            revision=revision,
        )


def _reader_of(path: Path) -> ModuleType | None:
    """Find the other format that recognises a file or a folder."""
    others = (reader for reader in all_readers() if reader.recognises is not recognises)
    return next((reader for reader in others if reader.recognises(str(path))), None)


def _files_in(folder: Path) -> list[Path]:
    """List the files, but for hidden ones and for the reports that a run puts beside its store."""
    paths = [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith(".") and ".report." not in path.name and not _is_index(path)
    ]
    files = [path for path in paths if path.is_file()]
    # A Zarr store is a folder. Among files, it is more likely the output.
    stores = [it for it in paths if is_zarr(it) and not earlier_store.recognises(str(it))]
    return stores if stores and not any(map(_reader_of, files)) else files


def _file_of_times(
    folder: Path, readers: dict[str, ModuleType], config: SourceConfig, stack: ExitStack
) -> Variable | None:
    """Find a file such as `time.npy`, which holds nothing but the times of all the others."""
    wanted = config.time_variable
    found = [
        name
        for name in readers
        if (wanted in (name, Path(name).stem) if wanted else is_time_name(Path(name).stem))
    ]
    if len(found) != 1 or len(readers) < 2:
        return None
    name, bare = found[0], SourceConfig(path=str(folder), sample_rate=1.0)
    try:
        recording = _open(folder / name, readers[name], bare, stack)
    except InputError:  # it is then opened as a channel, with the user's settings
        _LOG.debug("%s is no bare array of times.", name, exc_info=True)
        return None
    if recording is None:
        return None
    length = recording.spans[-1].stop

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        return np.asarray(recording.read([0], *index[0].indices(length)[:2])[0])

    dtype, units = recording.diagnostic.dtype, recording.diagnostic.units.removesuffix("1")
    time = Variable(Path(name).stem, (length,), dtype, read, (), {"units": units}, alias=name)
    first = time.read(slice(0, 1000))
    # T may well be a temperature.
    return time if wanted or ((first[1:] >= first[:-1]).all() and first[-1] > first[0]) else None


def _notes_on_clock(clock: Variable, timing: Timing, config: SourceConfig) -> list[str]:
    if config.time_units or config.sample_rate or stated_units(clock) or config.time_variable:
        return []
    return [
        f"The time is taken from {clock.label}, as seconds, which gives {timing.sample_rate:g} Hz. "
        "If that is wrong, set source.time_units."
    ]


def _dated(channel: Channel, clock: Variable, timing: Timing, folder: Path) -> Channel:
    if channel.n_samples > clock.size:
        raise InputError(
            f"In {folder}, {channel.name} has {channel.n_samples:,} samples, but {clock.label} has "
            f"only {clock.size:,} times. Name the files that belong together."
        )
    return replace(channel, timing=timing)


def _is_index(path: Path) -> bool:
    """Recognise the index that LabVIEW puts beside a TDMS file."""
    is_named = path.suffix.casefold() == ".tdms_index"
    return is_named and path.with_name(path.name[: -len("_index")]).exists()


def _choose_files(folder: Path, config: SourceConfig) -> tuple[list[str], list[str]]:
    """Take the files of the commonest readable kind, and return them with notes for the user."""

    def kind(path: Path) -> str:
        """Files such as shot.001 and shot.002 are of one kind."""
        return path.suffix.casefold().rstrip("0123456789")

    tables = [
        Path(table).resolve() for table in (config.geometry, config.transfer_functions) if table
    ]
    files = [path for path in _files_in(folder) if path.resolve() not in tables]
    kinds: set[str] = set()
    for path in files:
        if kind(path) not in kinds and _reader_of(path):
            kinds.add(kind(path))
    # A kind's unreadable files count too, so that a damaged channel is not lost in silence.
    readable = [path for path in files if kind(path) in kinds]
    counts = Counter(map(kind, readable)).most_common(2)
    if not counts or (len(counts) == 2 and counts[0][1] == counts[1][1]):
        raise InputError(
            f"It is not clear which files in {folder} hold the channels: "
            f"{some_of([path.name for path in files])}. Name them, or set source.files."
        )
    names = [path.name for path in files if kind(path) == counts[0][0]]
    others = [path.name for path in readable if kind(path) != counts[0][0]]
    return names, [f"Files of another kind are left out: {some_of(others)}."] if others else []


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn a library's error into one that says which of the files is at fault."""
    try:
        yield
    except IntershotError:
        raise
    except Exception as error:  # each format's library reports damage in its own way
        hint = "It may be truncated or damaged."
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.EACCES):
            is_full = error.errno == errno.EMFILE
            hint = "All files are open at once, so raise `ulimit -n`." if is_full else ""
        raise InputError(f"Cannot read {path}: {describe(error)}. {hint}".strip()) from error


def _reader_for(path: Path) -> ModuleType:
    with _naming(path):
        if reader := _reader_of(path):
            return reader
        fault = "in no format that Intershot reads" if path.stat().st_size else "empty"
    raise InputError(f"{path} is {fault}. To leave it out, name the other files.")


def _open(
    path: Path, reader: ModuleType, config: SourceConfig, stack: ExitStack
) -> Recording | None:
    """Open one file for as long as `stack` lasts, or return None if it holds no samples."""
    own = config.model_copy(update={**_OF_THE_WHOLE, "path": str(path)})
    if config.t_start is not None:  # the range is then not in the file's own times
        own = own.model_copy(update={"time_range": None})
    try:
        with _naming(path):
            recording: Recording = stack.enter_context(reader.open_recording(str(path), own))
    except NoSamplesError:
        return None
    n_channels = len(recording.diagnostic.channels)
    if recording.volts_per_count or recording.diagnostic.is_calibrated:
        raise InputError(f"{path} is a whole ECEI shot, and not one channel: run it by itself.")
    if n_channels > 1 and not config.files:
        raise InputError(
            f"The input {path.parent} is a folder, so each file must hold one channel, but "
            f"{path.name} has {n_channels}. Give one file as the input, or choose the channel with "
            "source.variable. To combine all their channels, name the files."
        )
    return recording


def _channels(opened: dict[str, Recording | None]) -> list[Channel]:
    """Name a channel after its file. Several in one file keep their names, if those are unique."""
    stems = [str(Path(name).with_suffix("")) for name in opened]
    if len(set(stems)) < len(stems):
        stems = list(opened)
    parts = [channels_of(part) if part else [Channel("")] for part in opened.values()]
    counts = Counter(channel.name for part in parts for channel in part)

    def name(stem: str, part: list[Channel], channel: Channel) -> str:
        if len(part) == 1:
            return stem
        is_unique = all(counts[it.name] == 1 for it in part) and not channel.name.isdigit()
        return channel.name if is_unique else f"{stem}_{channel.name}"

    return [
        replace(channel, name=name(stem, part, channel))
        for stem, part in zip(stems, parts, strict=True)
        for channel in part
    ]


def _describe(parts: list[Recording]) -> dict[str, object]:
    def of_all(key: str) -> str:
        found = (part.diagnostic.description.get(key) for part in parts)
        return some_of([str(value) for value in dict.fromkeys(found) if value])

    description: dict[str, object] = {"layout": f"{of_all('layout') or 'Files'}, {NAME}"}
    return description | {key: of_all(key) for key in ("variable", "time") if of_all(key)}
