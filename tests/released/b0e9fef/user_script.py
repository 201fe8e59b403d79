"""A user's program, which calls all of the public interface with every argument.

It runs in a folder that has the release's inputs, and takes the address of a Dask scheduler.
"""

import dataclasses
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from distributed import Client

import intershot
from intershot import IncompleteRunError, InputError, IntershotError, Sender, Summary

plt.switch_backend("agg")
client = Client(sys.argv[1], set_as_default=False)
assert isinstance(intershot.__version__, str)


@intershot.statistic(units="{power}", long_name="quadrature spectrum", dims=("pair", "frequency"))
def quadrature(x, y, frequency):
    return (x * y.conj()).mean(axis=1).imag


assert quadrature(np.full((1, 2, 3), 1j), np.ones((1, 2, 3)), None).tolist() == [[1, 1, 1]]

# Running, on a cluster of Intershot's and on our own.
Path("run.toml").write_text("source.chunk_size = 600\nstft.nfft = 64\n")
cluster = {"cluster": {"workers": 1, "dashboard_address": "127.0.0.1:0"}}
summary = intershot.run("ECEI.022289.GT.h5", "shot.zarr", config="run.toml", settings=cluster)
assert isinstance(summary, Summary)
assert summary.complete
assert summary.length_known
assert summary.store == Path("shot.zarr").resolve()
assert summary.input.endswith("ECEI.022289.GT.h5")
assert "KSTAR" in summary.input_description
assert (summary.n_chunks, summary.n_channels, summary.n_pairs) == (8, 6, 21)
assert (summary.writer, summary.job, summary.sample_rate) == (None, None, 50e3)
assert summary.chunks["done"] == tuple(range(8))
assert summary.flagged_channels["flat"] == ("GT0302",)
assert summary.statistics == ("cross_power", "coherence", "cross_phase", "cross_correlation")
assert summary.time_range[0] < summary.time_range[1]
assert summary.size_bytes > 0
assert "complete" in str(summary)
assert Summary(**dataclasses.asdict(summary)) == summary
assert intershot.status(store="shot.zarr").chunks == summary.chunks

own = {"analysis.statistics": ["coherence", quadrature]}
adaptive = intershot.run(
    input=Path("probes.npz"),
    output=Path("probes.zarr"),
    config={"source": {"chunk_size": 500}, "stft": {"nfft": 32}},
    settings=own | {"analysis.adaptive": True},
    client=client,
    overwrite=True,
    progress=False,
)
assert adaptive.chunks["skipped"]
filled = intershot.fill(store="probes.zarr", config={}, settings=own, client=client, progress=False)
assert not filled.chunks["skipped"]
probes = intershot.open("probes.zarr")
assert np.isfinite(probes.intershot.pair("north", "east").quadrature).all()
probes.intershot.plot.pair("north", "east", show="quadrature")

# Reading.
shot = intershot.open(store="shot.zarr", mask=False, bad_channels=["GT0102"])
assert shot.masked.sel(channel="GT0102").all()
assert json.loads(shot.attrs["configuration"])["stft"]["nfft"] == 64
(last,) = intershot.follow(store="shot.zarr", mask=True, bad_channels=(), timeout=60)
assert last.chunk_index.values.tolist() == list(range(8))
facts = intershot.report(store="shot.zarr", output="a.html", json="a.json", bad_channels=["GT0102"])
assert facts["modes"] == json.loads(Path("a.json").read_text())["modes"]
assert Path("a.html").stat().st_size

# Each result and its figure, with the channels by position and then by keyword.
shot = intershot.open("shot.zarr")
results, plot = shot.intershot, shot.intershot.plot
ref, pair = {"ref": "GT0101"}, {"ref": "GT0101", "cmp": "GT0201"}
span = {"time": (0.024, 0.06), "band": (4e3, 9e3)}
region = span | {"channels": "0101-0302"}
frames = region | {"time": (0.03, 0.031), "step": 1e-4, "denoise": "svd", "rank": 2}
style = {"vmin": 0.1, "vmax": 1, "cmap": "viridis", "label": "ours", "color": "red"}
calls = [
    ("health", {}, {"time": span["time"], "channels": ["0101", "GT0201"]}, {}),
    ("pair", pair, span | {"nfft": 32, "step": 0.01}, style | {"show": "cross_phase"}),
    ("average", pair, span | {"nfft": 32, "confidence": 0.9}, style | {"show": "phase"}),
    ("spectrogram", pair, span | {"nfft": 32, "step": 0.01}, style),
    ("images", {}, frames, style | {"at": 0.0305}),
    ("band_rms", {}, region, style),
    ("rms_map", {}, region | {"nfft": 32}, style),
    ("coherence_map", ref, region | {"nfft": 32}, style | {"show": "phase"}),
    ("phase_velocity", {}, region | {"nfft": 32}, style),
    ("correlation", ref, region | {"nfft": 32}, style | {"max_lag": 2e-4}),
    ("wavenumber_spectrum", pair, region | {"nfft": 32}, style),
    ("bicoherence", pair, span | {"nfft": 32}, style),
    ("moments", {}, region, style | {"show": "kurtosis"}),
]
for name, channels, arguments, looks in calls:
    by_position = getattr(results, name)(*channels.values(), **arguments)
    assert by_position.equals(getattr(results, name)(**channels, **arguments)), name
    assert isinstance(np.ravel(getattr(plot, name)(*channels.values(), **arguments))[0], plt.Axes)
    _, ax = plt.subplots()
    assert getattr(plot, name)(**channels, **arguments, **looks, ax=ax) is ax, name
    plt.close("all")

assert results.sel(**region).sizes["time"] == 3
assert results.modes(**region).sizes["mode"] == 1
assert len(plot.average("GT0101", "GT0201")) == 3
assert len(plot.mode(0)) == 2
plot.mode(index=0, ax=plt.subplots(1, 2)[1], **region, **style)
plot.correlation_image("GT0101")
plot.correlation_image(**ref, lag=2e-5, nfft=32, ax=plt.subplots()[1], **region, **style)
movie = plot.movie(ax=plt.subplots()[1], **frames | {"step": 5e-4}, **style)
assert movie.to_jshtml()
assert plot.rms_map(vmin=0.25, vmax=0.5).collections[0].get_clim() == (0.25, 0.5)
assert plot.spectrogram(cmap="gray").collections[0].get_cmap().name == "gray"
line = plot.band_rms(channels="0101", label="ours", color="red").lines[0]
assert (line.get_label(), line.get_color()) == ("ours", "red")
plt.close("all")

# Streaming from a program.
with ThreadPoolExecutor(1) as pool:
    with Sender(
        listen="127.0.0.1:0",
        sample_rate=50e3,
        spill="spill",
        channels=["a", "b"],
        t_start=-0.012,
        chunk_size=600,
        units="count",
        R=[2.0, 2.0],
        z=[0.0, 0.1],
        volts_per_count=[1e-4, 1e-4],
        dark_window=(-0.011, -0.001),
        shot_id=7,
        buffer_bytes=2**20,
        close_timeout=120,
        settings={"stream.timeout": 120},
        progress=False,
    ) as sender:
        settings = {"stft.nfft": 64, "stream.timeout": 120}
        run = pool.submit(
            intershot.run, sender.address, "live.zarr", settings=settings, client=client
        )
        counts = shot.signal.values[:3, :2]
        sender.put(counts[0])
        sender.put(chunk=np.hstack(counts[1:]))
    sender.close()
    assert (sender.delivered, sender.shot_id) == (True, "7")
    assert run.result().chunks["done"] == (0, 1, 2)

# Errors.
assert issubclass(InputError, IntershotError)
assert issubclass(InputError, ValueError)
assert issubclass(IncompleteRunError, IntershotError)
for kind in (InputError, IntershotError):
    copy = pickle.loads(pickle.dumps(kind("text")))
    assert (type(copy), str(copy), copy.args) == (kind, "text", ("text",))
unfinished = dataclasses.replace(summary, chunks={"done": (0,), "failed": (1,)})
assert IncompleteRunError(unfinished).summary is unfinished
for error in (
    IncompleteRunError(unfinished, "The disk is full."),
    IncompleteRunError(summary=unfinished, cause="The disk is full."),
):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.summary, str(copy)) == (IncompleteRunError, unfinished, str(error))
    assert "The disk is full." in str(error)
try:
    intershot.run("absent.h5", "absent.zarr", client=client)
except InputError as error:
    refusal = error
assert "absent.h5" in str(pickle.loads(pickle.dumps(refusal)))

client.close()
print("The script has ended.")
