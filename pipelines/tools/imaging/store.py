"""The Zarr store of predicted visibilities, which plain xarray opens."""

import secrets
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.imaging.grid import Grid
from intershot.kernels.spec.arrays import batches
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.store.creation import create_new
from intershot.pipelines.store.metadata import GroupEditor, create_group, read_metadata
from intershot.pipelines.store.schema import ArraySpec, Column, known_array
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.store.space import total_bytes
from intershot.pipelines.system.durable import check_writable, refusing_unwritable
from intershot.pipelines.system.paths import check_free_space, folder_size
from intershot.pipelines.tools.imaging.observation import Observation, Sky
from intershot.pipelines.tools.imaging.sizes import size_name

_FORMAT = "intershot-imaging"
_DEFINITION = (
    "The sum of source_flux exp(-2 pi i (u l + v m + w (sqrt(1 - l² - m²) - 1)) frequency / c)"
)
_UVW_ROWS_PER_FILE = 2**18


class VisibilityStore:
    """One run's output. Making this object only checks that the store could be written."""

    def __init__(
        self, path: Path, observation: Observation, grid: Grid, sky: Sky, *, overwrite: bool
    ) -> None:
        self.path, self._observation = path, observation
        # Zarr warns of a folder beside the arrays. Replacing the array also shuts out its writers.
        self.staging = path / "visibility" / f".staging-{secrets.token_hex(8)}"
        self._specs = _specs(observation, grid, sky)
        self._attributes = {
            "format": _FORMAT,
            "size": size_name(grid.size),
            "image": grid.size.image,
            "pixel": grid.pixel,
            "declination_deg": observation.declination,
            "complete": False,
        }
        with refusing_unwritable(path):
            self._is_replaced = is_replaced = _holds_visibilities(path)
            if is_replaced and not overwrite:
                raise InputError(f"{path} exists. Give --overwrite to replace it.")
            if not is_replaced and path.exists() and (path.is_file() or any(path.iterdir())):
                raise InputError(
                    f"{path} exists and is not a store of bench-imaging, so it is left alone. "
                    "Choose another output."
                )
            check_writable(path)
            needed = sum(total_bytes(self._specs).values()) - folder_size(path)
        check_free_space(path, needed, "Give fewer antennas, times or channels, or leave out -o.")

    def create(self) -> None:
        """Write everything but the visibilities, in the place of an earlier run's arrays."""
        if self._is_replaced:
            self._publish({"complete": False}, self.path)
            for array in filter(Path.exists, (self.path / spec.name for spec in self._specs)):
                shutil.rmtree(array)
            create_group(self.path, self._specs, self._attributes, staging=self.path)
        elif not create_new(self.path, self._specs, self._attributes):
            raise InputError(f"Another program has just created {self.path}.")
        self.staging.mkdir()
        writer = BlockWriter(self.path / "uvw", self.staging)
        baselines, times = (np.arange(n) for n in self._observation.shape[:2])
        for block, own in enumerate(batches(len(baselines), 1, writer.block_shape[0])):
            writer.write((block,), self._observation.uvw(baselines[own, np.newaxis], times))

    def mark_complete(self, rms_error: float | None) -> None:
        self._publish({"complete": True, "rms_error": rms_error}, self.staging)

    def close(self) -> None:
        # A cancelled task may still put a draft there, and then finds the folder gone.
        shutil.rmtree(self.staging, ignore_errors=True)

    def _publish(self, changes: dict[str, Any], staging: Path) -> None:
        editor = GroupEditor(self.path, read_metadata(self.path), staging)
        editor.attributes.update(changes)
        editor.publish()


def _holds_visibilities(path: Path) -> bool:
    try:
        return bool(read_metadata(path)["attributes"]["format"] == _FORMAT)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return False


def _specs(observation: Observation, grid: Grid, sky: Sky) -> list[ArraySpec]:
    n_baselines, n_times, _ = observation.shape
    visibility = Column("visibility", "c8", complex(np.nan, np.nan), "visibility", "Jy").spec(
        ("baseline", "time", "frequency"), observation.shape, observation.shard_shape
    )
    chunk = 1, observation.time.chunk, observation.frequency.chunk
    attributes = visibility.attributes | {"definition": _DEFINITION}
    uvw_block = min(n_baselines, max(1, _UVW_ROWS_PER_FILE // n_times)), n_times, 3
    source_l, source_m = sky.directions(grid).T
    return [
        replace(visibility, inner_shape=chunk, attributes=attributes),
        Column("uvw", "f8", np.nan, "from antenna1 to antenna2", "m").spec(
            ("baseline", "time", "axis"), (n_baselines, n_times, 3), uvw_block
        ),
        known_array("axis", "axis", np.array(list("uvw"), np.dtypes.StringDType()), "axis"),
        known_array("time", "time", observation.time.values(), "time after transit", "s"),
        known_array("frequency", "frequency", observation.frequencies, "frequency", "Hz"),
        known_array("antenna1", "baseline", observation.pairs[0], "first antenna, from 0"),
        known_array("antenna2", "baseline", observation.pairs[1], "second antenna, from 0"),
        known_array("source_l", "source", source_l, "direction cosine towards the east"),
        known_array("source_m", "source", source_m, "direction cosine towards the north"),
        known_array("source_flux", "source", sky.flux, "flux density", "Jy"),
    ]
