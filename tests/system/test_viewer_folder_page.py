"""The viewer's page of a folder in a real browser, driven with the mouse."""

from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

import intershot
from support.browser import bokeh_elements, drag, in_bokeh
from support.inputs import FS, correlated_noise
from support.processes import wait_until
from support.shot_table import is_wider_than_screen, rows_in, run_day, screen_of, states_in
from support.streams import free_address, in_background
from support.viewer import serving


@pytest.fixture(autouse=True)
def own_secret(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


def query_of(browser):
    query = dict(parse_qsl(urlsplit(browser.current_url).query))
    return {key: value for key, value in query.items() if "token" not in key}


def test_the_page_leads_to_shots_reports_and_comparisons(chromium, client, tmp_path):
    def wait_for_rows(n_rows):
        wait_until(lambda: len(bokeh_elements(chromium, "shots", "tbody tr")) == n_rows)

    with serving(run_day(client, tmp_path)) as server:
        chromium.get(server.url)
        wait_for_rows(3)
        assert bokeh_elements(chromium, "shots", ".reason")[0].text == "It is <b>empty</b>."
        links = [it.get_attribute("href") for it in bokeh_elements(chromium, "shots", "a")]
        with screen_of(chromium, 390, 800):
            wait_until(lambda: not is_wider_than_screen(chromium), 20)
        for row in (1, 0):
            bokeh_elements(chromium, "shots", "button")[row].click()
            wait_until(lambda row=row: len(query_of(chromium)) == 2 - row)
        (both,) = wait_until(lambda: bokeh_elements(chromium, "comparison", "a"))
        pair = dict(parse_qsl(urlsplit(both.get_attribute("href")).query))
        assert (pair["shot"], pair["shot2"]) == ("monday/101.zarr", "tuesday/102.zarr")

        bokeh_elements(chromium, "from_khz", "input")[0].send_keys("42\n")
        wait_for_rows(1)
        drag(chromium, "trend", (101.6, 60), (102.4, 112))
        wait_until(lambda: "numbers" in query_of(chromium))
        chromium.refresh()
        wait_for_rows(1)
        assert len(bokeh_elements(chromium, "shots", "[aria-pressed=true]")) == 1
        values = wait_until(lambda: in_bokeh(chromium, "points", "[...model.data.value]"))
        np.testing.assert_allclose(values, [110], atol=0.5)
        drag(chromium, "trend", (102, values[0]), (102, values[0]))
        wait_until(lambda: query_of(chromium).get("shot") == "tuesday/102.zarr")
        assert links[0].endswith("shot=tuesday/102.zarr")
        chromium.get(links[1])
        assert chromium.title == "102: shot report"
        assert chromium.get_log("browser") == []


def test_the_page_works_at_once_after_the_browsers_back_button(chromium, tmp_path):
    def n_beats():
        return in_bokeh(chromium, "heartbeat", "model.data.count[0]") or 0

    with serving(tmp_path) as server:
        chromium.get(server.url)
        wait_until(lambda: chromium.execute_script("return Boolean(window.intershot_link)"))
        chromium.get(f"{server.url}&shot=101.zarr")
        chromium.back()
        before = n_beats()
        # A page without its server would be loaded again only after 20 s of silence.
        wait_until(lambda: n_beats() > before, 15)


def test_a_streams_shot_shows_while_it_runs(chromium, receive, tmp_path):
    address, signal = free_address(), correlated_noise(2, 20_000)
    options = {"sample_rate": FS, "spill": tmp_path / ".spill", "chunk_size": 10_000}
    with serving(tmp_path) as server:
        chromium.get(server.url)
        with in_background(receive, f"stream://{address}", {"store.report": True}) as run:
            with intershot.Sender(address, progress=False, **options) as sender:
                sender.put(signal)
                wait_until(lambda: states_in(chromium) == [("streamed", "running")])
            assert run.result().complete
        wait_until(lambda: states_in(chromium) == [("streamed", "complete")])
        wait_until(lambda: rows_in(chromium)[0][-1].startswith("report"))
