"""Where a run takes place. Internal to Intershot.

Each `cluster.kind` is a module here with a context manager `connect(config, need, listener)` that
gives a Dask client, and leaves nothing running when it exits.
"""

import importlib
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

    from intershot.pipelines.cluster_config import ClusterConfig
    from intershot.pipelines.observer import Listener


@dataclass(frozen=True)
class Need:
    """What a cluster is started for."""

    n_chunks: int
    """The most that it could work on at once."""
    output_folder: Path
    """Where the stores go, and so a folder that the workers share."""
    input_folders: tuple[Path, ...] = ()
    uses_gpus: bool = False


def connect(
    config: "ClusterConfig", need: Need, listener: "Listener"
) -> AbstractContextManager["Client"]:
    from intershot.cluster.spawning import allow_many_files  # Dask is imported on first use

    allow_many_files()
    module = importlib.import_module(f"{__name__}.{config.kind}")
    manager: AbstractContextManager[Client] = module.connect(config, need, listener)
    return manager
