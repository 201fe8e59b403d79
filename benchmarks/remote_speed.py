"""Compare the rate of reading from S3 with the bare libraries', on a MinIO on loopback.

Run `make minio` first. Each way reads the same synthetic samples in the same chunks, in turns, and
the time includes opening. The CPU time is this process's, without the server's.
"""

import argparse
import gc
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import s3fs
import zarr

import intershot
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import minio
from support.inputs import ecei_counts, write_kstar

CHUNK = 10_000


def read_source(url, options):
    with open_source(SourceConfig(path=url, storage_options=options)) as source:
        return sum(it.samples.nbytes for it in source.chunks(range(len(source.spans))))


def read_chunks(array):
    return sum(array[:, at : at + CHUNK].nbytes for at in range(0, array.shape[1], CHUNK))


def read_zarr(url, options):
    return read_chunks(zarr.open_group(url, mode="r", storage_options=options)["signal"])


def read_hdf5(url, options):
    with s3fs.S3FileSystem(**options).open(url) as raw, h5py.File(raw) as file:
        return read_chunks(file["signal"])


def read_kstar(url, options):
    """Read each channel whole, which is the bare library's quickest way."""
    with s3fs.S3FileSystem(**options).open(url) as raw, h5py.File(raw) as file:
        return sum(group["Voltage"][:].nbytes for group in file["ECEI"].values())


def read_store(url, options):
    return intershot.open(url, storage_options=options).signal.to_numpy().nbytes


def read_store_bare(url, options):
    return zarr.open_group(url, mode="r", storage_options=options)["signal"][:].nbytes


def write_inputs(folder, n_samples):
    """Return each case's file, with Intershot's way to read it and the bare one."""
    counts = ecei_counts(64, n_samples)
    signal, blocks = counts.astype("f4"), (len(counts), CHUNK)
    group = zarr.open_group(folder / "in.zarr", attributes={"fs": 5e5})
    group.create_array("signal", data=signal, chunks=blocks)
    with h5py.File(folder / "in.h5", "w") as file:
        file.create_dataset("signal", data=signal, chunks=blocks).attrs["fs"] = 5e5
    kstar = write_kstar(folder / "ECEI.022289.GT.h5", counts)
    settings = {"analysis.statistics": [], "cluster.dashboard_address": "127.0.0.1:0"}
    intershot.run(folder / "in.h5", folder / "store.zarr", settings=settings, progress=False)
    return {
        "Zarr": (folder / "in.zarr", read_source, read_zarr),
        "HDF5": (folder / "in.h5", read_source, read_hdf5),
        "KSTAR": (kstar, read_source, read_kstar),
        "intershot.open": (folder / "store.zarr", read_store, read_store_bare),
    }


def rates(read):
    """Return the MB for each second of the clock, and for each of CPU time."""
    # Bare h5py deadlocks if fsspec's thread collects an h5py object that another way has left.
    gc.collect()
    wall, cpu = time.perf_counter(), time.process_time()
    megabytes = read() / 1e6
    return np.array(
        [megabytes / (time.perf_counter() - wall), megabytes / (time.process_time() - cpu)]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000, help="for each of 64 channels")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    if not minio.PROGRAM:
        parser.error("MinIO is not installed: run `make minio`.")
    os.environ.update(minio.CLIENT_ENVIRONMENT)
    with tempfile.TemporaryDirectory() as folder, minio.minio_server(Path(folder)) as options:
        bucket = s3fs.S3FileSystem(**options)
        bucket.mkdir("shots")
        print(f"{'':16}{'MB/s':>8}{'bare':>8}{'by clock':>10}{'by CPU':>8}")
        for name, (path, *ways) in write_inputs(Path(folder), arguments.samples).items():
            bucket.put(str(path), url := f"s3://shots/{path.name}", recursive=True)
            reads = [partial(way, url, options) for way in ways]
            # The first turn pays for the imports and the connections.
            turns = [[rates(read) for read in reads] for _ in range(arguments.turns + 1)][1:]
            ours, bare = np.median(turns, axis=0)[:, 0]
            wall, cpu = map(statistics.median, zip(*(a / b for a, b in turns), strict=True))
            print(f"{name:16}{ours:8.0f}{bare:8.0f}{wall:10.0%}{cpu:8.0%}")


if __name__ == "__main__":
    main()
