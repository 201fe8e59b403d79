"""`submit-workflow send`: serve a file, or what a spool holds."""

import shlex
from contextlib import ExitStack
from pathlib import Path

from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError, PeerLostError, RunStoppedError
from intershot.pipelines.core.observer import Observer
from intershot.pipelines.readers import open_source
from intershot.pipelines.streams import is_live
from intershot.pipelines.streams.security import load_key
from intershot.pipelines.streams.sst.outbox import Outbox, RecordedOutbox
from intershot.pipelines.streams.sst.server import Server
from intershot.pipelines.streams.sst.spool import Spool, find_spools, open_spool
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.system.durable import refusing_unwritable


def send_input(config: Config, address: str, observer: Observer, *, is_paced: bool) -> str:
    """Return a line on what was delivered, or raise a RunStoppedError on what was not."""
    config = with_absolute_input(config)
    location = str(config.source.path)
    if is_live(location):
        raise InputError(f"{location} is a stream. `submit-workflow relay` passes those on.")
    key = load_key(config.stream)
    peer_timeout = PeerTimeout(config.stream.timeout, observer)
    spools = find_spools(Path(location))
    if Path(location).is_dir() and not any(Path(location).iterdir()):
        raise InputError(f"{location} is empty: nothing is left to deliver.")
    with ExitStack() as stack:
        if spools:
            _refuse_selection(config, is_paced=is_paced)
            with refusing_unwritable(spools[0]):
                spool = stack.enter_context(open_spool(spools[0], observer))
            if len(spools) > 1:
                observer.warn(
                    f"{location} holds {len(spools)} shots. This sends the oldest, "
                    f"{spools[0].name}; send again for the next, or name a shot's own folder."
                )
            spool.is_closed = True
            outbox: Outbox = spool
        else:
            source = stack.enter_context(open_source(config.source))
            outbox = RecordedOutbox(source, config, observer, is_paced=is_paced)
        with Server(address, config.stream, key, observer) as server:
            server.outbox = outbox
            cause = await_delivery(server, peer_timeout)
        if isinstance(outbox, Spool):
            outbox.is_spent = server.is_delivered
    return account_for(server, cause)


def await_delivery(server: Server, peer_timeout: PeerTimeout) -> str:
    """Why the wait was given up, if it was."""
    peer_timeout.renew()
    try:
        while not server.is_delivered:
            server.wait(peer_timeout)
    except PeerLostError as error:
        return str(error)
    return ""


def account_for(server: Server, cause: str) -> str:
    assert server.outbox is not None
    announcement, inventory = server.outbox.announcement, server.outbox.inventory()
    n_chunks = max(announcement.timeline.count(inventory.length.n_samples), server.stored.stop)
    lacking = ChunkSet.below(n_chunks) - server.stored
    if server.is_delivered and inventory.length.is_final and not lacking:
        return f"Delivered all {n_chunks} chunks of shot {announcement.shot_id}."
    remedy = "The same command offers them again."
    if isinstance(server.outbox, Spool):
        command = f"submit-workflow send {shlex.quote(str(server.outbox.path))}"
        remedy = f"The spool keeps chunks {inventory.ready}, which `{command}` delivers."
    sentences = [
        cause,
        f"{len(lacking)} of {n_chunks} chunks are not known to be delivered ({lacking})."
        * bool(lacking),
        "The stream's end never came, so later chunks may be missing."
        * (not inventory.length.is_final),
        remedy * bool(lacking & inventory.ready or (lacking and inventory.can_replay)),
    ]
    raise RunStoppedError(" ".join(filter(None, sentences)))


def _refuse_selection(config: Config, *, is_paced: bool) -> None:
    if is_paced or config.source.channels or config.source.time_range:
        raise InputError(
            f"{config.source.path} is a spool, which is sent whole and at once: --realtime, "
            "source.channels and source.time_range do not apply."
        )
