"""The commands `synth` and `demo`, which make a synthetic shot with known physics."""

from pathlib import Path

import click

import intershot
from intershot._cli.options import parse_settings, set_option
from intershot._cli.terminal import echo

_DEMO_DURATION_S = 0.3


@click.command()
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="Write this file, NAME.h5 or NAME.bp."
)
@click.option(
    "--diagnostic",
    type=click.Choice(["ecei", "coils"]),
    default="ecei",
    show_default=True,
    help="Imitate KSTAR's ECEI camera, or magnetic coils that see a tearing mode lock (.h5 only).",
)
@click.option(
    "--duration",
    type=click.FloatRange(0.02, 86_400),
    default=1.0,
    show_default=True,
    metavar="SECONDS",
    help="Make the shot this long. A default chunk is 0.02 s, and the reference shot is 10 s.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Seed the random numbers. The same seed gives the same shot.",
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it is a synthetic shot.")
def synth(output: str, diagnostic: str, duration: float, seed: int, overwrite: bool) -> None:
    """Write a synthetic shot with known physics."""
    from intershot.pipelines.system.paths import expand_path
    from intershot.pipelines.tools.synth.files import write_coil_shot, write_shot

    path = Path(expand_path(output))
    write = write_coil_shot if diagnostic == "coils" else write_shot
    write(path, duration, seed, overwrite=overwrite)
    echo(f"Wrote {path}: {duration:g} s of a synthetic shot, seed {seed}.")
    echo(_describe_coils(duration) if diagnostic == "coils" else _describe_physics())


@click.command()
@click.option(
    "-o",
    "--output",
    default="intershot-demo",
    show_default=True,
    metavar="FOLDER",
    help="Put the shot, the store and the report in this folder. They take about 1.3 GB.",
)
@set_option
def demo(output: str, assignments: tuple[str, ...]) -> None:
    """Make a synthetic shot, analyse it and write its report.

    The shot is written and read as an ADIOS2 file. Here, --set takes only cluster settings.
    """
    from intershot._api.report_files import report_paths
    from intershot._report.wording import digest
    from intershot.pipelines.system.paths import escape_path, expand_path
    from intershot.pipelines.tools.synth.files import write_shot

    folder, settings = Path(expand_path(output)).absolute(), parse_settings(assignments)
    # What the demo says of the shot holds for the default analysis. `run` can apply any other.
    if others := [key for key in settings if key.partition(".")[0] != "cluster"]:
        raise intershot.InputError(f"The demo takes only cluster settings, not {others[0]}.")
    shot, store = folder / "shot.bp", folder / "shot.zarr"
    if not shot.exists():
        echo(f"Writing {_DEMO_DURATION_S:g} s of a synthetic KSTAR shot to {shot}")
        write_shot(shot, _DEMO_DURATION_S, seed=0)
    echo(_describe_physics())
    echo(intershot.run(escape_path(shot), escape_path(store), settings=settings))
    page, facts = report_paths(store)
    findings = intershot.report(escape_path(store), escape_path(page), json=escape_path(facts))
    echo(f"\n{digest(findings)}")
    echo(f"\nThe store:  {store}")
    echo("            open it with intershot.open or xarray.open_zarr")
    echo(f"The report: {page}")


def _describe_physics() -> str:
    """Say what was put into the synthetic shot, and so what an analysis should find."""
    from intershot.pipelines.tools.synth.plasma import TRUTH

    return (
        f"It is dark until t = 0. An island at {TRUTH.mode_frequency_hz / 1e3:g} kHz with k_z = "
        f"{TRUTH.mode_k_z_rad_per_m:+g} rad/m comes and goes, turbulence drifts at "
        f"{TRUTH.turbulence_velocity_m_per_s / 1e3:+g} km/s (upward is positive),\n"
        f"and {TRUTH.dead_channel} is dead, {TRUTH.weak_channel} weak, "
        f"{TRUTH.clipped_channel} clipped and {TRUTH.noisy_channel} noisy."
    )


def _describe_coils(duration_s: float) -> str:
    """Say what was put into the coils' shot, and whether it is too short to hold all of that."""
    from intershot.pipelines.tools.synth.coils import TRUTH

    text = (
        f"An n = {TRUTH.tearing_n} tearing mode starts at {TRUTH.tearing_onset_s:g} s and "
        f"{TRUTH.tearing_frequency_hz / 1e3:g} kHz, slows, and locks at {TRUTH.tearing_lock_s:g} "
        f"s. An n = {TRUTH.second_n} mode at {TRUTH.second_frequency_hz / 1e3:g} kHz lasts from "
        f"{TRUTH.second_onset_s:g} to {TRUTH.second_end_s:g} s.\n"
        f"There are {len(TRUTH.elm_times_s)} ELMs and pick-up at "
        f"{TRUTH.pickup_frequency_hz / 1e3:g} kHz, and {TRUTH.reversed_channel} is reversed."
    )
    if (end := TRUTH.t_start_s + duration_s) < TRUTH.tearing_lock_s:
        text += f"\nThis shot ends at {end:g} s, before the lock. Raise --duration to see it all."
    return text
