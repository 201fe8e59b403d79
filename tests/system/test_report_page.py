"""The report's page, as a real browser shows it."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
import zarr
from PIL import Image

import intershot
from support.browser import open_browser, why_no_browser
from support.inputs import ecei_counts, write_kstar
from support.physics import Plasma, hump
from support.processes import submit_here
from support.reports import LONG_NAME, NEIGHBOURS, ODD_NAMES, busy_coils, two_mode_plasma

pytestmark = pytest.mark.skipif(why_no_browser() is not None, reason=str(why_no_browser()))

# This lists every number, with its sign and its unit, that lies on two lines.
BROKEN_NUMBERS = r"""
const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
const quantity = /(?<![\w/.-])[-\u2212]?\d[\d.]*(e[-\u2212]\d+)?(\s(kHz|Hz|ms|s|m|rad)\b)?/g;
while (walker.nextNode()) {
  for (const found of walker.currentNode.data.matchAll(quantity)) {
    const range = document.createRange();
    range.setStart(walker.currentNode, found.index);
    range.setEnd(walker.currentNode, found.index + found[0].length);
    if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(found[0]);
  }
}
return broken;
"""
OVERLAPPING_TICKS = """
return [...document.querySelectorAll(".area")].flatMap(area => {
  const boxes = [...area.querySelectorAll(".x")].flatMap(it => [...it.getClientRects()]);
  return boxes.slice(1).filter((box, index) => box.left < boxes[index].right + 4);
});
"""
SCROLL_BOXES = """
return [...document.querySelectorAll("body *")]
  .filter(it => /auto|scroll/.test(getComputedStyle(it).overflow)).map(it => it.tagName);
"""
# This gives the first spectrogram's picture, and the relative places of its ticks and outlines.
SPECTROGRAM = """
const area = document.querySelector(".spectrogram .area"), box = area.getBoundingClientRect();
const middle = it => { const r = it.getBoundingClientRect();
  return [(r.x + r.width / 2 - box.x) / box.width, (r.y + r.height / 2 - box.y) / box.height]; };
const ticks = (name, axis) => [...area.querySelectorAll(name)]
  .map(it => [+it.textContent.replace("\u2212", "-"), middle(it)[axis]]);
const outlines = [...area.querySelectorAll("polygon")].map(middle);
return [area.querySelector("img").src, ticks(".x", 0), ticks(".y", 1), outlines];
"""


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture(scope="module")
def store(store_of):
    return store_of(two_mode_plasma(), NEIGHBOURS)


def show(browser, page, width=1200):
    """Open a page on a screen of this width, and return its text."""
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(page.as_uri())
    return browser.find_element("tag name", "body").text


def texts(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def brightness(source):
    content = base64.b64decode(source.removeprefix("data:image/png;base64,"))
    return np.asarray(Image.open(io.BytesIO(content)).convert("L"))


def read_spectrogram(browser):
    """Return the brightness as a function of s and kHz by the ticks, and the outlines' centres."""
    source, *ticks, outlines = browser.execute_script(SPECTROGRAM)
    pixels = brightness(source)
    across, down = (np.polynomial.Polynomial.fit(*np.transpose(axis), 1) for axis in ticks)

    def at(time, kilohertz):
        rows, columns = down(kilohertz) * pixels.shape[0], across(time) * pixels.shape[1]
        return pixels[np.int_(rows), np.int_(columns)].mean()

    return at, [((across - x).roots()[0], (down - y).roots()[0]) for x, y in outlines]


def test_the_page_stands_alone_and_names_from_files_stay_text(browser, store, tmp_path):
    named = shutil.copytree(store, tmp_path / "<b>shot.zarr")
    page, summary = tmp_path / "new/report.html", tmp_path / "summary.json"
    result = submit_here("report", named, "-o", page, "--json", summary, "--bad-channels", "r3c2")
    assert result.returncode == 0, result.stderr
    assert "8 of 12 channels are sound (4 bad)." in result.stdout
    facts = json.loads(summary.read_text())
    assert [round(mode["frequency_hz"], -2) for mode in facts["modes"]] == [20e3, 50e3]
    assert [channel["name"] for channel in facts["flagged_channels"]] == [*ODD_NAMES, "r3c2"]

    text = show(browser, page)
    assert browser.title == "<b>shot: shot report"
    assert not browser.find_elements("css selector", "script, link, h1 b")
    sources = browser.execute_script(
        "return [...document.images].filter(img => img.naturalWidth).map(img => img.src)"
    )
    assert len(browser.find_elements("tag name", "img")) == len(sources) == 4
    assert browser.get_log("browser") == []
    assert all(brightness(source).std() > 10 for source in sources)
    for phrase in [*ODD_NAMES, "The signal does not vary", "k_z = +20.0 rad/m"]:
        assert phrase in text
    first, second = result.stdout.splitlines()[:2]
    assert second.startswith("A mode ran at 50 kHz from 0.04")
    assert texts(browser, ".lead .main") == [f"A {first}", f"B {second}"]
    assert texts(browser, "h2") == [
        "Spectrogram",
        "Modes",
        "What could not have been seen",
        "Channel health",
        "Completeness",
    ]


def test_the_spectrogram_shows_a_weak_clipped_chirp_where_its_axes_say(browser, store_of, tmp_path):
    plasma = Plasma(10, 3, 1).wave(30e3, 1, 20, (0.1, 0.14), to_hertz=40e3)
    plasma.turbulence(hump(0, 3e3, gain=10))
    plasma.signal = np.maximum(plasma.signal, -1.5) * [[1], [1e3], [1e-3]]
    pictures = []
    for settings in ({}, {"stft.nfft": 64, "source.chunk_size": 7000}):
        facts = intershot.report(store_of(plasma, settings), tmp_path / "r.html")
        assert [channel["bad"] for channel in facts["flagged_channels"]] == [True] * 3
        show(browser, tmp_path / "r.html")
        pictures.append(browser.execute_script(SPECTROGRAM)[0])
    assert pictures[0] == pictures[1]

    at, outlines = read_spectrogram(browser)
    times, path = np.linspace(0.105, 0.135, 50), np.linspace(31.25, 38.75, 50)
    assert at(times, path) > 200
    assert max(at(times, path - 2), at(times, path + 2), at(times, 0 * path + 2)) < 70
    assert pytest.approx((0.12, 35), rel=0.02) in outlines


def test_a_broad_mode_that_is_always_there_is_not_taken_for_background(browser, store_of, tmp_path):
    plasma = Plasma(5, 4, 1).turbulence(hump(40e3, 2.5e3, gain=6), velocity=8e3)
    intershot.report(store_of(plasma), tmp_path / "r.html")
    assert "A broad mode" in show(browser, tmp_path / "r.html")
    at, times = read_spectrogram(browser)[0], np.linspace(0.01, 0.09, 200)
    assert at(times, np.full(200, 40)) > 120 > 3 * at(times, np.full(200, 20))


def test_a_busy_shot_is_short_and_legible_on_a_phone(browser, client, tmp_path):
    store = intershot.run(busy_coils(tmp_path / "in.npz"), tmp_path / "s.zarr", client=client).store
    facts = intershot.report(store, tmp_path / "r.html")
    assert (len(facts["modes"]), len(facts["events"])) == (31, 20)
    for width in (390, 1200):
        text = show(browser, tmp_path / "r.html", width)
        assert "30 n = \N{MINUS SIGN}2 bursts chirped from" in text
        assert f"{LONG_NAME} seems to be wired in reverse" in text
        assert texts(browser, "h3") == ["Low frequencies", "Close-up of A"]
        assert texts(browser, "[data-title=n]") == ["\N{MINUS SIGN}2", "1"]
        assert sum(map(bool, texts(browser, "[data-title=Kind]"))) == 8
        browser.find_element("tag name", "summary").click()
        assert sum(map(bool, texts(browser, "[data-title=Kind]"))) == 20

        assert browser.execute_script(BROKEN_NUMBERS) == []
        assert browser.execute_script(OVERLAPPING_TICKS) == []
        assert browser.execute_script(SCROLL_BOXES) == []
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width

    outline = browser.find_element("css selector", ".spectrogram svg")
    assert outline.is_displayed()
    browser.find_element("id", "marks").click()
    assert not outline.is_displayed()


def test_lost_time_comes_first_in_seconds_with_its_reason(browser, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "shot.zarr")
    zarr.open_array(copy / "chunk_status")[:] = [1, 2, 2, 1, 1, 3]
    zarr.open_array(copy / "t_start")[5] = 0.11
    intershot.report(copy, tmp_path / "r.html")
    show(browser, tmp_path / "r.html")
    assert texts(browser, ".wrong") == ["Incomplete: 6 chunks (3 done, 2 missing, 1 failed)."]
    assert texts(browser, "h2")[0] == "Completeness"
    assert texts(browser, "[data-title=Time]")[:3] == [
        "0.0200 to 0.0600 s",
        "0.1000 to 0.1100 s",
        "0.1100 to 0.1300 s",
    ]
    missing, jump, failed = texts(browser, "[data-title=Reason]")
    assert "never arrived" in missing
    assert "time jumps" in jump
    assert "could not be read" in failed
    at = read_spectrogram(browser)[0]
    assert at(0.03, 10) == at(0.05, 30) > 200 > at(0.08, 10)


def test_a_shot_without_plasma_says_so_and_blames_no_channel(browser, client, tmp_path):
    path = write_kstar(tmp_path / "dark.h5", ecei_counts(8, 20_000, n_dark=20_000))
    store = intershot.run(path, tmp_path / "dark.zarr", client=client).store
    intershot.report(store, tmp_path / "r.html")
    text = show(browser, tmp_path / "r.html")
    assert texts(browser, ".wrong")[0].startswith("There was no plasma")
    assert "8 bad" not in text
    assert "low signal" not in text
