"""A small web server on loopback, which serves a folder and counts what it sends."""

import base64
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class WebServer(ThreadingHTTPServer):
    """A test changes the attributes to make it behave as other servers do."""

    request_queue_size = 128
    has_ranges = has_etags = True
    login = query = None
    """The `USER:PASSWORD` and the exact query that it demands."""
    n_busy = 0
    """It answers this many more requests with 503."""
    busy_from = None
    """A request for a range of this many bytes makes it busy for good."""
    is_silent = False

    def __init__(self, folder, context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.folder, self.closing = folder, threading.Event()
        self.url = f"{'https' if context else 'http'}://127.0.0.1:{self.server_port}"
        self.sent = []
        """The path and the length of each body."""

    @property
    def n_bytes(self):
        return sum(length for _, length in self.sent)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def handle(self):
        with suppress(ConnectionError):  # a client may hang up on a reply that it does not want
            super().handle()

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        file = server.folder / unquote(path).lstrip("/")
        login = server.login and f"Basic {base64.b64encode(server.login.encode()).decode()}"
        if server.is_silent:
            server.closing.wait(60)
        elif server.n_busy:
            server.n_busy -= 1
            self._reply(503)
        elif login and self.headers["Authorization"] != login:
            self._reply(401)
        elif server.query not in (None, query):
            self._reply(403)
        elif file.is_file():
            self._send_file(file)
        else:
            self._reply(404)

    def _send_file(self, file):
        status = file.stat()
        size, headers = status.st_size, {"Last-Modified": self.date_time_string(status.st_mtime)}
        if self.server.has_etags:
            headers["ETag"] = f'"{status.st_mtime_ns}-{size}"'
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not (wanted and self.server.has_ranges):
            return self._reply(200, headers, file.read_bytes())
        first, last = wanted.groups()
        start = int(first) if first else max(0, size - int(last))
        stop = min(size, int(last) + 1) if first and last else size
        if start >= size:
            return self._reply(416)
        if self.server.busy_from and stop - start >= self.server.busy_from:
            self.server.n_busy = 10**9
            return self._reply(503)
        with file.open("rb") as opened:
            opened.seek(start)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
            return self._reply(206, headers, opened.read(stop - start))

    def _reply(self, status, headers=(), body=b""):
        self.server.sent.append((self.path, len(body)))
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        """The log would show the queries, in the output that tests search for them."""


@contextmanager
def web_server(folder, context=None):
    with WebServer(folder, context) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()


def files_with(secret, folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert files
    return [file for file in files if secret.encode() in file.read_bytes()]
