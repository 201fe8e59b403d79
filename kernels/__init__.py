"""Arrays in, arrays out: no I/O, no Dask, no configuration. Internal to Intershot."""

GPU_VARIABLE = "INTERSHOT_GPU"
"""A worker's place on its node. It takes that GPU, counting round the visible ones."""
