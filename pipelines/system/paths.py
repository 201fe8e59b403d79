"""Paths as users type them, and what the file system says about them."""

import os
import re
import shutil
import socket
from pathlib import Path

from intershot.pipelines.core.errors import InputError, RunStoppedError


def expand_path(path: str | os.PathLike[str]) -> str:
    """Expand `~` and `$NAME`. An unset name is an error, or a store could land anywhere."""
    expanded = os.path.expandvars(os.path.expanduser(path))  # noqa: PTH111  (Path spoils a URL)
    unset = re.search(r"\$\{?[A-Za-z_]\w*\}?", expanded)
    if unset and not os.path.lexists(expanded):
        raise InputError(f"{unset[0]} in the path {path} is not set.")
    return expanded


class PathNotVisibleError(RunStoppedError):
    pass


def check_visible(path: Path, shown: Path | None = None) -> None:
    if not path.exists():
        raise PathNotVisibleError(
            f"The workers cannot see {shown or path} (on {socket.gethostname()}): put it on a file "
            "system that all nodes share."
        )


def format_size(n_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.1f} TB"


def folder_size(folder: Path) -> int:
    """Bytes in the arrays' files, which are replaced while a run goes on but never vanish."""
    return sum(file.stat().st_size for file in folder.glob("*/c.*"))


def nearest_existing(path: Path) -> Path:
    return next(at for at in (path, *path.absolute().parents) if at.exists())


def free_bytes(path: Path) -> int:
    """On the disk where `path` is, or would be."""
    return shutil.disk_usage(nearest_existing(path)).free
