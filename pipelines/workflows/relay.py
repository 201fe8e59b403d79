"""`submit-workflow relay`: take a stream into a spool, and serve it from there."""

from contextlib import ExitStack, closing
from pathlib import Path

from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.errors import (
    InputError,
    PeerLostError,
    RunCancelledError,
    RunStoppedError,
)
from intershot.pipelines.core.observer import Observer
from intershot.pipelines.streams import has_shot_id, open_feed
from intershot.pipelines.streams.feed import Feed
from intershot.pipelines.streams.security import load_key
from intershot.pipelines.streams.sst.server import Server
from intershot.pipelines.streams.sst.spool import Spool, left_by_relay, open_spool, spool_for
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.system.durable import (
    check_writable,
    is_out_of_space,
    refusing_unwritable,
    write_failure,
)
from intershot.pipelines.workflows.send import account_for, await_delivery

_GLANCE_S = 1.0
_FULL_DISK_RETRY_S = 2.0


def relay_stream(config: Config, address: str, folder: Path, observer: Observer) -> str:
    """Return a line on what was delivered, or raise a RunStoppedError on what was not."""
    config = with_absolute_input(config)
    key = load_key(config.stream)
    origin = str(config.source.path)
    with ExitStack() as stack:
        server = stack.enter_context(Server(address, config.stream, key, observer))
        server.note = f"it is a relay, which waits for {origin}"
        peer_timeout = PeerTimeout(
            config.stream.timeout, observer, lambda: server.error is not None
        )
        feed = stack.enter_context(closing(open_feed(config, key, peer_timeout)))
        try:
            with refusing_unwritable(folder):
                folder.mkdir(parents=True, exist_ok=True)
                check_writable(folder)
                if unfinished := left_by_relay(folder, origin):
                    spool = stack.enter_context(open_spool(unfinished[0], observer))
                    spool.verify()
                    _check_still_current(spool, config, feed)
                    observer.say(f"Resuming: {spool.path} holds chunks {spool.held}.")
                else:
                    announcement = feed.await_handshake().announcement
                    path = spool_for(folder, announcement)
                    spool = stack.enter_context(open_spool(path, observer, announcement, origin))
            spool.is_relaying = True
            server.outbox = spool
            cause = _fill(spool, feed, peer_timeout)
        except RunCancelledError:
            server.check()
            raise
        feed.close()
        spool.is_closed = True
        cause = f"{cause} {await_delivery(server, peer_timeout)}".strip()
        if server.is_delivered:
            spool.is_relaying, spool.is_spent = False, True
            spool.acknowledge(server.stored)
    return account_for(server, cause)


def _check_still_current(spool: Spool, config: Config, feed: Feed) -> None:
    """A run that waits for the next shot must not be given the rest of the last one unawares."""
    held, named = spool.announcement, config.stream.shot_id
    problem = ""
    if not has_shot_id(config):
        problem = f"{config.source.path} does not say which shot it sends"
    elif named not in (None, held.shot_id):
        problem = f"stream.shot_id asks for {named}"
    elif named is None:
        try:
            if feed.await_handshake(_GLANCE_S).announcement.identity != held.identity:
                problem = f"{config.source.path} offers another shot now"
        except PeerLostError:  # a sender that has delivered everything is gone
            spool.note = (
                f"it is a relay that was started again, with shot {held.shot_id} left in its "
                "spool, and no sender has confirmed that this is still the current shot"
            )
    if problem:
        raise InputError(
            f"{spool.path} holds undelivered chunks ({spool.held}) of shot {held.shot_id}, and "
            f"{problem}. Deliver them with `submit-workflow send` on that folder, or choose "
            "another --spool."
        )


def _fill(spool: Spool, feed: Feed, peer_timeout: PeerTimeout) -> str:
    """Why the spool did not get the whole shot, if it did not."""
    room, stored = PeerTimeout(peer_timeout.timeout, peer_timeout.listener), spool.stored
    try:
        # The sender keeps what we have not acknowledged, so a full disk only slows it.
        while not _delivers(feed, spool, peer_timeout):
            if spool.stored != stored:
                stored = spool.stored
                room.renew()
            room.sleep(f"room in {spool.path}, whose disk is full", _FULL_DISK_RETRY_S)
    except (InputError, RunStoppedError) as error:
        peer_timeout.listener.warn(str(error))
        spool.note = f"it is a relay, and reports: {str(error).rstrip('.')}"[:5000]
        return str(error)
    return ""


def _delivers(feed: Feed, spool: Spool, peer_timeout: PeerTimeout) -> bool:
    try:
        feed.deliver(spool)
    except OSError as error:
        if not is_out_of_space(error):
            raise write_failure(spool.path, error) from error
        return False
    return True
