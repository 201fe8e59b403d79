"""The CUDA back end. Only `analysis.backend = "cuda"` imports it."""

from intershot.kernels.jit.numba_internals import restore_row_stack

restore_row_stack()
