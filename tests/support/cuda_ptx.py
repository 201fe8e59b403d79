"""Compile every CUDA kernel to PTX, and print facts about each as JSON.

This needs NVIDIA's compiler, and no GPU.
"""

import json
import re
from types import SimpleNamespace

from numba import cuda, types
from numba.cuda import dispatcher

from intershot.kernels.cuda import cross_spectrum, statistics, stft


def array(kind, n_dimensions):
    return types.Array(getattr(types, kind), n_dimensions, "C")


N, ROW, TABLE, CUBE = types.int64, *(array("float64", n) for n in (1, 2, 3))
COHERENCY, FACTORS, PAIRS = array("complex64", 2), array("float32", 2), array("int32", 2)
SPECTRA, COUNTS = array("float32", 5), array("int16", 2)
SIGNATURES = {
    stft.measure: (COUNTS, TABLE),
    stft.calibrate: (COUNTS, TABLE, TABLE, N, TABLE, ROW),
    stft.fit_trends: (TABLE, ROW, N, N, N, CUBE),
    stft.cut_segments: (TABLE, ROW, CUBE, ROW, N, CUBE),
    stft.normalise: (array("complex128", 3), SPECTRA, TABLE),
    cross_spectrum.sum_products: (SPECTRA, PAIRS, array("int32", 3), COHERENCY),
    statistics.cross_power: (COHERENCY, FACTORS, PAIRS, N, FACTORS),
    statistics.coherence: (COHERENCY, FACTORS, PAIRS, N, COUNTS),
    statistics.cross_phase: (COHERENCY, FACTORS, PAIRS, N, COUNTS),
    statistics.weigh: (COHERENCY, FACTORS, PAIRS),
    statistics.pack_lags: (FACTORS, FACTORS, PAIRS, N, COUNTS),
}

# For a device function, Numba asks the GPU at hand which kind it is.
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
facts = {}
for kernel, signature in SIGNATURES.items():
    code = "".join(cuda.compile_ptx(kernel.py_func, signature, cc=cc)[0] for cc in ((8, 0), (9, 0)))
    facts[kernel.py_func.__name__] = {
        "targets": re.findall(r"\.target (\w+)", code),
        "has_local_memory": "ld.local" in code,
        "has_float64": ".f64" in code,
    }
print(json.dumps(facts))
