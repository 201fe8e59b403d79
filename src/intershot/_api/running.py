"""The Python interface. The command line is a thin layer over it."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client

from intershot import cluster
from intershot._api.extras import write_extras
from intershot._api.progress import make_display
from intershot._api.settings import cluster_request, tell_notes
from intershot.cluster.dashboard import offer_dashboard
from intershot.cluster.slurm.record import forget_ended_job, read_record
from intershot.pipelines.config.loading import (
    check_kind_is_chosen,
    gather_settings,
    load_config,
    merge_settings,
)
from intershot.pipelines.config.model import Config, stored_settings
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Observer
from intershot.pipelines.engine.supervisor import Connect
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.summary import IncompleteRunError, Summary, summarise
from intershot.pipelines.system.paths import expand_path
from intershot.pipelines.workflows.run import check_has_functions, fill_store, output_path, run_shot


class NoStoreYetError(InputError):
    def __str__(self) -> str:
        return "{} is no store yet. Its job is {}".format(*self.args)


def run(
    input: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    client: Client | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Summary:
    """Analyse a shot into a Zarr store, as `submit-workflow run` does. The same call resumes.

    Parameters
    ----------
    input
        A file, a `.bp` folder, an earlier store or a stream, such as `stream://HOST:PORT`.
        Defaults to the setting `source.path`.
    output
        The store. Defaults to the setting `store.path`.
    config
        A TOML or JSON file, also one of Delta's, or its content as a mapping.
    settings
        Overrides, as `--set` gives them: `{"stft.nfft": 1024}` or `{"stft": {"nfft": 1024}}`.
    client
        A Dask client, which is left running. Its workers need Intershot, and must see the input
        and the output under the same paths. Without one, the `cluster` settings say where it runs.
    overwrite
        Replace an existing store, and do not resume it. Nothing but a store is ever replaced.
    progress
        Show progress on standard error. Warnings are shown either way.

    Raises
    ------
    InputError
        The input, a setting or the output cannot be used. Existing files are untouched.
    IncompleteRunError
        The run ended with unfinished chunks, which its `summary` lists.
    """
    paths = {"source.path": input, "store.path": output}
    given = {key: os.fspath(path) for key, path in paths.items() if path is not None}
    resolved = load_config(config, settings or {}, given)
    return _execute(resolved, client, progress, partial(run_shot, resolved, overwrite=overwrite))


def fill(
    store: str | os.PathLike[str],
    *,
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    client: Client | None = None,
    progress: bool = True,
) -> Summary:
    """Finish a store from its own raw signal, as `submit-workflow fill` does.

    That is the chunks which an adaptive analysis skipped, or which were only received. The store
    has the settings of its analysis; the other arguments are those of `run`.
    """
    path = Path(expand_path(store)).resolve()
    given, _ = gather_settings(config, settings or {})
    # The file of the run that made the store may serve again, for its cluster.
    fixed = {"source.path": None, "store.path": str(path), "analysis.enabled": True}
    adaptive = merge_settings(settings or {}).get("analysis", {}).get("adaptive", False)
    check_has_functions(existing := Store(path), given)
    stored = stored_settings(existing.config.changed("analysis", backend="cpu"))
    resolved = load_config(stored, given, fixed | {"analysis.adaptive": adaptive})
    return _execute(resolved, client, progress, partial(fill_store, path, resolved))


def _execute(
    config: Config,
    client: Client | None,
    progress: bool,
    job: Callable[[Connect, Observer], Summary],
) -> Summary:
    if client is None:
        check_kind_is_chosen(config)
    elif not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise InputError("The client must be running, and a synchronous distributed.Client.")

    with closing(make_display(show_progress=progress)) as display:
        tell_notes(config, display)

        @contextmanager
        def connect(n_chunks: int) -> Iterator[Client]:
            request = cluster_request(config, n_chunks)
            chosen = (
                nullcontext(client) if client else cluster.connect(config.cluster, request, display)
            )
            with chosen as connected:
                offer_dashboard(connected, config.cluster.dashboard_link, display)
                forget_ended_job(output_path(config), display)
                yield connected

        try:
            summary = job(connect, display)
        except IncompleteRunError as error:
            write_extras(config, error.summary, display)
            raise
        write_extras(config, summary, display)
        return summary


def status(store: str | os.PathLike[str]) -> Summary:
    """Summarise a store, finished or not, as `submit-workflow status` does."""
    path = Path(expand_path(store)).resolve()
    record = read_record(path)
    job = record.describe() if record else None
    if job is not None and not is_store(path):
        raise NoStoreYetError(path, job)
    return replace(summarise(path), job=job)
