"""Reference chunks from a filled Kafka topic to a durable store, with the analysis off.

Takes turns with a bare consumer that makes the same durable write. The broker shares the cores.
Exits with 1 below 260 MB/s, or below 60 % of the bare consumer. It needs `make kafka`.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import streaming_data_types as ess
from confluent_kafka import Consumer, TopicPartition
from machine import WORKERS_MALLOC, describe_machine, local_cluster, spread
from stream_timing import CHUNK_BYTES, COMMAND, TIMEOUT_S, write_reference_shot

import intershot
from intershot.pipelines.store.shards import BlockWriter

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.broker import running_broker

TARGET_MB_S, TARGET_SHARE = 260, 0.6
N_PARTITIONS = 3


def time_bare_consumer(broker, topic, store, n_chunks):
    """Tuned as ours is, but with no order, no checksums and no commits."""
    writer, start = BlockWriter(store / "signal", store, cached=False), time.perf_counter()
    tuning = {"max.partition.fetch.bytes": 2**23, "fetch.queue.backoff.ms": 5}
    settings = broker.client_settings(**tuning, **{"group.id": "bare", "enable.auto.commit": False})
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic.name, it, 0) for it in range(N_PARTITIONS)])
        while n_chunks:
            value = consumer.poll(60).value()
            if value[4:8] == b"ad00":
                frame = ess.deserialise_ad00(value)
                writer.write((frame.unique_id,), frame.data[np.newaxis])
                n_chunks -= 1
        return time.perf_counter() - start


def measure(broker, topic, client, store, n_chunks):
    settings = {"analysis.enabled": False, "stream.shot_id": "reference"}
    os.sync()
    start = time.perf_counter()
    intershot.run(topic.url, store, settings=settings, client=client, progress=False)
    ours = time.perf_counter() - start
    for shard in store.glob("signal/c.*"):
        shard.unlink()
    os.sync()
    bare = time_bare_consumer(broker, topic, store, n_chunks)
    shutil.rmtree(store)
    return [n_chunks * CHUNK_BYTES / 1e6 / seconds for seconds in (ours, bare)]


def main():
    if not WORKERS_MALLOC.items() <= os.environ.items():  # so that the bare consumer has it too
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | WORKERS_MALLOC)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=500)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    options = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).absolute()
        write_reference_shot(folder / "shot.h5", options.chunks)
        with running_broker(folder, ()) as broker, local_cluster(folder) as client:
            topic = broker.new_topic(N_PARTITIONS)
            send = ["send", folder / "shot.h5", "--to", topic.url, "--set=stream.shot_id=reference"]
            subprocess.run([*COMMAND, *send], check=True, timeout=TIMEOUT_S)
            (folder / "shot.h5").unlink()
            arguments = broker, topic, client, folder / "shot.zarr", options.chunks
            ours, bare = np.transpose([measure(*arguments) for _ in range(options.turns)])
    print(f"Intershot, the whole run: {spread(ours)} MB/s")
    print(f"bare consumer: {spread(bare)} MB/s")
    print(f"Intershot / bare consumer: {spread(ours / bare)}")
    is_met = (
        statistics.median(ours) >= TARGET_MB_S and statistics.median(ours / bare) >= TARGET_SHARE
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
