"""One browser's page: its URL, its links, and the slow work that is done for it."""

import json
import logging
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from bokeh.document import Document
from bokeh.models import CustomJS
from bokeh.models.widgets import Div

from intershot._viewer import access
from intershot._viewer.served import Served
from intershot.pipelines.core.errors import IntershotError, describe

Result = TypeVar("Result")

_LOG = logging.getLogger(__name__)
_UPDATE_URL = """
const url = new URL(location);
for (const [key, value] of Object.entries(JSON.parse(holder.tags[0] ?? "{}"))) {
  if (value === null) url.searchParams.delete(key);
  else url.searchParams.set(key, value);
}
url.search = url.search.replaceAll("%2C", ",");
history.replaceState(null, "", url);
"""


def read_query(query: str) -> dict[str, str]:
    """Decode a URL's query. A file's name need not be UTF-8."""
    return dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape"))


class Page:
    """What the parts of one page share. Use it only from the document's callbacks."""

    def __init__(self, document: Document, served: Served, token: str, query: str) -> None:
        self.document, self.served, self._token = document, served, token
        self.query = read_query(query)
        """The URL's query as it was when the page was loaded."""
        self._remembered: dict[str, str | None] = {}
        self._waiting: dict[Hashable, Callable[[], None] | None] = {}
        """For each job that is under way, what starts the next one, if one has been asked for."""
        self._url = Div(visible=False, name="url")
        update = CustomJS(args={"holder": self._url}, code=_UPDATE_URL)
        self._url.js_on_change("tags", update)
        document.js_on_event("document_ready", update)  # for what was set before the page loaded
        document.add_root(self._url)

    def link(self, route: str = "", **query: str | None) -> str:
        """Return a URL with the token: of the page itself, or of "report" or "data".

        It is relative, and so holds behind any proxy.
        """
        given = {key: value for key, value in query.items() if value is not None}
        encoded = urlencode({access.KEY: self._token} | given, safe=",/", errors="surrogateescape")
        return f"./{route}?{encoded}"

    def remember(self, values: Mapping[str, str | None]) -> None:
        """Put these keys into the browser's URL without loading it. None removes a key."""
        self._remembered |= values
        self._url.tags = [json.dumps(self._remembered)]

    def is_busy(self, job: Hashable) -> bool:
        return job in self._waiting

    def in_background(
        self,
        job: Hashable,
        work: Callable[[], Result],
        show: Callable[[Result], Any],
        fail: Callable[[str], Any],
    ) -> None:
        """Call `work` on a thread, and then `show` with its result, or `fail` with its error.

        `work` must not touch the document. One call of each `job` runs at a time, and of those
        that were asked for meanwhile only the last follows. An outdated result is not shown.
        """
        if job in self._waiting:
            self._waiting[job] = partial(self.in_background, job, work, show, fail)
            return
        self._waiting[job] = None

        def finish(outcome: Callable[[], Any]) -> None:
            (self._waiting.pop(job) or outcome)()

        def run() -> None:
            try:
                outcome = partial(show, work())
            except Exception as error:  # noqa: BLE001  (The page shows it.)
                # The end of the process takes the thread pools away from a search.
                if not (isinstance(error, IntershotError) or self.served.is_closed):
                    _LOG.exception("The viewer has failed")
                outcome = partial(fail, describe(error))
            try:
                self.document.add_next_tick_callback(partial(finish, outcome))
            except (AttributeError, RuntimeError):
                # Bokeh takes a document apart once its browser has left, and its event loop ends
                # with the server.
                _LOG.debug("A page was closed before its result was ready")

        # Ctrl-C need not wait for a daemon, and the work only reads.
        threading.Thread(target=run, name="intershot-viewer", daemon=True).start()
