"""The report's page, as a real browser shows it."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from support.browser import open_browser, why_no_browser
from support.processes import submit_here
from support.reports import NEIGHBOURS, ODD_NAMES, two_mode_plasma


@pytest.fixture(scope="module")
def store(store_of):
    return store_of(two_mode_plasma(), NEIGHBOURS)


@pytest.mark.skipif(why_no_browser() is not None, reason=str(why_no_browser()))
def test_the_page_stands_alone_and_names_from_files_stay_text(store, tmp_path):
    named = shutil.copytree(store, tmp_path / "<b>shot.zarr")
    page, summary = tmp_path / "new/report.html", tmp_path / "summary.json"
    result = submit_here("report", named, "-o", page, "--json", summary, "--bad-channels", "r3c2")
    assert result.returncode == 0, result.stderr
    assert "8 of 12 channels are sound (4 bad).\n2 coherent modes." in result.stdout
    facts = json.loads(summary.read_text())
    assert [round(mode["frequency_hz"], -2) for mode in facts["modes"]] == [20e3, 50e3]
    assert [channel["name"] for channel in facts["flagged_channels"]] == [*ODD_NAMES, "r3c2"]

    with open_browser() as browser:
        browser.get(page.as_uri())
        text = browser.find_element("tag name", "body").text
        assert browser.title == "<b>shot: shot report"
        assert not browser.find_elements("css selector", "script, link, h1 b")
        sources = browser.execute_script(
            "return [...document.images].filter(img => img.naturalWidth).map(img => img.src)"
        )
        assert len(browser.find_elements("tag name", "img")) == len(sources) == 4
        assert browser.get_log("browser") == []
    for phrase in [*ODD_NAMES, "Complete: 6 chunks", "k_z = +20.0 rad/m", "0.04 to 0.1 s"]:
        assert phrase in text
    for source in sources:
        content = base64.b64decode(source.removeprefix("data:image/png;base64,"))
        assert np.asarray(Image.open(io.BytesIO(content)).convert("L")).std() > 10
