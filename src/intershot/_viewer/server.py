"""The viewer's web server: its address, its routes, and the check of the token on each."""

import asyncio
import errno
import importlib
import logging
import os
import re
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, quote

import bokeh
import xarray as xr
from bokeh.document import Document
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import RequestHandler

from intershot._viewer import access, downloads
from intershot._viewer.folder_page import fill_folder_page
from intershot._viewer.page import Page, read_query
from intershot._viewer.served import Served
from intershot._viewer.shot_page import fill_shot_page
from intershot.cluster.dashboard.folder_state import REPORT_HEADERS
from intershot.cluster.dashboard.reconnect import reconnect_when_lost
from intershot.cluster.dashboard.widgets import as_text
from intershot.pipelines.core.errors import InputError, IntershotError, RunStoppedError
from intershot.pipelines.streams.address import describe_socket_error, is_loopback, split_address

_LOG = logging.getLogger(__name__)
_LOOPBACK, _USUAL_PORT = "127.0.0.1", 8790
_TIMEOUT_S, _WAKE_S = 60, 0.25
# Jupyter's proxy takes /proxy/PORT off a path, but leaves this on.
_ABSOLUTE_PREFIX = re.compile(r".*/proxy/absolute/[^/]+(?=/)")
_BOKEH_SCRIPT = re.compile(r"/static/js/bokeh[a-z-]*\.min\.js")
_ROUTES = ("/", "/ws", "/report", "/data")


def fill_page(page: Page) -> None:
    """Build the page that the URL asks for."""
    if page.served.is_folder and "shot" not in page.query:
        fill_folder_page(page)
    else:
        fill_shot_page(page)


class Server:
    """Serves on a thread of its own from when it is made until it is closed.

    Without an `address`, it takes the usual port on loopback, or any free one. `warn` hears of
    anything that makes the URL less safe or less lasting.
    """

    def __init__(self, served: Served, address: str | None, warn: Callable[[str], None]) -> None:
        listener = _listen(address)
        host, self.port = listener.getsockname()
        if not is_loopback(host):
            warn(f"Other hosts can reach {address}, and the token and the data are not encrypted.")
        self.token = _choose_token(served, host, self.port, warn)
        self._host = socket.getfqdn() if host == "0.0.0.0" else host
        _warm_up()
        # As under Dask: Bokeh warns of things that no user can mend, such as an empty layout.
        if (bokeh_log := logging.getLogger("bokeh")).level == logging.NOTSET:
            bokeh_log.setLevel(logging.ERROR)
        started: Future[Callable[[], Any]] = Future()
        self._served = served
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(served, listener, started)),
            name="intershot-viewer-server",
            daemon=True,
        )
        self._thread.start()
        self._stop = started.result(_TIMEOUT_S)

    @property
    def url(self) -> str:
        return f"http://{self._host}:{self.port}/?{access.KEY}={self.token}"

    def proxied_url(self, prefix: str | None = None) -> str | None:
        """Return the URL below a Jupyter server's own, by default JupyterHub's, if there is one."""
        if not (prefix := prefix or os.environ.get("JUPYTERHUB_SERVICE_PREFIX")):
            return None
        target = self.port if self._host == _LOOPBACK else f"{self._host}:{self.port}"
        return f"{prefix.rstrip('/')}/proxy/{target}/?{access.KEY}={self.token}"

    def wait(self) -> None:
        """Block until the process is interrupted."""
        # Any thread may catch Ctrl-C, and this one then learns of it only when it wakes.
        while self._thread.is_alive():
            self._thread.join(_WAKE_S)
        raise RunStoppedError("The viewer's server has stopped.")

    def close(self) -> None:
        self._served.is_closed = True
        if self._thread.is_alive():
            self._stop()
            self._thread.join(_TIMEOUT_S)

    async def _serve(
        self, served: Served, listener: socket.socket, started: Future[Callable[[], Any]]
    ) -> None:
        loop, is_stopped = asyncio.get_running_loop(), asyncio.Event()
        with listener:
            try:
                application = _Application(served, self.token)
                http = HTTPServer(application)
                listener.setblocking(False)
                http.add_socket(listener)
                server = BaseServer(IOLoop.current(), application, http)
                server.start()
            except Exception as error:  # noqa: BLE001  (The thread that waits raises it.)
                started.set_exception(error)
                return
            started.set_result(lambda: loop.call_soon_threadsafe(is_stopped.set))
            await is_stopped.wait()
            server.stop()
            application.close_websockets()
            await http.close_all_connections()


class _Application(BokehTornado):
    """Lets only our routes through, and only with the token. Bokeh's own scripts need none."""

    def __init__(self, served: Served, token: str) -> None:
        self._served, self._token = served, token
        self._template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        self._websockets: set[Any] = set()
        super().__init__(
            {"/": self._fill},
            extra_patterns=[
                ("/report", _ReportHandler, {"served": served}),
                ("/data", _DataHandler, {"served": served}),
            ],
            # A proxy's host is unknown here. Another site's page gains nothing by connecting,
            # since a browser never sends the token by itself.
            extra_websocket_origins=["*"],
            include_headers=[],
            include_cookies=[],
            use_index=False,
        )

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        request.path = _ABSOLUTE_PREFIX.sub("", request.path)
        if _BOKEH_SCRIPT.fullmatch(request.path):
            return super().find_handler(request, **options)
        given = parse_qs(request.query).get(access.KEY, [])
        if not any(access.is_token(token, self._token) for token in given):
            reason = "This needs the token in the URL that the viewer printed."
            return self.get_handler_delegate(request, _Refusal, {"status": 403, "reason": reason})
        if request.path not in _ROUTES:
            reason = "There is no such page."
            return self.get_handler_delegate(request, _Refusal, {"status": 404, "reason": reason})
        # Bokeh would act on some arguments itself, and fail on one that is not UTF-8.
        request.arguments = {"query": [request.query.encode()]}
        return super().find_handler(request, **options)

    def log_request(self, handler: RequestHandler) -> None:
        """Log the path alone, since the query has the token."""
        _LOG.debug("%s %s", handler.get_status(), handler.request.path)

    def new_connection(self, protocol: Any, socket: Any, *context: Any) -> Any:
        self._websockets = {it for it in self._websockets if it.ws_connection} | {socket}
        return super().new_connection(protocol, socket, *context)

    def close_websockets(self) -> None:
        """Tell the pages that the server is gone, which Bokeh leaves to the end of the process."""
        for websocket in self._websockets:
            if (connection := websocket.ws_connection) is not None:
                websocket.close()
                connection.stream.close()

    def _fill(self, document: Document) -> None:
        context: Any = document.session_context
        query = context.request.arguments["query"][0].decode()
        document.template = self._template  # type: ignore[assignment]  # Text extends Bokeh's.
        document.template_variables["bokeh_version"] = bokeh.__version__
        fill_page(Page(document, self._served, self._token, query))
        reconnect_when_lost(document)


class _Handler(RequestHandler):
    def set_default_headers(self) -> None:
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("Cache-Control", "no-store")

    def refuse(self, status: int, reason: object) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(f"{as_text(reason)}\n")


class _Refusal(_Handler):
    def initialize(self, status: int, reason: str) -> None:
        self._answer = status, reason

    def prepare(self) -> None:
        self.refuse(*self._answer)


class _ShotHandler(_Handler):
    """Answers with a file that belongs to the shot which the query names."""

    def initialize(self, served: Served) -> None:
        self.served, self.query = served, read_query(self.request.query)

    async def get(self) -> None:
        try:
            content, headers = await asyncio.to_thread(self.read, self.query.get("shot", ""))
        except (IntershotError, OSError) as error:
            self.refuse(404, error)
            return
        for name, value in headers.items():
            self.set_header(name, value)
        self.write(content)

    def read(self, key: str) -> tuple[bytes, dict[str, str]]:
        raise NotImplementedError


class _ReportHandler(_ShotHandler):
    def read(self, key: str) -> tuple[bytes, dict[str, str]]:
        if (file := self.served.report_file(key, "html")) is None:
            raise InputError("This shot has no report. `submit-workflow report` writes one.")
        return file.read_bytes(), REPORT_HEADERS


class _DataHandler(_ShotHandler):
    def read(self, key: str) -> tuple[bytes, dict[str, str]]:
        name, content = downloads.as_file(self.served.shot(key).snapshot(), self.query)
        return content, {
            "Content-Type": "application/x-netcdf",
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}",
        }


def _warm_up() -> None:
    """Do the slow imports that the first picture would otherwise wait for."""
    importlib.import_module("scipy.signal")
    xr.Dataset({"x": ("x", [0])})  # xarray imports Dask's arrays when it makes its first.


def _listen(address: str | None) -> socket.socket:
    host, port = _LOOPBACK, _USUAL_PORT
    if address is not None:
        host, port = split_address(address, "HOST:PORT", least_port=0)
    try:
        return socket.create_server((host, port))
    except OSError as error:
        if address is None and error.errno == errno.EADDRINUSE:
            return socket.create_server((host, 0))
        raise InputError(
            f"Cannot listen on {host}:{port}: {describe_socket_error(error)}."
        ) from None


def _choose_token(served: Served, host: str, port: int, warn: Callable[[str], None]) -> str:
    if served.root is not None:
        try:
            return access.lasting_token(served.root, host, port)
        except OSError as error:
            warn(
                f"The next viewer will have another URL, since {access.secret_file()} cannot be "
                f"used: {error.strerror or error}."
            )
    return access.new_token()
