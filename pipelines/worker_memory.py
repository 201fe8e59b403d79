"""How many chunks a worker can hold at once."""

from distributed import get_worker

# A worker without a limit of Dask's is one of ours, and has at least this.
_BYTES_PER_THREAD = 500_000_000
# The interpreter, the libraries, the pairs' plan and perhaps the ingest actor.
_RESERVED_BYTES = 500_000_000


def chunks_at_once(bytes_each: int) -> int:
    """Fewer than its threads only for chunks several times the reference's size."""
    worker = get_worker()
    limit = worker.memory_manager.memory_limit or _BYTES_PER_THREAD * worker.state.nthreads
    return max(1, int(limit - _RESERVED_BYTES) // bytes_each)
