"""The viewer's shot page in a real browser, driven with the mouse."""

import json
import shutil
import sys
from urllib.parse import parse_qsl, quote, urlsplit

import matplotlib.image
import numpy as np
import psutil
import pytest
import xarray as xr
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

import intershot
from support.browser import bokeh_elements, drag, in_bokeh, in_view
from support.inputs import FS
from support.processes import done_chunks, wait_until
from support.streams import free_address, in_background
from support.viewer import COIL_DEGREES, MODE_HZ, MODE_N, MODE_TIME, coil_data, fetch, serving

ODD_NAME = "<img src=x onerror=alert(1)> $$x$$"


@pytest.fixture(scope="module")
def folder(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    settings = {"source.sample_rate": FS, "analysis.statistics": [], "store.report": True}
    intershot.run(coil_data(), folder / "a.zarr", settings=settings, client=client, progress=False)
    shutil.copytree(folder / "a.zarr", folder / f"{ODD_NAME}.zarr")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder) as server:
        yield server


def text(browser, name):
    return in_view(browser, name, "view.el.shadowRoot.lastElementChild.innerText") or ""


def wait_for_title(browser, title, suffix=""):
    def is_shown():
        shown = in_bokeh(browser, f"spectrogram{suffix}", r"model.title.text.replaceAll('\n', ' ')")
        return shown == title and text(browser, f"caption{suffix}").startswith("Each column")

    wait_until(is_shown)


def press(browser, name, label):
    (button,) = [it for it in bokeh_elements(browser, name, "button") if it.text == label]
    button.click()


def in_url(browser, key):
    value = dict(parse_qsl(urlsplit(browser.current_url).query)).get(key)
    return value and [float(number) for number in value.split(",")]


def test_a_physicist_zooms_picks_selects_downloads_and_sends_the_url(chromium, server, tmp_path):
    chromium.get(f"{server.url}&shot=a.zarr&ref=MP1")
    wait_for_title(chromium, "a: power of MP1")
    assert f"n = {MODE_N} mode" in text(chromium, "findings")

    drag(chromium, "spectrogram", (0.06, 20), (0.08, 40))
    wait_until(lambda: in_bokeh(chromium, "image", "model.data.dw[0]") < 0.03)
    assert in_url(chromium, "time") == pytest.approx([0.06, 0.08], abs=5e-4)
    assert in_url(chromium, "band") == pytest.approx([20e3, 40e3], abs=300)
    assert "is one segment" in text(chromium, "caption")

    press(chromium, "picks", "Compared")
    drag(chromium, "map", *[(COIL_DEGREES[3].item(), 0)] * 2)
    wait_for_title(chromium, "a: coherence of MP1 and MP4")

    press(chromium, "drag", "Select")
    drag(chromium, "spectrogram", (0.065, 27), (0.075, 35))
    wait_until(lambda: f"n = {MODE_N}," in text(chromium, "fit"))
    assert in_url(chromium, "box") == pytest.approx([0.065, 0.075, 27e3, 35e3], rel=0.01)
    summary_top = in_view(chromium, "summary", "view.el.getBoundingClientRect().top")
    bottom = in_view(chromium, "spectrogram", "view.el.getBoundingClientRect().bottom")
    assert summary_top == pytest.approx(bottom, abs=10)
    code = text(chromium, "code")

    saving = {"behavior": "allow", "downloadPath": str(tmp_path)}
    chromium.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
    press(chromium, "save", "Save picture")
    bokeh_elements(chromium, "links", "a")[0].click()
    picture, data = tmp_path / "a-coherence.png", tmp_path / "a-coherence.nc"
    wait_until(lambda: picture.exists() and data.exists())
    assert len(np.unique(matplotlib.image.imread(picture))) > 100
    coherence = xr.load_dataset(data)["coherence"]
    assert coherence.sel(frequency=MODE_HZ, method="nearest").min() > 0.95
    shown = in_bokeh(chromium, "image", "Array.from(model.data.image[0])")
    np.testing.assert_allclose(shown, coherence.T.to_numpy().ravel(), atol=1e-6)

    chromium.get(chromium.current_url)
    wait_for_title(chromium, "a: coherence of MP1 and MP4")
    wait_until(lambda: text(chromium, "code") == code)
    assert in_bokeh(chromium, "image", "Array.from(model.data.image[0])") == shown

    press(chromium, "drag", "Pan")
    drag(chromium, "spectrogram", (0.075, 30), (0.065, 30))
    wait_until(lambda: in_url(chromium, "time") == pytest.approx([0.07, 0.09], abs=5e-4))
    drag(chromium, "trace", (0.08, 0), (0.085, 0))
    wait_until(lambda: in_url(chromium, "time") == pytest.approx([0.08, 0.085], abs=5e-4))
    wheel = ScrollOrigin.from_element(in_view(chromium, "spectrogram", "view.el"))
    ActionChains(chromium).scroll_from_origin(wheel, 0, -200).perform()
    wait_until(lambda: in_bokeh(chromium, "image", "model.data.dw[0]") < 0.0045)
    press(chromium, "whole", "Whole shot")
    wait_until(lambda: in_url(chromium, "time") is None)
    loaded = chromium.execute_script("return performance.getEntriesByType('resource')")
    assert {urlsplit(entry["name"]).netloc for entry in loaded} == {urlsplit(server.url).netloc}
    assert chromium.get_log("browser") == []


@pytest.mark.parametrize("width", [390, 3000])
def test_two_shots_fit_a_phone_and_a_wall_and_an_odd_name_stays_text(chromium, server, width):
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    try:
        chromium.get(f"{server.url}&shot=a.zarr&ref=MP1&shot2={quote(ODD_NAME)}.zarr&show2=n")
        wait_for_title(chromium, "a: power of MP1")
        wait_for_title(chromium, f"{ODD_NAME}: n".replace("$", "$\N{WORD JOINER}"), "2")
        first, second = (
            in_view(chromium, name, "view.el.getBoundingClientRect()")
            for name in ("spectrogram", "spectrogram2")
        )
        assert chromium.execute_script("return document.documentElement.scrollWidth") <= width
        assert (second["left"] > first["right"]) == (width > 390)
        assert first["width"] > (350 if width == 390 else 900)
        assert text(chromium, "heading2").startswith(ODD_NAME)
        assert chromium.get_log("browser") == []
    finally:
        chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_page_says_that_it_lost_its_server_and_comes_back_with_its_view(chromium, folder):
    with serving(folder / "a.zarr") as server:
        chromium.get(f"{server.url}&ref=MP1&cmp=MP2")
        wait_for_title(chromium, "a: power of MP1")
        press(chromium, "show", "Phase")
        wait_for_title(chromium, "a: phase of MP1 and MP2")
    wait_until(lambda: "lost its server" in chromium.find_element("id", "lost-server").text)
    chromium.execute_script("window.is_old = true")
    with serving(folder / "a.zarr", f"127.0.0.1:{server.port}"):
        wait_until(lambda: chromium.execute_script("return !window.is_old"))
        wait_for_title(chromium, "a: phase of MP1 and MP2")


def test_a_streams_shot_grows_on_the_page_and_a_zoom_stays(chromium, server, folder, client):
    def shows(start, end):
        axis = in_bokeh(chromium, "spectrogram", "[model.x_range.start, model.x_range.end]")
        image = in_bokeh(chromium, "image", "[model.data.x[0], model.data.x[0] + model.data.dw[0]]")
        return [axis, image] == [pytest.approx([start, end], abs=3e-4)] * 2

    address, store = free_address(), folder / "live.zarr"
    signal = np.array([coil_data()[name] for name in ("MP1", "MP2", "MP4")])
    options = {"sample_rate": FS, "spill": folder / "spill", "chunk_size": 10_000}
    with in_background(intershot.run, f"stream://{address}", store, client=client) as run:
        with intershot.Sender(address, t_start=2.0, progress=False, **options) as sender:
            sender.put(signal[:, :20_000])
            wait_until(lambda: done_chunks(store))
            chromium.get(f"{server.url}&shot=live.zarr")
            wait_until(lambda: shows(2, 2.04))
            assert "running" in text(chromium, "heading")
            sender.put(signal[:, 20_000:40_000])
            wait_until(lambda: shows(2, 2.08))
            drag(chromium, "spectrogram", (2.05, 10), (2.07, 100))
            wait_until(lambda: shows(2.05, 2.07))
            sender.put(signal[:, 40_000:])
        assert run.result().complete
    wait_until(lambda: "complete" in text(chromium, "heading"))
    ends = pytest.approx([2 + MODE_TIME[1]], abs=0.002)
    wait_until(lambda: in_bokeh(chromium, "modes", "model.data.right") == ends)
    assert shows(2.05, 2.07)
    assert chromium.get_log("browser") == []


@pytest.fixture(scope="module")
def jupyter(tmp_path_factory):
    """A Jupyter server with its proxy, below a base URL such as JupyterHub gives it."""
    home = tmp_path_factory.mktemp("jupyter")
    settings = {"ip": "127.0.0.1", "port": 0, "base_url": "/user/ada/", "root_dir": str(home)}
    settings |= {"allow_root": True, "open_browser": False}
    config = {"ServerApp": settings, "IdentityProvider": {"token": "jupyters-own"}}
    (home / "jupyter_server_config.json").write_text(json.dumps(config))
    environment = dict.fromkeys(("HOME", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"), str(home))

    def port():
        assert process.poll() is None
        return next((it.laddr.port for it in process.net_connections() if it.status == "LISTEN"), 0)

    with psutil.Popen([sys.executable, "-m", "jupyter_server"], env=environment) as process:
        try:
            yield f"http://127.0.0.1:{wait_until(port)}/user/ada/"
        finally:
            process.kill()


@pytest.mark.parametrize("route", ["proxy", "proxy/absolute"])
def test_the_page_and_its_links_work_through_jupyters_proxy(chromium, server, jupyter, route):
    chromium.get(f"{jupyter}?token=jupyters-own")  # logs in
    chromium.get_log("browser")
    base = f"{jupyter}{route}/{server.port}/"
    chromium.get(f"{base}?viewer_token={server.token}&shot=a.zarr&ref=MP1")
    wait_for_title(chromium, "a: power of MP1")
    assert chromium.get_log("browser") == []
    data, report = (it.get_property("href") for it in bokeh_elements(chromium, "links", "a"))
    assert data.startswith(base)
    assert fetch(data, {"Authorization": "token jupyters-own"}).body.startswith(b"CDF")
    chromium.get(report)
    assert f"n = {MODE_N} mode" in chromium.find_element("tag name", "body").text.replace(
        "\xa0", " "
    )
    chromium.get(base)
    assert "needs the token" in chromium.page_source


def test_the_folders_page_and_the_dashboard_lead_to_reports_through_the_proxy(
    chromium, client, server, jupyter
):
    def report_links():
        return [it for it in bokeh_elements(chromium, "shots", "a") if it.text == "report"]

    chromium.get(f"{jupyter}?token=jupyters-own")
    dashboard = f"{urlsplit(client.dashboard_link).port}/intershot"
    for page in (f"{server.port}/?viewer_token={server.token}", dashboard):
        chromium.get(f"{jupyter}proxy/{page}")
        chromium.get(wait_until(report_links)[0].get_property("href"))
        assert chromium.title.endswith("shot report")


def test_a_notebook_on_another_machine_shows_a_shot_in_memory(chromium, jupyter):
    viewer = intershot.analyse(coil_data(20_000), FS).intershot.view(proxy="/user/ada/")
    try:
        chromium.get(f"{jupyter}?token=jupyters-own")
        chromium.execute_script("document.body.innerHTML = arguments[0]", viewer._repr_html_())
        chromium.switch_to.frame(0)
        wait_until(lambda: "No coherent mode" in text(chromium, "findings"))
        wait_for_title(chromium, "data: power of MP5")
    finally:
        chromium.switch_to.default_content()
        viewer.close()
