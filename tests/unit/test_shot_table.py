"""The table of shots, and the folder's state that it shows, without a browser."""

import os
import re
import time
from pathlib import Path

import pytest
from bokeh.document import Document
from bokeh.events import ButtonClick

from intershot.cluster.dashboard.folder_state import read_report_page, state_of
from intershot.cluster.dashboard.shot_table import ShotTable, TableView
from intershot.pipelines.catalogue import State
from intershot.pipelines.core.errors import InputError
from support.processes import wait_until
from support.shot_table import outcome, refuse, rows_of

ODD = "<img src=x onerror=alert(1)> &amp; \"'$$x$$"


class Shown:
    """A table that shows some shots, as a page would keep it."""

    def __init__(self, shots):
        self.shots, self.document = shots, Document()
        self.table = ShotTable(
            height="50vh",
            report_url=lambda shot: f"report?{shot.place}",
            shot_url=lambda shot: f"?{shot.place}",
            on_change=self.show,
        )
        self.document.add_root(self.table.root)
        self.show()

    def __getitem__(self, name):
        return self.document.get_model_by_name(name)

    def show(self):
        self.table.show(self.table.view.select(self.shots), len(self.shots))

    def names(self):
        return [row[0] for row in rows_of(self["shots"].text)]

    def press(self, name):
        self[name]._trigger_event(ButtonClick(self[name]))


def test_a_row_has_the_state_the_times_the_headline_and_the_links():
    came = time.mktime((2030, 1, 2, 23, 59, 0, 0, 0, -1))
    good = outcome("monday/7", came=came, ended=came + 5, headline="A mode.", has_page=True)
    bad = outcome("7", State.REFUSED, came=came, ended=came + 61, reason="No.", has_store=False)
    text = Shown([good._replace(bad_channels=tuple("abcdef")), bad])["shots"].text
    assert rows_of(text) == [
        ["monday/7", "complete", "2030-01-02 23:59:00", "23:59:05",
         "A mode. Bad: a, b, c, d and 2 more.", "report"],
        ["7", "refused", "2030-01-02 23:59:00", "2030-01-03 00:00:01", "No.", ""],
    ]  # fmt: skip
    assert re.findall(r'href="(.*?)"', text) == ["?monday/7.zarr", "report?monday/7.zarr"]


def test_names_and_reasons_stay_text():
    shown = Shown([outcome(f"{ODD}/{ODD}", reason=ODD, headline=ODD, bad_channels=(ODD,))])
    ((name, _, _, _, summary, _),) = rows_of(shown["shots"].text)
    assert (name, summary) == (f"{ODD}/{ODD}", f"{ODD} {ODD} Bad: {ODD}.")
    assert "<img" not in shown["shots"].text
    assert shown["shots"].disable_math


def test_a_name_that_is_not_utf_8_is_spelt_out_and_can_be_picked():
    name, picked = os.fsdecode(b"caf\xe9 100%"), []
    shown = Shown([outcome(name)])
    shown.table.offer_picking(shown.document, picked.append)
    shown.show()
    assert shown.names() == ["caf\\udce9 100%"]
    shown["count"].tags = [re.search(r'data-pick="(.*?)"', shown["shots"].text)[1], 1]
    assert picked == [f"{name}.zarr"]


def test_pages_lead_through_every_shot_once():
    shown = Shown([outcome(str(number)) for number in range(120)])
    seen = shown.names()
    assert shown["newer"].disabled
    while not shown["older"].disabled:
        shown.press("older")
        seen += shown.names()
    assert seen == [str(number) for number in range(120)]
    assert shown["count"].text == "120 shots, page 3 of 3"
    shown["search"].set_from_json("value_input", "11")
    assert shown.names() == ["11", *map(str, range(110, 120))]
    assert (shown["count"].text, shown["older"].visible) == ("11 of 120 shots", False)


def test_the_search_and_the_state_choose_shots():
    shots = [
        outcome("a/1", headline="It Locked."),
        outcome("b/1", State.FAILED, reason="The disk is full."),
        outcome("b/2", State.RUNNING, bad_channels=("GT0101",)),
    ]
    for view, names in [
        (TableView("locked"), ["a/1"]),
        (TableView("b/ DISK"), ["b/1"]),
        (TableView("gt01"), ["b/2"]),
        (TableView(state="not complete"), ["b/1"]),
        (TableView("a/", "running"), []),
    ]:
        assert [shot.name for shot in view.select(shots)] == names


def test_a_view_survives_its_url_and_bad_values_are_named():
    view = TableView("a b", "failed", 3)
    assert TableView.parse(view.as_query()) == (view, [])
    assert set(TableView().as_query().values()) == {None}
    for page in ("0", "x", "9" * 5000):
        found, complaints = TableView.parse({"state": "odd", "page": page})
        assert (found, len(complaints)) == (TableView(), 2)


def test_a_folder_has_the_same_state_until_it_changes(tmp_path):
    refuse(tmp_path / "a.zarr", "First.", came=1)
    first = state_of(tmp_path)
    assert state_of(tmp_path) is first
    refuse(tmp_path / "sub" / "b.zarr", "Second.", came=2)
    wait_until(lambda: state_of(tmp_path) is not first)
    assert [shot.name for shot in state_of(tmp_path).shots] == ["sub/b", "a"]


def test_nothing_is_read_through_a_link_that_leads_out(tmp_path):
    inside, outside = tmp_path / "in", tmp_path / "out"
    refuse(inside / "own.zarr", "Ours.")
    refuse(outside / "other.zarr", "Private.")
    (inside / "other.outcome.json").symlink_to(outside / "other.outcome.json")
    (inside / "same.outcome.json").symlink_to("own.outcome.json")
    reasons = {shot.name: shot.reason for shot in state_of(inside).shots}
    assert reasons.pop("other").startswith("other.outcome.json is a link that leads out")
    assert reasons == {"own": "Ours.", "same": "Ours."}

    for folder in (inside, outside):
        Path(folder, "page.html").write_text(folder.name)
    (inside / "link.html").symlink_to(outside / "page.html")
    os.mkfifo(inside / "pipe.html")
    assert read_report_page(inside, inside / "page.html") == b"in"
    for name in ("link.html", "pipe.html", "absent.html"):
        with pytest.raises(InputError, match=name):
            read_report_page(inside, inside / name)
