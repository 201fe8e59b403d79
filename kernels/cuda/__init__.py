"""The CUDA back end. Only `analysis.backend = "cuda"` imports it.

Its kernels do without `min` and `max`, which Numba's built-in CUDA target fails to compile.
"""

from intershot.kernels.jit.numba_internals import restore_row_stack

restore_row_stack()
