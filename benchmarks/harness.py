"""What the benchmarks share: their options, their report, the reference shot and a cluster.

docs/performance.md has the measured figures. The targets are in the benchmarks themselves.
"""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import psutil

from intershot import cluster
from intershot._api.progress import LineDisplay
from intershot.cluster.startup import DASK_SETTINGS
from intershot.pipelines.config.cluster import ClusterConfig

COMMAND = [sys.executable, "-m", "intershot"]
TIMEOUT_S = 3600

# A reference chunk has these channels and samples, as int16, and covers this much of a shot.
N_CHANNELS, CHUNK_SAMPLES = 192, 10_000
CHUNK_BYTES = N_CHANNELS * CHUNK_SAMPLES * 2
CHUNK_SECONDS = 0.02

# Workers run with these variables, so that freed memory is not faulted in again for every chunk.
WORKER_MALLOC = {
    key.rpartition(".")[2]: str(value) for key, value in DASK_SETTINGS.items() if "MALLOC" in key
}


def subject(docstring):
    """Make the command group of one script."""
    settings = {"show_default": True, "help_option_names": ["-h", "--help"]}
    epilog = "A benchmark exits with 1 if a result is wrong, or if a target is missed."
    return click.Group(help=docstring, context_settings=settings, epilog=epilog)


def count_option(name, default, help, minimum=1, **options):
    return click.option(name, default=default, type=click.IntRange(minimum), help=help, **options)


def chunks_option(default, minimum=1):
    return count_option("--chunks", default, "The shot has this many chunks.", minimum)


def turns_option(default, minimum=1):
    return count_option("--turns", default, "Repeat each measurement this often.", minimum)


def folder_option(default="."):
    text = "Measure the disk that holds this folder. What is written there is removed again."
    folder = click.Path(exists=True, file_okay=False)
    return click.option("--folder", default=default, type=folder, help=text)


class Report:
    """Prints the machine, and then each figure beside its target.

    Used as a context manager, it exits with status 1 if a target was missed.
    """

    def __enter__(self):
        self._all_met = True
        print(_describe_machine(), flush=True)
        return self

    def __exit__(self, error_type, *_):
        if error_type is None and not self._all_met:
            sys.exit(1)

    def figure(self, label, values, unit="", *, at_least=None, at_most=None):
        """Print one value, or the median and the range of several. A target is for the median."""
        median = np.median(values)
        line = f"{label}: {_three_digits(median)} {unit}".rstrip()
        if np.size(values) > 1:
            line += f" ({_three_digits(np.min(values))} to {_three_digits(np.max(values))})"
        if at_least is not None:
            line += self._verdict(f"at least {at_least:g} {unit}", median >= at_least)
        if at_most is not None:
            line += self._verdict(f"at most {at_most:g} {unit}", median <= at_most)
        print(line, flush=True)

    def _verdict(self, target, is_met):
        self._all_met &= bool(is_met)
        return f"; target {target.rstrip()}: {'met' if is_met else 'MISSED'}"


def _three_digits(value):
    return f"{float(f'{value:.3g}'):g}"


def _describe_machine():
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    if "avx512f" in info:
        vectors = "AVX-512"
    elif "avx2" in info:
        vectors = "AVX2"
    else:
        vectors = "no AVX2"
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{model[1] if model else 'unknown CPU'} ({vectors}), {cores} cores, {memory:.0f} GiB"


def in_turns(measurements, n_turns):
    """Call each named function once a turn, and return an array of its results under its name.

    Taking turns makes a drift in the machine's speed affect them all alike.
    """
    turns = [{name: measure() for name, measure in measurements.items()} for _ in range(n_turns)]
    return by_name(turns)


def by_name(turns):
    """Turn one dictionary of results for each turn into one array for each name."""
    return {name: np.array([turn[name] for turn in turns]) for name in turns[0]}


def restart_with_worker_malloc():
    """Run this script again with `WORKER_MALLOC`, which is read only when a process starts."""
    if not WORKER_MALLOC.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | WORKER_MALLOC)


@contextmanager
def scratch_folder(parent):
    with tempfile.TemporaryDirectory(dir=parent) as name:
        yield Path(name).resolve()


def set_aside(store):
    """Free a store's space and its name, but leave its files to go with the scratch folder.

    An ext4 without a journal avoids the inodes that were deleted in the last minute. It looks at
    each of them for every new file, which would count against whatever is timed next.
    """
    for file in filter(Path.is_file, store.rglob("*")):
        os.truncate(file, 0)
    store.rename(tempfile.mkdtemp(prefix=".used-", dir=store.parent))


def write_reference_shot(folder, n_chunks):
    """Write a synthetic KSTAR shot of reference chunks in `folder`, and return its path."""
    path = folder / "shot.h5"
    synth = [*COMMAND, "synth", "-o", path, "--duration", str(n_chunks * CHUNK_SECONDS)]
    subprocess.run(synth, check=True, stdout=subprocess.DEVNULL, timeout=TIMEOUT_S)
    return path


def local_cluster(folder, n_workers=None):
    """Start the cluster that a long run would start, as a context manager that gives a client."""
    config = ClusterConfig(workers=n_workers, dashboard_address="127.0.0.1:0")
    return cluster.connect(config, cluster.ClusterRequest(10**6, folder), LineDisplay())
