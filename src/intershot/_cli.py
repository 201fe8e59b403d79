"""The `submit-workflow` command. Heavy imports wait until a subcommand needs them."""

import signal
import sys
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import click

import intershot

_BAD_INPUT, _INCOMPLETE, _INTERRUPTED = 2, 3, 130

_set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="SECTION.KEY=VALUE",
    help="Override one setting. The value is TOML, or else a plain string.",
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
            _fail("Interrupted. The same command, without --overwrite, resumes.", _INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="intershot", prog_name="Intershot")
def commands() -> None:
    """Between-shot spectral analysis for fusion experiments.

    Exit status: 0 complete, 2 bad input or settings, 3 chunks unfinished, 130 interrupted.
    """


@commands.command()
@click.argument("input", required=False)
@click.option("-o", "--output", metavar="STORE", help="The Zarr store to write or to resume.")
@click.option("-c", "--config", metavar="FILE", help="A TOML file of settings.")
@_set_option
@click.option("--overwrite", is_flag=True, help="Replace an existing store, and do not resume it.")
def run(
    input: str | None,
    output: str | None,
    config: str | None,
    assignments: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Compute the spectra of every channel pair of a shot.

    INPUT is a KSTAR ECEI file, an ADIOS2 .bp folder, an earlier store, or a NetCDF, HDF5, Zarr
    or NPZ file with `signal` and `time`. The same command again resumes.
    """
    settings = _parse_settings(assignments)
    click.echo(intershot.run(input, output, config=config, settings=settings, overwrite=overwrite))


@commands.command()
@click.argument("store")
def status(store: str) -> None:
    """Summarise a store, finished or not."""
    click.echo(intershot.status(store))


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
    from intershot.pipelines.config import expand_path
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
    help="Where the shot, the store and the picture go (about 1.3 GB).",
)
@_set_option
def demo(output: str, assignments: tuple[str, ...]) -> None:
    """Make a synthetic shot, analyse it through ADIOS2 and draw the result."""
    from intershot._demo import run_demo
    from intershot.pipelines.config import expand_path

    run_demo(Path(expand_path(output)).absolute(), _parse_settings(assignments), click.echo)


def main() -> None:
    # A batch system's SIGTERM and a closed terminal end a run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # unless under nohup
        signal.signal(signal.SIGHUP, _interrupt)
    commands(prog_name="submit-workflow")


def _interrupt(_number: int, _frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt


def _parse_settings(assignments: tuple[str, ...]) -> dict[str, Any]:
    from intershot.pipelines.config_loading import parse_assignment

    return dict(map(parse_assignment, assignments))


def _fail(message: str, exit_status: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(exit_status)
