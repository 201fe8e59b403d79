"""Get the cluster for a run or a watch, with its dashboard and its logs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

from intershot import cluster
from intershot.cluster import ClusterRequest
from intershot.cluster.dashboard import offer_dashboard
from intershot.pipelines.config.loading import check_kind_is_chosen
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.engine.warm_up import announce_compiling, share_compiling
from intershot.pipelines.engine.worker_logs import forwarding_logs
from intershot.pipelines.system.locations import is_url
from intershot.pipelines.workflows.output import output_path


def check_client(config: Config, client: Client | None) -> None:
    """Refuse a client that cannot be used or, without one, settings that choose no cluster."""
    if client is None:
        check_kind_is_chosen(config)
    elif not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise InputError("The client must be running, and a synchronous distributed.Client.")


def cluster_request(config: Config, n_chunks: int) -> ClusterRequest:
    """Say what a run of at most this many chunks needs of a cluster."""
    location, folders = config.source.path, tuple[Path, ...]()
    if location and not is_url(location):
        # A container must see both a link and the file that it leads to.
        paths = {Path(location).absolute(), Path(location).resolve()}
        folders = tuple(path.parent for path in paths)
    return ClusterRequest(n_chunks, output_path(config).parent, folders, config.analysis.uses_gpus)


@contextmanager
def connected(
    config: Config, request: ClusterRequest, listener: Listener, client: Client | None = None
) -> Iterator[Client]:
    """Use the given client, or else the cluster that the settings name."""
    with ExitStack() as stack:
        is_own = client is None and config.cluster.kind != "existing"
        if client is None:
            client = stack.enter_context(cluster.connect(config.cluster, request, listener))
        link = config.cluster.dashboard_link
        offer_dashboard(client, link, listener, request.output_folder, output_path(config))
        stack.enter_context(forwarding_logs(client))
        if is_own:
            announce_compiling(client, config, listener)
        if is_own and config.cluster.kind == "local":
            share_compiling(client, config, output_path(config))
        yield client
