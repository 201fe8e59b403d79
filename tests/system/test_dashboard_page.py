"""The dashboard's page in a real browser."""

import re

import numpy as np
import pytest

import intershot
from support.browser import in_bokeh, open_browser, why_no_browser
from support.inputs import FS, correlated_noise
from support.processes import wait_until
from support.streams import free_address, in_background

LINE_HZ = 62_500


@pytest.mark.skipif(bool(why_no_browser()), reason=str(why_no_browser()))
def test_the_page_follows_a_shot_while_it_runs(client, receive, tmp_path, capsys):
    def row():
        text = in_bokeh(browser, "shots", "model.text") or ""
        found = re.search(r"<td>&lt;b&gt;live.zarr</td>(.*?)</tr>", text)
        return re.findall(r"<td>(.*?)</td>", found[1]) if found else []

    address = free_address()
    line = 5 * np.sin(2 * np.pi * LINE_HZ / FS * np.arange(50_000))
    signal = correlated_noise(4, 50_000) + line
    options = {"sample_rate": FS, "spill": tmp_path / "spill", "chunk_size": 10_000}
    with (
        open_browser() as browser,
        in_background(receive, f"stream://{address}", name="<b>live.zarr") as run,
    ):
        with intershot.Sender(address, t_start=2.0, progress=False, **options) as sender:
            sender.put(signal[:, :30_000])
            wait_until((tmp_path / "<b>live.zarr").exists)
            browser.get(re.search(r"Dashboard: (\S+)", capsys.readouterr().err)[1])
            browser.find_element("link text", "Intershot").click()
            wait_until(lambda: row() == ["running", "open", "3", "0", "0", "3", "0"])
            sender.put(signal[:, 30_000:])
        assert run.result().complete
        wait_until(lambda: row() == ["complete", "5", "5", "0", "0", "5", "0"])
        picture = "[model.data.image[0].shape, Array.from(model.data.image[0]), model.data]"
        wait_until(lambda: in_bokeh(browser, "spectrogram", picture)[0] == [257, 5])
        shape, values, place = in_bokeh(browser, "spectrogram", picture)
        assert browser.get_log("browser") == []
    peaks = np.reshape(values, shape).argmax(axis=0)
    np.testing.assert_allclose(place["y"][0] + (peaks + 0.5) / 257 * place["dh"][0], LINE_HZ / 1e3)
    np.testing.assert_allclose([place["x"][0], place["dw"][0]], [2.0, 0.1])
