"""Compile every CUDA kernel as a GPU would have it compiled, and print facts about each as JSON.

This needs NVIDIA's compiler, and no GPU. The arguments are the compute capabilities.
"""

import json
import re
import sys
from types import SimpleNamespace

import numpy as np
from numba.cuda import dispatcher

from intershot.kernels.cuda import cross_spectrum, machine_code, statistics, stft
from intershot.kernels.jit.numba_internals import flatten_array

N, ROW, TABLE, CUBE = ("int64", 0), *(("<f8", n) for n in (1, 2, 3))
COHERENCY, FACTORS, PAIRS = ("<c8", 2), ("<f4", 2), ("<i4", 2)
SPECTRA, COUNTS = ("<f4", 5), ("<i2", 2)
SIGNATURES = {
    stft.measure: (COUNTS, TABLE, N, TABLE),
    stft.cut_segments: (COUNTS, TABLE, ROW, N, N, CUBE),
    stft.normalise: (("<c16", 3), SPECTRA, TABLE),
    stft.keep_phases: (SPECTRA, SPECTRA),
    cross_spectrum.sum_products: (SPECTRA, PAIRS, ("<i4", 3), COHERENCY),
    statistics.cross_power: (COHERENCY, FACTORS, PAIRS, N, FACTORS),
    statistics.coherence: (COHERENCY, FACTORS, PAIRS, N, COUNTS),
    statistics.cross_phase: (COHERENCY, FACTORS, PAIRS, N, COUNTS),
    statistics.weigh: (COHERENCY, FACTORS, PAIRS),
    statistics.pack_lags: (FACTORS, FACTORS, PAIRS, N, COUNTS),
}


def facts_of(kernel, signature, capability):
    listings, to_ptx = [], machine_code.to_ptx
    machine_code.to_ptx = lambda *given: listings.append(to_ptx(*given)) or listings[-1]
    code = machine_code.machine_code(kernel, signature, capability)
    machine_code.to_ptx = to_ptx
    ptx = "".join(listings)
    return {
        "is_cubin": code.cubin.startswith(b"\x7fELF") and code.entry.encode() in code.cubin,
        "targets": re.findall(r"\.target (\w+)", ptx),
        "n_taken": len(re.findall(rf"\.param \.\w64 .*{code.entry}_param", ptx)),
        "n_given": sum(len(flatten_array(np.ones([1] * n), 0)) if n else 1 for _, n in signature),
        "has_local_memory": "ld.local" in ptx,
        "has_float64": ".f64" in ptx,
    }


# For a device function, Numba asks the GPU at hand which kind it is.
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
facts = {
    kernel.py_func.__name__: [facts_of(kernel, signature, int(cc)) for cc in sys.argv[1:]]
    for kernel, signature in SIGNATURES.items()
}
print(json.dumps(facts))
