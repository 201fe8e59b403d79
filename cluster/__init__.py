"""Start or join the Dask cluster on which a run takes place. This package is internal.

Each `cluster.kind` has a module with a context manager `connect(config, request, listener)`. It
yields a Dask client, and on exit stops whatever it started.
"""

import importlib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

    from intershot.pipelines.config.cluster import ClusterConfig
    from intershot.pipelines.core.observer import Listener

_MODULES = {
    "local": "local",
    "existing": "existing",
    "slurm": "slurm.jobqueue",
    "allocation": "slurm.allocation",
}


@dataclass(frozen=True)
class ClusterRequest:
    """The work for which a cluster is started, which decides its size and what it must reach."""

    n_chunks: int
    """The most chunks that the cluster could work on at once."""
    output_folder: Path
    """The folder of the stores, which every worker must be able to reach."""
    input_folders: tuple[Path, ...] = ()
    """The folders of the inputs, which a worker's container must mount."""
    uses_gpus: bool = False


def connect(
    config: "ClusterConfig", request: ClusterRequest, listener: "Listener"
) -> AbstractContextManager["Client"]:
    """Return a context manager that yields a client of the configured kind of cluster."""
    from intershot.cluster import fork_server
    from intershot.cluster.startup import raise_open_file_limit

    if config.kind != "local" or request.uses_gpus:
        fork_server.stop()
    raise_open_file_limit()
    module = importlib.import_module(f"{__name__}.{_MODULES[config.kind]}")
    manager: AbstractContextManager[Client] = module.connect(config, request, listener)
    return manager
