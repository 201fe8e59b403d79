"""Figures fit a journal's column, take the same words, name their channels and show any script."""

import inspect
import io
import itertools
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import xarray as xr
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager, rcParams
from matplotlib.transforms import Bbox

import intershot
from integration.test_docs import examples
from intershot._plots import fonts
from intershot.pipelines.tools.synth.files import write_shot
from support.inputs import FS
from support.physics import Plasma

A, B, BAND = "r0c0", "r1c0", (15e3, 25e3)


def analyse(plasma):
    where = {"channel": plasma.names, "R": ("channel", plasma.R), "z": ("channel", plasma.z)}
    data = xr.DataArray(plasma.signal, where | {"time": plasma.time}, ("channel", "time"))
    return intershot.analyse(data)


@pytest.fixture(scope="module")
def plasma():
    """Make a camera that is far higher than it is wide, like ECEI."""
    return Plasma(2, 8, 4).wave(20e3, k_z=30, during=(0.005, 0.035))


@pytest.fixture(scope="module")
def plot(plasma):
    return analyse(plasma).intershot.plot


def draw_maps(plot, axes, **options):
    draws = [
        lambda ax: plot.coherence_map(A, band=BAND, show="phase", ax=ax, **options),
        lambda ax: plot.phase_velocity(band=BAND, ax=ax, **options),
        lambda ax: plot.images(at=0.01, band=BAND, ax=ax, **options),
    ]
    return [draw(ax) for ax, draw in zip(axes, itertools.cycle(draws))]


def boxes_of(ax):
    return [box for box in (ax.bbox, ax.xaxis.get_tightbbox(), ax.yaxis.get_tightbbox()) if box]


def assert_tidy(figure, maps, least_width):
    """Measure a figure: nothing overlaps or leaves the page, and the maps are inches wide."""
    figure.canvas.draw()
    parts = [boxes_of(bar) for bar in figure.axes if bar not in maps]
    for ax in maps:
        parts += [[ax.title.get_window_extent()], boxes_of(ax)]
        assert ax.bbox.width / figure.dpi > least_width
        assert ax.title.get_fontsize() >= 7
        labels = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert not any(one.overlaps(other) for one, other in itertools.pairwise(labels))
    for one, other in itertools.combinations(parts, 2):
        assert [pair for pair in itertools.product(one, other) if Bbox.overlaps(*pair)] == []
    page = figure.bbox.padded(1)
    whole = Bbox.union(list(itertools.chain(*parts)))
    assert page.contains(*whole.p0)
    assert page.contains(*whole.p1)


@pytest.mark.parametrize(
    ("layout", "shape", "size", "least_width"),
    [
        *[(it, (1, 2), (3.4, 3), 0.5) for it in ("constrained", "compressed", None)],
        ("tight", (1, 2), (3.4, 3), 0.4),
        ("constrained", (1, 2), (3.4, 2), 0.35),
        ("constrained", (1, 2), (3.4, 4.8), 0.8),
        ("constrained", (2, 2), (3.4, 5), 0.4),
        ("constrained", (1, 6), (7, 3), 0.4),
        ("constrained", (1, 6), (14, 4), 0.6),
        ("tight", (1, 6), (7, 3), 0.35),
        (None, (1, 6), (7, 3), 0.2),
    ],
)
def test_maps_fit_their_figure(plot, figures, layout, shape, size, least_width):
    figure, axes = figures.subplots(*shape, figsize=size, layout=layout)
    maps = draw_maps(plot, axes.flat)
    assert len(figure.axes) == 2 * len(maps)
    assert figures.gca() is maps[-1]
    assert_tidy(figure, maps, least_width)
    for bar in figure.axes[len(maps) :]:
        assert len(bar.get_xticks()) + len(bar.get_yticks()) >= 2


def test_maps_fit_subfigures_and_a_later_tight_layout(plot, figures):
    figure = figures.figure(figsize=(7, 3), layout="constrained")
    axes = [ax for part in figure.subfigures(1, 2) for ax in part.subplots(1, 2)]
    assert_tidy(figure, draw_maps(plot, axes), 0.5)
    figure, axes = figures.subplots(1, 3, figsize=(7, 3))
    draw_maps(plot, axes[:2])
    plot.spectrogram(A, ax=axes[2])
    figure.tight_layout()
    assert_tidy(figure, list(axes), 0.5)


def test_a_spectrogram_fits_beside_a_map(plot, figures):
    figure, axes = figures.subplots(1, 2, figsize=(3.4, 2.2), layout="constrained")
    plot.spectrogram(A, B, ax=axes[0])
    plot.rms_map(band=BAND, ax=axes[1])
    assert_tidy(figure, list(axes), 0.4)


@pytest.mark.parametrize("layout", ["constrained", None])
def test_six_frames_share_a_bar_and_a_size(plot, figures, layout):
    figure, axes = figures.subplots(1, 6, figsize=(7, 3), layout=layout)
    plot.images(at=0.01 + np.arange(6) * 1e-5, band=BAND, ax=axes)
    assert_tidy(figure, list(axes), 0.5 if layout else 0.4)
    assert np.ptp([ax.bbox.width for ax in axes]) < 1
    assert len(figure.axes) == 7


def test_a_map_survives_what_users_do_with_figures(plot, figures):
    figure, axes = figures.subplots(1, 2, figsize=(3.4, 3))
    draw_maps(plot, axes)
    axes[0].collections[0].colorbar.remove()
    figure.savefig(io.BytesIO(), format="pdf", bbox_inches="tight")
    plot.rms_map(ax=axes[0], colorbar=False)
    axes[0].clear()
    figure.canvas.draw()
    assert axes[0].get_position(original=True).bounds == pytest.approx(
        axes[0].get_subplotspec().get_position(figure).bounds
    )
    copy = pickle.loads(pickle.dumps(plot.rms_map().figure))
    copy.canvas.draw()
    assert copy.axes[0].format_coord(2, 0).startswith(A)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {"ref": A}) for name in ("spectrogram", "bicoherence", "correlation_image")],
        *[(name, {}) for name in ("rms_map", "moments", "coherence_map", "phase_velocity")],
        ("wavenumber_spectrum", {}),
        ("pair", {"ref": A, "cmp": B}),
        ("images", {"at": [0.01, 0.011]}),
        ("movie", {"time": (0.01, 0.01001)}),
        ("mode", {}),
    ],
)
def test_the_colour_bar_can_be_left_out(plot, figures, name, options):
    drawn = getattr(plot, name)(**options, colorbar=False)
    if name == "movie":
        drawn.to_jshtml()
    assert len(figures.gcf().axes) == np.size(drawn)
    assert inspect.signature(getattr(plot, name)).parameters["colorbar"].default is True


def test_show_takes_the_same_words_everywhere(plot, figures):
    for word in ("phase", "cross_phase"):
        assert plot.pair(A, B, show=word).figure.axes[1].get_ylabel() == "cross-phase (rad)"
        assert plot.coherence_map(A, show=word).figure.axes[1].get_ylabel() == "cross-phase (rad)"
        assert plot.average(A, B, show=[word]).get_ylabel().startswith("cross-phase")
    for word in ("power", "cross_power"):
        assert plot.pair(A, B, show=word).figure.axes[1].get_ylabel().startswith("cross-power")
        assert plot.average(A, B, show=word).get_ylabel().startswith("cross-power")
    assert plot.pair(A, B, show="correlation").get_ylabel() == "time lag (µs)"
    for wrong in ("phases", None, 3):
        with pytest.raises(intershot.InputError, match="show must be among coherence, phase"):
            plot.coherence_map(A, show=wrong)
    with pytest.raises(intershot.InputError, match="True or False"):
        plot.rms_map(colorbar="no")


def test_the_cursor_names_the_channel_under_it(plasma, plot, figures):
    for ax in (plot.rms_map(), plot.images(at=0.01), plot.health(), *plot.mode()):
        found = [ax.format_coord(*at).split()[0] for at in np.c_[plasma.R + 7e-3, plasma.z - 9e-3]]
        assert found == plasma.names
        assert ax.format_coord(3, 0).startswith("(x, y)")
    pair = f"{A} \N{MULTIPLICATION SIGN} {B}"
    assert plot.phase_velocity(band=BAND).format_coord(2, 0.012).startswith(pair)
    assert plot.rms_map(channels=plasma.names[:4]).format_coord(2.028, 5).startswith("r0c2")

    curves = analyse_names(["low", "mid", "high"], sizes=[1, 5, 9])
    ax = curves.band_rms(channels=["low", "high"])
    curves.band_rms(channels="mid", ax=ax)
    assert [ax.format_coord(0.02, y).split()[0] for y in (2, 4, 8)] == ["low", "mid", "high"]


IPYTHON = """
import numpy as np
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
shell.run_cell('''
import intershot, numpy as np
names = ["GT1203", "GT1303", "Te core", "전자"]
shot = intershot.analyse(dict(zip(names, np.random.randn(4, 2000))), 1e3)
plot = shot.intershot.plot
''').raise_error()
for code, expected in {
    'plot.spectrogram("GT': ["GT1203", "GT1303"],
    "x = shot.intershot.average('GT1203',\\n  cmp='GT13": ["GT1303"],
    'shot.sel(time=0.1).intershot.plot.rms_map(band=(1, 2), channels=["전자", "Te c': ["Te core"],
    'print(shot.signal.sel(channel="전': ["전자"],
    'plot.pair("GT1203", "GT1303", show="GT': [],
    'open("GT': [],
}.items():
    with provisionalcompleter():
        found = [code[: it.start] + it.text for it in shell.Completer.completions(code, len(code))]
    opening = code[: max(code.rfind('"'), code.rfind("'")) + 1]
    assert found == [opening + name for name in expected], (code, found)
"""


def test_channel_names_complete_in_ipython(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 200}
    result = subprocess.run([sys.executable, "-c", IPYTHON], **options)
    assert result.returncode == 0, result.stdout + result.stderr


def analyse_names(names, sizes=(1, 1)):
    signal = np.random.default_rng(0).standard_normal((len(names), 20_000)) * np.c_[list(sizes)]
    return intershot.analyse(dict(zip(names, signal, strict=True)), FS).intershot.plot


@pytest.fixture
def install_font(tmp_path, monkeypatch):
    """Leave only Matplotlib's own fonts, and give a function that installs one of black squares."""
    own = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: map(str, tmp_path.glob("*.ttf")))
    monkeypatch.setattr(fonts, "_has_advised", False)

    def forget():
        fonts._find_families.cache_clear()
        fonts._add_new_fonts.cache_clear()

    def install(family, letters):
        pen, builder = TTGlyphPen(None), FontBuilder(1000)
        pen.moveTo((0, 0))
        for corner in [(0, 900), (900, 900), (900, 0)]:
            pen.lineTo(corner)
        pen.closePath()
        glyphs = dict.fromkeys([".notdef", "square"], pen.glyph())
        builder.setupGlyphOrder(list(glyphs))
        builder.setupCharacterMap({ord(letter): "square" for letter in letters})
        builder.setupGlyf(glyphs)
        builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
        builder.setupHorizontalHeader(ascent=900, descent=-100)
        builder.setupNameTable({"familyName": family, "styleName": "Regular", "psName": family})
        builder.setupOS2()
        builder.setupPost()
        builder.save(tmp_path / f"{family}.ttf")

    forget()
    yield install
    forget()


def draw_and_save_names():
    """Return the axes of several figures of Korean and Chinese names, and what was warned of."""
    plot = analyse_names(["전자", "温度"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        axes = [plot.spectrogram("전자", "温度"), plot.band_rms(), plot.average("전자", "温度")[0]]
        axes[1].legend()
        axes += [plot.traces(), plot.traces(show="image")]
        for ax, kind in zip(axes, ["png", "pdf", "svg", "png", "pdf"], strict=True):
            ax.figure.savefig(io.BytesIO(), format=kind, dpi=30)
    return axes, [str(warning.message) for warning in caught]


def test_names_use_the_installed_fonts_that_have_them(install_font, figures):
    install_font("Hangul", "전자")
    install_font("Hanzi", "温度")
    axes, messages = draw_and_save_names()
    assert messages == []
    assert axes[0].title.get_fontfamily() == ["sans-serif", "Hangul", "Hanzi"]
    assert [text.get_fontfamily()[1] for text in axes[1].get_legend().texts] == ["Hangul", "Hanzi"]
    assert rcParams["font.family"] == ["sans-serif"]


@pytest.mark.parametrize("has_last_resort", [True, False])
def test_without_a_font_there_is_one_message(install_font, figures, monkeypatch, has_last_resort):
    if not has_last_resort:
        monkeypatch.setattr(fonts, "_LAST_RESORT", "as before Matplotlib 3.11")
    _, (message,) = draw_and_save_names()
    assert "전자" in message
    assert "Noto Sans CJK" in message


def test_the_examples_of_the_manual_draw(client, figures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shot(tmp_path / "whole.h5", 0.16, seed=0)
    intershot.run("whole.h5", "shot.zarr", settings={"source.channels": "1103-1404"}, client=client)
    exec("\n".join(examples("figures.md", "python")), names := {})
    assert (tmp_path / "island.pdf").exists()
    assert_tidy(names["figure"], list(names["axes"]), 0.3)
