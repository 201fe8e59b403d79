"""Where the clusters that we start differ from Dask's defaults."""

# Of a worker. While one task waits for the disk, the other computes.
LEAST_THREADS = 2

_WORKER_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"
_THREAD_POOLS = ("OMP", "MKL", "OPENBLAS", "NUMBA", "DUCC0")

DASK_SETTINGS = {
    # A frozen worker is replaced after once to twice this long.
    "distributed.scheduler.worker-ttl": "30s",
    # A call to a dead worker's port would otherwise be retried for 30 s.
    "distributed.comm.timeouts.connect": "10s",
    # Dask would close a nanny for good whose worker is absent 15 s after it once died.
    "distributed.deploy.lost-worker-timeout": "365d",
    # File locks fail on NERSC's file systems, and each cluster has a work folder of its own.
    "distributed.worker.use-file-locking": False,
    # At their usual pace, Dask's measurements of itself keep an idle cluster busy.
    "distributed.admin.tick.interval": "200ms",
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.worker.profile.interval": "100ms",
    # Dask's default hands freed memory back at once, and every chunk would fault it in again.
    f"{_WORKER_ENVIRONMENT}.MALLOC_TRIM_THRESHOLD_": 2**28,
    f"{_WORKER_ENVIRONMENT}.MALLOC_MMAP_THRESHOLD_": 2**25,
    # A thread's own arena hands back its 64 MiB heaps whatever those thresholds say.
    f"{_WORKER_ENVIRONMENT}.MALLOC_ARENA_MAX": 1,
    **{f"{_WORKER_ENVIRONMENT}.{library}_NUM_THREADS": 1 for library in _THREAD_POOLS},
}

# Between nodes, a busy network or a file system that stalls a worker is no reason to drop it.
MULTI_NODE_SETTINGS = DASK_SETTINGS | {
    "distributed.scheduler.worker-ttl": "120s",
    "distributed.comm.timeouts.connect": "30s",
}
