"""Commands that describe an input or a configuration, and describe, verify or export a store."""

from pathlib import Path

import click

import intershot
from intershot._cli.options import config_option, parse_settings, set_option
from intershot._cli.terminal import echo


@click.command()
@click.argument("input", required=False)
@config_option
@set_option
def inspect(input: str | None, config: str | None, assignments: tuple[str, ...]) -> None:
    """Describe an input, and how large its store would be.

    INPUT is any file or folder that `run` reads. Nothing is written, and no cluster starts.
    """
    from intershot._api.progress import LineDisplay
    from intershot.pipelines.config.loading import Purpose, load_config
    from intershot.pipelines.workflows.inspect import inspect_input

    settings = load_config(config, parse_settings(assignments, input), purpose=Purpose.READ_FILE)
    with settings.naming_delta_keys():
        for line in inspect_input(settings, LineDisplay()):
            echo(line)


@click.command()
@click.argument("file", required=False)
@config_option
@set_option
def config(file: str | None, config: str | None, assignments: tuple[str, ...]) -> None:
    """Print every setting with its description, as TOML.

    FILE is a configuration, which may be one of Delta's. Without it the defaults are printed,
    which make a good file to start from.
    """
    from intershot.pipelines.config.loading import load_config
    from intershot.pipelines.config.printing import format_config

    if file and config:
        raise intershot.InputError("Give one configuration: FILE, or -c FILE.")
    echo(format_config(load_config(file or config, parse_settings(assignments))))


@click.command()
@click.argument("store")
def status(store: str) -> None:
    """Summarise a store, finished or not, and its batch job."""
    from intershot._api.progress import one_line_summary
    from intershot._api.running import NoStoreYetError
    from intershot.pipelines.store.reading import stores_in
    from intershot.pipelines.store.summary import summarise

    try:
        echo(intershot.status(store))
    except NoStoreYetError as absence:
        path, job = absence.path, absence.job
        # The output of a watch session is a folder, which may already hold stores.
        summaries = [one_line_summary(summarise(found)) for found in stores_in(path)]
        echo(f"Output        {path}")
        echo(f"Job           {job}")
        echo("\n".join(summaries) or "no store yet")


@click.command()
@click.argument("store")
@click.option(
    "--repair",
    is_flag=True,
    help="Restore what is lost or damaged: results from the raw signal, and that from the input.",
)
@click.option("--input", metavar="PATH", help="Tell a repair where the input is, if it has moved.")
def verify(store: str, repair: bool, input: str | None) -> None:
    """Read every file of a store, and name those that are lost or damaged.

    The exit status is 0 if STORE is sound in the end, and otherwise 3.
    """
    found = intershot.verify(store, repair=repair, input=input)
    echo(found)
    if not found.sound:
        advice = "Its intact files are as they were." if repair else "--repair mends what it can."
        raise intershot.IntershotError(f"{found.store} is damaged. {advice}")


@click.command()
@click.argument("store")
@click.argument("others", nargs=-1, metavar="[STORE]...")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write the page to this file. Without this or --json, NAME.report.html and "
    "NAME.report.json go beside the store, or NAME1+NAME2.report.html beside the first of several.",
)
@click.option("--json", metavar="FILE", help="Write the findings to this file, for programs.")
@click.option(
    "--bad-channels",
    default="",
    metavar="A,B",
    help="Leave out these channels, as well as those that the store flags.",
)
@click.option(
    "--equilibrium",
    multiple=True,
    metavar="FILE",
    help="Name each mode's m from the q of this G-EQDSK file or IMAS entry. Repeat it for G-EQDSK "
    "files of several times.",
)
@click.option("--names", metavar="A,B", help="Call the stores' diagnostics by these names.")
@click.option("--offsets", metavar="S,S", help="Add these times, in s, to the stores' clocks.")
def report(
    store: str,
    others: tuple[str, ...],
    output: str | None,
    json: str | None,
    bad_channels: str,
    equilibrium: tuple[str, ...],
    names: str | None,
    offsets: str | None,
) -> None:
    """Write a one-page report on a shot.

    It shows how complete STORE is, the channels' health, a spectrogram and the modes. Several
    stores are the diagnostics of one shot, and a mode that several of them see is listed once.
    """
    from intershot._api.report_files import report_paths
    from intershot._report.wording import digest
    from intershot.pipelines.config.types import as_names
    from intershot.pipelines.system.credentials import without_credentials
    from intershot.pipelines.system.locations import is_remote
    from intershot.pipelines.system.paths import escape_path, expand_path, resolve_path, store_name

    if output is None and json is None:
        # For a store at a URL, the page goes into the working folder.
        first, *rest = (
            resolve_path(Path(without_credentials(it)).name if is_remote(it) else it)
            for it in (store, *others)
        )
        if rest:  # The first store's own report stays as it is.
            tail = store_name(rest[0]) if len(rest) == 1 else f"{len(rest)}"
            first = first.with_name(f"{store_name(first)}+{tail}")
        output, own_json = map(escape_path, report_paths(first))
        if not others and not is_remote(store):  # `find` and the viewer read it there
            json = own_json
    try:
        seconds = None if offsets is None else [float(it) for it in offsets.split(",")]
    except ValueError:
        raise intershot.InputError(
            f"--offsets must be a time in s for each store, such as 0,-2e-6, not {offsets!r}."
        ) from None
    facts = intershot.report(
        [store, *others] if others else store,
        output,
        json=json,
        bad_channels=as_names(bad_channels),
        equilibrium=equilibrium[0] if len(equilibrium) == 1 else list(equilibrium) or None,
        names=None if names is None else [name.strip() for name in names.split(",")],
        offsets=seconds,
    )
    echo(digest(facts))
    for path in (json, output):
        if path:
            echo(f"Wrote {expand_path(path)}")


@click.command()
@click.argument("store")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    help="Write this file: NAME.nxs for NeXus, or NAME.nc for NetCDF.",
)
@click.option(
    "--time",
    nargs=2,
    type=float,
    metavar="START END",
    help="Export only this time, in s. The default is the whole shot.",
)
@click.option(
    "--pair",
    "pairs",
    nargs=2,
    multiple=True,
    metavar="REF CMP",
    help="Export this pair. REF and CMP may each be a list or an ECEI rectangle, and the option "
    "may be repeated. The default is the stored pairs.",
)
@click.option(
    "--statistics", metavar="A,B", help="Export these statistics. The default is the stored ones."
)
@click.option("--overwrite", is_flag=True, help="Replace an existing file.")
def export(
    store: str,
    output: str,
    time: tuple[float, float] | None,
    pairs: tuple[tuple[str, str], ...],
    statistics: str | None,
    overwrite: bool,
) -> None:
    """Export a store, or a part of it, as NeXus or NetCDF.

    Only the finished chunks of STORE are written.
    """
    from intershot._api.progress import LineDisplay
    from intershot._export import export_store

    outcome = export_store(
        store,
        output,
        LineDisplay(),
        time=time,
        pairs=pairs,
        statistics=statistics,
        overwrite=overwrite,
    )
    echo(outcome)
