"""The viewer's page of a folder, without a browser."""

import json
import shutil

import pytest
from bokeh.events import RangesUpdate
from bokeh.models import Div

from released.releases import RELEASES
from support.processes import submit_here, wait_until
from support.shot_table import refuse, rows_of, run_day
from support.viewer import PageWithoutBrowser


@pytest.fixture(scope="module")
def day(client, tmp_path_factory):
    return run_day(client, tmp_path_factory.mktemp("day"))


def names(page):
    return [row[0] for row in rows_of(page["shots"].text)]


def points(page):
    data = page["points"].data
    return sorted(zip(data["number"].tolist(), data["value"].round().tolist(), strict=True))


def test_every_shot_is_a_row_and_every_mode_a_point(day):
    page = PageWithoutBrowser(day)
    assert [(row[0], row[1], row[4]) for row in rows_of(page["shots"].text)] == [
        ("103", "refused", "It is <b>empty</b>."),
        ("tuesday/102", "complete", headline(day / "tuesday/102")),
        ("monday/101", "complete", headline(day / "monday/101")),
    ]
    assert points(page) == [(101, 40), (102, 45), (102, 110)]


def headline(shot):
    return json.loads(shot.with_suffix(".report.json").read_text())["headline"]


def test_the_filters_agree_with_find_and_the_url_holds_the_view(day):
    page = PageWithoutBrowser(day)
    page.set("from_khz", value="42")
    page.set("to_khz", value="60")
    page.set("quantity", value="t_end")
    (found,) = json.loads(submit_here("find", day, "--frequency=42e3:60e3", "--json").stdout)
    assert page.url == {"from_khz": "42", "to_khz": "60", "plot": "t_end"}
    for it in (page, PageWithoutBrowser(day, "from_khz=42&to_khz=60&plot=t_end")):
        assert names(it) == [found["shot"]]
        assert it["points"].data["value"].tolist() == [found["t_end"]]


def test_modes_whose_number_is_unknown_are_counted_and_not_called_absent(day):
    texts = [it.text for it in PageWithoutBrowser(day, "m=1").document.select({"type": Div})]
    assert any("What the filter asks is unknown for 3 more." in text for text in texts)


def test_a_zoom_is_kept_until_the_plot_changes(day):
    page = PageWithoutBrowser(day)
    page.send("trend", RangesUpdate, x0=101.5, x1=102.5, y0=0, y1=50)
    assert page.url == {"numbers": "101.5,102.5", "values": "0,50"}
    assert points(PageWithoutBrowser(day, "numbers=101.5,102.5&values=0,50")) == [(102, 45)]
    page.set("min_duration", value="0.001")  # Every mode passes.
    assert (page.url, len(points(page))) == ({"min_duration": "0.001"}, 3)


def test_bad_values_in_the_url_are_named_as_text(day):
    page = PageWithoutBrowser(day, "n=<b>&behaviour=%FF&state=x&page=0&numbers=2,1&plot=odd")
    assert page["problems"].text.count('class="problem"') == 5
    assert "&lt;b&gt;" in page["problems"].text
    assert len(names(page)) == 3
    assert "This quantity is unknown for 3." in page["trend_caption"].text


def test_the_page_follows_its_folder(day, tmp_path):
    def shows(*expected):
        page.poll()
        return names(page) == list(expected)

    page = PageWithoutBrowser(tmp_path)
    assert "no shot yet" in page["shots"].text
    refuse(tmp_path / "100.zarr", "No.")
    shutil.copytree(day / "monday", tmp_path / "late")
    wait_until(lambda: shows("late/101", "100"))
    assert points(page) == [(101, 40)]
    shutil.rmtree(tmp_path / "late")
    wait_until(lambda: shows("100"))
    assert points(page) == []


def test_the_first_releases_stores_are_listed(tmp_path):
    (release,) = [it for it in RELEASES if it.folder.name == "b0e9fef"]
    for name in ("ecei.zarr", "unfinished.zarr"):
        release.unpack(name, tmp_path)
    states = {
        name: state for name, state, *_ in rows_of(PageWithoutBrowser(tmp_path)["shots"].text)
    }
    assert states.pop("ecei") == "complete"
    assert states.pop("unfinished") in ("incomplete", "interrupted")
    assert states == {}
