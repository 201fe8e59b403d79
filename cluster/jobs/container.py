"""Start a command in `cluster.image`."""

from collections.abc import Sequence
from pathlib import Path

from intershot.pipelines.cluster_config import ClusterConfig
from intershot.pipelines.errors import InputError

_WITH_GPUS = {"podman-hpc": "--gpu", "podman": "--device=nvidia.com/gpu=all"}


def container_prefix(config: ClusterConfig, shared: Sequence[Path]) -> list[str]:
    """The folders `shared` keep their paths inside."""
    if config.image is None:
        return []
    if config.container_runtime == "shifter":  # the site mounts its file systems itself
        return ["shifter", f"--image={config.image}"]
    folders = sorted({folder for folder in shared if not set(folder.parents) & set(shared)})
    if unmountable := [folder for folder in folders if ":" in str(folder)]:
        raise InputError(f"{config.container_runtime} cannot mount {unmountable[0]}: it has a ':'.")
    return [
        *(config.container_runtime, "run", "--rm", "--network=host", "--env=SLURM_*"),
        *[_WITH_GPUS[config.container_runtime]] * bool(config.gpus),
        *(f"--volume={folder}:{folder}" for folder in folders),
        *("--", config.image),
    ]
