"""Bring the workers' log records to the client, where `--verbose` shows them."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client, Worker, WorkerPlugin

from intershot.pipelines.core.errors import describe
from intershot.pipelines.core.observer import is_verbose

_TIMEOUT_S = 5
_ROOT = logging.getLogger("intershot")
_LOG = logging.getLogger(__name__)


@contextmanager
def forwarding_logs(client: Client) -> Iterator[None]:
    """Log the workers' records here as well, if the user has asked for them.

    Dask's own `forward_logging` leaves the workers' level as it is, and loops for ever with a
    worker in the client's process.
    """
    if not is_verbose():
        yield
        return
    topic = f"intershot-logs-{secrets.token_hex(4)}"

    async def start() -> None:
        client.subscribe_topic(topic, _log_event)
        await client.register_plugin(_Forwarding(topic), name=topic)

    async def stop() -> None:
        client.unsubscribe_topic(topic)
        await client.unregister_worker_plugin(topic)

    try:
        try:
            client.sync(start, callback_timeout=_TIMEOUT_S)
        except Exception as error:  # noqa: BLE001  (the run itself says what ails the workers)
            _LOG.warning("Some workers' steps may not be shown: %s", describe(error))
        yield
    finally:
        try:
            if client.status == "running":
                client.sync(stop, callback_timeout=_TIMEOUT_S)
        except Exception as error:  # noqa: BLE001  (it must not hide how the run ended)
            _LOG.warning("Some workers may go on sending their logs: %s", describe(error))


def _log_event(event: tuple[float, dict[str, Any]]) -> None:
    _, record = event
    logging.getLogger(record["name"]).log(record["level"], "%s", record["text"])


def _this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


class _Forwarding(WorkerPlugin):
    def __init__(self, topic: str) -> None:
        self._topic, self._client_process = topic, _this_process()
        self._handler: logging.Handler | None = None

    def setup(self, worker: Worker) -> None:
        if _this_process() != self._client_process:
            self._handler, self._earlier_level = _EventHandler(worker, self._topic), _ROOT.level
            _ROOT.addHandler(self._handler)
            _ROOT.setLevel(logging.DEBUG)

    def teardown(self, worker: Worker) -> None:
        if self._handler is not None:
            _ROOT.removeHandler(self._handler)
            _ROOT.setLevel(self._earlier_level)


class _EventHandler(logging.Handler):
    def __init__(self, worker: Worker, topic: str) -> None:
        super().__init__()
        self._worker, self._topic = worker, topic

    def emit(self, record: logging.LogRecord) -> None:
        text = f"[worker {self._worker.name}] {self.format(record)}"
        self._worker.log_event(
            self._topic, {"name": record.name, "level": record.levelno, "text": text}
        )
