"""`run --batch`, `watch` and their dry runs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from intershot._api.clusters import cluster_request, connected
from intershot._api.extras import Extras, ReportingDisplay
from intershot._api.progress import LineDisplay
from intershot.cluster import ClusterRequest
from intershot.cluster.slurm.batch import Batch, check_no_job, plan_batch, submit_batch
from intershot.cluster.slurm.commands import require
from intershot.pipelines.config.loading import Purpose, check_kind_is_chosen, load_config
from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import is_verbose
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.store.summary import summarise
from intershot.pipelines.system.paths import escape_path
from intershot.pipelines.workflows.output import output_path
from intershot.pipelines.workflows.run import Run, checked_in_advance, with_pinned_input
from intershot.pipelines.workflows.watch import plan_watch, watch

Echo = Callable[[str], None]


def submit_run(
    config_file: str | None,
    settings: Mapping[str, Any],
    echo: Echo,
    *,
    batch: bool,
    dry_run: bool,
    overwrite: bool,
) -> None:
    """Submit a run as a batch job, or with `dry_run` print the job script that it would use."""
    config = _with_absolute_output(with_absolute_input(load_config(config_file, settings)))
    request, store = cluster_request(config, MAX_CHUNKS), output_path(config)
    if not batch:
        return echo(_worker_script(config, request))
    if not dry_run:  # by the time that the job starts, another shot may be the current one
        config = with_pinned_input(config)
    flags = ["--overwrite"] if overwrite else []
    job = plan_batch(config, request, ["run", *flags, *_verbosity()])
    if dry_run:
        return echo(job.script)
    display = LineDisplay()
    for note in config.notes:
        display.say(note)
    require("sbatch")
    check_no_job(store)
    # A mistake should show now, and not after a wait in the queue.
    run = Run.for_input(config, display, overwrite=overwrite)
    with config.naming_delta_keys(), checked_in_advance(run, display) as has_work:
        if not has_work:
            Extras(config, store, display).finish(summarise(store))
            return display.say(f"No job was submitted.\n{summarise(store)}")
        return _submit(job, store, display, echo)


def run_watch(
    inputs: Sequence[str],
    config_file: str | None,
    settings: Mapping[str, Any],
    echo: Echo,
    *,
    batch: bool,
    dry_run: bool,
) -> None:
    """Run a watch here or as a batch job, or with `dry_run` print its job script."""
    unused = {"source.path": None} if inputs else {}
    config = _with_absolute_output(
        load_config(config_file, settings, unused, purpose=Purpose.WATCH)
    )
    display = ReportingDisplay(config, echo)
    for note in config.notes:
        display.say(note)
    with config.naming_delta_keys():
        plan = plan_watch(config, inputs, display)
    request = ClusterRequest(MAX_CHUNKS, plan.output, plan.folders, config.analysis.uses_gpus)
    if batch:
        job = plan_batch(
            config, request, ["watch", *_verbosity(), "--", *map(escape_path, plan.inputs)]
        )
        if dry_run:
            return echo(job.script)
        require("sbatch")
        check_no_job(plan.output)
        return _submit(job, plan.output, display, echo)
    if dry_run:
        return echo(_worker_script(config, request))
    check_kind_is_chosen(config)
    with connected(config, request, display) as client:
        n_shots = watch(plan, client, display)
    return display.say(f"The watch has ended (watch.idle_timeout). Shots: {n_shots}, all complete.")


def _verbosity() -> list[str]:
    """Give a batch job the `--verbose` of the command that submits it."""
    return ["--verbose"] if is_verbose() else []


def _submit(job: Batch, output: Path, display: LineDisplay, echo: Echo) -> None:
    record = submit_batch(job, output, display)
    display.say(f"Submitted job {record.id}. Its log will be {record.log}")
    echo(record.id)


def _with_absolute_output(config: Config) -> Config:
    return config.changed("store", path=str(output_path(config)))


def _worker_script(config: Config, request: ClusterRequest) -> str:
    if config.cluster.kind != "slurm":
        raise InputError(
            f'--dry-run prints a job script, and cluster.kind = "{config.cluster.kind}" submits '
            "no job. Add --batch, or set cluster.kind=slurm."
        )
    from intershot.cluster.slurm.jobqueue import example_script

    return example_script(config.cluster, request)
