"""The Intershot page of the Dask dashboard, and the same counters for Prometheus."""

import os
from typing import Any

import dask
from distributed import Client, Scheduler
from distributed.comm.addressing import get_address_host

from intershot.cluster.dashboard.history import RunHistory, history_of
from intershot.pipelines.core.errors import describe
from intershot.pipelines.core.observer import Listener

_PLAIN_LINK = "{scheme}://{host}:{port}/status"
_TIMEOUT_S = 60


def offer_dashboard(client: Client, link_template: str | None, listener: Listener) -> None:
    """Add the page to a running scheduler, whoever started it, and say where it is."""

    async def ask() -> Any:
        return await client.run_on_scheduler(_install)

    try:
        place = client.sync(ask, callback_timeout=_TIMEOUT_S)
    except Exception as error:  # noqa: BLE001  (no fault of a page should cost a shot)
        listener.warn(f"The scheduler cannot show the Intershot page: {describe(error)}.")
        return
    if place is None:
        listener.say("Dashboard: none")
        return
    host, port, scheme = place
    fields = {**os.environ, "scheme": scheme, "host": host, "port": port}
    try:
        link = (link_template or dask.config.get("distributed.dashboard.link")).format(**fields)
    except KeyError:  # a link through JupyterHub, in a terminal that is not JupyterHub's
        link = _PLAIN_LINK.format(**fields)
    listener.say(f"Dashboard: {link}")
    if link.endswith("/status"):
        listener.say(f"Live shots: {link.removesuffix('status')}intershot")


def _install(dask_scheduler: Scheduler) -> tuple[str, int, str] | None:
    from intershot.cluster.dashboard.metrics import expose
    from intershot.cluster.dashboard.page import add_page

    server: Any = dask_scheduler.http_server
    has_dashboard = bool(dask_scheduler.http_application.applications)
    if (board := history_of(dask_scheduler)) is None:
        board = RunHistory()
        dask_scheduler.add_plugin(board)
        if has_dashboard:
            add_page(dask_scheduler, board)
    expose(board)
    if not has_dashboard:
        return None
    is_everywhere = server.address in ("0.0.0.0", "::")
    host = get_address_host(dask_scheduler.address) if is_everywhere else server.address
    return host, server.port, "https" if server.ssl_options else "http"
