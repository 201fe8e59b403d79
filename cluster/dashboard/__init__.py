"""The Intershot page of the Dask dashboard, and the same counters for Prometheus.

`page` plots the telemetry that `history` keeps, and lists the shots that `outputs` finds. The
viewer shares `folder_state`, `shot_table`, `widgets` and `reconnect`.
"""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from intershot.pipelines.core.errors import describe
from intershot.pipelines.core.observer import Listener

if TYPE_CHECKING:  # The viewer imports this package too, and starts sooner without Dask.
    from distributed import Client, Scheduler

_PLAIN_LINK = "{scheme}://{host}:{port}/status"
_TIMEOUT_S = 60


def offer_dashboard(
    client: "Client",
    link_template: str | None,
    listener: Listener,
    folder: Path | None = None,
    output: Path | None = None,
) -> None:
    """Add the page to a running scheduler, whoever started it, and say where it is.

    The page lists `output`, which is a store in `folder`, or else that whole folder.
    """
    import dask

    async def install() -> Any:
        return await client.run_on_scheduler(_install, folder, output)

    try:
        location = client.sync(install, callback_timeout=_TIMEOUT_S)
    except Exception as error:  # noqa: BLE001  (A broken page must not cost a shot.)
        listener.warn(f"The scheduler cannot show the Intershot page: {describe(error)}.")
        return
    if location is None:
        listener.say("Dashboard: none")
        return
    host, port, scheme = location
    fields = {**os.environ, "scheme": scheme, "host": host, "port": port}
    try:
        link = (link_template or dask.config.get("distributed.dashboard.link")).format(**fields)
    except KeyError:  # The template needs a variable, such as JupyterHub's, that is not set here.
        link = _PLAIN_LINK.format(**fields)
    listener.say(f"Dashboard: {link}")
    if link.endswith("/status"):
        listener.say(f"Live shots: {link.removesuffix('status')}intershot")


def _install(
    folder: Path | None, output: Path | None, dask_scheduler: "Scheduler"
) -> tuple[str, int, str] | None:
    """Add the history, the page and the metrics, unless an earlier run has. Runs on the scheduler.

    Return the dashboard's host, port and scheme, or None if the scheduler has no dashboard.
    """
    from distributed.comm.addressing import get_address_host

    from intershot.cluster.dashboard.history import RunHistory, history_of
    from intershot.cluster.dashboard.metrics import expose
    from intershot.cluster.dashboard.outputs import outputs_of
    from intershot.pipelines.system.dask_internals import (
        has_dashboard,
        http_server_of,
        once_dashboard_is_loaded,
    )

    def add_page(history: RunHistory) -> None:
        from intershot.cluster.dashboard import page  # This imports Bokeh.

        page.add_page(dask_scheduler, history, outputs)

    outputs = outputs_of(dask_scheduler)
    if folder and output:
        outputs.add(folder, output)
    if (history := history_of(dask_scheduler)) is None:
        history = RunHistory()
        dask_scheduler.add_plugin(history)
        if has_dashboard(dask_scheduler):
            once_dashboard_is_loaded(dask_scheduler, partial(add_page, history))
    expose(history)
    if not has_dashboard(dask_scheduler):
        return None
    scheme, host, port = http_server_of(dask_scheduler)
    if host in ("0.0.0.0", "::"):  # It listens on every address, and a link needs one.
        host = get_address_host(dask_scheduler.address)
    return host, port, scheme
