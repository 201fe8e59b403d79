"""Arrays in, arrays out: no I/O, no Dask, no configuration. Internal to Intershot."""
