"""The hardware that a figure was measured on, and a cluster on it."""

import os
import re
from pathlib import Path

import psutil

from intershot import cluster
from intershot._progress import LineDisplay
from intershot.pipelines.cluster_config import ClusterConfig


def local_cluster(folder, n_workers=None):
    config = ClusterConfig(workers=n_workers, dashboard_address="127.0.0.1:0")
    return cluster.connect(config, cluster.Need(10**6, folder), LineDisplay())


def describe_machine():
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else "no AVX2"
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{model[1] if model else 'unknown CPU'} ({vectors}), {cores} cores, {memory:.0f} GiB"
