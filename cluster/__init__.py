"""Where a run takes place. Internal to Intershot.

Each `cluster.kind` has a module with a context manager `connect(config, need, listener)` that
gives a Dask client, and leaves nothing running when it exits.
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
    """What a cluster is started for."""

    n_chunks: int
    """The most that it could work on at once."""
    output_folder: Path
    """Where the stores go, and so a folder that the workers share."""
    input_folders: tuple[Path, ...] = ()
    uses_gpus: bool = False


def connect(
    config: "ClusterConfig", request: ClusterRequest, listener: "Listener"
) -> AbstractContextManager["Client"]:
    from intershot.cluster.startup import allow_many_files

    allow_many_files()
    module = importlib.import_module(f"{__name__}.{_MODULES[config.kind]}")
    manager: AbstractContextManager[Client] = module.connect(config, request, listener)
    return manager
