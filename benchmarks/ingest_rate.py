"""The ingest actor alone, on a KSTAR file that is not in the page cache, with and without slabs."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from machine import describe_machine, local_cluster, spread

import intershot
from intershot.pipelines.engine import raw_write as landing_files
from intershot.pipelines.readers import recording as read_ahead
from intershot.pipelines.tools.bench.tasks import drop_from_cache
from intershot.pipelines.tools.profile import profile_store
from intershot.pipelines.tools.synth.files import write_repeating_shot

N_CHUNKS = 250
WAYS = {
    "slabs and several writers": (read_ahead._USUAL_SLAB_BYTES, landing_files._MOST_BYTES),
    "one chunk at a time": (0, 0),
}


def choose(slab_bytes, writing_bytes):
    from intershot.pipelines.engine import raw_write as landing_files
    from intershot.pipelines.readers import recording as read_ahead

    read_ahead._USUAL_SLAB_BYTES, landing_files._MOST_BYTES = slab_bytes, writing_bytes


def chunks_per_second(client, shot, store, way):
    client.run(choose, *way)
    drop_from_cache(shot)
    intershot.run(shot, store, settings={"analysis.enabled": False}, client=client, progress=False)
    rate = profile_store(store).facts()["chunks_per_second"]
    shutil.rmtree(store)
    return rate


def copies_per_second(shot, copy):
    """What staging the file would cost before the first chunk."""
    drop_from_cache(shot)
    start = time.perf_counter()
    shutil.copyfile(shot, copy)
    rate = N_CHUNKS / (time.perf_counter() - start)
    copy.unlink()
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    print(describe_machine())
    with (
        tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as name,
        tempfile.TemporaryDirectory(dir="/dev/shm") as ram,
        local_cluster(Path(name), 1) as client,
    ):
        shot, store = Path(name, "shot.h5"), Path(name, "shot.zarr")
        write_repeating_shot(shot, N_CHUNKS * 10_000)
        turns = [
            [chunks_per_second(client, shot, store, way) for way in WAYS.values()]
            + [copies_per_second(shot, Path(ram, "copy"))]
            for _ in range(5)
        ]
    for label, rates in zip(
        [*WAYS, "a copy to the RAM disk"], zip(*turns, strict=True), strict=True
    ):
        print(f"{label:<26} {spread(rates)} chunks/s")


if __name__ == "__main__":
    main()
