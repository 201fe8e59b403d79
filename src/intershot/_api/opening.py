"""`intershot.open` and `intershot.follow`."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import xarray as xr

import intershot._api.accessor  # noqa: F401  (it registers itself)
from intershot._reader.dataset import make_dataset
from intershot._reader.view import Channels, open_shot
from intershot.pipelines.core.errors import RunStoppedError
from intershot.pipelines.store.lease import lease_holder
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.system.paths import expand_path

_POLL_S = 0.25


def open(
    store: str | os.PathLike[str], *, mask: bool = True, bad_channels: Channels = ()
) -> xr.Dataset:
    """A store's finished chunks as a lazy Dataset, with the accessor `intershot`.

    It has the four usual statistics whether or not they were stored.

    Parameters
    ----------
    mask
        Give NaN for a channel, and for its pairs, in the chunks in which it is flagged.
    bad_channels
        More channels to mask, even without `mask`.
    """
    return make_dataset(open_shot(store, mask=mask, bad_channels=bad_channels))


def follow(
    store: str | os.PathLike[str],
    *,
    mask: bool = True,
    bad_channels: Channels = (),
    timeout: float = 600.0,
) -> Iterator[xr.Dataset]:
    """Open a store each time that more of it is finished, until its run has ended.

    The store need not exist yet. If nothing happens for `timeout` seconds, or a run that was seen
    ends with unfinished chunks, it raises an IntershotError after the last Dataset.
    """
    path = Path(expand_path(store)).resolve()
    n_shown, was_running, deadline = 0, False, time.monotonic() + timeout
    while time.monotonic() < deadline:
        if is_store(path):
            is_running = lease_holder(path) is not None  # first, so that nothing follows unseen
            shot = open_shot(path, mask=mask, bad_channels=bad_channels)
            if len(shot.finished) != n_shown:
                n_shown = len(shot.finished)
                yield make_dataset(shot)
                deadline = time.monotonic() + timeout
            if shot.is_complete and not is_running:
                return
            if was_running and not is_running:
                raise RunStoppedError(f"The run ended, and {path} is incomplete.")
            was_running = is_running
        elif path.is_file() or (path / "zarr.json").exists():
            Store(path)  # says what it is not
        time.sleep(_POLL_S)
    problem = "has not grown" if is_store(path) else "has not appeared"
    raise RunStoppedError(f"{path} {problem} for {timeout:g} s.")
