"""Defines `intershot.verify`, which finds and repairs the damage in a store."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

from intershot._api.progress import make_display
from intershot.pipelines.config.custom_statistics import CustomStatistic, resolve_statistics
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.locations import is_remote
from intershot.pipelines.system.paths import expand_path, resolve_path
from intershot.pipelines.workflows.verify import Verification, repair_store, verify_store


def verify(
    store: str | os.PathLike[str],
    *,
    repair: bool = False,
    input: str | os.PathLike[str] | None = None,
    statistics: Sequence[Callable[..., Any]] = (),
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Verification:
    """Read every file of a store and check it, as `submit-workflow verify` does.

    Parameters
    ----------
    store : path-like
        The store, or its s3:// or https:// URL. Without `repair`, a run may be writing to it.
    repair : bool
        Whether to restore the files that are lost or damaged. Results are computed again from the
        store's raw signal, and that is read from the input again. No intact file is changed.
    input : path-like or None
        Where a repair finds the input, if it has moved or if the shot was streamed from a file.
        Only samples that have the stored checksums are taken from it.
    statistics : sequence of callable
        The functions of the store's custom statistics, if a repair is to restore those and they are
        not installed.
    storage_options : dict or None
        fsspec's options for a store at a URL.
    progress : bool
        Whether a repair says on standard error what it is doing.

    Returns
    -------
    Verification
        The files that are damaged, those that were repaired, and what cannot be had back. Damage
        raises no error, so look at its `sound`.

    Raises
    ------
    InputError
        There is no store at this path, or a repair was asked for while a run is writing to it.

    See Also
    --------
    status : Summarise a store, without reading its large files.

    Examples
    --------
    >>> import os, shutil
    >>> copy = shutil.copytree("shot.zarr", "purged.zarr")
    >>> os.remove("purged.zarr/coherence/c.3.0.0")
    >>> intershot.verify("purged.zarr").chunks
    {'coherence': (3,)}
    >>> intershot.verify("purged.zarr", repair=True, progress=False).repaired
    {'coherence/c.3.0.0': 'is lost'}
    """
    if not isinstance(store, str | os.PathLike):
        raise InputError(f"The store must be a path, not {type(store).__name__}.")
    if not repair and (input is not None or statistics):
        raise InputError("Only a repair uses the input or the statistics, so ask for one as well.")
    if repair and is_remote(expand_path(store)):
        raise InputError("A store at a URL cannot be repaired. Copy it into a folder first.")
    if storage_options or is_remote(expand_path(store)):
        from intershot._reader.view import open_store  # slow to import

        return verify_store(open_store(store, storage_options))
    if not repair:
        return verify_store(resolve_path(store))
    location = None if input is None else os.fspath(input)
    with closing(make_display(show_progress=progress)) as display:
        return repair_store(resolve_path(store), location, _functions(statistics), display)


def _functions(given: Any) -> list[CustomStatistic]:
    try:
        return resolve_statistics([given] if callable(given) else list(given), stored=())[1]
    except (TypeError, ValueError) as error:
        raise InputError(f"Bad statistics: {error}.") from error
