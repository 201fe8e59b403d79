"""What is the same for every cluster that we start ourselves."""

from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client, SpecCluster

from intershot.pipelines.errors import RunStoppedError, describe


@contextmanager
def starting(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise RunStoppedError(f"{what} did not start: {describe(error)}.") from error


@contextmanager
def owning_client(cluster: SpecCluster) -> Iterator[Client]:
    """The cluster closes after it."""
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client
