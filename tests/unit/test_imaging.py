"""The imaging workload's kernels, inputs, plan and findings, without a cluster."""

import re
import subprocess
import sys

import numpy as np
import pytest

from intershot import InputError
from intershot.kernels.imaging import facets
from intershot.kernels.imaging.degridding import degrid, find_runs
from intershot.kernels.imaging.grid import MAX_FIELD, Grid, Size
from intershot.pipelines.core.stages import Lap
from intershot.pipelines.tools.imaging import plan
from intershot.pipelines.tools.imaging.antennas import generate_layout, read_layout
from intershot.pipelines.tools.imaging.findings import Findings
from intershot.pipelines.tools.imaging.meter import Reading
from intershot.pipelines.tools.imaging.observation import Axis, Observation
from intershot.pipelines.tools.imaging.sizes import PRESETS, parse_size
from intershot.pipelines.tools.imaging.tasks import Resources, Written
from support.processes import assert_refused, submit_here


def predict(grid, image, uvw):
    """Take a whole image, as (m, l), through the kernels. `uvw` is in wavelengths."""
    size, rays, frequencies = grid.size, grid.in_cells(uvw), np.ones(1)
    runs = find_runs(rays, np.tile([0, 1], (len(rays), 1)), frequencies)
    out = np.full(len(rays), np.nan, np.complex64)
    for cell in np.unique(runs[:, 3:], axis=0).tolist():
        stack, column, row = cell
        parts = []
        for number in range(size.n_facets):
            x, y = np.add(facets.facet_corner(size, number), size.image // 2)
            pixels = image[y : y + size.facet, x : x + size.facet].copy()
            facet = facets.transform_facet(grid, number, pixels, stack, range(column, column + 1))
            part = facets.contribution(size, facets.cut_column(size, facet, column), row)
            parts.append(part.astype(np.complex64))
        own = runs[np.all(runs[:, 3:] == cell, axis=1)]
        coarse = facets.sum_contributions(size, parts)
        degrid(grid, coarse, rays, frequencies, own, own[:, 0].copy(), out)
    return out


@pytest.mark.parametrize("size", [Size(128, 64, 128), Size(150, 50, 129)], ids=str)
@pytest.mark.parametrize("field", [0.01, MAX_FIELD])
@pytest.mark.parametrize("sky", ["dense", "corner"])
def test_the_kernels_give_the_direct_sum_of_any_image(size, field, sky):
    """The corner is where the corrections and the w term are largest."""
    grid, rng = Grid(size, field / size.image), np.random.default_rng(0)
    image = rng.normal(size=(size.image, size.image)).astype(np.float32)
    if sky == "corner":
        image[:] = 0
        image[0, -1] = 1
    reach = [0.5 / grid.pixel, 0.5 / grid.pixel, 1.4 * grid.w_step * grid.stack_planes]
    uvw = np.vstack([rng.uniform(-1, 1, (60, 3)) * reach, [0, 0, 0]])
    east, north = np.meshgrid(*2 * [grid.pixel * (np.arange(size.image) - size.image // 2)])
    lmn = np.array([east, north, np.sqrt(1 - east**2 - north**2) - 1]).reshape(3, -1)
    expected = np.exp(-2j * np.pi * uvw @ lmn) @ image.ravel()
    error = np.linalg.norm(predict(grid, image, uvw) - expected) / np.linalg.norm(expected)
    assert error < (6e-6 if sky == "corner" else 3e-6)


def observe(antennas, declination=-50.0, times=((-450, 450), 20, 8), band=((2e8, 3e8), 30, 16)):
    return Observation.of(np.array(antennas, float), declination, Axis(*times), Axis(*band))


def layout(tmp_path, text, latitude=-30.0, encoding="utf-8"):
    (tmp_path / "layout.csv").write_text(text, encoding)
    return read_layout(tmp_path / "layout.csv", latitude)


def test_uvw_is_east_north_and_up_at_the_zenith_and_turns_with_the_earth(tmp_path):
    antennas = layout(tmp_path, "east,north,up\n0,0,0\n100,20,3\n")
    assert observe(antennas, -30.0, ((0, 0), 1, 1)).uvw(0, 0) == pytest.approx([100, 20, 3])
    # A quarter of a sidereal day after its transit, a source on the equator sets in the west.
    antennas = layout(tmp_path, "east,north\n0,0\n100,0\n")
    setting = observe(antennas, 0.0, ((21541.0226, 21541.0226), 1, 1))
    assert setting.uvw(0, 0) == pytest.approx([0, 0, -100], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,x,y,z,dish\nA,0,0,0,13.5\nB,1500.5,-20,3,13.5\n", "utf-8-sig"),
        ("My array\n\nUp (m);East (km);North [m]\r\n0;0;0\r\n3;1,5005;-20\r\n;;\r\n", "utf-8"),
        ("# E\tN\theight\n0\t0\t0\n# moved\n1.5005e3\t-20\t3\n", "utf-16"),
        ("name,east,north,up\nA,0,0,0\nB,1500.5,-20,3\nTotal,1500.5,-20,3\n", "utf-8"),
        ("name,east,north,up\n,km,[m],m\nA,0,0,0\nB,1.5005,-20,3\n", "utf-8"),
        ("0,0,0\n1500.5, -20, 3\n", "utf-8"),
        ("0;0;0\n1500,5;-20;3\n", "utf-8"),
        ("# My array\n  0.0   0 \t0 \n1.5005E+03 -20 3\n", "utf-8"),
        ("# north east up dish pad\n0 0 0 25 W1\n-20 1500.5 3 25 W2\n", "utf-8"),
    ],
)
def test_a_layout_is_read_as_people_save_it(tmp_path, text, encoding):
    # On the equator, up points to the meridian and north to the pole.
    expected = np.array([[0, 0, 0], [3, 1500.5, -20]])
    assert layout(tmp_path, text, 0.0, encoding) == pytest.approx(expected)


@pytest.mark.parametrize("text", ["0 0\n70 -20\n", "east,north,up\n0,0,\n70,-20,\n"])
def test_a_layout_without_heights_is_flat(tmp_path, text):
    assert layout(tmp_path, text, 0.0) == pytest.approx(np.array([[0, 0, 0], [0, 70, -20]]))


@pytest.mark.parametrize("headings", ["x,y,z\n", ""])
def test_a_geocentric_layout_is_turned_to_its_own_meridian(tmp_path, headings):
    # At 90 degrees east, the east is towards -x.
    antennas = layout(tmp_path, f"{headings}50,5500000,-3200000\n-50,5500000,-3199990\n")
    assert antennas[1] - antennas[0] == pytest.approx([0, 100, 10], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("7,0,0,0\n9,10,20,30\n", "no line of headings"),
        ("lon,lat,height\n116,-26,0\n117,-27,3\n", "no line of headings"),
        ("1,0,0\n2,50,10\n3,90,-40\n", "row numbers"),
        ("116.76,-26.82,370\n116.79,-26.85,381\n", "degrees"),
        ("0,0,0\n10,20\n", "line 2: it has 2 cells"),
        ("x,y,z\n50,5500000,-3200000\n0,0,0\n", "line 3: it is not on the Earth's surface"),
        ("east,north\n0,0\n1e-300,0\n", "from 0.001 to"),
        ("east,north\n0,0\n1e300,0\n", "from 0.001 to"),
        ("east,north\nft,ft\n0,0\n9,9\n", "line 2: 'ft' is not a plain number"),
        ("east (km),north\nm,m\n0,0\n9,9\n", "line 2: 'm' is not a plain number"),
        ("east,north\n0,0\n1,\n", "line 3: its north is missing"),
        ("east,north\n0,0\n1,two\n", "line 3: 'two' is not a plain number"),
        ("east,north\n5,5\n5,5\n", "at least two places"),
        ("east,up\n0,0\n1,2\n", "no column north"),
        ("east,north,up (ft)\n0,0,0\n1,2,3\n", "'up (ft)'"),
        ("east,x,north\n0,0,0\n1,2,3\n", "both east and x"),
    ],
)
def test_a_faulty_layout_is_refused(tmp_path, text, phrase):
    with pytest.raises(InputError, match=re.escape(phrase)):
        layout(tmp_path, text)


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("512-216-256", "512-256-256"),
        ("8k-2k-510", "8k-2k-512"),
        ("8k-1k-128", "8k-1k-384"),
        ("1k-1k-256", "1k-512-256"),
        ("1-1-1", "96-48-96"),
    ],
)
def test_sizes_that_do_not_fit_together_are_refused_with_the_nearest_that_do(typed, nearest):
    with pytest.raises(InputError, match=f"The nearest that do are {nearest}."):
        parse_size(typed)
    assert parse_size(nearest).size.fault() is None


def test_the_named_sizes_fit_and_widths_may_be_typed_in_k():
    assert [preset.size.fault() for preset in PRESETS.values()] == [None] * len(PRESETS)
    assert parse_size("8K-2k-512") == parse_size("8192,2048,512") == PRESETS["medium"]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--size=tinny"], "Did you mean 'tiny'?"),
        (["--size=8k-2k"], "IMAGE-FACET-SUBGRID"),
        (["--frequency=260:300"], "such as 260e6:300e6"),
        (["--time=10:-10"], "rising numbers"),
        (["--declination=nan"], "not a finite number"),
        (["--target-error=1e-6"], "6e-06 or more"),
        (["--layout=absent.csv"], "Cannot read --layout"),
        (["--layout=a.csv", "--antennas=5"], "not both"),
        (["--antennas=4000"], "too much to plan"),
        (["--figure=a.txt"], ".png"),
        (["-o", "notes", "--overwrite"], "left alone"),
        (
            ["-o", "a.zarr", "--size=large", "--channels=1000000", "--frequency-chunk=1000000"],
            "disk",
        ),
    ],
)
def test_bad_options_are_refused_before_a_cluster_starts(tmp_path, monkeypatch, options, phrase):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/mine.txt").write_text("Keep this.")
    assert_refused(submit_here("bench-imaging", *options), phrase)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine.txt", "notes"]


@pytest.fixture(scope="module")
def planned():
    size = PRESETS["tiny"].size
    observation = observe(generate_layout(20, size, -26.8, 0), times=((-7200, 7200), 50, 8))
    grid = observation.grid(size)
    return observation, grid, plan.find_pieces(observation, grid)


def test_the_plan_has_each_visibility_once_and_each_shard_one_writer(planned):
    observation, _, pieces = planned
    counts, writers, last_batches = np.zeros(observation.n_shards, int), {}, {}
    for batch in plan.divide(pieces, 8, n_workers=4):
        np.add.at(counts, batch.shards, batch.counts)
        for shard, writer in zip(batch.shards, batch.writers, strict=True):
            assert writers.setdefault(shard, writer) == writer
            last_batches[shard] = batch.index
    assert writers == last_batches
    assert (counts.reshape(190, 7, 2) == np.outer([*6 * [8], 2], [16, 14])).all()
    assert len(pieces) > 1.2 * observation.n_shards, "many shards should touch several subgrids"


def test_the_central_subgrid_is_split_so_that_no_batch_is_large(planned):
    batches = plan.divide(planned[2], 8, n_workers=4)
    assert sum((it.stack, it.column) == (0, 0) and 0 in it.subgrids for it in batches) > 4
    assert max(it.counts.sum() for it in batches) <= 190 * 50 * 30 / 32
    assert max(len(it.subgrids) for it in batches) <= 8


def test_the_memory_of_shards_with_one_channel_is_counted_by_their_rows():
    """A thousand shards of 8,192 times each have half of them in each of two columns."""
    pieces = np.array([[0, column, 0, shard, 4096] for column in (0, 1) for shard in range(1000)])
    batches = plan.divide(pieces, 8192, n_workers=1)
    assert max(len(it.shards) for it in batches) * 8192 <= 2**18
    # Each waiting visibility has 8 bytes, and four int64 say where it belongs.
    waiting = 1000 * 4096 * (8 + 32)
    one, four = (plan.shard_bytes(batches, 8192, n_workers, 1) for n_workers in (1, 4))
    assert one - four == waiting - waiting // 4


@pytest.mark.parametrize(
    ("laps", "limit", "shares"),
    [
        # Transfers and writes that are hidden behind computing limit nothing.
        ({"degrid": (0, 9), "receive": (0, 8), "write": (1, 9)}, "processors", [0.9, 0.1, 0, 0]),
        ({"degrid": (0, 2), "receive": (3, 4), "write": (4, 6)}, "disk", [0.2, 0.6, 0.1, 0.1]),
        ({"facets": (0, 1), "receive": (1, 7), "degrid": (8, 2)}, "network", [0.3, 0, 0.7, 0]),
    ],
)
def test_the_limit_is_what_the_cores_spent_most_time_on(planned, laps, limit, shares):
    findings = Findings(*planned, n_sources=1, target=1e-5)
    findings.add_workers({"a": Resources(threads=2, cores=1, memory=10**9, pool="")})
    reading = Reading("a", [(stage, Lap(100 + at, length)) for stage, (at, length) in laps.items()])
    findings.add(Written(np.array([0]), [(1, 0.0, 1.0, 0.0)], 110.0, reading))
    facts = findings.facts()
    assert (facts["bottleneck"], facts["seconds"]) == (limit, 10)
    names = "processors", "disk", "network", "idle"
    assert [facts["shares"][name] for name in names] == pytest.approx(shares)


def test_nothing_else_loads_the_imaging_workload():
    script = """
import sys
import intershot.cluster.forked_worker, intershot.pipelines.tools.bench.sweep
import intershot._plots.profile, intershot._cli.speed_text
from intershot._cli import commands
[getattr(intershot, name) for name in intershot.__all__]
commands(["bench-imaging", "--help"], standalone_mode=False)
assert not [name for name in sys.modules if name.startswith("intershot") and "imaging" in name]
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr.decode()
