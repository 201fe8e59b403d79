"""CPU time to write one 19 MB shard durably, with checksums: our writer beside TensorStore."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorstore
import zarr
from machine import describe_machine

from intershot.pipelines.store.shards import BlockWriter

N_ROUNDS = 20
SHARD = (1, 18_528, 257)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    options = parser.parse_args()
    print(describe_machine())
    values = np.random.default_rng(0).random(SHARD, np.float32)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).absolute()
        array = zarr.create_array(
            folder / "array",
            shape=(2 * N_ROUNDS, *SHARD[1:]),
            dtype=values.dtype,
            shards=SHARD,
            chunks=(1, 193, 257),
            compressors=zarr.codecs.Crc32cCodec(),
            chunk_key_encoding={"name": "default", "separator": "."},
        )
        ours = BlockWriter(folder / "array", folder, cached=False)
        theirs = tensorstore.open(
            {"driver": "zarr3", "kvstore": (folder / "array").as_uri()}
        ).result()
        writers = {
            "Intershot": lambda turn: ours.write((2 * turn,), values),
            "TensorStore": lambda turn: theirs[2 * turn + 1].write(values[0]).result(),
        }
        times = {name: [] for name in writers}
        for turn in range(N_ROUNDS):
            for name, write in writers.items():
                start = time.process_time()
                write(turn)
                times[name].append(1e3 * (time.process_time() - start))
        np.testing.assert_array_equal(array[0], array[1])
    for name, spent in times.items():
        print(f"{name:<11} median {np.median(spent):5.1f} ms, {min(spent):.1f} to {max(spent):.1f}")


if __name__ == "__main__":
    main()
