"""A run's settings: the site's preset, then the user's file, then the overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intershot.cluster import ClusterRequest
from intershot.cluster.sites import site_settings
from intershot.pipelines.config.loading import (
    ConfigLike,
    gather_settings,
    merge_settings,
    validate_settings,
)
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.workflows.run import output_path

_ONLY_FOR = {
    "slurm": (
        "queue", "account", "qos", "constraint", "walltime", "processes", "cores", "memory", "gpus",
        "job_extra_directives", "job_script_prologue", "adaptive", "interface", "image",
    ),
    "existing": ("address", "scheduler_file"),
}  # fmt: skip


def resolve_settings(
    base: ConfigLike, *overrides: Mapping[str, Any], is_watch: bool = False
) -> Config:
    settings, notes = gather_settings(base, *overrides, is_watch=is_watch)
    cluster = settings.get("cluster")
    site = cluster.get("site") if isinstance(cluster, dict) else None
    preset = site_settings(str(site)) if site else {}
    config = validate_settings(merge_settings(preset, settings)).with_notes(notes)
    if not config.analysis.uses_gpus:
        return config
    from intershot.cluster.gpus import with_a_process_a_gpu

    return with_a_process_a_gpu(config)


def tell_notes(config: Config, listener: Listener) -> None:
    for note in config.notes:
        listener.say(note)


def check_kind_is_chosen(config: Config) -> None:
    """Or a forgotten setting would run a whole shot on a login node."""
    given = config.cluster.model_fields_set
    for kind, keys in _ONLY_FOR.items():
        if "kind" not in given and (meant := [key for key in keys if key in given]):
            raise InputError(
                f"cluster.{meant[0]} is set, but cluster.kind is not, and by default all runs on "
                f"this machine. Set cluster.kind={kind}, or cluster.kind=local to say so."
            )


def cluster_request(config: Config, n_chunks: int) -> ClusterRequest:
    location = config.source.path or ""
    is_file = location and "://" not in location
    inputs = () if not is_file else {Path(location).absolute(), Path(location).resolve()}
    folders = tuple(path.parent for path in inputs)
    return ClusterRequest(n_chunks, output_path(config).parent, folders, config.analysis.uses_gpus)
