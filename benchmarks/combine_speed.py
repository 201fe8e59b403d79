"""Time results across two diagnostics: 0.1 s of the reference shot, and a coil.

The faster coil is resampled to the camera's rate, and the camera to the slower coil's. Neither
ratio is whole. Each turn combines anew, so nothing comes from the reader's cache.
"""

import time
from functools import partial

import click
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

N_CHUNKS, MODE_HZ, BAND = 5, 12e3, (10e3, 14e3)
COIL_RATES = {"coil at 1.3137 MHz": 1_313_701.0, "coil at 200 kHz": 200e3}
RESULTS = {
    "combine": lambda shot: shot,
    "average": lambda shot: shot.intershot.average("MC1", "GT1203"),
    "coherence_map": lambda shot: shot.intershot.coherence_map("MC1", band=BAND),
    "images": lambda shot: shot.intershot.images(band=BAND, step=1e-5),
    "conditional_average": lambda shot: shot.intershot.conditional_average("MC1", band=BAND),
}


def coil(rate, start):
    t = start - 1.0003e-3 + np.arange(round(0.11 * rate)) / rate
    noise = 0.1 * np.random.default_rng(0).standard_normal(t.size)
    return intershot.analyse({"MC1": np.cos(2 * np.pi * MODE_HZ * t) + noise, "time": t})


def seconds(result, *shots):
    start = time.perf_counter()
    result(intershot.combine(*shots))
    return time.perf_counter() - start


@click.command(help=__doc__, context_settings={"show_default": True})
@turns_option(3)
@folder_option()
def main(turns, folder):
    with scratch_folder(folder) as scratch, Report() as report:
        store, settings = scratch / "camera.zarr", {"analysis.statistics": []}
        settings["cluster.dashboard_address"] = "127.0.0.1:0"
        intershot.run(write_reference_shot(scratch, 2 * N_CHUNKS), store, settings=settings)
        camera = intershot.open(store).isel(time=slice(2, 2 + N_CHUNKS))
        for label, rate in COIL_RATES.items():
            other = coil(rate, camera.t_start[0].item())
            timers = {name: partial(seconds, it, camera, other) for name, it in RESULTS.items()}
            for name, values in in_turns(timers, turns).items():
                report.figure(f"{name}, {label}", values, "s", at_most=2)


if __name__ == "__main__":
    main()
