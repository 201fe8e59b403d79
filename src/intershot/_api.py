"""The Python interface. The command line is a thin layer over it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import Client

from intershot import cluster
from intershot._progress import make_display
from intershot._settings import check_kind_is_chosen, need_of_run, resolve_settings
from intershot.cluster.dashboard import offer_dashboard
from intershot.cluster.jobs.record import forget_ended_job, read_record
from intershot.pipelines.errors import InputError
from intershot.pipelines.setting_types import expand_path
from intershot.pipelines.shot import output_path, run_shot
from intershot.pipelines.store.reading import is_store
from intershot.pipelines.summary import Summary, summarise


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
        A TOML file, or its content as a mapping.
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
    resolved = resolve_settings(config, settings or {}, given)
    is_usable = (
        isinstance(client, Client) and not client.asynchronous and client.status == "running"
    )
    if client is not None and not is_usable:
        raise InputError("The client must be running, and a synchronous distributed.Client.")

    if client is None:
        check_kind_is_chosen(resolved)

    with closing(make_display(show_progress=progress)) as display:

        @contextmanager
        def connect(n_chunks: int) -> Iterator[Client]:
            need = need_of_run(resolved, n_chunks)
            chosen = (
                nullcontext(client) if client else cluster.connect(resolved.cluster, need, display)
            )
            with chosen as connected:
                offer_dashboard(connected, resolved.cluster.dashboard_link, display)
                forget_ended_job(output_path(resolved), display)
                yield connected

        return run_shot(resolved, connect, display, overwrite=overwrite)


def status(store: str | os.PathLike[str]) -> Summary:
    """Summarise a store, finished or not, as `submit-workflow status` does."""
    path = Path(expand_path(store)).resolve()
    record = read_record(path)
    job = record.describe() if record else None
    if job is not None and not is_store(path):
        raise NoStoreYetError(path, job)
    return replace(summarise(path), job=job)
