"""Make an empty store, without harming anything else in the output folder."""

import enum
import errno
import importlib.metadata
import json
import secrets
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import zarr
from zarr.codecs import Crc32cCodec

from intershot.pipelines.analysis.custom import trial_results
from intershot.pipelines.analysis.plan import Analysis
from intershot.pipelines.config.model import Config, stored_settings
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.store.lease import LEASES
from intershot.pipelines.store.metadata import publish_root
from intershot.pipelines.store.reading import FORMAT, FORMAT_VERSION, Store, is_store
from intershot.pipelines.store.schema import ArraySpec, optional_array_names
from intershot.pipelines.system.durable import sync
from intershot.pipelines.system.paths import nearest_existing

_SOFTWARE = ("intershot", "numpy", "scipy", "numba", "ducc0", "zarr", "distributed")
_CONVENTIONS = {
    "cross_spectrum": (
        "S = E[X conj(Y)], a one-sided density, equal to conj(scipy.signal.csd(x, y)). X and Y "
        "are the STFTs of ref and cmp, and E is the mean over the segments of one chunk."
    ),
    "auto_power": "S for x = y, equal to scipy.signal.welch(x)",
    "bad_channels": "A flat or non-finite channel gives NaN in its own pairs, for that chunk.",
}


class Found(enum.Enum):
    NOTHING = enum.auto()
    UNBUILT = enum.auto()
    """An empty folder, or what a run that was killed while building or replacing a store left."""
    STORE = enum.auto()


def inspect_destination(path: Path, source: Path) -> Found:
    """Raise an InputError if `path` holds anything that is not ours to write to."""
    if path.is_relative_to(source) or source.is_relative_to(path):
        relation = "the same" if path == source else "one inside the other"
        raise InputError(f"The input and the output {path} are {relation}. Choose another output.")
    if is_store(path):
        return Found.STORE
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
    """Make the store appear whole. False if another run made it first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".intershot-{secrets.token_hex(6)}")
    draft.mkdir()
    try:
        create_store(draft, specs, attributes, staging=draft)
        draft.rename(path)
    except BaseException as error:
        shutil.rmtree(draft)
        if isinstance(error, OSError) and error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    sync(path.parent)
    return True


def rebuild(
    path: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any], staging: Path
) -> None:
    """Replace our arrays in a claimed folder. Whatever else a user keeps there stays."""
    earlier = filter(str.isidentifier, Store(path).custom_statistics) if is_store(path) else ()
    (path / "zarr.json").unlink(missing_ok=True)
    sync(path)
    for name in {*optional_array_names(), *earlier, *(spec.name for spec in specs)}:
        array = path / name
        if array.is_symlink():
            array.unlink()
        elif name == LEASES.parts[0]:
            for file in filter(Path.is_file, list(array.iterdir())):
                file.unlink()
        elif array.is_dir():
            shutil.rmtree(array)
    create_store(path, specs, attributes, staging)


def root_attributes(config: Config, analysis: Analysis, source: dict[str, Any]) -> dict[str, Any]:
    is_calibrated = analysis.diagnostic.is_calibrated
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "sample_rate": analysis.diagnostic.sample_rate,
        "power_scale": analysis.extent.power_scale,
        "normalisation": "dT/T = V / mean(V) - 1, over each chunk" if is_calibrated else "none",
        "conventions": _CONVENTIONS | {item.name: item.definition for item in analysis.statistics},
        "configuration": stored_settings(config),
        "own_statistics": trial_results(config.analysis.custom, analysis.frequencies),
        "source": source,
        "software": {name: _version(name) for name in _SOFTWARE},
    }


def create_store(
    folder: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any], staging: Path
) -> None:
    """Write every array's metadata and known values, and then the root, which makes it a store."""
    coordinates = [spec for spec in specs if spec.name in ("ref", "cmp", "R", "z")]
    arrays = {}
    for spec in specs:
        labels = [
            other.name
            for other in coordinates
            if other.dimensions[0] in spec.dimensions and spec.values is None
        ]
        _create_array(folder / spec.name, spec, {"coordinates": " ".join(labels)} if labels else {})
        arrays[spec.name] = json.loads((folder / spec.name / "zarr.json").read_bytes())
    if coordinates:
        attributes = attributes | {"coordinates": " ".join(spec.name for spec in coordinates)}
    root = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes,
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
    }
    publish_root(folder, root, staging)


def _create_array(folder: Path, spec: ArraySpec, more_attributes: dict[str, Any]) -> None:
    array = zarr.create_array(
        folder,
        shape=spec.shape,
        dtype=spec.dtype,
        chunks=spec.inner_shape or spec.block_shape,
        shards=spec.inner_shape and spec.block_shape,
        fill_value=spec.fill_value,
        compressors=Crc32cCodec(),
        # Flat keys: with slashes, every shard would cost two folders as well.
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=spec.dimensions,
        attributes=spec.attributes | more_attributes,
        zarr_format=3,
    )
    if spec.values is not None:
        array[...] = spec.values
    for path in [*folder.glob("c.*"), folder / "zarr.json", folder]:
        sync(path)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
