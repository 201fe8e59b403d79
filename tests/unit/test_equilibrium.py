"""Equilibria from G-EQDSK files and IMAS entries, against analytic ones."""

import re

import numpy as np
import pytest
from scipy.integrate import quad

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.equilibria import read_equilibria
from support.equilibria import Solovev, write_geqdsk
from support.inputs import snapshot

SHAPED = Solovev()
R, Z = np.array([[1.8, 1.9, 1.4, 2.2, 1.7, 2.29], [0.05, 0.3, -0.3, -0.1, 0.8, 0.05]])
DIRECTIONS = np.linspace(0.01, 6.27, 50)


def load(path):
    return read_equilibria(path).at(0)


def assert_is(equilibrium, exact):
    rho = exact.rho(R, Z)
    np.testing.assert_allclose(equilibrium.rho_pol(R, Z), rho, atol=2e-5)
    np.testing.assert_allclose(equilibrium.q(R, Z), [exact.q(it) for it in rho], rtol=1e-4)
    for radius in (0.2, 0.63, 0.97):
        found = equilibrium.theta_star(radius, DIRECTIONS)
        np.testing.assert_allclose(found, exact.theta_star(radius, DIRECTIONS), atol=2e-4)


@pytest.mark.parametrize(
    ("factor", "offset", "q_sign"),
    [(1, 0, 1), (-1, 0.3, 1), (2 * np.pi, -9, -1), (-2 * np.pi, 0, -1)],
)
def test_solovevs_equilibrium_in_any_convention(tmp_path, factor, offset, q_sign):
    assert_is(
        load(SHAPED.write(tmp_path / "g", factor=factor, offset=offset, q_sign=q_sign)), SHAPED
    )


def test_surfaces_and_the_toroidal_flux(tmp_path):
    equilibrium = load(SHAPED.write(tmp_path / "g"))
    assert equilibrium.axis == pytest.approx((SHAPED.R0, SHAPED.z0), abs=1e-5)
    assert equilibrium.surfaces_with(1.5) == pytest.approx([SHAPED.rho_with(1.5)], abs=1e-4)
    assert not len(equilibrium.surfaces_with(9))
    for rho in (0.3, 1, 1.05):
        np.testing.assert_allclose(SHAPED.rho(*equilibrium.outline(rho)), rho, atol=1e-5)

    def toroidal_flux(rho):
        # Each R of the surface has the height 2 elongation sqrt(size² - u²) / R.
        size = rho * (SHAPED.edge**2 - SHAPED.R0**2) / 2
        return quad(lambda u: np.sqrt(size**2 - u**2) / (SHAPED.R0**2 + 2 * u) ** 1.5, -size, size)[
            0
        ]

    expected = np.sqrt(toroidal_flux(0.6) / toroidal_flux(1))
    assert equilibrium.rho_tor_of(0.6) == pytest.approx(expected, abs=1e-4)


def test_a_slender_circle_follows_merezhkins_formula(tmp_path):
    # Circles whose centres are shifted by -c r² / (2 R0), so that beta_p + l_i / 2 is c.
    R0, a, c = 10.0, 0.2, 1.3
    R, z = R0 + np.linspace(-0.3, 0.3, 65), np.linspace(-0.3, 0.3, 65)
    squared = np.zeros((65, 65))
    for _ in range(20):
        squared = (R[:, None] - R0 + c * squared / (2 * R0)) ** 2 + z**2
    equilibrium = load(write_geqdsk(tmp_path / "g", R, z, squared, (R0, 0), a**2, 1 + 0 * R))
    r = 0.8 * a
    # His theta is about the surface's own centre.
    on_surface = R0 - c * r**2 / (2 * R0) + r * np.cos(DIRECTIONS), r * np.sin(DIRECTIONS)
    found = equilibrium.theta_star(0.8, equilibrium.direction(*on_surface) % (2 * np.pi))
    size = (c + 1) * r / R0
    np.testing.assert_allclose(found, DIRECTIONS - size * np.sin(DIRECTIONS), atol=size**2 / 2)


def test_there_is_no_q_beyond_the_separatrix_or_below_the_x_point(tmp_path):
    # The X point is at R = 2 and z = -1, where psi is 1/3.
    R, z = np.linspace(1, 3, 41), np.linspace(-1.6, 1.1, 55)
    psi = (R[:, None] - 2) ** 2 + z**2 + 2 * z**3 / 3
    equilibrium = load(write_geqdsk(tmp_path / "g", R, z, psi, (2, 0), 1 / 3, 1 + 3 * (R - 1)))
    inside, outside, private, off_grid = (2, -0.97), (2.7, 0), (2, -1.05), (3.5, 0)
    points = np.transpose([inside, outside, private, (2.1, -1.4), off_grid, (np.nan, 0)])
    flux = 3 * 0.97**2 - 2 * 0.97**3
    np.testing.assert_allclose(equilibrium.q(*points), [1 + 6 * flux, *[np.nan] * 5], rtol=1e-5)
    np.testing.assert_allclose(equilibrium.rho_pol(*points) ** 2, [flux, 1.47, *[np.nan] * 4], 1e-5)
    assert equilibrium.outline(1)[1].min() == pytest.approx(-1, abs=0.015)


def test_reversed_shear_has_two_surfaces_of_which_coils_see_the_outer(tmp_path):
    R, z = SHAPED.grid()
    q = 1.5 + 8 * (np.linspace(0, 1, len(R)) - 0.4) ** 2
    path = write_geqdsk(tmp_path / "g", R, z, SHAPED.psi(R[:, None], z), (1.8, 0), 1, q)
    assert load(path).surfaces_with(2) ** 2 == pytest.approx([0.15, 0.65], abs=1e-4)
    assert load(path).nearest_surface([2, 1, 9]) ** 2 == pytest.approx([0.65, 0.4, 1], abs=0.01)


def test_a_header_that_repeats_its_fluxes_the_wrong_way_round(tmp_path):
    lines = SHAPED.write(tmp_path / "g").read_text().splitlines(keepends=True)
    inner, outer = lines[2][32:48], lines[2][48:64]
    lines[3] = lines[3][:16] + outer + lines[3][32:]
    lines[4] = lines[4][:32] + inner + lines[4][48:]
    (tmp_path / "g").write_text("".join(lines))
    assert_is(load(tmp_path / "g"), SHAPED)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("EFITD 01/23/2002 #145419 2100ms", 2.1),
        ("#145419-2100  MS", 2.1),
        ("t=5.0E-01 s", 0.5),
        ("t=5.0e+02ms", 0.5),
        ("t=.5sec", 0.5),
        ("t = -0.05 s", -0.05),
        ("t = 0,5 s", np.nan),
        ("t = 5.0D-01 s", np.nan),
    ],
)
def test_a_headers_time_is_read_whole_or_not_at_all(tmp_path, header, seconds):
    first, rest = SHAPED.write(tmp_path / "a").read_text().split("\n", 1)
    (tmp_path / "a").write_text(f"{header:48}{first[48:]}\n{rest}")
    assert load(tmp_path / "a").time == pytest.approx(seconds, nan_ok=True)


def test_files_have_their_times_from_names_headers_or_keys(tmp_path):
    named = SHAPED.write(tmp_path / "g022289.02100_500")
    headed, timeless = SHAPED.write(tmp_path / "a", time=2300), SHAPED.write(tmp_path / "b")
    series = read_equilibria([headed, named])
    assert [series.at(it).time for it in (0, 2.2, 2.21)] == pytest.approx([2.1005, 2.1005, 2.3])
    assert np.isnan(load(timeless).time)
    SHAPED.write(tmp_path / "g022289.02400_kinetic")
    assert sorted(read_equilibria(tmp_path.glob("g0*")).times) == pytest.approx([2.1005, 2.4])
    assert read_equilibria({1: named, 2: timeless}).at(1.8).time == 2
    with pytest.raises(InputError, match="b has no time of its own"):
        read_equilibria([named, timeless])


@pytest.mark.parametrize(
    ("ending", "form", "per_line"),
    [
        ("  3  65  49", "{:20.12E}", 4),
        (" 65 49", "{:.9e} ", 7),
        ("   3  65  49  a remark", "{:16.9E}", 5),
        ("   3  65  49", "{:.10E}", 5),
    ],
    ids=["wide", "free", "remark", "no spaces"],
)
def test_numbers_in_any_layout_and_without_the_outlines(tmp_path, ending, form, per_line):
    body = SHAPED.write(tmp_path / "g", factor=-1, offset=0.3).read_text().partition("\n")[2]
    numbers = [form.format(float(it)) for it in re.findall(r"-?\d\.\d+E[+-]\d\d", body)]
    lines = ["".join(numbers[at : at + per_line]) for at in range(0, len(numbers), per_line)]
    (tmp_path / "g").write_text("  \r\n".join(["A code, t=1.25 s".ljust(48) + ending, *lines]))
    assert_is(load(tmp_path / "g"), SHAPED)
    assert load(tmp_path / "g").time == 1.25


def test_what_is_no_equilibrium_is_refused(tmp_path):
    whole = SHAPED.write(tmp_path / "g").read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "other").write_bytes(whole.replace(b"65  49", b"65  48", 1))
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    R, z = SHAPED.grid()
    write_geqdsk(tmp_path / "vacuum", R, z, R[:, None] + z, (1.8, 0), 1, R)
    for source, words in [
        (tmp_path / "absent", "does not exist"),
        (tmp_path / "cut", "cut: it is not a whole G-EQDSK"),
        (tmp_path / "other", "do not fit a grid of 65 by 48"),
        (tmp_path / "binary", "binary: its first line"),
        (tmp_path / "vacuum", "vacuum: psi has no extremum"),
        (tmp_path, "no IMAS entry"),
        ([], "must be the path"),
        ([tmp_path / "g", 2.1], "must be a path, not 2.1"),
        ({"early": tmp_path / "g"}, "times in s"),
    ]:
        with pytest.raises(InputError, match=words):
            load(source)


@pytest.mark.parametrize("version", ["3.39.0", "4.1.1"])
@pytest.mark.parametrize("back_end", ["hdf5", "netcdf"])
def test_an_imas_entry_gives_its_nearest_sound_slice_and_is_not_touched(
    tmp_path, back_end, version
):
    imas = pytest.importorskip("imas")
    ids, is_old = imas.IDSFactory(version).equilibrium(), version[0] == "3"
    ids.ids_properties.homogeneous_time = int(is_old)
    ids.time = [1.0, 2.0, 3.0, 4.0] if is_old else [7.0, 8.0, 9.0, 10.0]
    ids.code.output_flag = np.array([0, 0, -1, 0], np.int32)
    ids.time_slice.resize(4)
    other, factor = Solovev(q0=1.3), (2 if is_old else -2) * np.pi
    for index, exact in [(0, SHAPED), (2, SHAPED), (3, other)]:
        moment, (R, z) = ids.time_slice[index], exact.grid(65 - index, 49 + index)
        moment.profiles_2d.resize(2)
        for kind, grid in zip((11, 1), moment.profiles_2d, strict=True):
            grid.grid_type.index, grid.grid.dim1, grid.grid.dim2 = kind, R, z
            grid.psi = factor * exact.psi(R[:, None], z) / kind + 3
        boundary = factor * exact.psi(exact.edge, exact.z0) + 3
        moment.profiles_1d.psi = np.linspace(3, boundary, 70 + index)
        moment.profiles_1d.q = -exact.q_profile(70 + index)
        if index == 0:  # the last slice leaves these to be found from its profiles
            moment.global_quantities["psi_axis" if is_old else "psi_magnetic_axis"] = 3.0
            moment.global_quantities.psi_boundary = boundary
            moment.global_quantities.magnetic_axis.r = exact.R0
            moment.global_quantities.magnetic_axis.z = exact.z0
    for index, moment in enumerate(ids.time_slice):
        moment.time = index + 1.0
    path = tmp_path / ("entry" if back_end == "hdf5" else "entry.nc")
    uri = f"imas:hdf5?path={path}" if back_end == "hdf5" else str(path)
    with imas.DBEntry(uri, "w", dd_version=version) as entry:
        entry.put(ids, 1)
    before = snapshot(tmp_path)

    for source in (path, uri):
        series = read_equilibria(source)
        assert series.times.tolist() == [1, 4]
        assert_is(series.at(2.4), SHAPED)
        assert_is(series.at(3), other)
    with pytest.raises(InputError, match=r"has no equilibrium:2\. It holds: equilibrium:1"):
        read_equilibria(f"imas:{back_end}?path={path}#equilibrium:2")
    assert snapshot(tmp_path) == before
