"""Expand the paths that users type, read their settings files, and measure folders and disks."""

import os
import re
import shutil
import socket
from pathlib import Path

from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.system.credentials import without_credentials

_MAX_SETTINGS_BYTES = 2**20
_MAX_PATH_LENGTH = 2**14
# An escaped dollar sign with what follows it, or a variable.
_VARIABLE = re.compile(
    r"\$\$(?:\{|[A-Za-z_]\w*)|\$\{(?P<braced>[A-Za-z_][^}$/]*)\}|\$(?P<name>\{?[A-Za-z_]\w*)",
    re.ASCII,
)


class PathNotVisibleError(RunStoppedError):
    """A worker cannot see a path that the client can."""


def expand_path(path: str | os.PathLike[str]) -> str:
    """Expand `~` and `$NAME`, and turn `$$NAME` into a literal `$NAME`.

    A name that is not set is refused, as it would put a store in the wrong place, unless a file or
    a folder is really called so, or it is part of a URL's password. Expand a path only once, or
    call `escape_path` in between.
    """
    typed = os.path.expanduser(path)  # noqa: PTH111  (Path spoils a URL)
    if len(typed) > _MAX_PATH_LENGTH:
        raise InputError(f"A path or URL has {len(typed):,} characters, which is too many.")
    public = without_credentials(typed)
    expanded, end = "", 0
    for match in _VARIABLE.finditer(typed):
        expanded, end = expanded + typed[end : match.start()], match.end()
        text, name = match[0], match["name"] or match["braced"]
        rest_of_name = typed[end:].partition("/")[0]
        if name and name in os.environ:
            text = os.environ[name]
        elif text in public and not os.path.lexists(expanded + text + rest_of_name):
            if name:
                raise InputError(
                    f"{text} in the path {without_credentials(os.fspath(path))} is not set. If "
                    f"the name really has a dollar sign, write ${text}."
                )
            text = text[1:]
        expanded += text
    return expanded + typed[end:]


def escape_path(path: str | os.PathLike[str]) -> str:
    """Write a path that needs no expansion so that `expand_path` gives it back."""
    return re.sub(r"\$(?=[A-Za-z_{])", "$$", os.fspath(path))


def resolve_path(path: str | os.PathLike[str]) -> Path:
    """Expand a user's path, make it absolute, and follow its links."""
    if "://" in (expanded := expand_path(path)):
        raise InputError(f"{without_credentials(expanded)} is a URL, and this needs a local path.")
    return Path(expanded).resolve()


def store_name(store: Path) -> str:
    """Return the NAME of NAME.zarr, after which the files beside a store are called."""
    return store.name.removesuffix(".zarr")


def read_settings_file(path: Path, name: str, kind: str) -> bytes:
    """Read a file of at most 1 MiB. Errors call it `name`, and say that it should be a `kind`."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {name} {path}: {error.strerror}.") from None
    if len(content) > _MAX_SETTINGS_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large to be a {kind}.")
    return content


def check_visible(path: Path, shown: Path | None = None) -> None:
    """On a worker, raise PathNotVisibleError unless `path` exists. The message names `shown`."""
    if not path.exists():
        raise PathNotVisibleError(
            f"The workers cannot see {shown or path} (on {socket.gethostname()}): put it on a file "
            "system that all nodes share."
        )


def format_size(n_bytes: float) -> str:
    """Format a size in decimal units, such as `3.84 MB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.1f} TB"


def is_zarr(folder: Path) -> bool:
    """Tell whether a folder is a Zarr group or array, of version 2 or 3."""
    return any((folder / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def folder_size(folder: Path) -> int:
    """Add up the bytes in a store's array files.

    This is safe during a run, which replaces such files but never removes one.
    """
    return sum(file.stat().st_size for file in folder.glob("*/c.*"))


def nearest_existing(path: Path) -> Path:
    """Return `path` if it exists, and otherwise the nearest folder above it that does."""
    return next(place for place in (path, *path.absolute().parents) if place.exists())


def free_bytes(path: Path) -> int:
    """Return the free space on the disk where `path` is, or would be."""
    return shutil.disk_usage(nearest_existing(path)).free


def check_free_space(path: Path, needed: int, remedy: str) -> None:
    """Raise an InputError that ends with `remedy` unless a file of `needed` bytes fits."""
    if needed > (free := free_bytes(path)):
        raise InputError(
            f"Not enough disk space for {path}: it needs {format_size(needed)}, and "
            f"{format_size(free)} is free. {remedy}"
        )
