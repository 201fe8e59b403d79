"""How long do flux surfaces and locked modes take on 0.1 s of a shot?"""

import sys
import time
from pathlib import Path

import click
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from harness import (
    Report,
    folder_option,
    in_turns,
    scratch_folder,
    turns_option,
    write_reference_shot,
)

import intershot

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.equilibria import Solovev

# The reference shot has a mode at 12 kHz in this time, and so do the coils.
TIME, MODE = (0.05, 0.15), (10e3, 14e3)


def coils(theta, phi, equilibrium):
    """Analyse 0.1 s of dB/dt at the reference shot's rate, with an m = 2, n = 1 mode."""
    t = TIME[0] + np.arange(50_000) / 500e3
    signal = np.cos(2 * np.pi * 12e3 * t - (2 * theta + phi)[:, np.newaxis])
    signal += 0.1 * np.random.default_rng(0).standard_normal(signal.shape)
    labels = {"time": t, "theta": ("channel", theta), "phi": ("channel", phi)}
    data = xr.DataArray(signal, labels, ("channel", "time"), attrs={"units": "T/s"})
    return intershot.analyse(data, settings={"analysis.statistics": []}, equilibrium=equilibrium)


def timed(call):
    def measure():
        start = time.perf_counter()
        result = call()
        if not isinstance(result, xr.Dataset):
            np.ravel(result)[0].figure.canvas.draw()
            plt.close("all")
        return time.perf_counter() - start

    return measure


@click.command()
@turns_option(3)
@folder_option()
def main(turns, folder):
    """Time each result for 192 channels. A map's time includes reading its equilibrium."""
    plt.switch_backend("agg")
    with scratch_folder(folder) as scratch, Report() as report:
        path, settings = write_reference_shot(scratch, 9), {"analysis.statistics": []}
        store = intershot.run(path, scratch / "shot.zarr", settings=settings, progress=False).store
        file = Solovev().write(scratch / "equilibrium.geqdsk")
        angles = np.linspace(0, 2 * np.pi, 192, endpoint=False)
        ring = coils(0 * angles, angles, None).intershot
        wall = coils(angles, 12 * angles % (2 * np.pi), file).intershot

        def opened():
            return intershot.open(store, equilibrium=file)

        calls = {
            "open with an equilibrium": opened,
            "map with surfaces": lambda: opened().intershot.plot.rms_map(time=TIME, band=MODE),
            "mode_number with theta*": lambda: wall.mode_number(band=MODE),
            "locked_mode": ring.locked_mode,
            "figure of the locked mode": ring.plot.locked_mode,
        }
        seconds = in_turns({name: timed(call) for name, call in calls.items()}, turns)
        for name, values in seconds.items():
            report.figure(name, values, "s", at_most=2)


if __name__ == "__main__":
    main()
