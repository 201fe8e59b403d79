"""`intershot.run`, `fill` and `status`. The command line is a thin layer over these."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distributed import Client

from intershot._api.clusters import check_client, cluster_request, connected
from intershot._api.extras import Extras
from intershot._api.progress import make_display
from intershot.cluster.slurm.record import forget_ended_job, read_record
from intershot.pipelines.config.custom_statistics import missing_functions
from intershot.pipelines.config.loading import (
    gather_settings,
    load_config,
    merge_settings,
)
from intershot.pipelines.config.model import Config, stored_settings
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.engine.assignment import RunMode
from intershot.pipelines.engine.supervisor import Supervisor
from intershot.pipelines.readers.formats import given_data
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.summary import IncompleteRunError, Summary, describe_store, summarise
from intershot.pipelines.system.locations import input_settings, is_remote
from intershot.pipelines.system.paths import escape_path, expand_path, resolve_path
from intershot.pipelines.workflows.output import output_path
from intershot.pipelines.workflows.run import Run, execute

if TYPE_CHECKING:
    from intershot.pipelines.readers.arrays import Data


class NoStoreYetError(InputError):
    """A batch job has been submitted for this path, but has not made a store there."""

    def __init__(self, path: Path, job: str) -> None:
        super().__init__(path, job)
        self.path, self.job = path, job

    def __str__(self) -> str:
        return f"{self.path} is no store yet. Its job is {self.job}"


def run(
    input: str | os.PathLike[str] | Data | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    client: Client | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Summary:
    """Analyse a shot into a Zarr store, as `submit-workflow run` does.

    The same call again resumes a run that was interrupted.

    Parameters
    ----------
    input : path-like, list of path-like, data or None
        A file, a `.bp` folder, an earlier store, or a stream such as `stream://HOST:PORT`. A list
        names files that hold a channel each. Data in memory is whatever `analyse` takes, and needs
        the setting `source.sample_rate` unless it has a time. The workers need not see it.
        If None, the setting `source.path` is used.
    output : path-like or None
        The store to write. If None, the setting `store.path` is used.
    config : path-like, mapping or None
        A TOML or JSON file of settings, which may be one of Delta's, or its content as a mapping.
        If None, every setting has its default. `submit-workflow config` prints them all.
    settings : mapping or None
        Settings that override those of `config`, with dotted or nested keys:
        `{"stft.nfft": 1024}` or `{"stft": {"nfft": 1024}}`. Times are in s, and frequencies in Hz.
        `{"analysis.statistics": [], "store.report": True}` does what `run --quick` does.
    client : distributed.Client or None
        A Dask client, which is left running. Its workers need Intershot, and must see the input
        and the output under the same paths. If None, the `cluster` settings say where the run
        takes place, which by default is on this machine.
    overwrite : bool
        Whether to replace an existing store in place of resuming it. Nothing but an Intershot
        store is ever replaced.
    progress : bool
        Whether to show progress on standard error. Warnings are shown either way.

    Returns
    -------
    Summary
        The state of the finished store.

    Raises
    ------
    InputError
        The input, a setting or the output cannot be used. Existing files are untouched.
    IncompleteRunError
        The run ended with unfinished chunks, which the error's `summary` lists.

    See Also
    --------
    open : Read the results.
    analyse : Analyse data in memory without a store.
    report : List the shot's modes on one page.

    Examples
    --------
    >>> settings = {"source.channels": "1203-1304", "stft.nfft": 1024}
    >>> summary = intershot.run("shot.h5", "four.zarr", settings=settings, progress=False)
    >>> summary.complete, summary.n_channels, summary.n_pairs
    (True, 4, 10)
    >>> signal = np.random.default_rng(0).standard_normal((3, 50_000))
    >>> settings = {"source.sample_rate": 500e3}
    >>> intershot.run(signal, "noise.zarr", settings=settings, progress=False).n_chunks
    5
    """
    if not isinstance(output, str | os.PathLike | None):
        raise InputError(
            f"The output must be a path, not {type(output).__name__}. A sample rate goes in "
            'settings={"source.sample_rate": ...}.'
        )
    target = {} if output is None else {"store.path": os.fspath(output)}
    if (paths := _paths_in(input)) is None:
        loaded = load_config(config, settings or {}, target, {"source.path": given_data.LOCATION})
        return _run_on_data(input, Run(RunMode.FILE, loaded, overwrite), client, progress)
    loaded = load_config(config, settings or {}, target, input_settings(paths))
    return _run(loaded, partial(Run.for_input, loaded, overwrite=overwrite), client, progress)


def fill(
    store: str | os.PathLike[str],
    *,
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    client: Client | None = None,
    progress: bool = True,
) -> Summary:
    """Finish a store from its own raw signal, as `submit-workflow fill` does.

    This analyses the chunks that an adaptive analysis skipped, and those that were only received.

    Parameters
    ----------
    store : path-like
        The store. It holds the settings of its analysis, which cannot be changed.
    config : path-like, mapping or None
        A TOML or JSON file of settings, or its content, such as for the cluster. It may be that of
        the run which made the store. If None, the work is done on this machine.
    settings : mapping or None
        Settings that override those of `config`, with dotted or nested keys. If the store has
        custom statistics that are not installed, list their functions in `analysis.statistics`.
    client : distributed.Client or None
        A Dask client, which is left running. If None, the `cluster` settings say where to run.
    progress : bool
        Whether to show progress on standard error. Warnings are shown either way.

    Returns
    -------
    Summary
        The state of the finished store.

    Raises
    ------
    InputError
        The store cannot be filled, or the settings are not those that it was made with.
    IncompleteRunError
        Some chunks are still unfinished, for example because their samples never arrived.

    Examples
    --------
    >>> settings = {"source.channels": "1203-1304", "analysis.enabled": False}
    >>> intershot.run("shot.h5", "later.zarr", settings=settings, progress=False).complete
    False
    >>> intershot.fill("later.zarr", progress=False).complete
    True
    """
    path = resolve_path(store)
    given, _ = gather_settings(config, settings or {})
    existing = Store(path)
    _check_has_functions(existing, given)
    stored = stored_settings(existing.config.changed("analysis", backend="cpu"))
    # The first run's file may serve again, but its input, output and skipping must not.
    adaptive = merge_settings(settings or {}).get("analysis", {}).get("adaptive", False)
    fixed = {
        "source.path": None,
        "store.path": escape_path(path),
        "analysis.enabled": True,
        "analysis.adaptive": adaptive,
    }
    loaded = load_config(stored, given, fixed)
    return _run(loaded, lambda _: Run(RunMode.FILL, loaded), client, progress)


def status(store: str | os.PathLike[str]) -> Summary:
    """Summarise a store, finished or not, as `submit-workflow status` does.

    Parameters
    ----------
    store : path-like
        The store, or its s3:// or https:// URL. A run may be writing to it.

    Returns
    -------
    Summary
        Its chunks by status, its flagged channels, and the state of its batch job if it has one.

    Raises
    ------
    InputError
        There is no Intershot store at this path.

    Examples
    --------
    >>> intershot.status("shot.zarr").chunks["done"]
    (0, 1, 2, 3, 4, 5, 6, 7)
    """
    if is_remote(expand_path(store)):
        from intershot._reader.view import open_store  # slow to import

        return describe_store(open_store(store))
    path = resolve_path(store)
    record = read_record(path)
    job = record.describe() if record else None
    if job is not None and not is_store(path):
        raise NoStoreYetError(path, job)
    return replace(summarise(path), job=job)


def _paths_in(input: Any) -> list[str | os.PathLike[str]] | None:
    """List the paths that `run` was given as its input, or return None if that is data."""
    if input is None:
        return []
    if isinstance(input, str | os.PathLike):
        return [input]
    if not isinstance(input, list | tuple):
        return None
    if not input:
        raise InputError("The input is an empty list.")
    return list(input) if all(isinstance(item, str | os.PathLike) for item in input) else None


def _run_on_data(data: Any, run: Run, client: Client | None, progress: bool) -> Summary:
    from intershot.pipelines.readers.arrays import recording_of  # xarray is slow to import

    with given_data.given(recording_of(data, run.config.source)):
        return _run(run.config, lambda _: run, client, progress)


def _run(
    config: Config, make_run: Callable[[Listener], Run], client: Client | None, progress: bool
) -> Summary:
    """Give a run its display and its cluster, and write its report and frames."""
    check_client(config, client)
    with closing(make_display(show_progress=progress)) as display, ExitStack() as stack:
        stack.enter_context(config.naming_delta_keys())
        for note in config.notes:
            display.say(note)
        if config.store.report:
            from intershot._physics.compiling import compiling_search_on_all_cores

            stack.enter_context(compiling_search_on_all_cores(display.say))

        @contextmanager
        def connect(n_chunks: int) -> Iterator[Client]:
            with connected(config, cluster_request(config, n_chunks), display, client) as chosen:
                forget_ended_job(output_path(config), display)
                yield chosen

        run = make_run(display)
        extras = Extras(config, output_path(config), display)
        try:
            summary = execute(run, Supervisor(connect, display), display, extras)
        except IncompleteRunError as error:
            extras.finish(error.summary)
            raise
        extras.finish(summary)
        return summary


def _check_has_functions(store: Store, given: Mapping[str, Any]) -> None:
    """Refuse unless each custom statistic of the store is installed or in the given settings."""
    analysis, custom = given.get("analysis"), store.custom_statistics
    listed = analysis.get("statistics") if isinstance(analysis, dict) else None
    if custom and (missing := missing_functions(custom, listed)):
        functions = "functions" if len(missing) > 1 else "function"
        items = ", ".join(
            name if name in custom else f'"{name}"' for name in store.config.analysis.statistics
        )
        raise InputError(
            f"Filling {store.path} needs the {functions} {' and '.join(missing)}, since a store "
            "never runs code that it holds. In Python: "
            f'intershot.fill("{store.path}", settings={{"analysis.statistics": [{items}]}}). '
            "For the command line, install each as an entry point in intershot.statistics."
        )
