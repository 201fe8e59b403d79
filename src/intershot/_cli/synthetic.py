"""Commands for the synthetic shot."""

from pathlib import Path

import click

from intershot._cli.options import (
    parse_settings,
    set_option,
)


@click.command()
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
    from intershot._cli.demo import describe_truth
    from intershot.pipelines.system.paths import expand_path
    from intershot.pipelines.tools.synth.files import write_shot

    path = Path(expand_path(output))
    write_shot(path, duration, seed, overwrite=overwrite)
    click.echo(
        f"Wrote {path}: {duration:g} s of a synthetic shot, seed {seed}.\n{describe_truth()}"
    )


@click.command()
@click.option(
    "-o",
    "--output",
    default="intershot-demo",
    show_default=True,
    metavar="FOLDER",
    help="Where the shot, the store and the report go (about 1.3 GB).",
)
@set_option
def demo(output: str, assignments: tuple[str, ...]) -> None:
    """Make a synthetic shot, analyse it through ADIOS2 and write its report."""
    from intershot._cli.demo import run_demo
    from intershot.pipelines.system.paths import expand_path

    run_demo(Path(expand_path(output)).absolute(), parse_settings(assignments), click.echo)
