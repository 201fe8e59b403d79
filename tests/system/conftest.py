import pytest

from support.browser import open_browser, why_no_browser


@pytest.fixture(scope="session")
def _chromium():
    if reason := why_no_browser():
        pytest.skip(reason)
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def chromium(_chromium):
    """The one browser that the tests share, at 1400 x 900, with a blank page and an empty log."""
    _chromium.set_window_size(1400, 900)
    _chromium.get_log("browser")
    yield _chromium
    _chromium.get("about:blank")
