"""Everything that Intershot needs of Dask and dask-jobqueue beyond their documented interfaces.

Any release of theirs may change these. tests/unit/test_dask_internals.py then names what changed.
Importing this module imports neither Bokeh nor dask-jobqueue.
"""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import dask.system
import distributed.system
import distributed.utils
from distributed import Actor, Client, Scheduler, SpecCluster, Worker
from distributed.client import _current_client
from distributed.comm.addressing import get_address_host_port
from distributed.protocol.pickle import dumps
from distributed.protocol.serialize import deserialize
from tornado.httputil import HTTPServerRequest
from tornado.web import Application

if TYPE_CHECKING:
    from bokeh.document import Document

CPU_COUNT: int = dask.system.CPU_COUNT
"""The number of cores that this process may use, given its affinity and its cgroup."""
MEMORY_LIMIT: int = distributed.system.MEMORY_LIMIT
"""The bytes of memory that this process may use, given its resource limits and its cgroup."""
NANNY_VARIABLES = ("PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID")
"""The variables that a nanny may set in its own process, besides the configured ones."""


@contextmanager
def as_current_client(client: Client) -> Iterator[None]:
    """Make `client` the one that actor handles use in this thread.

    The public `Client.as_current` also changes Dask's configuration for every thread, and leaves
    it changed if two threads use it at once.
    """
    token = _current_client.set(client)
    try:
        yield
    finally:
        _current_client.reset(token)


def forking_workers() -> dask.config.set:
    """Have nannies take their workers from the program's fork server, as a context manager.

    Dask would otherwise import pandas here, and replace the server's list of modules to load.
    """
    distributed.utils._forkserver_preload_set = True
    return dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})


def actor_address(actor: Actor) -> str:
    """Return the address of the worker to which this handle sends its calls.

    The public `Client.who_has` would name another worker once Dask has rebuilt a lost actor.
    """
    return str(actor._address)


class TransferLog:
    """Follows the results that a worker exchanges with others. Dask keeps only the last 1,000."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._logs = {"send": worker.transfer_outgoing_log, "receive": worker.transfer_incoming_log}
        self._last = {name: log[-1] if log else None for name, log in self._logs.items()}

    def read_new(self) -> Iterator[tuple[str, float, float, int]]:
        """Yield each new transfer's direction, start, seconds and bytes written to the socket."""
        for name, log in self._logs.items():
            entries, last = list(log), self._last[name]
            self._last[name] = entries[-1] if entries else None
            for entry in reversed(entries):
                if entry is last:
                    break
                if entry["who"] is None:  # The client has fetched a result.
                    continue
                start = entry["start"] - self._worker.scheduler_delay
                n_bytes = entry["compressed"] if name == "send" else 0
                yield name, start, entry["stop"] - entry["start"], n_bytes


def interface_address(interface: str) -> str:
    """Return a network interface's IPv4 address, or raise a ValueError that says why not."""
    return str(distributed.utils.get_ip_interface(interface))


def host_and_port(address: str) -> tuple[str, int]:
    """Split a Dask address, such as tls://HOST:PORT."""
    return get_address_host_port(address)


class HttpServer(NamedTuple):
    """Where a scheduler serves its dashboard and its metrics."""

    scheme: str
    host: str
    port: int


def http_server_of(scheduler: Scheduler) -> HttpServer:
    server: Any = scheduler.http_server
    return HttpServer("https" if server.ssl_options else "http", server.address, server.port)


def has_dashboard(scheduler: Scheduler) -> bool:
    """Return whether the scheduler serves Dask's Bokeh pages, and not only plain HTTP routes."""
    return bool(scheduler.http_application.applications)


def defer_dashboard(scheduler: Scheduler) -> None:
    """Serve Dask's pages from the first request on, for a scheduler that started without them.

    Importing Bokeh takes a quarter of a short run's time, and most runs are never looked at.
    """
    scheduler.http_application.add_application(_DeferredDashboard(scheduler))


def once_dashboard_is_loaded(scheduler: Scheduler, function: Callable[[], None]) -> None:
    """Call a function that needs Dask's pages: now or, if they are deferred, after they load."""
    first = scheduler.http_application.applications[0]
    if isinstance(first, _DeferredDashboard):
        first.after_loading.append(function)
    else:
        function()


class _DeferredDashboard(Application):
    """Gets the requests that no plain route takes, and puts Dask's pages in its own place."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler
        self.after_loading: list[Callable[[], None]] = []

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        from distributed.dashboard.scheduler import connect

        routes = self._scheduler.http_application
        routes.applications = []
        connect(routes, self._scheduler.http_server, self._scheduler, prefix="/")
        for function in self.after_loading:
            function()
        return routes.find_handler(request, **options)


def add_dashboard_page(
    scheduler: Scheduler,
    name: str,
    fill: Callable[["Document"], None],
    routes: Sequence[tuple[str, type, dict[str, Any]]] = (),
) -> None:
    """Serve a page at /`name` with Dask's theme and navigation bar. Call it on the event loop.

    `fill` is called with a new document for every browser that opens the page. `routes` are
    Tornado's rules, with paths below the page's.
    """
    from distributed.dashboard.components.scheduler import BOKEH_THEME, env
    from distributed.dashboard.core import BokehApplication
    from distributed.dashboard.scheduler import template_variables
    from tornado.ioloop import IOLoop

    def make_document(_: Scheduler, variables: dict[str, Any], document: "Document") -> None:
        document.theme = BOKEH_THEME
        document.template = env.get_template("simple.html")
        document.template_variables.update(variables)
        fill(document)

    variables = template_variables(scheduler)
    variables["pages"].insert(1, name)  # Dask's own pages share this list, and so gain the link.
    prefix = scheduler.http_application.applications[0].prefix
    application = BokehApplication({f"/{name}": make_document}, scheduler, prefix, variables)
    application.add_handlers(".*", [(f"{prefix}/{name}/{path}", *rest) for path, *rest in routes])
    scheduler.http_application.add_application(application)
    application.initialize(IOLoop.current())
    application.start()


async def run_on_worker(
    scheduler: Scheduler, worker: str, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Do from the scheduler what `Client.run` does from a client, for one worker."""
    message = {"op": "run", "function": dumps(function), "args": dumps(arguments)}
    answer = await scheduler.proxy(message, worker)
    if answer["status"] != "OK":
        raise RuntimeError(answer["exception_text"])
    # A scheduler leaves what it receives serialised.
    return deserialize(answer["result"].header, answer["result"].frames)


async def add_worker(cluster: SpecCluster, name: str, **options: Any) -> Any:
    """Start one more of the cluster's workers or jobs, with `options` changed, and return it.

    The public `scale` chooses the names itself, and gives every worker the same options.
    """
    template: Any = cluster.new_spec
    cluster.worker_spec[name] = template | {"options": template["options"] | options}
    await cluster
    return cluster.workers[name]


def default_setting(section: str, key: str) -> Any:
    """Return a library's own default for a Dask setting, whatever the user's YAML files say."""
    return dask.config.merge(*dask.config.defaults)[section][key]


@contextmanager
def without_jobqueue_signal_handler() -> Iterator[None]:
    """Keep dask-jobqueue from installing its SIGINT handler while the block imports it.

    That handler makes Ctrl-C exit with status 0, even in a notebook. Restoring the old handler
    afterwards would not do: outside the main thread, the attempt itself makes the import fail.
    Every other handler is installed as usual meanwhile.
    """
    install = signal.signal

    def install_unless_jobqueues(number: int, handler: Any) -> Any:
        if str(getattr(handler, "__module__", "")).startswith("dask_jobqueue"):
            return signal.getsignal(number)
        return install(number, handler)

    signal.signal = install_unless_jobqueues  # type: ignore[assignment]
    try:
        yield
    finally:
        signal.signal = install
