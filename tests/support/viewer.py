"""What the viewer's tests share: shots with known modes, a server, and a page without a browser."""

import contextlib
import http.client
from urllib.parse import urlsplit

import numpy as np
import pytest
from bokeh.document import Document
from bokeh.events import SelectionGeometry
from bokeh.server.callbacks import NextTickCallback, PeriodicCallback

from intershot._viewer.page import Page
from intershot._viewer.served import Served
from intershot._viewer.server import Server, fill_page
from support.inputs import FS
from support.processes import wait_until

COIL_DEGREES = np.array([0, 20, 67, 97, 137, 200, 247, 307])
COILS = [f"MP{number}" for number in range(1, 9)]
DEAD = "MP3"
MODE_HZ, MODE_N, MODE_TIME = 31_250, 2, (0.04, 0.12)


def coil_data(n_samples=80_000):
    """Return eight coils in noise, of which one is dead. They see one mode of amplitude 3."""
    time, phi = np.arange(n_samples) / FS, np.radians(COIL_DEGREES)
    wave = 3 * np.cos(2 * np.pi * MODE_HZ * time - MODE_N * phi[:, None])
    signal = np.random.default_rng(0).standard_normal((len(phi), n_samples))
    signal += wave * ((time >= MODE_TIME[0]) & (time < MODE_TIME[1]))
    signal[COILS.index(DEAD)] = 0
    return dict(zip(COILS, signal, strict=True)) | {"phi": phi}


@contextlib.contextmanager
def serving(subject, address="127.0.0.1:0"):
    """Serve a path or a view. Any warning fails the test."""
    with contextlib.closing(Server(Served(subject), address, pytest.fail)) as server:
        yield server


def fetch(url, headers=None):
    """Return the answer to a GET, with its `body`. The path is sent just as it is."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}", headers=headers or {})
        answer = connection.getresponse()
        answer.body = answer.read()
        return answer


class PageWithoutBrowser:
    """A page whose callbacks the test runs itself. `page["ref"]` is the model of that name."""

    def __init__(self, subject, query=""):
        self.document = Document()
        self.page = Page(self.document, Served(subject), "TOKEN", query)
        fill_page(self.page)
        self.settle()

    def __getitem__(self, name):
        return self.document.get_model_by_name(name)

    def settle(self, until=None):
        """Wait until all work in the background has been shown, or until a condition holds."""

        def is_settled():
            self._run(NextTickCallback)
            return until() if until else not self.page._waiting

        wait_until(is_settled, 200)

    def set(self, name, **values):
        self[name].update(**values)
        self.settle()

    def send(self, name, event, **values):
        self[name]._trigger_event(event(self[name], **values))
        self.settle()

    def select(self, time, kilohertz):
        """Drag a box, and do not wait for its results."""
        corners = dict(zip(("x0", "x1", "y0", "y1"), (*time, *kilohertz), strict=True))
        plot = self["spectrogram"]
        plot._trigger_event(SelectionGeometry(plot, corners | {"type": "rect"}, final=True))

    def poll(self):
        self._run(PeriodicCallback)
        self.settle()

    @property
    def url(self):
        """The keys that the page has put into the browser's URL."""
        return {key: value for key, value in self.page._remembered.items() if value is not None}

    def _run(self, kind):
        for callback in list(self.document.session_callbacks):
            if isinstance(callback, kind):
                callback.callback()
