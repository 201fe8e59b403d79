"""Give each GPU of this machine its own worker in a local cluster."""

from typing import Any

from distributed import Nanny

from intershot.cluster.startup import MIN_THREADS
from intershot.kernels import GPU_VARIABLE
from intershot.kernels.backend import BackendError, count_gpus
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.dask_internals import CPU_COUNT

# A GPU computes a chunk in milliseconds, so its worker needs many threads to write the results.
_MAX_THREADS = 16


class GpuNanny(Nanny):
    """Assigns its worker a GPU by the worker's name, which in a LocalCluster is 0, 1 and so on."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["env"] = {GPU_VARIABLE: str(options["name"])}
        super().__init__(*arguments, **options)


def gpu_workers_and_threads(n_workers: int | None) -> tuple[int, int]:
    """Return the number of workers, by default one for each GPU, and the threads of each."""
    try:
        n_gpus = count_gpus()
    except BackendError as error:
        raise InputError(str(error)) from error
    n_workers = n_workers or n_gpus
    return n_workers, min(_MAX_THREADS, max(MIN_THREADS, CPU_COUNT // n_workers))
