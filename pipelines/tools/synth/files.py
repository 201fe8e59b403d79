"""Write the ECEI shot as KSTAR's HDF5 or as Delta's BP, and the coils' shot as generic HDF5."""

import dataclasses
import itertools
import json
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from intershot.kernels.spec.arrays import Int16
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.readers import ecei, open_source
from intershot.pipelines.readers.attributes import SYNTHETIC_ATTRIBUTE
from intershot.pipelines.readers.ecei import EceiLayout
from intershot.pipelines.readers.formats import kstar
from intershot.pipelines.store.reading import is_store
from intershot.pipelines.system.durable import refusing_unwritable, sync
from intershot.pipelines.system.paths import check_free_space, format_size, free_bytes
from intershot.pipelines.tools.synth import coils, plasma

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
# The repeating shot is made from one dark block and five of plasma.
_DISTINCT_BLOCKS = 6


def write_shot(path: Path, duration_s: float, seed: int, *, overwrite: bool = False) -> None:
    """Write the ECEI shot in the format that the suffix names."""
    n_samples = _count_samples(duration_s, plasma.SAMPLE_RATE)
    is_bp = path.suffix.lower() == ".bp"
    if not is_bp and path.suffix.lower() not in _HDF5_SUFFIXES:
        raise InputError(f"Name the output .h5 (KSTAR's HDF5) or .bp (ADIOS2), not {path.name}.")
    sample_bytes = 8 if is_bp else 2  # Delta's files hold float64 volts, and KSTAR's int16 counts.
    write = _write_bp if is_bp else _write_hdf5
    with _drafting(path, n_samples * len(plasma.CHANNELS) * sample_bytes, overwrite) as draft:
        write(draft, plasma.counts(n_samples, seed), n_samples, seed)


def write_coil_shot(path: Path, duration_s: float, seed: int, *, overwrite: bool = False) -> None:
    """Write the coil array's shot as a generic HDF5 file."""
    shape = len(coils.CHANNELS), _count_samples(duration_s, coils.SAMPLE_RATE)
    if path.suffix.lower() not in _HDF5_SUFFIXES:
        raise InputError(f"The coils are written as HDF5. Name the output .h5, not {path.name}.")
    with (
        _drafting(path, 4 * math.prod(shape), overwrite) as draft,
        h5py.File(draft, "w", locking=False) as file,
    ):
        truth = json.dumps({"seed": seed, **dataclasses.asdict(coils.TRUTH)})
        file.attrs[SYNTHETIC_ATTRIBUTE] = truth
        file.attrs.update(sample_rate=coils.SAMPLE_RATE, t_start=coils.TRUTH.t_start_s)
        file["channel"] = coils.CHANNELS
        file.create_dataset("phi", data=np.deg2rad(coils.PHI_DEG)).attrs["units"] = "rad"
        signal = file.create_dataset("signal", shape, np.float32)
        signal.attrs["units"] = coils.UNITS
        start = 0
        for block in coils.samples(shape[1], seed):
            signal[:, start : start + block.shape[1]] = block
            start += block.shape[1]


def _count_samples(duration_s: float, sample_rate: float) -> int:
    if not math.isfinite(duration_s):
        raise InputError("The duration must be a number of seconds.")
    return round(duration_s * sample_rate)


@contextmanager
def _drafting(path: Path, n_bytes: int, overwrite: bool) -> Iterator[Path]:
    """Give a path to write to, and then rename it, so that the file appears whole or not at all."""
    if path.exists() and not _is_synthetic(path):
        raise InputError(f"{path} exists and is not a synthetic shot, so it is left alone.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists already. Choose another name, or pass --overwrite.")
    check_free_space(path, n_bytes, "Make the shot shorter.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".intershot-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            yield draft
            if path.is_dir():
                shutil.rmtree(path)
            draft.replace(path)
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot write {path}: {describe(error)}.") from error


def write_repeating_shot(path: Path, n_samples: int) -> None:
    """Write an HDF5 shot that repeats 0.1 s of plasma after its dark interval.

    This is much quicker to make than a true shot, and serves as well to measure speed.
    """
    dark, *with_plasma = plasma.counts(_DISTINCT_BLOCKS * plasma.BLOCK_SAMPLES, seed=0)
    endless = itertools.chain([dark], itertools.cycle(with_plasma))
    starts = range(0, n_samples, plasma.BLOCK_SAMPLES)
    if (needed := dark.nbytes * len(starts)) > free_bytes(path):
        raise InputError(
            f"The test's input needs {format_size(needed)}, and does not fit on the disk."
        )
    blocks = (block[:, : n_samples - start] for start, block in zip(starts, endless, strict=False))
    with refusing_unwritable(path):
        _write_hdf5(path, blocks, n_samples, seed=0)
        sync(path)


def _is_synthetic(path: Path) -> bool:
    """Tell whether `path` is a synthetic shot itself, and not a store that was made from one."""
    try:
        with open_source(SourceConfig(path=str(path))) as source:
            return bool(source.diagnostic.description.get("synthetic")) and not is_store(path)
    except InputError:
        return False


def _attributes(layout: EceiLayout, n_samples: int, seed: int) -> dict[str, Any]:
    """Return KSTAR's attributes in the units of `layout`, and one with the shot's true physics."""
    start, duration = plasma.TRUTH.t_start_s, n_samples / plasma.SAMPLE_RATE
    return {
        "SampleRate": plasma.SAMPLE_RATE / layout.hz_per_rate_unit,
        "TriggerTime": [start, duration + 1, start + duration],
        "TFcurrent": plasma.TUNING.tf_current_a / layout.amps_per_current_unit,
        "Mode": "X",
        "LoFreq": plasma.TUNING.lo_frequency_ghz,
        "LensFocus": plasma.TUNING.lens_focus_mm,
        "LensZoom": plasma.TUNING.lens_zoom_mm,
        SYNTHETIC_ATTRIBUTE: json.dumps({"seed": seed, **dataclasses.asdict(plasma.TRUTH)}),
    }


def _write_hdf5(path: Path, blocks: Iterable[Int16], n_samples: int, seed: int) -> None:
    with h5py.File(path, "w", locking=False) as file:
        group = file.create_group("ECEI")
        attributes = _attributes(kstar.LAYOUT, n_samples, seed)
        group.attrs.update(attributes | {"SampleRate": [attributes["SampleRate"]]})
        datasets = [
            group.create_dataset(f"ECEI_{name}/Voltage", (n_samples,), np.int16)
            for name in plasma.CHANNELS
        ]
        start = 0
        for block in blocks:
            for dataset, row in zip(datasets, block, strict=True):
                dataset[start : start + len(row)] = row
            start += block.shape[1]


def _write_bp(path: Path, blocks: Iterable[Int16], n_samples: int, seed: int) -> None:
    import adios2

    attributes = {"dev": plasma.DEVICE} | _attributes(ecei.DELTA_LAYOUT, n_samples, seed)
    with adios2.Stream(str(path), "w") as stream:
        stream.write_attribute("stream_attrs", json.dumps(attributes))
        for block in blocks:
            volts = np.ascontiguousarray(block * plasma.VOLTS_PER_COUNT)
            stream.begin_step()
            stream.write("0101-2408", volts, volts.shape, (0, 0), volts.shape)
            stream.end_step()
