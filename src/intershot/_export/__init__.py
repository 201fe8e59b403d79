"""`submit-workflow export`, which writes a selection of a store as one NeXus or NetCDF file."""

from collections.abc import Sequence
from pathlib import Path

import h5py

from intershot._export.formats import write_netcdf, write_nexus
from intershot._export.selection import Selection, select
from intershot._reader.shot import Shot
from intershot._reader.view import open_store
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.store.lease import draft_beside
from intershot.pipelines.store.schema import SLOW_VALUES
from intershot.pipelines.system.durable import check_writable, refusing_unwritable, sync
from intershot.pipelines.system.locations import is_remote
from intershot.pipelines.system.paths import check_free_space, format_size, resolve_path

_WRITERS = {".nxs": write_nexus, ".nx5": write_nexus, ".nc": write_netcdf}


def export_store(
    store: str,
    output: str,
    listener: Listener,
    *,
    time: tuple[float, float] | None,
    pairs: Sequence[tuple[str, str]],
    statistics: str | None,
    overwrite: bool,
) -> str:
    """Write the file `output`, in the format that its suffix names, and return a line on it.

    The file appears whole or not at all. The keyword arguments are the command's options.
    """
    opened = open_store(store)
    if is_remote(str(opened.path)) and opened.has_group(SLOW_VALUES):
        raise InputError(f"{opened.path} has slow values. To export it, copy it to a disk first.")
    shot = Shot(opened, mask=False)
    path = resolve_path(output)
    suffix = Path(output).suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"The output {output} should end in .nxs for NeXus, or .nc for NetCDF.")
    selection = select(shot, time, pairs, statistics)
    with refusing_unwritable(path):
        _check_target(path, selection, overwrite=overwrite)
        path.parent.mkdir(parents=True, exist_ok=True)
    for slip in selection.slips:
        listener.warn(slip)
    if selection.left_out:
        listener.warn(f"Chunks {selection.left_out} have no results, and are left out.")

    draft = draft_beside(path)
    try:
        with h5py.File(draft, "x", track_order=True, locking=False) as file:
            _WRITERS[suffix](file, selection)
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    except (OSError, RuntimeError) as error:  # HDF5 reports a full disk as either.
        raise InputError(f"Cannot write to {path}: {describe(error)}.") from error
    finally:
        draft.unlink(missing_ok=True)
    return f"Wrote {path} ({format_size(path.stat().st_size)}): {selection}."


def _check_target(path: Path, selection: Selection, *, overwrite: bool) -> None:
    """Raise an InputError if writing to the path would destroy data, or if the disk lacks room."""
    store = selection.shot.store
    if path.is_relative_to(store.path):
        raise InputError(f"{path} is inside the store. Write beside it.")
    if path == Path(store.attributes["source"]["path"]).resolve():
        raise InputError(f"{path} is the store's own input, so it is left alone.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file. Name the file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or replace it with --overwrite.")
    check_writable(path.parent)
    check_free_space(path, selection.n_bytes, "Select less with --time, --pair or --statistics.")
