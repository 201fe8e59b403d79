"""`submit-workflow bench-imaging`: a workload with all-to-all traffic and heavy writing.

It is the Imaging I/O Test of the SKA Science Data Processor, written anew for Dask, and predicts a
radio telescope's visibilities from an image. Only that command imports this package.

antennas.py     The antennas' layout, generated or from a table.
observation.py  The baselines, the times and the frequencies, and the shards that they make.
sizes.py        The named sizes, the memory that a size needs, and the nearest size that fits.
plan.py         Which subgrids each shard needs, and the batches in which they are worked on.
tasks.py        What the workers do: make facets, cut contributions, degrid, check and write.
meter.py        What each worker measures meanwhile.
run.py          The client's loop, which places the tasks, bounds their queue and replaces facets.
store.py        The Zarr store.
findings.py     The rates, the error and the limit, from the measurements.
"""
