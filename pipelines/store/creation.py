"""Lay out an empty store, and publish its root."""

import importlib.metadata
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import zarr
from zarr.codecs import Crc32cCodec

from intershot.pipelines.analysis import Analysis
from intershot.pipelines.config import Config, stored_settings
from intershot.pipelines.own_analysis import trial_results
from intershot.pipelines.store.durable import sync, write_durably
from intershot.pipelines.store.reading import FORMAT, FORMAT_VERSION
from intershot.pipelines.store.schema import ArraySpec

_SOFTWARE = ("intershot", "numpy", "scipy", "numba", "ducc0", "zarr", "distributed")
_CONVENTIONS = {
    "cross_spectrum": (
        "S = E[X conj(Y)], a one-sided density, equal to conj(scipy.signal.csd(x, y)). X and Y "
        "are the STFTs of ref and cmp, and E is the mean over the segments of one chunk."
    ),
    "auto_power": "S for x = y, equal to scipy.signal.welch(x)",
    "bad_channels": "A flat or non-finite channel gives NaN in its own pairs, for that chunk.",
}


def root_attributes(config: Config, analysis: Analysis, source: dict[str, Any]) -> dict[str, Any]:
    is_ecei = analysis.header.is_ecei
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "sample_rate": analysis.header.sample_rate,
        "power_scale": analysis.extent.power_scale,
        "normalisation": "dT/T = V / mean(V) - 1, over each chunk" if is_ecei else "none",
        "conventions": _CONVENTIONS | {item.name: item.definition for item in analysis.statistics},
        "configuration": stored_settings(config),
        "own_statistics": trial_results(config.analysis.own, analysis.frequencies),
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


def publish_root(folder: Path, root: dict[str, Any], staging: Path) -> None:
    text = json.dumps(root, indent=1, allow_nan=False)
    write_durably(folder / "zarr.json", [text.encode()], staging)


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
