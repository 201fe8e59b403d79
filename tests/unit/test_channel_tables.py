"""Angles come from a file, and geometry and transfer functions from tables as people save them."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from intershot import InputError
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.readers import open_source
from intershot.pipelines.streams.announcement import Announcement, announce
from support.inputs import write_npz

NAMES, DEGREES = ["A", "B", "C"], np.array([0, 22.5, 270])


def diagnostic_of(path, **settings):
    with open_source(SourceConfig(path=str(path), **settings)) as source:
        return source.diagnostic


@pytest.fixture
def read(tmp_path):
    """Read a file with these variables, and with a table for each setting that is given."""

    def read(geometry=None, transfer_functions=None, channels=None, **variables):
        tables = {}
        for name, content in {
            "geometry": geometry,
            "transfer_functions": transfer_functions,
        }.items():
            if content is not None:
                tables[name] = tmp_path / f"{name}.csv"
                tables[name].write_bytes(content.encode() if isinstance(content, str) else content)
        path = write_npz(tmp_path / "in.npz", np.ones((3, 100)), channel=NAMES, **variables)
        return diagnostic_of(path, channels=channels, **tables)

    return read


def test_a_files_angles_are_read_in_rad_or_degrees(read, tmp_path):
    found = read(phi_deg=DEGREES, Theta=[0.5, -9e40, np.nan])
    assert_allclose(found.phi, np.deg2rad(DEGREES))
    assert_allclose(found.theta, [0.5, np.nan, np.nan])
    assert_allclose(read(phi=1.5).phi, [1.5] * 3)
    variables = {"signal": (("channel", "time"), np.ones((3, 100)))}
    variables["phi"] = ("channel", DEGREES, {"units": "Degrees"})
    xr.Dataset(variables, {"time": np.arange(100) / 1e5}).to_netcdf(tmp_path / "in.nc")
    assert_allclose(diagnostic_of(tmp_path / "in.nc").phi, np.deg2rad(DEGREES))


def test_a_files_doubtful_angles_get_a_note(read):
    found = read(phi=DEGREES, theta=[1, 2])
    assert found.theta is None
    assert "call it phi_deg" in found.notes[0]
    assert "'theta' is not stored" in found.notes[1]


@pytest.mark.parametrize(
    "content",
    [
        "channel,phi_deg\nC,270\nA,0\nB,22.5",
        "\ufeffChannel;Phi (deg);\r\nA;0;\r\nB;22,5;\r\n;;\r\nC;270;\r\n",
        "phi [°]\tchannel\n0\ta\n2.25E+01\tb\n+270\tc\n".encode("utf-16"),
        'Coils, 2024\n\n# channel, phi_deg\n"A", 0\n# moved\n"B", "22,5"\nC , 270\n',
    ],
    ids=["plain", "German spreadsheet", "Unicode text", "typed"],
)
def test_a_table_in_any_usual_form(read, content):
    found = read(content)
    assert_allclose(found.phi, np.deg2rad(DEGREES))
    assert (found.notes, found.positions, found.theta, found.gain) == ((), None, None, None)


def test_a_table_overrules_only_what_it_gives(read):
    table = "channel,R_mm,phi,gain,tehta\nB,1500,,-2,1\nC,,0.25,,1\nD,1,1,1,1\n"
    found = read(table, R=[1, 2, 3], z=[4, 5, 6], phi=[1, 2, 3])
    assert_allclose(found.positions, [[1, 1.5, 3], [4, 5, 6]])
    assert_allclose([found.phi, found.gain], [[1, 2, 0.25], [1, -2, 1]])
    endings = ["not used: tehta.", "the input lacks: D.", "no row for A."]
    assert all(map(str.endswith, found.notes, endings))
    assert len(found.notes) == 3


def test_transfer_functions_are_unwrapped_interpolated_and_selected(read):
    table = "channel,frequency_khz,phase_deg\nC,200,160\nC,0,0\nC,100,-100\nA,50,5\n"
    transfer = read(transfer_functions=table, channels=["B", "C"]).transfer
    found = np.rad2deg(transfer.phases_at(np.array([25e3, 150e3, 900e3])))
    assert_allclose(found, [[0, -25], [0, -150], [0, -200]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line of headings"),
        ("name,phi\nA,1", "no line of headings"),
        ("channel,phi\n", "no rows"),
        ("channel,angle\nA,1", "none of the columns .* only channel, angle"),
        ("channel,phi,phi_deg\nA,1,57", "two columns for phi"),
        ("channel,phi\nA,1\nB,90", "line 3: phi is 90, .* phi_deg"),
        ("channel,phi\nA,1,5", "line 2: it has 3 cells under 2 headings"),
        ("channel,phi\nA,1 rad", "line 2: '1 rad' is not a plain number"),
        ("channel,phi\nA,1e999", "not a plain number"),
        ('channel,R_mm\nA,"1,500"', "'1,500' is not a plain number"),
        ("channel,phi\nA,1\na,2", "line 3: A is already on line 2"),
        ("channel,phi\n,1", "name is missing"),
        ("channel,gain\nA,0", "the gain is 0"),
        ("channel,phi\nX,1", "none of the input's channels, which are A, B, C"),
        (b"PK\x03\x04\xff\xfe\x80", "not a text file"),
    ],
)
def test_a_faulty_geometry_is_refused(read, content, message):
    with pytest.raises(InputError, match=f"source.geometry .*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("channel,frequency\nA,1", "no column phase"),
        ("channel,frequency,phase\nA,1,", "the phase is missing"),
        ("channel,frequency,phase\nA,-1,0", "negative"),
        ("channel,frequency,phase\nA,1,0\nA,1,1", "line 3: A already has a phase at 1 Hz"),
    ],
)
def test_faulty_transfer_functions_are_refused(read, content, message):
    with pytest.raises(InputError, match=f"source.transfer_functions .*{message}"):
        read(transfer_functions=content)


def test_a_tables_path_starts_from_its_configuration_file(tmp_path):
    (tmp_path / "run.toml").write_text('source.geometry = "coils.csv"')
    assert load_config(tmp_path / "run.toml").source.geometry == str(tmp_path / "coils.csv")


def test_an_announcement_carries_the_coils_and_keeps_its_identity(read):
    def announced(diagnostic):
        facts = {"shot_id": "1", "chunk_size": 100, "is_open_ended": False}
        text = announce(diagnostic, [Span(0, 100, 0.0)], **facts).model_dump_json()
        return Announcement.model_validate_json(text)

    coils = announced(read("channel,theta,gain\nB,2,-1", "channel,frequency,phase\nC,5,-0.5"))
    assert coils.identity == announced(read()).identity
    found = coils.diagnostic()
    assert_allclose([found.theta, found.gain], [[np.nan, 2, np.nan], [1, -1, 1]])
    assert_allclose(found.transfer.phases, [[0], [0], [-0.5]])
