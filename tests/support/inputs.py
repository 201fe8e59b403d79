"""Small input files, written from the formats' descriptions and not with Intershot's own code."""

import json
from pathlib import Path

import adios2
import h5py
import numpy as np
import xarray as xr

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source

FS = 500e3
TUNING = {"Mode": "X", "LoFreq": 79.5, "LensFocus": 503.0, "LensZoom": 200.0}


def correlated_noise(n_channels, n_samples, seed=0):
    """Make channels with their own noise and a common signal, each one sample behind the last."""
    rng = np.random.default_rng(seed)
    common = rng.standard_normal(n_samples + n_channels)
    delayed = [common[n_channels - row :][:n_samples] for row in range(n_channels)]
    return np.array(delayed) + 0.5 * rng.standard_normal((n_channels, n_samples))


def write_npz(path, signal, fs=FS, t_start=0.0, **more):
    np.savez(path, signal=signal, time=t_start + np.arange(signal.shape[1]) / fs, **more)
    return path


def ecei_counts(n_channels, n_samples, n_dark=6000, seed=0):
    """Make counts of about 1 V of plasma with 2 % of fluctuation, after `n_dark` dark samples."""
    rng = np.random.default_rng(seed)
    plasma = 1 + 0.02 * correlated_noise(n_channels, n_samples, seed)
    plasma[:, :n_dark] = 0
    volts = plasma + rng.uniform(-0.2, 0.2, (n_channels, 1)) + rng.normal(0, 0.003, plasma.shape)
    return np.rint(volts * 1e4).astype(np.int16)


def ecei_names(n_channels, device="GT"):
    return [f"{device}{row // 8 + 1:02d}{row % 8 + 1:02d}" for row in range(n_channels)]


def write_kstar(path, counts, device="GT", dataset_options=None, **changes):
    """Write KSTAR's HDF5 format. `changes` replace attributes, and None leaves one out."""
    usual = {"SampleRate": [500.0], "TriggerTime": [-0.012, 61.1, 60.0], "TFcurrent": 18.0}
    with h5py.File(path, "w") as file:
        group = file.create_group("ECEI")
        group.attrs.update({k: v for k, v in (usual | TUNING | changes).items() if v is not None})
        for name, row in zip(ecei_names(len(counts), device), counts, strict=True):
            group.create_dataset(f"ECEI_{name}/Voltage", data=row, **(dataset_options or {}))
    return path


def write_bp(path, volts, step_size=10_000, engine="BP5", variable=None, with_attributes=True):
    """Write a BP file in Delta's layout."""
    usual = {"dev": "GT", "SampleRate": FS, "TriggerTime": [-0.012, 61.1, 60], "TFcurrent": 18e3}
    variable = variable or f"0101-{len(volts) // 8:02d}08"
    io = adios2.Adios().declare_io("writer")
    io.set_engine(engine)
    with adios2.Stream(io, str(path), "w") as stream:
        if with_attributes:
            stream.write_attribute("stream_attrs", json.dumps(usual | TUNING))
        for start in range(0, volts.shape[1], step_size):
            step = np.ascontiguousarray(volts[:, start : start + step_size])
            stream.begin_step()
            stream.write(variable, step, step.shape, (0, 0), step.shape)
            stream.end_step()
    return path


def read_source(path, **settings):
    """Return the diagnostic, the chunks' spans and all the samples, as the pipeline gets them."""
    with open_source(SourceConfig(path=path, **settings)) as source:
        chunks = source.chunks(range(len(source.spans)))
        return source.diagnostic, source.spans, np.hstack([chunk.samples for chunk in chunks])


def load_store(path):
    """Load every value, without the attributes that say when and from where it was made."""
    return xr.open_zarr(path, chunks=None).load().drop_attrs(deep=False)


def assert_same_files(store, expected):
    """Compare two stores' array files byte for byte, which is far quicker than decoding them."""
    found, wanted = _array_files(store), _array_files(expected)
    assert found.keys() == wanted.keys()
    assert len(wanted) > 20
    assert [name for name in wanted if found[name].read_bytes() != wanted[name].read_bytes()] == []


def _array_files(store):
    # The spare is a copy of the root, which says when and from where the store was made.
    files = (file for file in Path(store).glob("*/*") if file.name != "spare.json")
    return {file.relative_to(store): file for file in files if file.parent.name != "timings"}


def snapshot(folder):
    """Stamp each file of a folder in which no run is at work."""
    return {file: stamp_of(file) for file in folder.rglob("*") if file.is_file()}


def stamp_of(file):
    """Give a file's inode and modification time, so that any change shows."""
    status = file.stat()
    return status.st_ino, status.st_mtime_ns
