"""The kernels once more, compiled with bounds checks, explicit vectors included."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

OVERRUN = """
import numpy as np
from intershot.kernels.pairs.cross_spectrum import sum_products
from intershot.kernels.jit.tiling import AVX2
spectra, too_short = np.ones((1, 3, 3, 2, 8), "f4"), np.empty((9, 2, 7), "f4")
sum_products(AVX2, spectra, 8, np.array([[0, 0, 0]]), np.array([[0, 1, 2]]), too_short)
"""


@pytest.fixture
def checked_python(tmp_path):
    # Numba's cache does not know of the setting, so it needs one of its own.
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    environment["NUMBA_OPT"] = "1"  # compiles sooner, with the same checks

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=220)

    return run


def test_no_kernel_leaves_its_arrays(checked_python):
    names = (
        "unit/test_kernels.py",
        "unit/test_search_kernels.py",
        "unit/test_health.py",
        "integration/test_kernel_shapes.py",
    )
    files = [Path(__file__).parents[1] / name for name in names]
    result = checked_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files)
    assert result.returncode == 0, result.stdout


def test_the_checks_catch_a_vector_that_overruns(checked_python):
    assert "IndexError" in checked_python("-c", OVERRUN).stderr
