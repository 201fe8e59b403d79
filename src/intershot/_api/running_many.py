"""`intershot.run_many`: a list of shots on one warm cluster."""

import glob
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from distributed import Client

from intershot._api.campaigns import Campaign, tabulate
from intershot._api.clusters import check_client, connected
from intershot._api.extras import ReportingDisplay
from intershot._api.progress import LineDisplay, QuietDisplay, make_display
from intershot.cluster import ClusterRequest
from intershot.pipelines.catalogue import Catalogue
from intershot.pipelines.config.loading import (
    Purpose,
    gather_settings,
    load_config,
    merge_settings,
)
from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.readers.names import natural_key
from intershot.pipelines.system.durable import refusing_unwritable
from intershot.pipelines.system.locations import is_url
from intershot.pipelines.system.paths import escape_path, expand_path
from intershot.pipelines.workflows.output import output_path
from intershot.pipelines.workflows.run_many import (
    mark_finished,
    outcomes_of,
    plan_jobs,
    run_jobs,
    shots_in,
)
from intershot.pipelines.workflows.watch.session import WatchSession

_Path = str | os.PathLike[str]


def run_many(
    inputs: Iterable[_Path] | _Path | Campaign,
    output: _Path | None = None,
    *,
    config: Mapping[str, Any] | _Path | None = None,
    settings: Mapping[str, Any] | None = None,
    client: Client | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Campaign:
    """Analyse many shots on one warm cluster, each into its own store and with its report.

    A shot that fails gets a warning and a row that says why, and the others go on. The same call
    again skips the finished shots, and resumes the others.

    Parameters
    ----------
    inputs : iterable of path-like, path-like or Campaign
        The shots: files, earlier stores or URLs, as `run` takes them. A single folder stands for
        the stores in it and its subfolders, so that a campaign is analysed again from their raw
        signals. If it has no stores, it stands for the files that a watch would take. A single
        pattern, such as "data/*.h5", stands for what it matches, and a Campaign for its stores.
    output : path-like or None
        The folder that gets NAME.zarr for each input. If None, the setting `store.path` is used.
    config : path-like, mapping or None
        A TOML or JSON file of settings for all shots, or its content as a mapping.
    settings : mapping or None
        Settings that override those of `config`, with dotted or nested keys. Here `store.report`
        is true unless it is set. `watch.parallel_shots` shots run at a time.
    client : distributed.Client or None
        A Dask client, which is left running. If None, the `cluster` settings say where the shots
        are analysed, which by default is on this machine.
    overwrite : bool
        Whether to replace the shots' existing stores, in place of resuming them.
    progress : bool
        Whether to show a progress bar on standard error. Warnings are shown either way.

    Returns
    -------
    Campaign
        These shots in the order of `inputs`, with their modes. Look at `shots.state` for failures.

    Raises
    ------
    InputError
        A setting or the output cannot be used, so no shot was started.

    See Also
    --------
    run : Analyse one shot.
    campaign : List all the shots of a folder.

    Examples
    --------
    >>> settings = {"source.channels": "1203-1304", "stft.nfft": 1024}
    >>> again = intershot.run_many(["shot.zarr"], "again", settings=settings, progress=False)
    >>> again.shots.state.tolist(), round(float(again.modes.frequency_hz[0]), -3)
    (['complete'], 12000.0)
    """
    if not isinstance(output, str | os.PathLike | None):
        raise InputError(f"The output must be a path, not {type(output).__name__}.")
    given, _ = gather_settings(config, settings or {}, purpose=Purpose.WATCH)
    fixed: dict[str, Any] = {} if output is None else {"store.path": os.fspath(output)}
    if not (isinstance(store := given.get("store"), dict) and "report" in store):
        fixed["store.report"] = True
    overrides = merge_settings(settings or {}, fixed)

    def load(location: str | None) -> Config:
        return load_config(config, overrides, {"source.path": location}, purpose=Purpose.WATCH)

    shared = load(None)
    check_client(shared, client)
    folder = output_path(shared)
    with closing(make_display(show_progress=progress)) as display, shared.naming_delta_keys():
        display.counts_shots = True
        for note in shared.notes:
            display.say(note)
        locations, origin = _list_inputs(inputs, shared, folder, display)
        # Only a URL may bring settings along, which are its credentials.
        configs = [
            load(it) if is_url(it) else shared.changed("source", path=expand_path(it))
            for it in locations
        ]
        jobs = plan_jobs([*map(with_absolute_input, configs)], folder, origin)
        catalogue = Catalogue(folder)
        if not overwrite:
            mark_finished(jobs, catalogue)
        if all(job.has_ended for job in jobs):
            display.say(f"Nothing to do: all {len(jobs):,} shots are already in {folder}.")
        else:
            paths = [Path(job.location) for job in jobs if not is_url(job.location)]
            # A container must see both a link and the file that it leads to.
            seen = dict.fromkeys(it.parent for path in paths for it in (path, path.resolve()))
            request = ClusterRequest(MAX_CHUNKS, folder, tuple(seen), shared.analysis.uses_gpus)
            with connected(shared, request, display, client) as chosen:
                with refusing_unwritable(folder):
                    folder.mkdir(parents=True, exist_ok=True)
                observer = _ManyDisplay(shared, display)
                session = WatchSession(shared, folder, chosen, observer, catalogue)
                observer.prepare(session)
                run_jobs(jobs, session, display, overwrite=overwrite)
    return tabulate(folder, outcomes_of(jobs, catalogue))


def _list_inputs(
    inputs: object, config: Config, output: Path, listener: Listener
) -> tuple[list[str], Path | None]:
    """List the shots as the user would type them, and name their folder if one was given."""
    if isinstance(inputs, str | os.PathLike):
        if is_url(expanded := expand_path(inputs)):
            return [os.fspath(inputs)], None
        folder = Path(os.path.normpath(Path(expanded).absolute()))
        if not folder.exists():
            if not (matches := sorted(glob.glob(expanded, recursive=True), key=natural_key)):  # noqa: PTH207
                raise InputError(f"{folder} does not exist.")
            return [escape_path(Path(it)) for it in matches], None
        paths = shots_in(folder, config, output, listener)
        return [*map(escape_path, paths)], None if paths == [folder] else folder
    if isinstance(inputs, Campaign):
        if not (stores := [escape_path(Path(it)) for it in inputs.shots["store"].dropna()]):
            raise InputError(f"There is no store in the campaign {inputs.folder}.")
        return stores, inputs.folder
    if (
        not isinstance(inputs, Iterable)
        or isinstance(inputs, Mapping)
        or hasattr(inputs, "columns")
    ):
        raise InputError(f"The inputs must be a list of paths, not {type(inputs).__name__}.")
    if not (items := list(inputs)):
        raise InputError("The inputs are an empty list.")
    for item in items:
        if not isinstance(item, str | os.PathLike):
            message = f"Each input must be a path or a URL, not {type(item).__name__}."
            if item is None or isinstance(item, float):
                message += " A refused shot has no store, so use dropna() on a column of stores."
            raise InputError(message)
    return [*map(os.fspath, items)], None


class _ManyDisplay(ReportingDisplay):
    """Has the reports written, and passes on only the shots' warnings, which spares the bar."""

    def __init__(self, config: Config, display: LineDisplay) -> None:
        super().__init__(config, echo=lambda _: None)
        self._display = display

    def prepare(self, session: WatchSession) -> None:
        self._attach(session)  # No shot is gained by warming the workers first.

    def for_shot(self, name: str) -> LineDisplay:
        return _Warnings(self._display, name)


class _Warnings(QuietDisplay):
    def __init__(self, display: LineDisplay, name: str) -> None:
        super().__init__()
        self._display, self._name = display, name

    def warn(self, message: str) -> None:
        self._display.warn(f"{self._name}: {message}")
