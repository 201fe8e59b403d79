"""The hardware that a figure was measured on."""

import os
import re
from pathlib import Path

import psutil


def describe_machine():
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", info)
    vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else "no AVX2"
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{model[1] if model else 'unknown CPU'} ({vectors}), {cores} cores, {memory:.0f} GiB"
