"""The `submit-workflow` command. Heavy imports wait until a subcommand needs them."""

import atexit
import gc
import signal
import sys
from contextlib import closing
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import click

import intershot

if TYPE_CHECKING:
    from intershot.pipelines.config import Config

_BAD_INPUT, _INCOMPLETE, _INTERRUPTED = 2, 3, 130

_set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="SECTION.KEY=VALUE",
    help="Override one setting. The value is TOML, or else a plain string.",
)
_config_option = click.option(
    "-c", "--config", metavar="FILE", help="Settings: TOML or JSON, or a Delta configuration."
)
_streams_option = click.option(
    "--streams",
    type=int,
    metavar="N",
    help="Parallel TCP streams. Either end may ask for them.",
)
_secret_option = click.option(
    "--secret-file",
    metavar="FILE",
    help="The secret that both ends of a stream share, in place of $INTERSHOT_SECRET.",
)
_listen_option = click.option(
    "--listen",
    required=True,
    metavar="HOST:PORT",
    help="Where the receiver connects. Anything but loopback needs a secret.",
)
_ports_option = click.option(
    "--data-ports",
    metavar="FIRST-LAST",
    help="The ports that carry the samples, for a firewall: one for each stream, or more.",
)
_batch_option = click.option(
    "--batch", is_flag=True, help="Submit all of it as one Slurm job, and print the job's id."
)
_report_option = click.option(
    "--report", is_flag=True, help="Write NAME.report.html and NAME.report.json beside NAME.zarr."
)
_dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print the Slurm job script, and do nothing else."
)


class _Commands(click.Group):
    """Turns our errors into one paragraph and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except intershot.InputError as error:
            _fail(f"Error: {error}", _BAD_INPUT)
        except intershot.IntershotError as error:
            _fail(f"Error: {error}", _INCOMPLETE)
        except KeyboardInterrupt:
            proviso = ", without --overwrite," * (
                ctx.invoked_subcommand in ("run", "synth", "demo")
            )
            _fail(f"Interrupted. The same command{proviso} resumes.", _INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="intershot", prog_name="Intershot")
def commands() -> None:
    """Between-shot spectral analysis for fusion experiments.

    Exit status: 0 complete, 2 bad input or settings, 3 chunks unfinished, 130 interrupted.
    """


@commands.command()
@click.argument("input", required=False)
@click.option("-o", "--output", metavar="STORE", help="The Zarr store to write or to resume.")
@_config_option
@_set_option
@_streams_option
@_secret_option
@click.option("--overwrite", is_flag=True, help="Replace an existing store, and do not resume it.")
@_report_option
@_batch_option
@_dry_run_option
def run(
    input: str | None,
    output: str | None,
    config: str | None,
    assignments: tuple[str, ...],
    overwrite: bool,
    report: bool,
    batch: bool,
    dry_run: bool,
    **stream_options: Any,
) -> None:
    """Compute the spectra of every channel pair of a shot.

    INPUT is a KSTAR ECEI file, an ADIOS2 .bp folder, an earlier store, or a NetCDF, HDF5, Zarr,
    NPZ or MATLAB file with a signal and its time. Or it is live: stream://HOST:PORT, or a Delta
    generator's NAME.sst or dataman://HOST:PORT/NAME. The same command again resumes.
    """
    settings = _parse_settings(assignments, **stream_options) | _given(
        {"store.report": report or None}
    )
    if not (batch or dry_run):
        summary = intershot.run(
            input, output, config=config, settings=settings, overwrite=overwrite
        )
        return click.echo(summary)
    from intershot._jobs import submit_run

    settings |= _given({"source.path": input, "store.path": output})
    return submit_run(
        config, settings, click.echo, batch=batch, dry_run=dry_run, overwrite=overwrite
    )


@commands.command()
@click.argument("inputs", nargs=-1)
@click.option("-o", "--output", metavar="FOLDER", help="Where each shot's store goes.")
@_config_option
@_set_option
@_streams_option
@_secret_option
@_report_option
@_batch_option
@_dry_run_option
def watch(
    inputs: tuple[str, ...],
    output: str | None,
    config: str | None,
    report: bool,
    batch: bool,
    dry_run: bool,
    **options: Any,
) -> None:
    """Keep a warm cluster, and analyse every shot that appears.

    INPUTS are folders and streams. It runs until Ctrl-C, or until no shot has come for
    watch.idle_timeout. The same command again resumes.
    """
    from intershot._jobs import run_watch

    settings = _parse_settings(**options) | _given(
        {"store.path": output, "store.report": report or None}
    )
    run_watch(inputs, config, settings, click.echo, batch=batch, dry_run=dry_run)


@commands.command()
@click.argument("input", required=False)
@_listen_option
@click.option("--realtime", is_flag=True, help="Pace the chunks as the digitiser made them.")
@_config_option
@_set_option
@_streams_option
@_ports_option
@_secret_option
def send(input: str | None, listen: str, realtime: bool, **options: Any) -> None:
    """Offer a shot to one receiver, until it has every chunk.

    INPUT is any file that `run` reads, or the folder in which an intershot.Sender or a relay
    left chunks. The same command again resumes.
    """
    from intershot._progress import make_display
    from intershot.pipelines.streaming.sending import send_input

    config = _load_config(input, from_file=True, **options)
    with closing(make_display(show_progress=True)) as display:
        outcome = send_input(config, listen, display, is_paced=realtime)
    click.echo(outcome)


@commands.command()
@click.argument("input", required=False)
@_listen_option
@click.option("--spool", required=True, metavar="FOLDER", help="Where chunks wait, on disk.")
@_config_option
@_set_option
@_streams_option
@_ports_option
@_secret_option
def relay(input: str | None, listen: str, spool: str, **options: Any) -> None:
    """Pass one shot on from a sender to a receiver, as on a data transfer node.

    INPUT is stream://HOST:PORT, or a Delta generator's stream. The same command again resumes.
    """
    from intershot._progress import make_display
    from intershot.pipelines.setting_types import expand_path
    from intershot.pipelines.streaming.relaying import relay_stream

    config = _load_config(input, **options)
    with closing(make_display(show_progress=True)) as display:
        outcome = relay_stream(config, listen, Path(expand_path(spool)).absolute(), display)
    click.echo(outcome)


@commands.command()
@click.argument("store")
@_config_option
@_set_option
def fill(store: str, config: str | None, assignments: tuple[str, ...]) -> None:
    """Analyse the chunks that an adaptive run skipped, from the store's own samples."""
    click.echo(intershot.fill(store, config=config, settings=_parse_settings(assignments)))


@commands.command()
@click.argument("store")
@click.option("-o", "--output", metavar="FILE", help="The page. [default: NAME.report.html]")
@click.option("--json", metavar="FILE", help="The same findings, for programs.")
@click.option("--bad-channels", default="", metavar="A,B", help="More channels to leave out.")
def report(store: str, output: str | None, json: str | None, bad_channels: str) -> None:
    """Write one page on a shot: completeness, channel health, spectrogram and modes."""
    from intershot._after_run import report_paths
    from intershot._report.wording import digest
    from intershot.pipelines.setting_types import as_names, expand_path

    if output is None and json is None:
        output = str(report_paths(Path(expand_path(store)).resolve())[0])
    facts = intershot.report(store, output, json=json, bad_channels=as_names(bad_channels))
    click.echo("\n".join([digest(facts), *(f"Wrote {path}" for path in (json, output) if path)]))


@commands.command()
@click.argument("input", required=False)
@_config_option
@_set_option
def inspect(input: str | None, **options: Any) -> None:
    """Say how an input is understood, and how large its store would be. Nothing is written."""
    from intershot._progress import LineDisplay
    from intershot.pipelines.inspection import inspect_input

    for line in inspect_input(_load_config(input, from_file=True, **options), LineDisplay()):
        click.echo(line)


@commands.command()
@click.argument("file", required=False)
@_config_option
@_set_option
def config(file: str | None, config: str | None, assignments: tuple[str, ...]) -> None:
    """Print a configuration, also one of Delta's, as commented TOML. Without one: the defaults."""
    from intershot._settings import resolve_settings
    from intershot.pipelines.config_printing import format_config

    if file and config:
        raise intershot.InputError("Give one configuration: FILE, or -c FILE.")
    click.echo(format_config(resolve_settings(file or config, _parse_settings(assignments))))


@commands.command()
@click.argument("store")
def status(store: str) -> None:
    """Summarise a store, finished or not, and its batch job."""
    from intershot._api import NoStoreYetError
    from intershot._progress import brief
    from intershot.pipelines.store.reading import stores_in
    from intershot.pipelines.summary import summarise

    try:
        click.echo(intershot.status(store))
    except NoStoreYetError as absence:
        path, job = absence.args
        lines = [brief(summarise(found)) for found in stores_in(path)] or ["no store yet"]
        click.echo("\n".join([f"Output        {path}", f"Job           {job}", *lines]))


@commands.command()
@click.option("-o", "--output", required=True, metavar="FILE", help="A .h5 or a .bp to write.")
@click.option(
    "--duration",
    type=click.FloatRange(0.02, 86_400),
    default=1.0,
    show_default=True,
    metavar="SECONDS",
    help="Every 0.02 s is one default chunk; 10 s is the reference shot.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it is a synthetic shot.")
def synth(output: str, duration: float, seed: int, overwrite: bool) -> None:
    """Write a synthetic KSTAR ECEI shot with known physics."""
    from intershot._demo import describe_truth
    from intershot.pipelines.setting_types import expand_path
    from intershot.pipelines.synthetic.files import write_shot

    path = Path(expand_path(output))
    write_shot(path, duration, seed, overwrite=overwrite)
    click.echo(
        f"Wrote {path}: {duration:g} s of a synthetic shot, seed {seed}.\n{describe_truth()}"
    )


@commands.command()
@click.option(
    "-o",
    "--output",
    default="intershot-demo",
    show_default=True,
    metavar="FOLDER",
    help="Where the shot, the store and the report go (about 1.3 GB).",
)
@_set_option
def demo(output: str, assignments: tuple[str, ...]) -> None:
    """Make a synthetic shot, analyse it through ADIOS2 and write its report."""
    from intershot._demo import run_demo
    from intershot.pipelines.setting_types import expand_path

    run_demo(Path(expand_path(output)).absolute(), _parse_settings(assignments), click.echo)


def main() -> None:
    # Imports make a million objects that live to the end, and collections would only scan them.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A batch system's SIGTERM and a closed terminal end a run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # unless under nohup
        signal.signal(signal.SIGHUP, _interrupt)
    commands(prog_name="submit-workflow")


def _interrupt(_number: int, _frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt


def _parse_settings(assignments: tuple[str, ...], **stream_options: Any) -> dict[str, Any]:
    """Each of the stream's options is short for the setting of its name."""
    from intershot.pipelines.config_loading import parse_assignment

    flagged = {f"stream.{key}": value for key, value in stream_options.items()}
    return dict(map(parse_assignment, assignments)) | _given(flagged)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _load_config(
    input: str | None, config: str | None, *, from_file: bool = False, **options: Any
) -> "Config":
    from intershot.pipelines.config_loading import gather_settings, validate_settings

    given = _parse_settings(**options) | _given({"source.path": input})
    return validate_settings(gather_settings(config, given, from_file=from_file)[0])


def _fail(message: str, exit_status: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(exit_status)
