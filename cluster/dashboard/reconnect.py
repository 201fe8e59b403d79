"""Have a Bokeh page say when it has lost its server, and come back by itself.

Bokeh's own reconnection gives up after half a minute, and does not notice a link that has only
gone silent, as an SSH tunnel does when a laptop sleeps.
"""

from importlib.resources import files

from bokeh.document import Document
from bokeh.models import ColumnDataSource, CustomJS

_HEARTBEAT_MS = 3_000
_SILENCE_MS = 20_000
_RETRY_MS = 2_000


def reconnect_when_lost(document: Document) -> None:
    """Make the page show a notice while its server is away, and load its URL again afterwards.

    This adds an invisible root, so call it after adding the page's own.
    """
    heartbeat = ColumnDataSource({"count": [0]}, name="heartbeat")

    def beat() -> None:
        heartbeat.data = {"count": [heartbeat.data["count"][0] + 1]}

    document.add_root(heartbeat)
    document.add_periodic_callback(beat, _HEARTBEAT_MS)
    code = files(__package__).joinpath("reconnect.js").read_text(encoding="utf-8")
    arguments = {"heartbeat": heartbeat, "silence_ms": _SILENCE_MS, "retry_ms": _RETRY_MS}
    for event in ("document_ready", "connection_lost"):
        document.js_on_event(event, CustomJS(args=arguments | {"event": event}, code=code))
    if config := getattr(document, "config", None):  # Older Bokeh does not reconnect at all.
        config.update(reconnect_session=False, notify_connection_status=False)
