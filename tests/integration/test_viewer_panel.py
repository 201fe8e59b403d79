"""What the viewer's shot page does, without a browser."""

import html
import json
import re
import shutil
import threading
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import xarray as xr
import zarr
from bokeh.events import ButtonClick, RangesUpdate, Tap
from bokeh.models import Div, Plot

import intershot
from intershot._reader.origin import view_of
from intershot._viewer import box, downloads, picture, served
from intershot._viewer.choice import Box, Choice
from intershot._viewer.spectrogram_plot import SpectrogramPlot
from intershot.pipelines.store.lease import LEASES
from support.inputs import FS
from support.physics import Plasma
from support.viewer import (
    COIL_DEGREES,
    COILS,
    DEAD,
    MODE_HZ,
    MODE_N,
    MODE_TIME,
    PageWithoutBrowser,
    coil_data,
    fetch,
    serving,
)

BOX = "box=0.05,0.11,29000,34000"


@pytest.fixture(scope="module")
def store(client, tmp_path_factory):
    """A store without pairs, with its report, in a folder whose name needs quoting."""
    store = tmp_path_factory.mktemp("it's") / "a.zarr"
    data = coil_data()
    for name in COILS[:2] + COILS[3:]:
        data[name][70_000:70_200] *= 30
    settings = {"source.sample_rate": FS, "analysis.statistics": [], "store.report": True}
    settings["source.chunk_size"] = 1000
    intershot.run(data, store, settings=settings, client=client, progress=False)
    return store


@pytest.fixture
def growing(store, monkeypatch):
    """A function that says which of the store's chunks a running shot has finished."""
    view, latest = view_of(intershot.open(store)), []
    monkeypatch.setattr(served.StoredShot, "snapshot", lambda _: latest[-1])

    def grow(chunks, report=None):
        latest.append(served.Snapshot(replace(view, available=np.array(chunks)), "running", report))

    return grow


def words(model):
    return html.unescape(re.sub("<[^>]*>", "", model.text))


def assert_marks_are_true(page):
    modes = page["modes"].data
    assert [*modes["left"], *modes["right"]] == pytest.approx(MODE_TIME, abs=0.002)
    assert modes["bottom"][0] < MODE_HZ / 1e3 < modes["top"][0] < modes["bottom"][0] + 12
    assert f"n = {MODE_N}" in modes["about"][0]
    assert page["letters"].data["text"] == [" A "]
    assert page["events"].data["x"] == pytest.approx([0.1402], abs=5e-4)


def test_the_reports_modes_and_events_are_drawn_without_a_new_search(store, monkeypatch):
    monkeypatch.setattr(served, "modes_of_any", None)
    page = PageWithoutBrowser(store)
    assert_marks_are_true(page)
    assert "Report" in words(page["links"])
    assert "so far" not in words(page["findings"])
    page.set("marks", active=False)
    assert (page["modes"].data["left"], page.url["marks"]) == ([], "0")


@pytest.mark.parametrize("report", ["none", "damaged", "of the first release"])
def test_a_shot_without_a_usable_report_is_searched(store, tmp_path, report):
    copy = shutil.copytree(store, tmp_path / "a.zarr")
    facts = json.loads(store.with_name("a.report.json").read_text())
    if report != "none":
        old = {key: facts[key] for key in facts.keys() - {"events", "pickup", "searched"}}
        (tmp_path / "a.report.json").write_text("{" if report == "damaged" else json.dumps(old))
    page = PageWithoutBrowser(copy)
    assert_marks_are_true(page)
    assert (page.url["ref"], page.url["band"]) == (facts["modes"][0]["reference"], "0,47000")


@pytest.mark.parametrize("query", [BOX, f"{BOX}&nfft=128", "box=0.06,0.062,29000,34000&ref=MP8"])
def test_the_lines_of_python_give_just_what_the_page_shows(store, query):
    page, names = PageWithoutBrowser(store, query), {}
    exec(html.unescape(re.search("<pre>(.*)</pre>", page["code"].text, re.DOTALL)[1]), names)
    shown = [page[f"box_{index}"].renderers[-1].data_source.data["value"] for index in range(3)]
    np.testing.assert_array_equal(shown[0], names["rms"])
    np.testing.assert_array_equal(shown[1], names["structure"]["cross_phase"])
    np.testing.assert_array_equal(shown[2], names["fit"]["residual"])
    assert names["fit"]["n"] == MODE_N
    assert f"n = {MODE_N}," in words(page["fit"])
    titles = [plot.title.text for plot in page.document.select({"type": Plot})]
    assert [title.partition(":")[0] for title in titles] == ["a"] * 7


def test_a_large_box_takes_the_runs_own_bins_and_says_how_wide_they_are(store, monkeypatch):
    assert "in bins of 122 Hz" in words(PageWithoutBrowser(store, "box=0,1,29000,34000")["code"])
    monkeypatch.setattr(box, "_MANY_VALUES", 1000)
    code = words(PageWithoutBrowser(store, "box=0,1,29000,34000")["code"])
    assert "in bins of 977 Hz" in code
    assert "nfft" not in code


def test_a_bad_channel_is_marked_and_its_blank_picture_is_explained(store):
    page = PageWithoutBrowser(store)
    channels = page["map_channels"]
    assert [name for name, it in zip(COILS, channels.data["marker"], strict=True) if it == "x"] == [
        DEAD
    ]
    page.send("map", Tap, x=COIL_DEGREES[COILS.index(DEAD)] + 5, y=0.3)
    assert (page["ref"].value, page.url["ref"]) == (DEAD, DEAD)
    assert np.isnan(page["image"].data["image"][0]).all()
    assert f"{DEAD} is bad: flat" in words(page["caption"])


def test_a_channel_is_compared_with_itself_only_on_request_and_the_caption_says_so(store):
    page = PageWithoutBrowser(store, "show=coherence&ref=MP1&cmp=MP2")
    page.set("ref", value="MP2")
    assert (page["cmp"].value, page["spectrogram"].title.text) == (
        "MP1",
        "a: coherence of MP2 and MP1",
    )
    assert "itself" not in words(page["caption"])
    page.set("cmp", value="MP2")
    assert "MP2 is compared with itself" in words(page["caption"])


def test_going_to_a_mode_boxes_it_and_zooming_out_leads_back(store):
    page = PageWithoutBrowser(store)
    page.set("go_to", value="0")
    assert Choice.parse(page.url)[0].box.time == pytest.approx(MODE_TIME, abs=0.002)
    assert f"n = {MODE_N}," in words(page["fit"])
    axis = page["spectrogram"].x_range
    assert 0 < axis.start < MODE_TIME[0] < MODE_TIME[1] < axis.end < 0.16
    page["zoom_out"]._trigger_event(ButtonClick(page["zoom_out"]))
    assert (axis.start, axis.end, "time" in page.url) == (0, pytest.approx(0.16), False)


def test_going_to_one_of_several_modes_that_chirp_side_by_side_gives_its_own_n():
    time, phi = np.arange(100_000) / FS, np.radians(COIL_DEGREES)[:, None]
    signal = 0.3 * np.random.default_rng(0).standard_normal((len(COILS), len(time)))
    for hertz, n in ((100e3, 3), (104e3, 4), (108e3, 5)):
        signal += np.cos(2 * np.pi * (hertz - 17e3 * time) * time - n * phi)
    shot = intershot.analyse(dict(zip(COILS, signal, strict=True)) | {"phi": phi[:, 0]}, FS)
    page = PageWithoutBrowser(view_of(shot))
    for n in (3, 4, 5):
        (index,) = [key for key, label in page["go_to"].options if f"n = {n}," in label]
        page.set("go_to", value=index)
        assert f"n = {n}," in words(page["fit"])
        amplitudes = page["box_0"].renderers[-1].data_source.data["value"]
        np.testing.assert_allclose(amplitudes, np.sqrt(0.5), rtol=0.05)


def test_each_n_on_the_scale_has_a_colour_and_a_tick_of_its_own():
    time, phi = np.arange(40_000) / FS, np.radians(COIL_DEGREES)[:, None]
    signal = 0.1 * np.random.default_rng(0).standard_normal((len(COILS), len(time)))
    for hertz, n in ((30e3, -11), (60e3, -2), (90e3, 10)):
        signal += np.cos(2 * np.pi * hertz * time - n * phi)
    shot = intershot.analyse(dict(zip(COILS, signal, strict=True)) | {"phi": phi[:, 0]}, FS)
    page = PageWithoutBrowser(view_of(shot))
    (bar,) = page["spectrogram"].right
    ticker = bar.ticker  # A browser ignores any later one.
    page.set("show", active=3)
    palette = bar.color_mapper.palette
    assert len(set(palette)) == len(palette) == ticker.desired_num_ticks >= 22


def test_a_choice_comes_back_from_its_url_even_at_times_since_1970():
    time = (1_700_000_000.123456, 1_700_000_000.123756)
    choice = Choice("phase", "a&b", "c d", time, (0.5, 2e6), 64, Box(time, (0, 1e3)), marks=False)
    assert Choice.parse(choice.as_query("2"), "2") == (choice, [])


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("time=2,1", "time should be START,END"),
        ("band=nan,1&nfft=100&show=<b>", "not '<b>'"),
        ("ref=<b>", "ref names '<b>'"),
        ("time=5,6", "nothing from 5 to 6 s"),
        ("band=1e6,2e6", "nothing from 1e+06"),
        ("box=7,8,0,1e3", "box lies outside"),
        ("time=-1e308,1e308&box=0,1e308,0,1e308", ""),
        ("time=0.05,0.0500000001&band=1e-300,2e-300", ""),
    ],
)
def test_a_faulty_url_is_explained_and_still_shows_the_shot(store, query, complaint):
    page = PageWithoutBrowser(store, query)
    assert complaint in words(page["problem"]) if complaint else not page["problem"].text
    assert "<b>" not in page["problem"].text
    assert np.isfinite(page["image"].data["image"][0]).all()


def test_a_slow_box_holds_up_neither_a_zoom_nor_the_next_box(store, monkeypatch):
    page, release, examine = PageWithoutBrowser(store), threading.Event(), box.examine

    def slow_at_first(view, choice, path):
        assert choice.box.time[0] > 0.04 or release.wait(60)
        return examine(view, choice, path)

    monkeypatch.setattr(box, "examine", slow_at_first)
    page.select((0.0, 0.03), (29, 34))
    page.select((0.05, 0.11), (29, 34))
    page["trace"]._trigger_event(RangesUpdate(page["trace"], x0=0.05, x1=0.06, y0=0, y1=1))
    page.settle(until=lambda: page["code"].text and page["image"].data["x"] == [0.05])
    release.set()
    page.settle()
    assert f"n = {MODE_N}," in words(page["fit"])


def test_a_zoom_that_crosses_the_growth_of_the_axis_is_put_right(store, growing):
    growing(range(20))
    page = PageWithoutBrowser(store)
    growing(range(40))
    page.poll()
    axis = page["spectrogram"].x_range
    assert axis.end == pytest.approx(0.08)
    page.send("trace", RangesUpdate, x0=0.01, x1=0.02, y0=0, y1=1)
    page.poll()
    assert (axis.start, axis.end) == (0.01, 0.02)
    axis.update(start=0.015, end=0.025)  # The user is still panning.
    growing(range(60))
    page.poll()
    assert (axis.start, axis.end) == (0.015, 0.025)


@pytest.mark.parametrize("has_report", [False, True])
def test_a_running_shots_findings_say_how_far_they_reach(store, growing, has_report):
    report = json.loads(store.with_name("a.report.json").read_text())
    growing(range(40), report if has_report else None)
    page = PageWithoutBrowser(store)
    assert re.search(r"Searched up to 0\.080* s so far", words(page["findings"]))


def test_the_tooltip_gives_the_units_of_what_is_shown(store):
    page = PageWithoutBrowser(store)
    for index, value in enumerate(["@image dB", "coherence @image", "@image rad", "n = @image"]):
        page.set("show", active=index)
        assert re.sub("{.*?}", "", page["pointer"].tooltips) == f"$x s, $y kHz: {value}"


def test_a_box_is_analysed_again_when_a_run_fills_a_gap_in_it_and_only_then(store, growing):
    growing([*range(20), *range(60, 70)])
    page = PageWithoutBrowser(store, "box=0.02,0.13,29000,34000")
    assert f"n = {MODE_N}," not in words(page["fit"])
    growing(range(70))
    page.poll()
    assert f"n = {MODE_N}," in words(page["fit"])
    plot = page["box_0"]
    growing(range(80))
    page.poll()
    assert page["box_0"] is plot


def test_a_box_is_analysed_again_when_a_run_overwrites_the_store(
    store, client, tmp_path, monkeypatch
):
    copy = shutil.copytree(store, tmp_path / "a.zarr")
    monkeypatch.setattr(served, "lease_holder", lambda _: "a run")  # It leases the old store first.
    page = PageWithoutBrowser(copy, BOX)
    data = coil_data()
    data["phi"] = -data["phi"]
    settings = {"source.sample_rate": FS, "analysis.statistics": [], "source.chunk_size": 1000}
    intershot.run(data, copy, settings=settings, client=client, progress=False, overwrite=True)
    page.poll()
    assert f"n = {-MODE_N}," in words(page["fit"]).replace("\N{MINUS SIGN}", "-")


def test_a_boxs_outcome_stands_right_under_the_spectrogram(store):
    page = PageWithoutBrowser(store)
    summary = page["summary"]
    assert not summary.visible
    page.select((0.05, 0.11), (29, 34))
    assert (summary.visible, words(summary)) == (True, "In the box: Computing…")
    page.settle()
    assert words(summary).startswith(f"In the box: n = {MODE_N},")
    page["unbox"]._trigger_event(ButtonClick(page["unbox"]))
    assert not summary.visible


@pytest.mark.parametrize(
    ("start", "lowest"),
    [
        ([-1.01, -0.6, -0.2], -0.1),
        ([-1.01, -0.2, -0.7], -0.7),  # a spike just after the ramp
        ([-3.0], -3.0),  # one that goes beyond the darkness
        (np.linspace(-1, -0.1, 100), -1.0),  # a ramp that the user has zoomed in on
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_the_traces_axis_leaves_out_a_brief_ramp_from_darkness_but_no_spike(
    start, lowest, direction
):
    low, high, edges = np.full(1000, -0.1), np.full(1000, 0.1), np.arange(1001.0)
    low[:10], high[:10], low[10 : 10 + len(start)] = -1.01, -0.99, start
    columns = {"minimum": low, "maximum": high, "masked": edges[:-1] < 10}
    trace = xr.Dataset(
        {key: ("time", it[::direction], {"units": "V"}) for key, it in columns.items()},
        {"time": edges[:-1] + 0.5, "t_start": ("time", edges[:-1]), "t_end": ("time", edges[1:])},
        {"channel": "A"},
    )
    plots = SpectrogramPlot("", Div(), print, print)
    plots.show_trace("a", trace)
    axis = plots.root.select_one({"name": "trace"}).y_range
    assert 1.2 * lowest < axis.start < lowest


def test_a_title_wraps_at_the_width_that_the_browser_tells_and_gets_room():
    names = ["MagneticFieldProbe_C1-01_Bz", "MagneticFieldProbe_C1-02_Bz"]
    data = dict(zip(names, coil_data(2000).values(), strict=False))
    page = PageWithoutBrowser(view_of(intershot.analyse(data, FS)), f"ref={names[0]}")
    plot = page["spectrogram"]
    room = plot.min_border_top
    plot.set_from_json("outer_width", 360)
    page.set("show", active=1)
    assert plot.title.text.split("\n") == ["data: coherence of", f"{names[0]} and", names[1]]
    assert plot.min_border_top >= room + 2 * 13
    plot.set_from_json("outer_width", 900)
    assert "\n" not in plot.title.text
    assert plot.min_border_top == room


def test_work_that_breaks_after_the_server_has_stopped_logs_no_traceback(store, caplog):
    def work():
        raise RuntimeError("cannot schedule new futures after shutdown")

    with serving(view_of(intershot.open(store))) as server:
        page = PageWithoutBrowser(store)
        page.page.served = server._served
        page.page.in_background("before", work, print, str)
        page.settle()
    page.page.in_background("after", work, print, str)
    page.settle()
    assert caplog.messages.count("The viewer has failed") == 1


def test_a_shot_without_a_finished_chunk_says_so(store):
    page = PageWithoutBrowser(replace(view_of(intershot.open(store)), available=np.arange(0)))
    assert "No chunk is finished yet. No run is at work" in words(page["problem"])


def test_the_channels_that_the_report_left_out_are_masked_in_the_page(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "a.zarr")
    intershot.report(copy, json=tmp_path / "a.report.json", bad_channels=["MP5"])
    view = served.Served(copy).shot("").snapshot().view
    assert view.shot.channels[view.shot.is_masked.all(axis=0)].tolist() == [DEAD, "MP5"]
    assert "bad_channels=['MP5'])" in words(PageWithoutBrowser(copy, BOX)["code"])


def test_a_killed_shots_page_gives_the_reason_of_its_row(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "a.zarr")
    assert PageWithoutBrowser(copy)["problem"].text == ""
    zarr.open_array(copy / "chunk_status")[50:] = 0
    (copy / LEASES).mkdir()
    with pytest.warns(UserWarning, match="interrupted"):
        (reason,) = intershot.campaign(tmp_path).shots.reason
    assert reason.startswith("Its run was killed.")
    assert words(PageWithoutBrowser(copy)["problem"]) == reason


def test_the_trace_is_computed_again_only_for_another_channel_or_time(store, monkeypatch):
    monkeypatch.setattr(picture, "trace", trace := Mock(wraps=picture.trace))
    page = PageWithoutBrowser(store, "ref=MP1&time=0.05,0.06")
    page.set("cmp", value="MP4")
    page.set("nfft", value="128")
    assert (page["spectrogram"].title.text, trace.call_count) == ("a: coherence of MP1 and MP4", 1)
    page.set("ref", value="MP2")
    page.send("whole", ButtonClick)
    drawn = [(call.args[1].ref, call.args[1].time) for call in trace.call_args_list[1:]]
    assert drawn == [("MP2", (0.05, 0.06)), ("MP2", None)]


def test_a_store_that_is_removed_is_told_of_and_one_that_returns_is_shown(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "a.zarr")
    page = PageWithoutBrowser(tmp_path, "shot=a.zarr")
    copy.rename(tmp_path / "b.zarr")
    page.poll()
    assert "There is no shot 'a.zarr'" in words(page["problem"])
    shutil.copytree(store, copy)
    page.poll()
    page.set("ref", value="MP2")
    assert (page["problem"].text, page["spectrogram"].title.text) == ("", "a: power of MP2")


def test_shots_of_one_name_are_told_apart_by_their_subfolders(store, tmp_path):
    for number in ("101", "102"):
        shutil.copytree(store, tmp_path / number / "a.zarr")
    page = PageWithoutBrowser(tmp_path, f"shot=101/a.zarr&shot2=102/a.zarr&{BOX}")
    titles = [plot.title.text for plot in page.document.select({"type": Plot})]
    assert sorted(title.partition(":")[0] for title in titles) == ["101/a"] * 7 + ["102/a"] * 3
    name, content = downloads.as_file(page.page.served.shot("102/a.zarr").snapshot(), {})
    assert (name, xr.load_dataset(content)["power"].shot) == ("102-a-power.nc", "102/a")


def test_a_datasets_selection_and_masks_hold_in_its_viewer(store):
    shot = intershot.open(store, bad_channels="MP2")
    part = shot.intershot.sel(time=(0.05, 0.1), channels=["MP1", "MP2", "MP4"])
    page = PageWithoutBrowser(view_of(part), BOX)
    assert [label for _, label in page["ref"].options] == ["MP1", "MP2 (bad)", "MP4"]
    assert page["image"].data["dw"] == pytest.approx([0.05])
    assert "intershot.open" not in page["code"].text


def test_a_combined_shot_has_a_pair_across_its_diagnostics_and_maps_of_each():
    camera = Plasma(8, n_rows=3, n_columns=3).wave(MODE_HZ, 2, during=MODE_TIME)
    data = dict(zip(camera.names, camera.signal[:, ::2], strict=True))
    slower = intershot.analyse(data | {"R": camera.R, "z": camera.z}, FS / 2)
    shot = intershot.combine(intershot.analyse(coil_data(), FS), slower, names=["coils", "camera"])
    page = PageWithoutBrowser(
        view_of(shot), f"{BOX}&ref=MP1&cmp=r1c1&show=coherence&time=0.05,0.11"
    )
    assert np.nanmax(page["image"].data["image"][0], axis=0).min() > 0.9
    assert len(page["modes"].data["left"]) >= 1
    assert f"n = {MODE_N}," in words(page["fit"])
    titles = {plot.title.text.partition(":\n")[2] for plot in page.document.select({"type": Plot})}
    assert {"amplitude in coils", "amplitude in camera", "phase in camera behind MP1"} <= titles
    page.set("show", active=3)
    assert np.nanmedian(page["image"].data["image"][0]) == MODE_N
    viewer = shot.intershot.view()
    try:
        answer = fetch(viewer.url.replace("/?", "/data?") + f"&{BOX}")
        assert xr.load_dataset(answer.body)["fit_n"] == MODE_N
    finally:
        viewer.close()


def test_one_short_channel_is_shown_with_the_reason_why_it_has_no_modes():
    page = PageWithoutBrowser(view_of(intershot.analyse(coil_data(1000)["MP1"], FS)))
    assert np.isfinite(page["image"].data["image"][0]).all()
    assert "two sound channels" in words(page["findings"])
    assert page["show"].labels == ["Power", "Coherence", "Phase"]
