"""`analyse` gives what a run of the same data gives, and `run` takes such data too."""

import doctest
import inspect
import json
import re
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr

import intershot
from intershot import InputError
from intershot.pipelines.store.shards import BlockWriter
from support.inputs import FS, correlated_noise, write_npz
from support.physics import Plasma
from support.reference import assert_store_accurate

RATE = {"source.sample_rate": FS}
SIGNAL = correlated_noise(3, 45_000)


@intershot.statistic(units="{power}")
def real_part(x, y, frequency):
    return (x * y.conj()).real.mean(axis=-2)


def assert_same_shot(actual, expected):
    """Compare every variable exactly, and every attribute but the date and the input's own."""
    xr.testing.assert_identical(actual.drop_attrs(deep=False), expected.drop_attrs(deep=False))
    assert {name: it.dtype for name, it in actual.variables.items()} == {
        name: it.dtype for name, it in expected.variables.items()
    }
    assert actual.attrs.keys() == expected.attrs.keys()
    for key in actual.attrs.keys() - {"created", "source", "configuration"}:
        assert actual.attrs[key] == expected.attrs[key]


@pytest.fixture
def run(client, tmp_path):
    def run(data, settings=RATE, name="out.zarr", **options):
        return intershot.run(data, tmp_path / name, settings=settings, client=client, **options)

    return run


@pytest.mark.parametrize(
    ("n_samples", "settings"),
    [
        (20_100, {}),
        (25_000, {"preprocess": {"butterworth": {"cutoff": [1e4, 1e5]}, "keep": True}}),
        (
            25_000,
            {"analysis": {"pairs": "neighbours", "frequency_range": [1e4, 9e4], "max_lag": 2e-5}},
        ),
        (25_000, {"analysis.statistics": ["phase_locking", real_part], "stft.nfft": 128}),
        (25_000, {"analysis.statistics": [], "source.bad_channels": "1"}),
        (45_000, {"analysis.adaptive": True, "source.time_range": [0.01, 0.08]}),
    ],
    ids=["short end", "preprocessed", "less", "custom", "quick", "adaptive"],
)
def test_a_file_a_run_on_data_and_analyse_agree_exactly(run, tmp_path, n_samples, settings):
    signal = 1e-9 * SIGNAL[:, :n_samples]
    signal[2, :10_000], signal[0, 15_000] = 1, np.nan
    signal[:, 25_000:] = 1e-9 * np.random.default_rng(1).standard_normal(signal[:, 25_000:].shape)
    expected = intershot.open(run(write_npz(tmp_path / "in.npz", signal), settings, "a.zarr").store)
    assert_same_shot(intershot.analyse(signal, FS, settings), expected)
    assert_same_shot(intershot.open(run(signal, settings | RATE).store), expected)


@pytest.fixture(scope="module")
def both(client, tmp_path_factory):
    """A mode of 12 kHz with n = 2, in memory and in a store.

    The rows reach far enough round the torus for `locked_mode`.
    """
    plasma = Plasma(6).wave(12e3, k_z=140)
    where = {"R": plasma.R, "z": plasma.z, "phi": 70 * plasma.z}
    data = xr.DataArray(plasma.signal, {"channel": plasma.names, "time": plasma.time})
    data = data.assign_coords({name: ("channel", values) for name, values in where.items()})
    store = tmp_path_factory.mktemp("both") / "data.zarr"
    intershot.run(data, store, client=client, progress=False)
    return intershot.analyse(data), intershot.open(store)


def methods_of(owner):
    return [name for name in dir(owner) if name[0] != "_" and name != "plot"]


def arguments_for(method):
    known = {"ref": "r0c0", "cmp": "r1c0", "band": (8e3, 16e3), "lag": 0.0, "integrate": False}
    if method.__name__ in ("images", "movie"):
        known["time"] = (0.05, 0.0501)
    if method.__name__ == "event_windows":
        known["events"] = [0.03, 0.06]
    return {key: known[key] for key in inspect.signature(method).parameters if key in known}


def test_every_method_gives_what_it_gives_for_a_store(both):
    ours, stored = (shot.intershot for shot in both)
    # `view` returns a server, and the tests of the viewer show it shots in memory.
    for name in set(methods_of(ours)) - {"sel", "view"}:
        arguments = arguments_for(getattr(ours, name))
        results = getattr(ours, name)(**arguments), getattr(stored, name)(**arguments)
        xr.testing.assert_identical(*results)
    assert_same_shot(
        *(it.sel(time=(0.02, 0.06), channels=["r0c0", "r0c1"]) for it in (ours, stored))
    )
    assert ours.modes().frequency.values == pytest.approx([12e3], abs=20)
    assert ours.mode_number(band=(11e3, 13e3)).n == 2


def test_every_figure_draws(both, figures):
    plot = both[0].intershot.plot
    for name in methods_of(plot):
        drawn = getattr(plot, name)(**arguments_for(getattr(plot, name)))
        if name == "movie":
            assert "<img" in drawn.to_jshtml()
        else:
            assert all(ax.has_data() for ax in np.ravel(drawn)), name
        figures.close("all")


def test_a_run_on_data_leaves_only_its_store_and_its_report(run, tmp_path):
    summary = run({"a": SIGNAL[0], "b": SIGNAL[1]}, RATE | {"store.report": True})
    assert (summary.complete, summary.input_description) == (True, "arrays in memory")
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["out.outcome.json", "out.report.html", "out.report.json", "out.zarr"]
    assert json.loads((tmp_path / "out.report.json").read_text())["complete"]
    assert_store_accurate(intershot.open(summary.store), 4, SIGNAL[:2, 40_000:], FS)


def test_an_interrupted_run_keeps_its_chunks_and_resumes_only_with_the_same_data(
    run, tmp_path, monkeypatch
):
    write, written = BlockWriter.write, []

    def interrupt_at_the_third_chunk(self, position, values):
        if values.ndim == 3:
            written.append(position[0])
            if position[0] == 2 and written.count(2) == 1:
                raise KeyboardInterrupt
        write(self, position, values)

    monkeypatch.setattr(BlockWriter, "write", interrupt_at_the_third_chunk)
    with pytest.raises(KeyboardInterrupt):
        run(SIGNAL)
    state = intershot.status(tmp_path / "out.zarr")
    # Several chunks are written at once, so some that follow the interrupted one may be kept too.
    assert ({0, 1, 2} & set(state.chunks["received"]), state.writer) == ({0, 1}, None)

    other = SIGNAL.copy()
    other[1, 15_000] += 1
    with pytest.raises(InputError, match="the samples of chunk 1 differ"):
        run(other)
    assert run(SIGNAL.copy()).complete
    assert run(SIGNAL).complete
    assert sorted(written) == [0, 1, 2, 2, 3, 4]
    assert_same_shot(intershot.open(state.store), intershot.analyse(SIGNAL, FS))

    assert run(other, overwrite=True).complete
    assert_same_shot(intershot.open(state.store), intershot.analyse(other, FS))
    assert {path.name for path in tmp_path.iterdir()} == {"out.outcome.json", "out.zarr"}


def test_the_store_can_be_filled_and_analysed_again_without_the_data(run, client):
    store = run(SIGNAL, RATE | {"analysis.enabled": False}).store
    assert intershot.status(store).chunks["received"] == (0, 1, 2, 3, 4)
    assert intershot.fill(store, client=client).complete
    again = run(store, {"stft.nfft": 128}, "again.zarr").store
    assert_store_accurate(intershot.open(again), 0, SIGNAL[:, :10_000], FS, nfft=128)


def test_a_part_that_cannot_be_read_fails_only_its_chunk_of_a_run(run):
    def fail_once(block, block_id):
        if block_id[1] == 2 and is_broken:
            raise OSError("the disk is gone")
        return block

    is_broken, data = True, xr.DataArray(SIGNAL).chunk(dim_1=10_000)
    data.data = data.data.map_blocks(fail_once, meta=SIGNAL[:0, :0])
    with dask.config.set(scheduler="synchronous"):
        with pytest.raises(InputError, match=r"Chunk 2 .* the disk is gone"):
            intershot.analyse(data, FS)
        with pytest.raises(intershot.IncompleteRunError, match="failed: 2"):
            run(data)
        is_broken = False
        assert_same_shot(intershot.open(run(data).store), intershot.analyse(SIGNAL, FS))


def test_a_refused_run_on_data_writes_nothing(run, tmp_path):
    with pytest.raises(InputError, match=r"source\.sample_rate"):
        run(SIGNAL, {})
    with pytest.raises(InputError, match="empty list"):
        run([])
    with pytest.raises(InputError, match="must be a path, not float"):
        intershot.run(SIGNAL, FS)
    assert list(tmp_path.iterdir()) == []


def test_a_list_of_paths_names_a_file_for_each_channel(run, tmp_path):
    paths = [write_npz(tmp_path / f"coil{row}.npz", SIGNAL[row : row + 1]) for row in range(3)]
    shot = intershot.open(run([paths[0], str(paths[1]), paths[2]], {}).store)
    assert shot.channel.values.tolist() == ["coil0", "coil1", "coil2"]
    assert_store_accurate(shot, 1, SIGNAL[:, 10_000:20_000], FS)


def test_the_examples_of_the_package_and_of_the_manual_run(client, tmp_path, monkeypatch, figures):
    result = doctest.testmod(intershot, verbose=False)
    assert (result.failed, result.attempted) == (0, 4)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(intershot, "run", partial(intershot.run, client=client))
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    first, _, forms, *_ = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(first + forms, names)
    # Half of each channel's power is shared.
    assert names["mean"].coherence.mean() == pytest.approx(0.5, abs=0.01)
    assert intershot.status("signal.zarr").complete
