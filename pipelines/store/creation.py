"""Make an empty store, without harming anything else in the output folder."""

import enum
import errno
import functools
import importlib.metadata
import logging
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from intershot.pipelines.analysis.custom import trial_results
from intershot.pipelines.analysis.plan import Analysis
from intershot.pipelines.config.model import Config, stored_settings
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.store.lease import LEASES, draft_beside
from intershot.pipelines.store.metadata import create_group, remove_root
from intershot.pipelines.store.reading import (
    FORMAT,
    FORMAT_VERSION,
    Store,
    has_damaged_root,
    is_store,
)
from intershot.pipelines.store.schema import COIL_ARRAYS, ArraySpec, optional_array_names
from intershot.pipelines.system.durable import sync
from intershot.pipelines.system.paths import nearest_existing

_LOG = logging.getLogger(__name__)
# A store records the versions of these packages.
_SOFTWARE = ("intershot", "numpy", "scipy", "numba", "zarr", "distributed")
# A store explains itself in these words, to which each statistic adds its definition.
_CONVENTIONS = {
    "cross_spectrum": (
        "S = E[X conj(Y)], a one-sided density, equal to conj(scipy.signal.csd(x, y)). X and Y "
        "are the STFTs of ref and cmp, and E is the mean over the segments of one chunk."
    ),
    "auto_power": "S for x = y, equal to scipy.signal.welch(x)",
    "bad_channels": "A flat or non-finite channel gives NaN in its own pairs, for that chunk.",
}


class Found(enum.Enum):
    """What is at the output's path."""

    NOTHING = enum.auto()
    UNBUILT = enum.auto()
    """The folder is empty, or a run was killed while it built or replaced a store there."""
    STORE = enum.auto()


def inspect_destination(path: Path, source: Path | None) -> Found:
    """Say what is at `path`, or raise an InputError if that is not ours to write to."""
    if source and (path.is_relative_to(source) or source.is_relative_to(path)):
        relation = "the same" if path == source else "one inside the other"
        raise InputError(f"The input and the output {path} are {relation}. Choose another output.")
    if is_store(path):
        return Found.STORE
    if has_damaged_root(path):
        Store(path)  # raises the error that says what is wrong, and how to repair it
    if not path.exists():
        existing = nearest_existing(path)
        if not existing.is_dir():
            raise InputError(f"Cannot create {path}: {existing} is not a folder.")
        return Found.NOTHING
    if path.is_dir():
        names = {entry.name for entry in path.iterdir()} - {"lost+found"}
        if not names or ((path / LEASES).is_dir() and "zarr.json" not in names):
            return Found.UNBUILT
    raise InputError(
        f"{path} exists and is not an Intershot store, so it is left alone, even with --overwrite. "
        "Choose another output."
    )


def create_new(path: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any]) -> bool:
    """Build a store beside `path` and rename it, so that it appears whole.

    Return False if another run made it first.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_beside(path)
    draft.mkdir()
    try:
        create_group(draft, specs, attributes, staging=draft)
        draft.rename(path)
    except BaseException as error:
        shutil.rmtree(draft)
        if isinstance(error, OSError) and error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            _LOG.debug("Another run created %s first.", path)
            return False
        raise
    sync(path.parent)
    _LOG.debug("Created the store %s, with %d arrays.", path, len(specs))
    return True


def rebuild(
    path: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any], staging: Path
) -> None:
    """Build an empty store in a folder whose lease we hold, in place of any store that is there.

    Only our own arrays are removed. Whatever else a user keeps in the folder stays.
    """
    ours = {*optional_array_names(), *(spec.name for spec in specs)}
    if is_store(path):
        earlier = Store(path)
        # These names come from a file, and one like "../x" must not lead out of the store.
        ours.update(filter(str.isidentifier, earlier.custom_statistics))
        ours.update(name for name in COIL_ARRAYS if name in earlier)
    remove_root(path)
    for name in ours:
        array = path / name
        if array.is_symlink():
            array.unlink()
        elif name == LEASES.parts[0]:  # our lease is a folder in this array's, and must stay
            for file in filter(Path.is_file, list(array.iterdir())):
                file.unlink()
        elif array.is_dir():
            shutil.rmtree(array)
    create_group(path, specs, attributes, staging)
    _LOG.debug("Rebuilt the store %s, with %d arrays.", path, len(specs))


def time_of_making(store: Path) -> int:
    """Return when a store was made or last overwritten, in ns on its file system's clock."""
    return (store / "frequency" / "zarr.json").stat().st_mtime_ns  # No run changes this file.


def root_attributes(config: Config, analysis: Analysis, source: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a new store. `source` is the one that describes its input."""
    is_calibrated = analysis.diagnostic.is_calibrated
    definitions = {statistic.name: statistic.definition for statistic in analysis.statistics}
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "sample_rate": analysis.diagnostic.sample_rate,
        "power_scale": analysis.extent.power_scale,
        "normalisation": "dT/T = V / mean(V) - 1, over each chunk" if is_calibrated else "none",
        "conventions": _CONVENTIONS | definitions,
        "configuration": stored_settings(config),
        "own_statistics": trial_results(config.analysis.custom, analysis.frequencies),
        "source": source,
        "software": {name: _version(name) for name in _SOFTWARE},
    }


@functools.cache
def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
