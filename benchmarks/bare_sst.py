"""Either end of a plain SST stream: `write NAME N_CHUNKS` or `read NAME N_CHUNKS STORE`."""

import sys
import time
from pathlib import Path

import numpy as np
from adios2 import bindings

from intershot.pipelines.store.shards import BlockWriter

SHAPE = (192, 10_000)
SST = {"DataTransport": "WAN", "QueueLimit": "8", "QueueFullPolicy": "Block", "StatsLevel": "0"}


def random_chunk():
    return np.random.default_rng(0).integers(1, 10_000, SHAPE, np.int16)


def open_sst(name, mode):
    library = bindings.ADIOS()
    io = library.DeclareIO("bare")
    io.SetEngine("SST")
    io.SetParameters(SST)
    return library, io, io.Open(name, getattr(bindings.Mode, mode))


def bare_writer(name, n_chunks):
    """From memory, with no file to read and no checksum."""
    chunk = random_chunk()
    _library, io, engine = open_sst(name, "Write")
    variable = io.DefineVariable("samples", chunk, SHAPE, [0, 0], SHAPE, True)
    for _ in range(n_chunks):
        engine.BeginStep()
        engine.Put(variable, chunk)
        engine.EndStep()
    engine.Close()


def bare_reader(name, store, n_chunks):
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
    role, name, n_chunks, *store = sys.argv[1:]
    if role == "write":
        bare_writer(name, int(n_chunks))
    else:
        print(bare_reader(name, Path(*store), int(n_chunks)))
