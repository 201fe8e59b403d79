"""`submit-workflow bench`: how fast a cluster and a disk analyse shots, and how accurately.

`sweep` runs one `trial` for each combination of settings. A trial times each stage alone, partly
with the Dask tasks in `tasks`, then times a whole run, and checks its results with `accuracy`.
`workers` waits for the cluster, for `bench-imaging` too.
"""
