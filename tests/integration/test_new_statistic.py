"""A new built-in statistic is one file: from the setting to the store, the reader and an export.

The files are added to a copy of the package, in which the command and its workers then run.
"""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import xarray as xr

import intershot
from intershot.kernels import statistics
from support.inputs import FS, correlated_noise, write_npz
from support.processes import assert_refused, submit, submit_here

NFFT, CHUNK = 64, 4000
BINS = slice(2, 26)
LAGS = np.arange(-5, 6)
SIGNAL = correlated_noise(4, 2 * CHUNK)
SIGNAL[3, CHUNK:] = 7
STORED, SWAPPED, UNSTORED, FLAT = "ab", "ba", "bc", "ad"


def declaration(name, fields, before=""):
    return (
        "import numpy as np\n"
        "from intershot.kernels.spec.statistic import Statistic\n"
        f"{textwrap.dedent(before)}\n"
        f"STATISTIC = Statistic(name={name!r}, long_name={name!r}, definition='', {fields})\n"
    )


VECTOR_FORM = """
    def packed_imaginary_part(re, im, x, y):
        return (im * x * y).packed()

    def kernel(work, block, out):
        sums = work.coherency(block)
        work.at_each_frequency(packed_imaginary_part, block, sums, work.spectra.defined, out)
"""
FILES = {
    # The example in the package's docstring, exactly as a newcomer would copy it.
    "quadrature": textwrap.dedent(statistics.__doc__.split("::\n")[1].split("\n\n`")[0]),
    "imaginary_coherency": declaration(
        "imaginary_coherency",
        "units='1', full_scale=1.0, swapped='negated', kernel=kernel,"
        "from_spectra=lambda s, axes: s.cross.imag / np.sqrt(s.ref_power * s.cmp_power)",
        VECTOR_FORM,
    ),
    "peak_product": declaration(
        "peak_product",
        "units='{power}', is_power=True, swapped='same',"
        "from_segments=lambda x, y, axes: abs(x * y).max(axis=1)",
    ),
    "mean_frequency": declaration(
        "mean_frequency",
        "units='Hz', axis=None,"
        "from_spectra=lambda s, axes: s.ref_power @ axes.frequencies / s.ref_power.sum(axis=-1)",
    ),
    "squared_correlation": declaration(
        "squared_correlation",
        "units='1', axis='lag', full_scale=1.0, swapped='mirrored', from_spectra=lambda s, axes:"
        "s.correlation(axes.bins, axes.segmenting.nfft, axes.lags) ** 2",
    ),
}


def from_scipy(x, y, nfft=NFFT, bins=BINS):
    """Compute the five statistics of two rows of samples."""
    options = {"fs": FS, "window": "hann", "nperseg": nfft, "noverlap": nfft // 2}
    frequency, cross = scipy.signal.csd(y, x, **options)
    x_power, y_power = (scipy.signal.welch(row, **options)[1] for row in (x, y))
    x_segments, y_segments = (scipy.signal.spectrogram(row, **options)[2] for row in (x, y))
    two_sided = scipy.signal.csd(y, x, return_onesided=False, **options)[1]
    covariance = np.fft.ifft(two_sided, norm="forward").real
    return {
        "quadrature": cross.imag[bins],
        "imaginary_coherency": (cross.imag / np.sqrt(x_power * y_power))[bins],
        "peak_product": np.sqrt(x_segments * y_segments).max(axis=1)[bins],
        "mean_frequency": np.average(frequency[BINS], weights=x_power[BINS]),
        "squared_correlation": covariance[LAGS] ** 2 / (x_power.sum() * y_power.sum()),
    }


def expected_of(pair, chunk, **options):
    rows = ["abcd".index(name) for name in pair]
    return from_scipy(*SIGNAL[rows, chunk * CHUNK : (chunk + 1) * CHUNK], **options)


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 0, 2e-4 * np.abs(expected).max())


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The variables with which a process imports the extended copy of the package."""
    root = tmp_path_factory.mktemp("package")
    ignored = shutil.ignore_patterns("*.nbc")
    shutil.copytree(Path(intershot.__file__).parent, root / "intershot", ignore=ignored)
    folder = root / "intershot/kernels/statistics"
    for name, source in FILES.items():
        (folder / f"{name}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:  # so that this process finds the files too
        patch.setattr(statistics, "__path__", [*statistics.__path__, str(folder)])
        yield os.environ | {"PYTHONPATH": str(root)}
    for name in FILES:
        sys.modules.pop(f"{statistics.__name__}.{name}", None)


@pytest.fixture(scope="module")
def store(environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shot")
    path = write_npz(folder / "in.npz", SIGNAL, channel=list("abcd"))
    settings = {
        "analysis.statistics": ",".join(FILES),
        "analysis.pairs.ref": "a",
        "analysis.pairs.cmp": "b,d",
        "analysis.frequency_range": [BINS.start * FS / NFFT, (BINS.stop - 1) * FS / NFFT],
        "analysis.max_lag": LAGS[-1] / FS,
        "source.chunk_size": CHUNK,
        "stft.nfft": NFFT,
        "cluster.workers": 1,
        "cluster.dashboard_address": "127.0.0.1:0",
    }
    options = [f"--set={key}={value}" for key, value in settings.items()]
    result = submit("run", path, "-o", folder / "out.zarr", *options, env=environment)
    assert result.returncode == 0, result.stderr
    return folder / "out.zarr"


@pytest.mark.parametrize("name", FILES)
def test_it_is_stored_and_opened(store, name):
    for shot in (xr.open_zarr(store, chunks=None), intershot.open(store)):
        for chunk in (0, 1):
            assert_close(shot[name][chunk, 0], expected_of(STORED, chunk)[name])
        assert_close(shot[name][0, 1], expected_of(FLAT, 0)[name])
        assert shot[name][1, 1].isnull().all()
        assert shot["quadrature"].units == shot["auto_power"].units


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("pair", [STORED, SWAPPED, UNSTORED])
def test_the_accessor_gives_it_for_any_pair_and_band(store, name, pair):
    accessor = intershot.open(store).intershot
    assert_close(accessor.pair(*pair)[name][1], expected_of(pair, 1)[name])
    for first, last in [(5, 9), (20, 30)]:  # the second goes beyond what is stored
        found = accessor.pair(*pair, band=(first * FS / NFFT, last * FS / NFFT))[name][1]
        assert_close(found, expected_of(pair, 1, bins=slice(first, last + 1))[name])


@pytest.mark.parametrize("name", FILES)
def test_an_unstored_pair_is_nan_where_a_channel_is_flat(store, name):
    found = intershot.open(store).intershot.pair("d", "c")[name]
    assert_close(found[0], expected_of("dc", 0)[name])
    assert found[1].isnull().all()


def test_it_is_averaged_if_it_follows_from_the_mean_spectra_and_else_named(store):
    accessor = intershot.open(store).intershot
    mean = accessor.average("b", "c")
    both = [expected_of(UNSTORED, chunk)["quadrature"] for chunk in (0, 1)]
    assert_close(mean["quadrature"], np.mean(both, axis=0))
    assert not {"peak_product", "mean_frequency", "squared_correlation"} & set(mean)

    finer, expected = accessor.average("b", "c", nfft=128), from_scipy(*SIGNAL[1:3], 128, np.s_[:])
    columns = accessor.pair("b", "c", nfft=128)
    for name in ("quadrature", "imaginary_coherency"):
        assert_close(finer[name], expected[name])
        assert_close(columns[name][1], expected_of(UNSTORED, 1, nfft=128, bins=np.s_[:])[name])


def test_it_is_drawn_or_refused_with_the_reason(store, figures):
    plot = intershot.open(store).intershot.plot
    for name in FILES:
        assert plot.pair(*SWAPPED, show=name).has_data()
    with pytest.raises(intershot.InputError, match="leave out nfft"):
        plot.pair(*STORED, show="peak_product", nfft=128)


def test_it_is_exported_for_any_pair(store, tmp_path):
    pairs = ["--pair", *SWAPPED, "--pair", *UNSTORED]
    result = submit_here("export", store, "-o", tmp_path / "out.nc", *pairs)
    assert result.returncode == 0, result.stderr
    with xr.open_dataset(tmp_path / "out.nc", engine="h5netcdf") as exported:
        assert (exported.quadrature.dtype, exported.imaginary_coherency.dtype) == ("f8", "f4")
        for name in FILES:
            for row, pair in enumerate([SWAPPED, UNSTORED]):
                assert_close(exported[name][1, row], expected_of(pair, 1)[name])


def test_reading_it_imports_no_heavy_library(store, environment):
    script = (
        "import sys, intershot\n"
        "shot = intershot.open(sys.argv[1]).load()\n"
        "shot.intershot.pair('b', 'c').load()\n"
        "print(sorted({'numba', 'matplotlib', 'distributed'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", script, store]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.stdout == "[]\n", result.stderr


@pytest.mark.parametrize(
    ("name", "formula", "phrase"),
    [
        ("is_complex", "s.cross", "is_complex failed on a trial with noise: TypeError: it must"),
        ("lacks_axis", "s.coherence.mean(axis=-1)", "which its axis declares"),
        ("variance", "s.coherence", "The name variance is taken"),
    ],
)
def test_a_mistake_in_the_file_is_refused_before_a_cluster_starts(
    tmp_path, monkeypatch, name, formula, phrase
):
    fields = f"units='1', from_spectra=lambda s, axes: {formula}"
    (tmp_path / f"{name}.py").write_text(declaration(name, fields))
    monkeypatch.setattr(statistics, "__path__", [*statistics.__path__, str(tmp_path)])
    arguments = [write_npz(tmp_path / "in.npz", SIGNAL), "-o", tmp_path / "out.zarr"]
    result = submit_here("run", *arguments, "--set", f"analysis.statistics={name}")
    assert_refused(result, phrase)
    assert not (tmp_path / "out.zarr").exists()


def test_an_installation_without_the_file_reads_the_statistic_as_it_is_stored(store, tmp_path):
    result = submit("export", store, "-o", tmp_path / "out.nc")
    assert result.returncode == 0, result.stderr
    exported, stored = xr.load_dataset(tmp_path / "out.nc"), xr.open_zarr(store)
    np.testing.assert_allclose(exported.quadrature, stored.quadrature, rtol=1e-6)
