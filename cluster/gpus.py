"""One worker for each GPU."""

import os
from typing import Any

from dask.system import CPU_COUNT
from distributed import Nanny

from intershot.cluster.startup import LEAST_THREADS
from intershot.kernels import GPU_VARIABLE
from intershot.kernels.backend import BackendError, count_gpus
from intershot.pipelines.config.model import Config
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


def with_a_process_a_gpu(config: Config) -> Config:
    """For Slurm, unless `cluster.processes` says otherwise."""
    cluster = config.cluster
    if cluster.kind == "existing":
        return config
    n_gpus = cluster.gpus
    if cluster.kind == "allocation":
        n_gpus = n_gpus or int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    elif cluster.kind == "slurm" and not (n_gpus or "gpu" in str(cluster.job_extra_directives)):
        raise InputError(
            'analysis.backend is "cuda", but the jobs book no GPU. Set cluster.gpus, or '
            "cluster.site=perlmutter-gpu."
        )
    if cluster.processes or not n_gpus:
        return config
    return config.changed("cluster", processes=min(n_gpus, cluster.cores or n_gpus))
