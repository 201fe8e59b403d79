"""The hardware that a figure was measured on, and a cluster on it."""

import os
import re
from pathlib import Path

import numpy as np
import psutil

from intershot import cluster
from intershot._api.progress import LineDisplay
from intershot.cluster.startup import DASK_SETTINGS
from intershot.pipelines.config.cluster import ClusterConfig

# As in a worker, so that freed memory is not faulted in again for every chunk.
WORKERS_MALLOC = {
    key.rpartition(".")[2]: str(value) for key, value in DASK_SETTINGS.items() if "MALLOC" in key
}


def spread(values):
    """The median and the range, to three digits."""
    middle, low, high = (float(f"{it:.3g}") for it in np.percentile(values, [50, 0, 100]))
    return f"{middle:g} ({low:g} to {high:g})"


def local_cluster(folder, n_workers=None):
    config = ClusterConfig(workers=n_workers, dashboard_address="127.0.0.1:0")
    return cluster.connect(config, cluster.ClusterRequest(10**6, folder), LineDisplay())


def describe_machine():
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else "no AVX2"
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{model[1] if model else 'unknown CPU'} ({vectors}), {cores} cores, {memory:.0f} GiB"
