"""How long does conditional analysis take on 0.1 s of the reference shot?"""

import time

import click
import matplotlib.pyplot as plt
import numpy as np
from harness import (
    Report,
    folder_option,
    in_turns,
    scratch_folder,
    turns_option,
    write_reference_shot,
)

import intershot

# The reference shot has a mode at 12 kHz in this time, and turbulence in this band.
TIME, MODE, TURBULENCE = (0.05, 0.15), (10e3, 14e3), (50e3, 90e3)
REF = "GT1203"


def timed(call):
    def measure():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return measure


def drawn(axes):
    figure = np.ravel(axes)[0].figure
    figure.canvas.draw()
    plt.close(figure)


@click.command()
@turns_option(3)
@folder_option()
def main(turns, folder):
    """Time each result for all 192 channels, from a store without pairs."""
    plt.switch_backend("agg")
    with scratch_folder(folder) as scratch, Report() as report:
        path, settings = write_reference_shot(scratch, 9), {"analysis.statistics": []}
        store = intershot.run(path, scratch / "shot.zarr", settings=settings, progress=False).store
        shot = intershot.open(store).intershot
        crests = shot.phase_windows(REF, MODE, 0, np.pi, time=TIME)
        events = np.linspace(0.055, 0.14, 18)
        over_crests = {"time": crests, "band": TURBULENCE}
        spans = f"{len(crests):,} spans"
        calls = {
            "phase_windows": lambda: shot.phase_windows(REF, MODE, 0, np.pi, time=TIME),
            f"average, {spans}": lambda: shot.average(REF, "GT1303", **over_crests),
            f"coherence_map, {spans}": lambda: shot.coherence_map(**over_crests),
            f"phase_velocity, {spans}": lambda: shot.phase_velocity(**over_crests),
            f"moments, {spans}": lambda: shot.moments(**over_crests),
            "mean over the phase": lambda: shot.conditional_average(REF, band=MODE, time=TIME),
            "mean round 18 events": lambda: shot.conditional_average(events=events),
            "mode_profile": lambda: shot.mode_profile(time=TIME, band=MODE),
            "figure of the mean over the phase": lambda: drawn(
                shot.plot.conditional_average(REF, band=MODE, time=TIME)
            ),
            "figure of the profile": lambda: drawn(shot.plot.mode_profile(time=TIME, band=MODE)),
        }
        seconds = in_turns({name: timed(call) for name, call in calls.items()}, turns)
        for name, values in seconds.items():
            report.figure(name, values, "s", at_most=2)


if __name__ == "__main__":
    main()
