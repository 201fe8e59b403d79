"""Compare `bench-imaging` with ducc0's wgridder, and show that more workers need less memory each.

ducc0 is no dependency of Intershot. Install it for this script alone. It gets the same dense image
and the same visibilities, and runs in float32. Its epsilon is loose enough that it is no more
accurate than Intershot. Its time is that of the one call, and Intershot's of the whole command.
"""

import importlib.util
import json
import os
import subprocess
import time

import click
import numpy as np
import xarray as xr
from harness import (
    COMMAND,
    TIMEOUT_S,
    Report,
    folder_option,
    in_turns,
    scratch_folder,
    turns_option,
)

N_CORES, TARGET_ERROR, N_SAMPLES = 2, 1e-5, 20_000
# ducc0's epsilon is a worst case. At 1e-5 its RMS error is 4e-7, and it would do needless work.
EPSILON = 1e-4


def bench_imaging(folder, size, n_workers, *options):
    """Run the command, and return its findings with the time that it took in all."""
    settings = [f"cluster.workers={n_workers}", "cluster.dashboard_address=127.0.0.1:0"]
    command = [*COMMAND, "bench-imaging", "--size", size, "--json", folder / "found.json", *options]
    command += [f"--set={setting}" for setting in settings]
    start, before = time.perf_counter(), os.times()
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    if result.returncode:
        raise click.ClickException(result.stderr)
    spent = {"wall": time.perf_counter() - start, "cpu": sum(os.times()[2:4]) - sum(before[2:4])}
    return json.loads((folder / "found.json").read_text()) | spent


def wgridder(store):
    """Predict a store's visibilities with ducc0, and return its times and its error."""
    from ducc0.misc import resize_thread_pool
    from ducc0.wgridder import dirty2vis

    resize_thread_pool(N_CORES)  # OMP_NUM_THREADS would otherwise limit it
    width, pixel = store.attrs["image"], store.attrs["pixel"]
    places = np.rint(np.array([store.source_l, store.source_m]) / pixel).astype(int) + width // 2
    image = np.full((width, width), 0, np.float32)
    np.add.at(image, tuple(places), store.source_flux.values)
    uvw, frequencies = store.uvw.values.reshape(-1, 3), store.frequency.values
    start, cpu_start = time.perf_counter(), time.process_time()
    values = dirty2vis(
        uvw=uvw, freq=frequencies, dirty=image, pixsize_x=pixel, pixsize_y=pixel,
        epsilon=EPSILON, do_wgridding=True, nthreads=N_CORES, flip_w=True, divide_by_n=False,
    )  # fmt: skip
    spent = {"wall": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
    return spent | {"rms_error": rms_error(store, values.reshape(store.visibility.shape))}


def rms_error(store, values):
    """Compare random samples of `values` with the direct sum over the store's sources."""
    baseline, step, channel = np.random.default_rng(0).integers(values.shape, size=(N_SAMPLES, 3)).T
    uvw = store.uvw.values[baseline, step] * store.frequency.values[channel, None] / 299_792_458
    east, north = store.source_l.values, store.source_m.values
    phases = uvw @ np.array([east, north, np.sqrt(1 - east**2 - north**2) - 1])
    expected = np.exp(-2j * np.pi * phases) @ store.source_flux.values
    return np.linalg.norm(values[baseline, step, channel] - expected) / np.linalg.norm(expected)


def compare_speeds(report, folder, size, n_turns):
    written = bench_imaging(folder, size, N_CORES, "-o", folder / "visibilities.zarr")
    store = xr.open_zarr(folder / "visibilities.zarr", chunks=None)
    print(f"{written['size']}, {written['visibilities']:,} visibilities", flush=True)
    report.figure("Writing them, from the first task to the last", written["seconds"], "s")
    report.figure("Bytes between workers", written["network_bytes"] / 1e6, "MB")
    report.figure("Bytes to the disk", written["disk_bytes"] / 1e6, "MB")
    error = rms_error(store, store.visibility.values)
    report.figure("Intershot's RMS error", error, at_most=TARGET_ERROR)
    runs = {"ours": lambda: bench_imaging(folder, size, N_CORES), "ducc0": lambda: wgridder(store)}
    results = in_turns(runs, n_turns)

    def figures(name, key):
        return np.array([run[key] for run in results[name]])

    # If ducc0 were more accurate than Intershot, it would have done more work than it had to.
    theirs = figures("ducc0", "rms_error")
    report.figure("ducc0's RMS error", theirs, at_least=error, at_most=TARGET_ERROR)
    report.figure("A dry run, from the first task to the last", figures("ours", "seconds"), "s")
    for name, label in {"ours": "A dry run, as a whole command", "ducc0": "ducc0"}.items():
        report.figure(label, figures(name, "wall"), "s")
        report.figure(f"{label}, CPU time", figures(name, "cpu"), "s")
    ratio = figures("ours", "wall") / figures("ducc0", "wall")
    report.figure("The command's time over ducc0's", ratio, at_most=2)


def compare_memory(report, folder, size):
    """A few antennas are enough, since their longest baselines need the same facets."""
    earlier = None
    for n_workers in (1, 2, 4):
        peak = bench_imaging(folder, size, n_workers, "--antennas=4")["peak_memory_bytes"] / 1e6
        most = earlier and round(0.9 * earlier)
        report.figure(f"Peak memory of a worker, with {n_workers}", peak, "MB", at_most=most)
        earlier = peak


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--size", default="medium", help="The targets are for an image of 8k.")
@turns_option(1)
@folder_option()
def main(size, turns, folder):
    if importlib.util.find_spec("ducc0") is None:
        raise click.ClickException("The baseline is missing: pip install ducc0.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:N_CORES])
    with Report() as report, scratch_folder(folder) as scratch:
        compare_speeds(report, scratch, size, turns)
        compare_memory(report, scratch, size)


if __name__ == "__main__":
    main()
