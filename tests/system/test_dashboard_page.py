"""The dashboard's page in a real browser, on a cluster that was already up."""

import re
import time

import numpy as np
import pytest

import intershot
from intershot._api.progress import LineDisplay
from intershot.cluster.dashboard import offer_dashboard
from support.browser import bokeh_elements, drag, in_bokeh, in_view
from support.inputs import FS, correlated_noise, write_npz
from support.processes import wait_until
from support.shot_table import is_wider_than_screen, refuse, rows_in, screen_of, states_in
from support.streams import free_address, in_background

LINE_HZ = 62_500
SHOWN_TIME = "[model.x_range.start, model.x_range.end]"


def test_the_page_follows_a_shot_while_it_runs(chromium, client, receive, tmp_path, capsys):
    def row():
        """Return the shot's state and its counts of chunks."""
        rows = [*states_in(chromium), *rows_in(chromium, "chunks")]
        return [cell for name, *cells in rows if name.endswith("<b>live") for cell in cells]

    address = free_address()
    line = 5 * np.sin(2 * np.pi * LINE_HZ / FS * np.arange(50_000))
    signal = correlated_noise(4, 50_000) + line
    options = {"sample_rate": FS, "spill": tmp_path / "spill", "chunk_size": 10_000}
    with in_background(receive, f"stream://{address}", name="<b>live.zarr") as run:
        with intershot.Sender(address, t_start=2.0, progress=False, **options) as sender:
            sender.put(signal[:, :30_000])
            wait_until((tmp_path / "<b>live.zarr").exists)
            chromium.get(re.search(r"Dashboard: (\S+)", capsys.readouterr().err)[1])
            chromium.find_element("link text", "Intershot").click()
            wait_until(lambda: row() == ["running", "open", "3", "0", "0", "3", "0"])
            sender.put(signal[:, 30_000:])
        assert run.result().complete
    wait_until(lambda: row() == ["complete", "5", "5", "0", "0", "5", "0"])
    picture = "[model.data.image[0].shape, Array.from(model.data.image[0]), model.data]"
    wait_until(lambda: in_bokeh(chromium, "spectrogram", picture)[0] == [257, 5])
    shape, values, place = in_bokeh(chromium, "spectrogram", picture)
    peaks = np.reshape(values, shape).argmax(axis=0)
    np.testing.assert_allclose(place["y"][0] + (peaks + 0.5) / 257 * place["dh"][0], LINE_HZ / 1e3)
    np.testing.assert_allclose([place["x"][0], place["dw"][0]], [2.0, 0.1])

    # The next shot lies wholly outside the zoom.
    drag(chromium, "spectrogram_plot", (2.02, 50), (2.05, 150))
    wait_until(lambda: in_bokeh(chromium, "spectrogram_plot", SHOWN_TIME)[1] < 2.06)
    shot = write_npz(tmp_path / "next.npz", signal, t_start=7.0)
    intershot.run(shot, tmp_path / r"\(next\).zarr", client=client, progress=False)
    wait_until(
        lambda: in_bokeh(chromium, "spectrogram_plot", SHOWN_TIME) == pytest.approx([7, 7.1])
    )
    titles = chromium.execute_script(
        "return [...Bokeh.documents[0]._all_models.values()]"
        ".filter((it) => it.type === 'Title').map((it) => it.text)"
    )
    assert len(titles) == 4
    assert all(r"\(next\)" in title.replace("\N{WORD JOINER}", "") for title in titles)
    assert chromium.get_log("browser") == []


def test_the_plots_stay_in_sight_below_many_failures(chromium, client, tmp_path):
    for number in range(60):
        refuse(tmp_path / f"{number}.zarr", f"<i>Reason</i> {number}.", time.time() + number / 100)
    offer_dashboard(client, None, LineDisplay(), tmp_path, tmp_path)
    chromium.get(client.dashboard_link.replace("status", "intershot"))
    wait_until(lambda: len(rows_in(chromium)) == 50)
    assert bokeh_elements(chromium, "shots", ".reason")[0].text == "<i>Reason</i> 59."
    overhang = "view.el.getBoundingClientRect().bottom - innerHeight"
    assert in_view(chromium, "spectrogram_plot", overhang) <= 0
    with screen_of(chromium, 390, 800):
        wait_until(lambda: not is_wider_than_screen(chromium), 20)
    assert chromium.get_log("browser") == []
