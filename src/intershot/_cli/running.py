"""The commands that analyse shots: `run`, `watch` and `fill`."""

from typing import Any

import click

import intershot
from intershot._cli.options import (
    batch_option,
    config_option,
    dry_run_option,
    parse_settings,
    quick_option,
    report_option,
    secret_option,
    set_option,
    streams_option,
    without_unset,
)
from intershot._cli.terminal import echo


@click.command()
@click.argument("input", required=False)
@click.argument("more", nargs=-1, metavar="[FILE]...")
@click.option("-o", "--output", metavar="STORE", help="The Zarr store to write or to resume.")
@config_option
@set_option
@streams_option
@secret_option
@click.option(
    "--overwrite", is_flag=True, help="Replace an existing store, in place of resuming it."
)
@report_option
@quick_option
@batch_option
@dry_run_option
def run(
    input: str | None,
    more: tuple[str, ...],
    output: str | None,
    config: str | None,
    assignments: tuple[str, ...],
    overwrite: bool,
    batch: bool,
    dry_run: bool,
    **options: Any,
) -> None:
    """Compute the spectra of every channel pair of a shot.

    INPUT is a KSTAR ECEI file, an ADIOS2 .bp folder, an earlier store, or a NetCDF, HDF5, Zarr,
    NPZ or MATLAB file with a signal and its time. It may also be a live stream: stream://HOST:PORT,
    kafka://HOST:PORT/TOPIC, or a Delta generator's NAME.sst or dataman://HOST:PORT/NAME.
    Several files, or a folder of them, hold a channel each. A shot of an MDSplus tree is
    mdsplus://HOST/TREE/SHOT, with source.signals.

    If the run is interrupted, the same command resumes it.
    """
    from intershot.pipelines.system.locations import input_settings

    inputs = [] if input is None else [input, *more]
    settings = parse_settings(assignments, **options) | input_settings(inputs)
    if not (batch or dry_run):
        summary = intershot.run(None, output, config=config, settings=settings, overwrite=overwrite)
        return echo(summary)
    from intershot._cli.jobs import submit_run

    settings |= without_unset({"store.path": output})
    return submit_run(config, settings, echo, batch=batch, dry_run=dry_run, overwrite=overwrite)


@click.command()
@click.argument("inputs", nargs=-1)
@click.option(
    "-o", "--output", metavar="FOLDER", help="The folder that gets a store for each shot."
)
@config_option
@set_option
@streams_option
@secret_option
@report_option
@quick_option
@batch_option
@dry_run_option
def watch(
    inputs: tuple[str, ...],
    output: str | None,
    config: str | None,
    batch: bool,
    dry_run: bool,
    **options: Any,
) -> None:
    """Keep a warm cluster, and analyse every shot that appears.

    INPUTS are the folders, streams and MDSplus trees (mdsplus://HOST/TREE) to watch. The watch goes
    on until Ctrl-C, or until no shot has come for watch.idle_timeout seconds. The same command
    again finishes what it left undone.
    """
    from intershot._cli.jobs import run_watch

    settings = parse_settings(**options) | without_unset({"store.path": output})
    run_watch(inputs, config, settings, echo, batch=batch, dry_run=dry_run)


@click.command()
@click.argument("store")
@config_option
@set_option
def fill(store: str, config: str | None, assignments: tuple[str, ...]) -> None:
    """Analyse the chunks that an adaptive run skipped, from the store's own samples."""
    echo(intershot.fill(store, config=config, settings=parse_settings(assignments)))
