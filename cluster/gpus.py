"""One worker for each GPU."""

from typing import Any

from dask.system import CPU_COUNT
from distributed import Nanny

from intershot.cluster.startup import LEAST_THREADS
from intershot.kernels import GPU_VARIABLE
from intershot.kernels.backend import BackendError, count_gpus
from intershot.pipelines.core.errors import InputError

# A GPU takes milliseconds for a chunk, and all these threads write its results.
_MOST_THREADS = 16


class GpuNanny(Nanny):
    """A LocalCluster names its workers 0, 1 and so on."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["env"] = {GPU_VARIABLE: str(options["name"])}
        super().__init__(*arguments, **options)


def local_shape(n_workers: int | None) -> tuple[int, int]:
    """The workers, and the threads of each."""
    try:
        n_gpus = count_gpus()
    except BackendError as error:
        raise InputError(str(error)) from error
    n_workers = n_workers or n_gpus
    return n_workers, min(_MOST_THREADS, max(LEAST_THREADS, CPU_COUNT // n_workers))
