"""The output folder: what is there now, and making it an empty store without harming anything."""

import enum
import errno
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from intershot.pipelines.errors import InputError
from intershot.pipelines.store.claim import CLAIMS
from intershot.pipelines.store.creation import create_store
from intershot.pipelines.store.durable import sync
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.schema import ArraySpec, optional_array_names
from intershot.pipelines.store.space import nearest_existing


class Found(enum.Enum):
    NOTHING = enum.auto()
    UNBUILT = enum.auto()
    """An empty folder, or what a run that was killed while building or replacing a store left."""
    STORE = enum.auto()


def inspect_destination(path: Path, source: Path) -> Found:
    """Raise an InputError if `path` holds anything that is not ours to write to."""
    if path.is_relative_to(source) or source.is_relative_to(path):
        relation = "the same" if path == source else "one inside the other"
        raise InputError(f"The input and the output {path} are {relation}. Choose another output.")
    if is_store(path):
        return Found.STORE
    if not path.exists():
        existing = nearest_existing(path)
        if not existing.is_dir():
            raise InputError(f"Cannot create {path}: {existing} is not a folder.")
        return Found.NOTHING
    if path.is_dir():
        names = {entry.name for entry in path.iterdir()} - {"lost+found"}
        if not names or ((path / CLAIMS).is_dir() and "zarr.json" not in names):
            return Found.UNBUILT
    raise InputError(
        f"{path} exists and is not an Intershot store, so it is left alone, even with --overwrite. "
        "Choose another output."
    )


def create_new(path: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any]) -> bool:
    """Make the store appear whole. False if another run made it first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".intershot-{secrets.token_hex(6)}")
    draft.mkdir()
    try:
        create_store(draft, specs, attributes, staging=draft)
        draft.rename(path)
    except BaseException as error:
        shutil.rmtree(draft)
        if isinstance(error, OSError) and error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    sync(path.parent)
    return True


def rebuild(
    path: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any], staging: Path
) -> None:
    """Replace our arrays in a claimed folder. Whatever else a user keeps there stays."""
    earlier = filter(str.isidentifier, Store(path).own_statistics) if is_store(path) else ()
    (path / "zarr.json").unlink(missing_ok=True)
    sync(path)
    for name in {*optional_array_names(), *earlier, *(spec.name for spec in specs)}:
        array = path / name
        if array.is_symlink():
            array.unlink()
        elif name == CLAIMS.parts[0]:
            for file in filter(Path.is_file, list(array.iterdir())):
                file.unlink()
        elif array.is_dir():
            shutil.rmtree(array)
    create_store(path, specs, attributes, staging)
