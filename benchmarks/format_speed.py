"""Compare how fast Intershot and the bare library read each format and layout of file.

Each synthetic file is read whole from the page cache, by both in turns. A rate is the samples'
bytes for each second of CPU time, and includes opening the file. It needs the extras tdms and imas.

The bare library does what a user's own script must: it reads the times and the samples, in pieces
where the format allows, and gives each piece as a contiguous (channel, sample) array.
"""

import math
import os
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click
import h5py
import numpy as np
from harness import (
    Report,
    count_option,
    folder_option,
    in_turns,
    restart_with_worker_malloc,
    scratch_folder,
    turns_option,
)

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source

RATE = 500e3
# The samples in a TDMS segment, and in a piece that a bare library is asked for.
PIECE = 100_000


def pieces(times):
    return [slice(start, start + PIECE) for start in range(0, len(times), PIECE)]


def hdf5_array(arrange, read_piece, folder, samples, times):
    with h5py.File(path := folder / "shot.h5", "w") as file:
        file["signal"], file["time"] = arrange(samples), times

    def read():
        with h5py.File(path) as file:
            signal, clock = file["signal"], file["time"]
            return sum(
                np.ascontiguousarray(read_piece(signal, piece)).sum()
                for piece in pieces(times)
                if len(clock[piece])
            )

    return path, read


def compound_table(folder, samples, times):
    names = [f"ch{row}" for row in range(len(samples))]
    with h5py.File(path := folder / "shot.h5", "w") as file:
        file["table"] = np.rec.fromarrays([times, *samples], names=["time", *names])

    def read():
        with h5py.File(path) as file:
            tables = map(file["table"].__getitem__, pieces(times))
            return sum(np.stack([table[name] for name in names]).sum() for table in tables)

    return path, read


def hdf5_channels(has_own_file, folder, samples, times):
    """Write a dataset for each channel, either in one file with one time or each with its own."""
    places = [
        (folder / f"ch{row}.h5", "signal") if has_own_file else (folder / "shot.h5", f"ch{row}")
        for row in range(len(samples))
    ]
    for (path, name), values in zip(places, samples, strict=True):
        with h5py.File(path, "a") as file:
            file[name] = values
            file.require_dataset("time", times.shape, times.dtype, data=times)

    def read():
        with ExitStack() as stack:
            files = {path: stack.enter_context(h5py.File(path)) for path in dict(places)}
            channels = [files[path][name] for path, name in places]
            clocks = [file["time"] for file in files.values()]
            return sum(
                np.stack([channel[piece] for channel in channels]).sum()
                for piece in pieces(times)
                if all(len(clock[piece]) for clock in clocks)
            )

    return folder if has_own_file else places[0][0], read


def text_table(folder, samples, times):
    import pandas as pd

    names = ",".join(["time", *(f"ch{row}" for row in range(len(samples)))])
    path = folder / "table.csv"
    np.savetxt(path, np.c_[times, samples.T], "%.9g", ",", header=names, comments="")

    def read():
        with pd.read_csv(path, chunksize=PIECE) as frames:
            return sum(np.ascontiguousarray(frame.to_numpy().T[1:]).sum() for frame in frames)

    return path, read


def idl(folder, samples, times):
    from scipy.io import readsav

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.idl import write_sav

    path = write_sav(folder / "shot.sav", {"data": samples, "time": times})
    return path, lambda: readsav(path).data.sum()


def tdms(folder, samples, times):
    from nptdms import ChannelObject, TdmsFile, TdmsWriter

    path, starts = folder / "shot.tdms", range(0, len(times), PIECE)
    with TdmsWriter(path) as writer:
        for start in starts:
            writer.write_segment(
                [
                    ChannelObject("coils", f"ch{row}", values, {"wf_increment": 1 / RATE})
                    for row, values in enumerate(samples[:, start : start + PIECE])
                ]
            )

    def read():
        with TdmsFile.open(path) as file:
            channels = file["coils"].channels()
            return sum(np.sum([it.read_data(at, PIECE) for it in channels]) for at in starts)

    return path, read


def imas_entry(name, folder, samples, times):
    os.environ.setdefault("IMAS_LOGLEVEL", "WARNING")
    import imas

    ids = imas.IDSFactory().magnetics()
    ids.ids_properties.homogeneous_time = 0
    ids.b_field_pol_probe.resize(len(samples))
    for probe, values in zip(ids.b_field_pol_probe, samples, strict=True):
        probe.field.data, probe.field.time = values, times
    path = folder / name
    uri = str(path) if path.suffix else f"imas:hdf5?path={path}"
    with imas.DBEntry(uri, "w") as entry:
        entry.put(ids)

    def read():
        with imas.DBEntry(uri, "r") as entry:
            probes = entry.get("magnetics").b_field_pol_probe
            return sum(it.field.data.value.sum() for it in probes if len(it.field.time.value))

    return path, read


FORMATS = {
    "HDF5 (channel, time), against h5py": partial(
        hdf5_array, lambda samples: samples, lambda signal, piece: signal[:, piece]
    ),
    "HDF5 (time, channel), against h5py": partial(
        hdf5_array, np.transpose, lambda signal, piece: signal[piece].T
    ),
    "HDF5 camera, against h5py": partial(
        hdf5_array,
        lambda samples: samples.reshape(math.gcd(len(samples), 4), -1, samples.shape[1]),
        lambda signal, piece: signal[..., piece],
    ),
    "HDF5 compound table, against h5py": compound_table,
    "HDF5 dataset for each channel, against h5py": partial(hdf5_channels, False),
    "HDF5 file for each channel, against h5py": partial(hdf5_channels, True),
    "Text table, against pandas": text_table,
    "IDL, against SciPy": idl,
    "TDMS, against npTDMS": tdms,
    "IMAS HDF5, against IMAS-Python": partial(imas_entry, "entry"),
    "IMAS netCDF, against IMAS-Python": partial(imas_entry, "entry.nc"),
}


def read_with_intershot(path):
    with open_source(SourceConfig(path=path)) as source:
        return sum(chunk.samples.sum() for chunk in source.chunks(range(len(source.spans))))


def cpu_seconds(read, expected):
    start = time.process_time()
    total = read()
    seconds = time.process_time() - start
    if not np.isclose(total, expected, rtol=1e-8):
        raise click.ClickException(f"The samples add up to {total}, and not to {expected}.")
    return seconds


@click.command(help=__doc__, context_settings={"show_default": True})
@count_option("--channels", 16, "The record has this many channels.", minimum=2)
@count_option("--samples", 500_000, "Each channel has this many samples.", minimum=10_000)
@click.option("--only", default="", help="Measure only the formats with this text in their names.")
@turns_option(5)
@folder_option()
def main(channels, samples, only, turns, folder):
    restart_with_worker_malloc()
    values = np.random.default_rng(0).integers(0, 4096, (channels, samples)) / 1000
    with Report() as report:
        for label, write in FORMATS.items():
            if only.casefold() not in label.casefold():
                continue
            with scratch_folder(folder) as scratch:
                path, bare = write(scratch, values, np.arange(samples) / RATE)
                readers = {"ours": partial(read_with_intershot, path), "bare": bare}
                timed = {key: partial(cpu_seconds, it, values.sum()) for key, it in readers.items()}
                in_turns(timed, 1)  # this pays for the imports
                seconds = in_turns(timed, turns)
            report.figure(f"{label}: Intershot", values.nbytes / 1e6 / seconds["ours"], "MB/s")
            share = 100 * seconds["bare"] / seconds["ours"]
            report.figure(f"{label}: share of its rate", share, "%", at_least=80)


if __name__ == "__main__":
    main()
