"""Where a run takes place. Internal to Intershot.

Each `cluster.kind` is a module here with a context manager `connect(config, n_chunks)` that
gives a Dask client, and leaves nothing running when it exits.
"""

import importlib
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

    from intershot.pipelines.config import ClusterConfig


def connect(config: "ClusterConfig", n_chunks: int) -> AbstractContextManager["Client"]:
    """A client of the cluster that `config` describes, sized for at most `n_chunks` at once."""
    module = importlib.import_module(f"{__name__}.{config.kind}")
    manager: AbstractContextManager[Client] = module.connect(config, n_chunks)
    return manager
