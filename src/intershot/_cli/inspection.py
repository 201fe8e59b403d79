"""Commands that describe an input, a configuration or a store, or write a store out."""

from pathlib import Path
from typing import Any

import click

import intershot
from intershot._cli.options import (
    config_option,
    parse_settings,
    set_option,
)


@click.command()
@click.argument("input", required=False)
@config_option
@set_option
def inspect(input: str | None, config: str | None, **options: Any) -> None:
    """Say how an input is understood, and how large its store would be. Nothing is written."""
    from intershot._api.progress import LineDisplay
    from intershot.pipelines.config.loading import Purpose, load_config
    from intershot.pipelines.workflows.inspect import inspect_input

    settings = load_config(
        config, parse_settings(input=input, **options), purpose=Purpose.READ_FILE
    )
    for line in inspect_input(settings, LineDisplay()):
        click.echo(line)


@click.command()
@click.argument("file", required=False)
@config_option
@set_option
def config(file: str | None, config: str | None, assignments: tuple[str, ...]) -> None:
    """Print a configuration, also one of Delta's, as commented TOML. Without one: the defaults."""
    from intershot.pipelines.config.loading import load_config
    from intershot.pipelines.config.printing import format_config

    if file and config:
        raise intershot.InputError("Give one configuration: FILE, or -c FILE.")
    click.echo(format_config(load_config(file or config, parse_settings(assignments))))


@click.command()
@click.argument("store")
def status(store: str) -> None:
    """Summarise a store, finished or not, and its batch job."""
    from intershot._api.progress import one_line_summary
    from intershot._api.running import NoStoreYetError
    from intershot.pipelines.store.reading import stores_in
    from intershot.pipelines.store.summary import summarise

    try:
        click.echo(intershot.status(store))
    except NoStoreYetError as absence:
        path, job = absence.args
        lines = [one_line_summary(summarise(found)) for found in stores_in(path)] or [
            "no store yet"
        ]
        click.echo("\n".join([f"Output        {path}", f"Job           {job}", *lines]))


@click.command()
@click.argument("store")
@click.option("-o", "--output", metavar="FILE", help="The page. [default: NAME.report.html]")
@click.option("--json", metavar="FILE", help="The same findings, for programs.")
@click.option("--bad-channels", default="", metavar="A,B", help="More channels to leave out.")
def report(store: str, output: str | None, json: str | None, bad_channels: str) -> None:
    """Write one page on a shot: completeness, channel health, spectrogram and modes."""
    from intershot._api.extras import report_paths
    from intershot._report.wording import digest
    from intershot.pipelines.config.types import as_names
    from intershot.pipelines.system.paths import expand_path

    if output is None and json is None:
        output = str(report_paths(Path(expand_path(store)).resolve())[0])
    facts = intershot.report(store, output, json=json, bad_channels=as_names(bad_channels))
    click.echo("\n".join([digest(facts), *(f"Wrote {path}" for path in (json, output) if path)]))


@click.command()
@click.argument("store")
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="NAME.nxs for NeXus, NAME.nc for NetCDF."
)
@click.option("--time", nargs=2, type=float, metavar="START END", help="In s. [default: all]")
@click.option(
    "--pair",
    "pairs",
    nargs=2,
    multiple=True,
    metavar="REF CMP",
    help="Each may be a list, or an ECEI rectangle. It may be repeated. [default: those stored]",
)
@click.option("--statistics", metavar="A,B", help="[default: those stored]")
@click.option("--overwrite", is_flag=True, help="Replace an existing file.")
def export(store: str, output: str, **options: Any) -> None:
    """Write a store's finished chunks, or a part of them, as NeXus or NetCDF."""
    from intershot._api.progress import LineDisplay
    from intershot._export import export_store

    click.echo(export_store(store, output, LineDisplay(), **options))
