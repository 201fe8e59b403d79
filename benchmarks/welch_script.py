"""Only each channel's spectrum, as the baseline for `answer_speed.py quick`.

It reads a shot with h5py and runs `scipy.signal.welch` on each chunk, in one process for each core.
It stores no samples, flags no channels and looks for no modes.
"""

import argparse
import functools
import multiprocessing
import os

import h5py
import numpy as np
import scipy.signal

CHUNK, NFFT, RATE = 10_000, 512, 500e3


@functools.cache
def open_once(shot):
    return [channel["Voltage"] for channel in h5py.File(shot)["ECEI"].values()]


def spectra(shot, index):
    counts = np.array([it[index * CHUNK : (index + 1) * CHUNK] for it in open_once(shot)])
    return scipy.signal.welch(counts.astype(np.float64), RATE, nperseg=NFFT)[1]


def main(shot, output, n_chunks):
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        np.save(output, pool.map(functools.partial(spectra, shot), range(n_chunks), chunksize=4))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shot", help="Read this synthetic shot, in KSTAR's HDF5.")
    parser.add_argument("output", help="Write the spectra to this .npy file.")
    parser.add_argument("n_chunks", type=int)
    main(**vars(parser.parse_args()))
