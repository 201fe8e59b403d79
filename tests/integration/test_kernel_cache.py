"""Many workers that start at once on one folder of compiled kernels."""

import os
import subprocess
import sys

PROGRAM = """
import gc, os, sys
import numpy as np
from intershot.kernels.jit import kernel

@kernel
def last(values):
    return values[-1]

TYPES = "i1 i2 i4 i8 u2 u4 f4 f8".split()

def is_right(dtype):
    return last(np.array([1, 2, 3, 77], dtype)) == 77

def start_together(n_processes):
    gate, opener = os.pipe()
    children = []
    for number in range(n_processes):
        if (pid := os.fork()) == 0:
            os.close(opener)
            os.read(gate, 1)
            os._exit(not is_right(TYPES[number % len(TYPES)]))
        children.append(pid)
    os.close(opener)
    return [os.waitpid(pid, 0)[1] for pid in children]

# The children inherit a compiler that has started, and do not copy its pages to collect them.
kernel(lambda values: values[-1])(np.ones(2, "c8"))
gc.freeze()
gc.disable()
assert not any(start_together(int(sys.argv[1])))
assert all(map(is_right, TYPES))
print(sum(last.stats.cache_hits.values()))
"""


def count_cached(folder, n_processes):
    frugal = {"OMP_NUM_THREADS": "1", "NUMBA_OPT": "0"}
    environment = os.environ | frugal | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, folder / "program.py", str(n_processes)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


def test_128_processes_fill_one_cache_and_damage_to_it_only_costs_time(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    assert count_cached(tmp_path, 128) == 8
    for file in (tmp_path / "cache").rglob("*last*.nbc"):
        os.truncate(file, file.stat().st_size // 2)
    assert count_cached(tmp_path, 0) == 0
