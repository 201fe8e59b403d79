"""IMAS entries that IMAS-Python writes, and a real one. All but that one are synthetic."""

import os
import shutil
from importlib import util

import numpy as np
import pytest

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers import open_source
from support.inputs import correlated_noise, read_source, snapshot

imas = pytest.importorskip("imas")

N, RATE = 3000, 500e3
TIME = 1 + np.arange(N) / RATE
SAMPLES = correlated_noise(3, N)
NAMES = ("P3", "P1", "P2")
R, Z, PHI = np.array([[1.0, 1.1, 1.2], [0.0, -0.1, 0.3], [0.0, 0.5, 4.0]])
OLD, NEW = "3.39.0", "4.0.0"


@pytest.fixture(params=["hdf5", "netcdf"])
def put(request, tmp_path):
    """Write IDSs to a new entry, and return its folder or its file."""

    def put(*all_ids, occurrence=0):
        path = tmp_path / ("entry" if request.param == "hdf5" else "entry.nc")
        uri = f"imas:hdf5?path={path}" if request.param == "hdf5" else str(path)
        with imas.DBEntry(
            uri, "w", dd_version=imas.util.get_data_dictionary_version(all_ids[0])
        ) as entry:
            for ids in all_ids:
                entry.put(ids, occurrence)
        return path

    return put


def new(name, array, version, *, is_homogeneous=False):
    ids = imas.IDSFactory(version).new(name)
    ids.ids_properties.homogeneous_time = int(is_homogeneous)
    # An entry whose channels have their own times may have a slow one too.
    ids.time = TIME if is_homogeneous else 10 * TIME
    ids[array].resize(3)
    for element, text in zip(ids[array], NAMES, strict=True):
        element.name = text
    return ids


def magnetics(version=NEW, *, is_homogeneous=False):
    ids = new("magnetics", "b_field_pol_probe", version, is_homogeneous=is_homogeneous)
    for row, probe in enumerate(ids.b_field_pol_probe):
        probe.position.r, probe.position.z, probe.position.phi = R[row], Z[row], PHI[row]
        probe.poloidal_angle = 1.5
        probe.field.data = SAMPLES[row]
        if not is_homogeneous:
            probe.field.time = TIME
    return ids


def soft_x_rays(n_bands=1):
    ids = new("soft_x_rays", "channel", NEW)
    for row, channel in enumerate(ids.channel):
        channel.energy_band.resize(n_bands)
        channel.brightness.data = SAMPLES[row] + np.c_[:n_bands]
        channel.brightness.time = TIME
        channel.line_of_sight.first_point.phi = PHI[row]
        channel.line_of_sight.second_point.phi = PHI[row] + (row == 2)
    return ids


def assert_right(result, units, samples=SAMPLES, names=NAMES):
    diagnostic, spans, found = result
    assert (diagnostic.channels, diagnostic.units) == (names, units)
    assert (diagnostic.sample_rate, spans[0].t_start) == (RATE, 1)
    np.testing.assert_array_equal(found, samples)
    return diagnostic


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("is_homogeneous", [False, True])
def test_probes_have_their_names_positions_and_times(put, version, is_homogeneous):
    path = put(magnetics(version, is_homogeneous=is_homogeneous))
    diagnostic = assert_right(read_source(path, chunk_size=700), "T")
    np.testing.assert_array_equal(diagnostic.positions, [R, Z])
    np.testing.assert_array_equal(diagnostic.phi, PHI)
    assert diagnostic.theta is None
    assert diagnostic.notes == ()
    assert diagnostic.description["layout"].endswith(f"data dictionary {version}")
    assert diagnostic.description["variable"] == "magnetics/b_field_pol_probe/field"


@pytest.mark.parametrize("version", ["3.25.0", OLD, NEW])
def test_ece_in_each_form_that_the_dictionary_has_had(put, version):
    ids = new("ece", "channel", version)
    for row, channel in enumerate(ids.channel):
        signal = channel.t_radiation if version == NEW else channel.t_e
        signal.data = SAMPLES[row]
        (signal if hasattr(signal, "time") else channel).time = TIME
        for name, value in (("r", R[row]), ("z", Z[row]), ("phi", PHI[row]), ("theta", -PHI[row])):
            if version == "3.25.0":
                channel.position[name].data, channel.position[name].time = [value], [1.0]
            else:
                channel.position[name] = np.full(N, value)
    diagnostic = assert_right(read_source(put(ids)), "eV")
    found = [*diagnostic.positions, diagnostic.phi, diagnostic.theta]
    np.testing.assert_array_equal(found, [R, Z, PHI, -PHI])


def test_soft_x_rays_have_an_angle_if_they_look_within_one_plane(put):
    diagnostic = assert_right(read_source(put(soft_x_rays())), "W.m^-2.sr^-1")
    np.testing.assert_array_equal(diagnostic.phi, [*PHI[:2], np.nan])


def test_each_energy_band_is_a_channel(put):
    names = tuple(f"{name}_band{band}" for name in NAMES for band in (1, 2))
    expected = [row + band for row in SAMPLES for band in (0, 1)]
    assert_right(read_source(put(soft_x_rays(2))), "W.m^-2.sr^-1", expected, names)


def test_late_short_and_empty_probes_are_padded(put):
    ids, expected = magnetics(), np.full((4, N), np.nan)
    _, late, short = ids.b_field_pol_probe
    late.field.data, late.field.time = SAMPLES[1, 4:], TIME[4:]
    short.field.data, short.field.time = SAMPLES[2, :1000], TIME[:1000]
    ids.b_field_pol_probe.resize(4, keep=True)
    ids.b_field_pol_probe[3].name = "spare"
    expected[0], expected[1, 4:], expected[2, :1000] = SAMPLES[0], SAMPLES[1, 4:], SAMPLES[2, :1000]
    diagnostic = assert_right(read_source(put(ids)), "T", expected, (*NAMES, "spare"))
    assert np.isnan(diagnostic.positions[:, 3]).all()


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        (TIME + 1e-6, "not a whole number of samples"),
        (2 * TIME - 1, "different sample rates"),
        (TIME + 0.8e-6 * (np.arange(N) == 2000), r"probe\[2\]/field/time.* not evenly spaced"),
    ],
)
def test_a_probe_on_another_clock_is_refused(put, time, cause):
    ids = magnetics()
    ids.b_field_pol_probe[2].field.time = time
    path = put(ids)
    with pytest.raises(InputError, match=cause):
        read_source(path)
    assert_right(read_source(path, channels=NAMES[:2]), "T", SAMPLES[:2], NAMES[:2])


def test_what_the_entry_marks_as_missing_or_invalid_is_nan(put):
    ids, expected = magnetics(), SAMPLES.copy()
    first, second, third = (probe.field for probe in ids.b_field_pol_probe)
    first.data = np.where(np.arange(N) == 5, -9e40, SAMPLES[0])
    first.validity, second.validity = -1, -2
    third.validity_timed = np.where(np.arange(N) < 100, -2, 0).astype("i4")
    expected[0, 5] = expected[1] = expected[2, :100] = np.nan
    notes = " ".join(assert_right(read_source(put(ids)), "T", expected).notes)
    assert "invalid, so they are not read: P1" in notes
    assert "doubtful: P3" in notes


def test_identifiers_stand_in_for_names_that_repeat(put):
    ids = magnetics(OLD)
    for probe, name in zip(ids.b_field_pol_probe, NAMES, strict=True):
        probe.name, probe.identifier = "Mirnov coil", name
    assert_right(read_source(put(ids)), "T")


def test_the_variable_names_the_array(put):
    ids = magnetics()
    for probe in ids.b_field_pol_probe:
        probe.voltage.data, probe.voltage.time = 2 * probe.field.data, TIME
    path = put(ids, soft_x_rays())
    with pytest.raises(InputError, match=r"them: magnetics/b_field_pol_probe, soft_x_rays/channel"):
        read_source(path)
    with pytest.raises(InputError, match=r"no signals in 'ece'.* magnetics, soft_x_rays"):
        read_source(path, variable="ece")
    for name in (
        "magnetics",
        "Magnetics/b_field_pol_probe",
        "magnetics.b_field_pol_probe[:].field",
    ):
        assert_right(read_source(path, variable=name), "T")
    assert "may also name" in read_source(path, variable="magnetics")[0].notes[0]
    result = read_source(path, variable="magnetics/b_field_pol_probe/voltage/data")
    assert_right(result, "V", 2 * SAMPLES)


@pytest.mark.parametrize("is_homogeneous", [False, True])
def test_another_occurrence(put, is_homogeneous):
    path = put(magnetics(is_homogeneous=is_homogeneous), occurrence=2)
    assert assert_right(read_source(path), "T").description["variable"].startswith("magnetics:2/")
    assert_right(read_source(path, variable="magnetics:2/b_field_pol_probe"), "T")


def test_the_ways_to_name_an_entry(tmp_path):
    query = f"user={tmp_path};database=vest;version=3;pulse=7;run=1"
    with imas.DBEntry(f"imas:hdf5?{query}", "w", dd_version=NEW) as entry:
        entry.put(magnetics())
    (master,) = tmp_path.rglob("master.h5")
    folder = master.parent
    uris = [f"imas:hdf5?{query}", f"imas:hdf5?path={folder}#magnetics/b_field_pol_probe"]
    for location in (folder, master, folder / "magnetics.h5", *uris):
        assert_right(read_source(location), "T")


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("imas://127.0.0.1/uda?path=/entry", "only local ones"),
        ("imas:mdsplus?path=/entry", "imas convert"),
        ("imas:hdf5?pulse=1", "needs a path"),
        ("imas:hdf5?path={}/absent", "There is no IMAS entry"),
    ],
)
def test_a_uri_that_cannot_be_read(tmp_path, uri, cause):
    with pytest.raises(InputError, match=cause):
        read_source(uri.format(tmp_path))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", [0o644, 0o444])
def test_the_entry_is_never_opened_for_writing(put, tmp_path, mode):
    path = put(magnetics())
    for file in snapshot(tmp_path):
        file.chmod(mode)
    before = snapshot(tmp_path)
    with open_source(SourceConfig(path=path)) as source:
        assert_right(read_source(path), "T")  # a second reader is not locked out
        # The administrator may write to any file, so look at how they are open.
        links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]  # noqa: PTH208
        ours = [it for it in links if os.path.realpath(it).startswith(str(tmp_path))]
        assert ours
        assert not any(os.lstat(link).st_mode & 0o200 for link in ours)
        revision = source.revision
    assert snapshot(tmp_path) == before
    with open_source(SourceConfig(path=path)) as source:
        assert source.revision == revision


def test_a_rewritten_entry_is_another_input(put):
    path = put(magnetics())
    with open_source(SourceConfig(path=path)) as source:
        os.utime(path / "magnetics.h5" if path.is_dir() else path, ns=(0, 0))
        assert "written to after" in next(source.chunks([0])).reason
        with open_source(SourceConfig(path=path)) as later:
            assert later.revision != source.revision


def test_without_the_extra_only_a_stored_name_is_read(put, monkeypatch):
    path = put(magnetics())
    monkeypatch.setattr(util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="optional extra 'imas'"):
        read_source(path)
    name = "b_field_pol_probe[]&field&data" if path.is_dir() else "0/b_field_pol_probe.field.data"
    assert_right(read_source(path, variable=f"magnetics/{name}"), "1" if path.is_dir() else "T")


def test_any_other_dataset_is_read_as_in_a_generic_file(put):
    ids = new("ece", "channel", NEW, is_homogeneous=True)
    ids.t_radiation_central.data = SAMPLES[0]
    path = put(ids)
    if path.is_dir():
        result = read_source(path / "ece.h5", variable="ece/t_radiation_central&data")
    else:
        result = read_source(path, variable="ece/0/t_radiation_central.data")
    assert result[0].sample_rate == RATE
    np.testing.assert_array_equal(result[2], SAMPLES[:1])
    with pytest.raises(InputError, match=r"Unset source\.time_variable"):
        read_source(path, time_variable="ece/time")


def test_the_real_entry_is_what_imas_python_reads(public_data, tmp_path):
    folder = shutil.copytree(public_data("data/vest_imas"), tmp_path / "vest")
    diagnostic, spans, samples = read_source(folder)
    with imas.DBEntry(f"imas:hdf5?path={folder}", "r") as entry:
        probes = entry.get("magnetics", lazy=True, autoconvert=False).b_field_pol_probe
        assert diagnostic.channels == tuple(probe.name.value for probe in probes)
        np.testing.assert_array_equal(samples, [probe.field.data.value for probe in probes])
    assert (diagnostic.sample_rate, spans[0].t_start) == pytest.approx((25e3, 0.26), rel=1e-9)
    np.testing.assert_allclose(diagnostic.positions[:, 0], [0.089, 0.54])
    assert diagnostic.phi is None
