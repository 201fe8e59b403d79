"""Run either end of a plain SST stream, as the baseline for `stream_speed.py loopback`.

The reader writes each chunk durably to a store's signal, and prints the seconds that it took.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from adios2 import bindings

from intershot.pipelines.store.shards import BlockWriter

SHAPE = (192, 10_000)
SST = {"DataTransport": "WAN", "QueueLimit": "8", "QueueFullPolicy": "Block", "StatsLevel": "0"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["write", "read"])
    parser.add_argument("name", help="Both ends find each other through this path.")
    parser.add_argument("n_chunks", type=int)
    parser.add_argument("store", type=Path, nargs="?", help="The reader writes to this store.")
    options = parser.parse_args()
    if options.role == "write":
        write_stream(options.name, options.n_chunks)
    else:
        print(read_stream(options.name, options.store, options.n_chunks))


def random_chunk():
    return np.random.default_rng(0).integers(1, 10_000, SHAPE, np.int16)


def open_sst(name, mode):
    """Open a stream. The caller must keep the library alive for as long as the engine."""
    library = bindings.ADIOS()
    io = library.DeclareIO("bare")
    io.SetEngine("SST")
    io.SetParameters(SST)
    return library, io, io.Open(name, getattr(bindings.Mode, mode))


def write_stream(name, n_chunks):
    """Send chunks from memory, with no file to read and no checksum."""
    chunk = random_chunk()
    _library, io, engine = open_sst(name, "Write")
    variable = io.DefineVariable("samples", chunk, SHAPE, [0, 0], SHAPE, True)
    for _ in range(n_chunks):
        engine.BeginStep()
        engine.Put(variable, chunk)
        engine.EndStep()
    engine.Close()


def read_stream(name, store, n_chunks):
    chunk, writer = np.empty(SHAPE, np.int16), BlockWriter(store / "signal", store, cached=False)
    _library, io, engine = open_sst(name, "Read")
    start = time.perf_counter()
    for index in range(n_chunks):
        engine.BeginStep()
        engine.Get(io.InquireVariable("samples"), chunk)
        engine.EndStep()
        writer.write((index,), chunk[np.newaxis])
    seconds = time.perf_counter() - start
    engine.Close()
    return seconds


if __name__ == "__main__":
    main()
