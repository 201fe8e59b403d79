"""A run's settings: the site's preset, then the user's file, then the overrides."""

from pathlib import Path

from intershot.cluster import ClusterRequest
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.workflows.run import output_path


def tell_notes(config: Config, listener: Listener) -> None:
    for note in config.notes:
        listener.say(note)


def cluster_request(config: Config, n_chunks: int) -> ClusterRequest:
    location = config.source.path or ""
    is_file = location and "://" not in location
    inputs = () if not is_file else {Path(location).absolute(), Path(location).resolve()}
    folders = tuple(path.parent for path in inputs)
    return ClusterRequest(n_chunks, output_path(config).parent, folders, config.analysis.uses_gpus)
