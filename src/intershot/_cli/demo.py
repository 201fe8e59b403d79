"""The demo: a synthetic shot, through ADIOS2 and the main job, to a report."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import intershot
from intershot._api.extras import report_paths
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.tools.synth.files import write_shot
from intershot.pipelines.tools.synth.plasma import TRUTH

_DURATION_S = 0.3


def run_demo(folder: Path, settings: Mapping[str, Any], echo: Callable[[str], None]) -> None:
    from intershot._report.wording import digest

    # What is said of the shot holds for the default analysis; `run` takes it with any other.
    if others := [key for key in settings if key.partition(".")[0] != "cluster"]:
        raise InputError(f"The demo takes only cluster settings, not {others[0]}.")
    shot, store = folder / "shot.bp", folder / "shot.zarr"
    if not shot.exists():
        echo(f"Writing {_DURATION_S:g} s of a synthetic KSTAR shot to {shot}")
        write_shot(shot, _DURATION_S, seed=0)
    echo(describe_truth())
    echo(str(intershot.run(shot, store, settings=settings)))
    page, facts = report_paths(store)
    echo(f"\n{digest(intershot.report(store, page, json=facts))}")
    echo(f"\nThe store:  {store}\n            open it with intershot.open or xarray.open_zarr")
    echo(f"The report: {page}")


def describe_truth() -> str:
    return (
        f"It is dark until t = 0. An island at {TRUTH.mode_frequency_hz / 1e3:g} kHz with k_z = "
        f"{TRUTH.mode_k_z_rad_per_m:+g} rad/m comes and goes, turbulence drifts at "
        f"{TRUTH.turbulence_velocity_m_per_s / 1e3:+g} km/s (upward is positive),\n"
        f"and {TRUTH.dead_channel} is dead, {TRUTH.weak_channel} weak, "
        f"{TRUTH.clipped_channel} clipped and {TRUTH.noisy_channel} noisy."
    )
