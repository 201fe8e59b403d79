"""The job as a physicist would script it, as the baseline for `pipeline_speed.py`.

It uses h5py, NumPy with BLAS and zarr-python, in one process for each core. It writes the same
large arrays as Intershot, in the layout that is quickest for zarr-python: one plain chunk for each
time, with no compression, shards, checksums or fsync.
"""

import argparse
import functools
import multiprocessing
import os

import h5py
import numpy as np
import scipy.signal
import zarr
from numpy_baseline import four_statistics
from threadpoolctl import threadpool_limits

N_CHANNELS, CHUNK, NFFT, RATE = 192, 10_000, 512, 500e3
REF, CMP = np.triu_indices(N_CHANNELS)
ARRAYS = {
    "signal": (N_CHANNELS, CHUNK, "i2"),
    "auto_power": (N_CHANNELS, NFFT // 2 + 1, "f8"),
    "cross_power": (len(REF), NFFT // 2 + 1, "f4"),
    "coherence": (len(REF), NFFT // 2 + 1, "i2"),
    "cross_phase": (len(REF), NFFT // 2 + 1, "i2"),
    "cross_correlation": (len(REF), NFFT, "i2"),
}


@functools.cache
def open_once(shot, store):
    """Open the shot's channels and the store's arrays, and measure the dark levels."""
    threadpool_limits(1)
    # Otherwise zarr-python would compare every chunk with its fill value.
    zarr.config.set({"array.write_empty_chunks": True})
    datasets = [channel["Voltage"] for channel in h5py.File(shot)["ECEI"].values()]
    dark = np.median([dataset[500:5500] for dataset in datasets], axis=1)
    return datasets, dark, {name: zarr.open_array(f"{store}/{name}") for name in ARRAYS}


def analyse(shot, store, index):
    datasets, dark, arrays = open_once(shot, store)
    counts = np.array([dataset[index * CHUNK : (index + 1) * CHUNK] for dataset in datasets])
    window = scipy.signal.get_window("hann", NFFT)
    with np.errstate(all="ignore"):  # The dead channel divides by zero.
        results = four_statistics(counts, dark, window, NFFT // 2, RATE, REF, CMP)
    for name, values in (results | {"signal": counts}).items():
        arrays[name][index : index + 1] = values[np.newaxis]


def main(shot, store, n_chunks):
    group = zarr.create_group(store)
    for name, (*shape, dtype) in ARRAYS.items():
        layout = {"shape": (n_chunks, *shape), "chunks": (1, *shape), "compressors": None}
        group.create_array(name, dtype=dtype, **layout)
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(functools.partial(analyse, shot, store), range(n_chunks), chunksize=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shot", help="Read this synthetic shot, in KSTAR's HDF5.")
    parser.add_argument("store", help="Write this new Zarr group.")
    parser.add_argument("n_chunks", type=int)
    main(**vars(parser.parse_args()))
