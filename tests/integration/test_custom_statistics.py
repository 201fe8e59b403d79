"""A user's statistic, from a notebook's namespace or an entry point to the store."""

import threading

import numpy as np
import pytest
import scipy.signal
import xarray as xr

import intershot
from support.inputs import FS, correlated_noise, write_npz

NOTEBOOK = """
import numpy as np
import intershot

@intershot.statistic(units="{power}", long_name="quadrature spectrum")
def quadrature(x, y, frequency):
    return GAIN * (x * y.conj()).mean(axis=1).imag

@intershot.statistic(units="Hz", dims=("pair",))
def Peak(x, y, frequency):
    return frequency[abs((x * y.conj()).mean(axis=1)).argmax(axis=1)]
"""


def notebook(gain=1):
    """Define two statistics as a notebook would, so that no worker can import them."""
    names = {"__name__": "__main__", "GAIN": gain}
    exec(NOTEBOOK, names)
    return names["quadrature"], names["Peak"]


@pytest.fixture
def signal():
    signal = 1e-21 * (correlated_noise(4, 20_000) + 3 * np.sin(np.pi * np.arange(20_000) / 8))
    signal[3, 10_000:] = 0
    return signal


@pytest.fixture
def path(signal, tmp_path):
    return write_npz(tmp_path / "in.npz", signal, channel=list("abcd"))


def test_it_runs_on_the_workers_and_appears_in_the_store(analyse, signal, path, tmp_path):
    statistics = ["coherence", *notebook()]
    store = analyse(
        path, {"analysis.statistics": statistics, "analysis.frequency_range": [1e4, 1e5]}
    )
    assert store.quadrature.attrs["units"] == store.auto_power.attrs["units"]
    assert (store.Peak.dims, store.quadrature.long_name) == (
        ("time", "pair"),
        "quadrature spectrum",
    )
    frequency, cross = scipy.signal.csd(signal[0, :10_000], signal[2, :10_000], FS, nperseg=512)
    cross = cross[(frequency >= 1e4) & (frequency <= 1e5)]
    assert (abs(store.quadrature[0, 2] + cross.imag) < 1e-5 * abs(cross)).all()
    is_flat = (store.time > 0.02) & (store.cmp == "d")
    assert (store.Peak.fillna(0) == xr.where(is_flat, 0, FS / 16)).all()

    # The reader does all of this without the function, as it would in another process.
    shot = intershot.open(tmp_path / "out.zarr")
    np.testing.assert_array_equal(shot.intershot.pair("a", "c").quadrature, store.quadrature[:, 2])
    np.testing.assert_array_equal(shot.Peak, store.Peak)
    assert shot.intershot.pair("c", "a").quadrature.isnull().all()
    assert intershot.status(tmp_path / "out.zarr").statistics == ("coherence", "quadrature", "Peak")
    assert "Peak" not in analyse(tmp_path / "out.zarr", name="again.zarr")


def test_its_figure_suits_its_sign_and_shape_or_says_why_there_is_none(
    analyse, path, tmp_path, figures
):
    pairs = {"ref": ["a"], "cmp": ["c"]}
    store = analyse(path, {"analysis.statistics": notebook(), "analysis.pairs": pairs})
    plot = intershot.open(tmp_path / "out.zarr").intershot.plot
    (mesh,) = plot.pair("a", "c", show="quadrature").collections
    largest = float(abs(store.quadrature).max())
    assert (mesh.cmap.name, mesh.get_clim()) == ("RdBu_r", (-largest, largest))
    ax = plot.pair("a", "c", show="Peak")
    assert (ax.get_ylabel(), *ax.lines[0].get_ydata()) == ("Peak (kHz)", FS / 16e3, FS / 16e3)
    for names, options, cause in [
        ("ca", {}, r"stored for \(a, c\)"),
        ("ab", {}, "not among analysis.pairs"),
        ("ac", {"nfft": 128}, "leave out nfft"),
    ]:
        with pytest.raises(intershot.InputError, match=cause):
            plot.pair(*names, show="quadrature", **options)


def test_it_resumes_unless_the_function_has_changed_and_is_removed_with_its_store(
    analyse, client, path, tmp_path
):
    store = tmp_path / "out.zarr"
    analyse(path, {"analysis.statistics": notebook()[0], "analysis.enabled": False})
    with pytest.raises(intershot.InputError, match="the function quadrature has changed"):
        analyse(path, {"analysis.statistics": notebook(gain=2)[0]})
    call = r'needs the function quadrature.*settings={"analysis.statistics": \[quadrature\]}'
    for settings in (None, {"analysis.statistics": "quadrature"}):
        with pytest.raises(intershot.InputError, match=call):
            intershot.fill(store, settings=settings, client=client)
    assert intershot.fill(
        store, settings={"analysis.statistics": notebook()[0]}, client=client
    ).complete
    assert analyse(path, {"analysis.statistics": notebook()[0]}).quadrature[0].notnull().all()
    analyse(path, overwrite=True)
    assert not (store / "quadrature").exists()


def test_an_installed_one_is_named_like_any_other(analyse, path, tmp_path, monkeypatch):
    (tmp_path / "lab.py").write_text(f"GAIN = 1\n{NOTEBOOK}")
    (record := tmp_path / "lab-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[intershot.statistics]\ntop = lab:Peak\nlost = lab:gone"
    )
    monkeypatch.syspath_prepend(tmp_path)
    store = analyse(path, {"analysis.statistics": "top,coherence"})
    assert (store.top[0] == FS / 16).all()
    assert intershot.fill(tmp_path / "out.zarr").complete
    assert "argmax" in store.top.definition
    with pytest.raises(intershot.InputError, match="Did you mean 'top'"):
        analyse(path, {"analysis.statistics": "topp"})
    with pytest.raises(intershot.InputError, match="lab:gone cannot be loaded"):
        analyse(path, {"analysis.statistics": "lost"})


def declared(name, body):
    body.__name__ = name
    return intershot.statistic(units="1")(body)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, y, f: x.real.mean(1), "must be declared"),
        (declared("<lambda>", lambda x, y, f: x.real.mean(1)), "define the function with def"),
        (declared("signal", lambda x, y, f: x.real.mean(1)), "is taken"),
        (declared("coherence", lambda x, y, f: x.real.mean(1)), "is taken"),
        (declared("pair", lambda x, y, f: x.real.mean(1)), "is taken"),
        (declared("mine", lambda x, y, f: x.mean(1)), "real numbers"),
        (declared("mine", lambda x, y, f: x.real.mean(0)), r"must return the shape \(3, 257\)"),
        (declared("mine", lambda x, y: x.real.mean(1)), "takes 2 positional"),
        (declared("mine", lambda x, y, f, lock=threading.Lock(): x), "cannot be sent"),  # noqa: B008
    ],
)
def test_a_mistake_is_refused_before_anything_starts(path, tmp_path, function, cause):
    with pytest.raises(intershot.InputError, match=cause):
        intershot.run(path, tmp_path / "out.zarr", settings={"analysis.statistics": [function]})
    assert not (tmp_path / "out.zarr").exists()


def test_an_error_on_a_worker_fails_its_chunks_with_the_message(analyse, path, capsys):
    @intershot.statistic(units="1")
    def picky(x, y, frequency):
        if abs(x).max() < 1e-9:
            raise ArithmeticError("too faint")
        return abs(x).mean(axis=1)

    with pytest.raises(intershot.IncompleteRunError, match="failed: 0-1"):
        analyse(path, {"analysis.statistics": [picky]})
    assert "ArithmeticError: too faint" in capsys.readouterr().err
