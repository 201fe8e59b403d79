"""Defines `intershot.open` and `intershot.follow`, which read a store as a Dataset."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import xarray as xr

from intershot._api.accessor.base import warn  # this also registers `Dataset.intershot`
from intershot._reader.dataset import make_dataset
from intershot._reader.derived import use_client
from intershot._reader.flux import EquilibriumSource, equilibrium_slips, load_equilibria
from intershot._reader.view import Channels, open_shot
from intershot.pipelines.core.errors import RunStoppedError
from intershot.pipelines.store.lease import lease_holder
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.system.paths import escape_path, resolve_path

if TYPE_CHECKING:
    from distributed import Client

_POLL_S = 0.25


def open(
    store: str | os.PathLike[str],
    *,
    mask: bool = True,
    bad_channels: Channels = (),
    equilibrium: EquilibriumSource = None,
    client: Client | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Open a store's finished chunks as a lazy Dataset.

    A run may still be writing to the store. The Dataset shows it as it was at this call.

    Parameters
    ----------
    store : str or path
        The folder that a run wrote, such as "shot.zarr", or the s3:// or https:// URL of a copy.
    mask : bool
        Whether a channel and its pairs are NaN in the chunks in which the channel is flagged. False
        keeps all that could be computed. The raw `signal` is never masked.
    bad_channels : str, int or list of those
        More channels to mask throughout, even if `mask` is False: names such as "GT1203" or "1203",
        or ECEI rectangles such as "0101-0208".
    equilibrium : path, list or dict of paths, or None
        A G-EQDSK file, an IMAS entry with an equilibrium, or several G-EQDSK files: a list, or a
        dict by time in s. Channels then have the coordinates `rho_pol`, `rho_tor` and `q`, maps
        show the flux surfaces, and m is fitted to straight-field-line angles. Each result takes
        the equilibrium nearest to the middle of its time.
    client : distributed.Client or None
        Its workers compute the large results that the store does not hold, and must see the store
        at the same path. With None, the cores of this machine compute them.
    storage_options : dict or None
        fsspec's options for a URL, such as {"anon": True, "endpoint_url": "https://..."}.

    Returns
    -------
    xarray.Dataset
        The store's variables, which are read when they are used. These are the main ones:

        auto_power : (time, channel, frequency)
            The one-sided spectral density, in the signal's units squared per Hz. ECEI's signal is
            dT/T. There is one time for each chunk, in s, and the frequencies are in Hz.
        cross_power, coherence, cross_phase : (time, pair, frequency)
            The magnitude of the cross-spectral density, the coherence (not squared), and the phase
            in rad, which is positive when `cmp` lags `ref`. Those are a pair's two channels.
        cross_correlation : (time, pair, lag)
            From -1 to 1, against the lag in s.
        signal : (time, channel, sample)
            The raw samples.
        masked : (time, channel)
            True where a channel's results are hidden.

        The four pair statistics are computed on demand if the run did not store them. The accessor
        `intershot` gives further results, and `intershot.plot` draws them.

    Raises
    ------
    InputError
        If the path is not a store, if a name in `bad_channels` is unknown, if the equilibrium
        cannot be read, or if `client` is not a Dask client.

    See Also
    --------
    follow : Open a store again and again while its run goes on.
    status : Summarise a store.

    Examples
    --------
    >>> shot = intershot.open("shot.zarr")
    >>> shot.coherence.sizes
    Frozen({'time': 8, 'pair': 136, 'frequency': 257})
    >>> mean = shot.intershot.average("GT1203", "GT1303", time=(0.06, 0.14))
    >>> ax = shot.intershot.plot.spectrogram("GT1203")
    """
    shot = open_shot(store, mask=mask, bad_channels=bad_channels, storage_options=storage_options)
    shot.equilibria = load_equilibria(equilibrium)
    for message in equilibrium_slips(shot):
        warn(message)
    if client is not None:
        use_client(shot, client)
    return make_dataset(shot)


def follow(
    store: str | os.PathLike[str],
    *,
    mask: bool = True,
    bad_channels: Channels = (),
    equilibrium: EquilibriumSource = None,
    timeout: float = 600.0,
) -> Iterator[xr.Dataset]:
    """Open a store each time that more of it is finished, until its run has ended.

    Parameters
    ----------
    store : str or path
        The folder that a run writes, such as "shot.zarr". It need not exist yet.
    mask : bool
        Whether a channel and its pairs are NaN in the chunks in which the channel is flagged. False
        keeps all that could be computed. The raw `signal` is never masked.
    bad_channels : str, int or list of those
        More channels to mask throughout, even if `mask` is False: names such as "GT1203" or "1203",
        or ECEI rectangles such as "0101-0208".
    equilibrium : path, list or dict of paths, or None
        A G-EQDSK file, an IMAS entry with an equilibrium, or several G-EQDSK files: a list, or a
        dict by time in s. Channels then have the coordinates `rho_pol`, `rho_tor` and `q`, maps
        show the flux surfaces, and m is fitted to straight-field-line angles. Each result takes
        the equilibrium nearest to the middle of its time.
    timeout : float
        How long to wait for the store to appear or to grow, in s.

    Yields
    ------
    xarray.Dataset
        All the chunks that are finished so far, as `open` returns them.

    Raises
    ------
    IntershotError
        After the last Dataset, if the timeout passes, or if a run that was seen writing ends with
        unfinished chunks.

    See Also
    --------
    open : Open a store once.

    Examples
    --------
    A store whose run has ended gives one Dataset:

    >>> for shot in intershot.follow("shot.zarr"):
    ...     print(shot.sizes["time"], "chunks")
    8 chunks
    """
    path, equilibria = resolve_path(store), load_equilibria(equilibrium)
    n_shown, was_running, deadline = 0, False, time.monotonic() + timeout
    while time.monotonic() < deadline:
        if is_store(path):
            # The lease is read first. If the run had ended by then, the shot has all that it wrote.
            is_running = lease_holder(path) is not None
            shot = open_shot(escape_path(path), mask=mask, bad_channels=bad_channels)
            if len(shot.finished) != n_shown:
                shot.equilibria = equilibria
                for message in [] if n_shown else equilibrium_slips(shot):
                    warn(message)
                n_shown = len(shot.finished)
                yield make_dataset(shot)
                deadline = time.monotonic() + timeout
            if shot.is_complete and not is_running:
                return
            if was_running and not is_running:
                raise RunStoppedError(f"The run ended, and {path} is incomplete.")
            was_running = is_running
        elif path.is_file() or (path / "zarr.json").exists():
            Store(path)  # raises the error that says why this is not a store
        time.sleep(_POLL_S)
    problem = "has not grown" if is_store(path) else "has not appeared"
    raise RunStoppedError(f"{path} {problem} for {timeout:g} s.")
