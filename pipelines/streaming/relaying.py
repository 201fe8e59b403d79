"""`submit-workflow relay`: take a stream into a spool, and serve it from there."""

from contextlib import ExitStack, closing, suppress
from pathlib import Path

from intershot.pipelines import feeds
from intershot.pipelines.config import Config, with_absolute_input
from intershot.pipelines.errors import InputError, RunStoppedError
from intershot.pipelines.live.feed import Feed
from intershot.pipelines.live.patience import CalledOffError, Patience, PeerLostError
from intershot.pipelines.observer import Observer, Silence
from intershot.pipelines.store.durable import (
    check_writable,
    is_out_of_space,
    refusing_unwritable,
    write_failure,
)
from intershot.pipelines.streaming.security import StreamKey, load_key
from intershot.pipelines.streaming.sending import account_for, await_delivery
from intershot.pipelines.streaming.server import Server
from intershot.pipelines.streaming.spool import (
    Spool,
    find_spools,
    has_chunks,
    open_spool,
    spool_for,
)

_GLANCE_S = 1.0
_FULL_DISK_RETRY_S = 2.0


def relay_stream(config: Config, address: str, folder: Path, observer: Observer) -> str:
    """Return a line on what was delivered, or raise a RunStoppedError on what was not."""
    config = with_absolute_input(config)
    key = load_key(config.stream)
    with ExitStack() as stack:
        server = Server(address, config.stream, key, observer)
        stack.enter_context(server)
        patience = Patience(config.stream.timeout, observer, lambda: server.error is not None)
        feed = stack.enter_context(closing(feeds.open_feed(config, key, patience)))
        server.note = f"it is a relay, which waits for {config.source.path}"
        try:
            with refusing_unwritable(folder):
                folder.mkdir(parents=True, exist_ok=True)
                check_writable(folder)
                unfinished = list(filter(has_chunks, find_spools(folder)))
                if unfinished:
                    spool = stack.enter_context(open_spool(unfinished[0], observer))
                    _check_still_current(spool, config, key)
                    observer.say(f"Resuming: {spool.path} holds {len(spool.held)} chunks.")
                else:
                    announcement = feed.greet().announcement
                    path = spool_for(folder, announcement)
                    spool = stack.enter_context(open_spool(path, observer, announcement))
            spool.is_relaying = True
            server.outbox = spool
            cause = _fill(spool, feed, patience)
        except CalledOffError:
            server.check()
            raise
        feed.close()
        spool.is_closed = True
        cause = f"{cause} {await_delivery(server, patience)}".strip()
        if server.is_delivered:
            spool.is_relaying, spool.is_spent = False, True
            spool.acknowledge(server.stored)
    return account_for(server, cause)


def _check_still_current(spool: Spool, config: Config, key: StreamKey) -> None:
    """A run that waits for the next shot must not be given the rest of the last one."""
    held = spool.announcement
    is_current = config.stream.shot_id == held.shot_id
    if config.stream.shot_id is None and feeds.has_shot_id(config):
        is_current = True
        with (
            closing(feeds.open_feed(config, key, Patience(_GLANCE_S, Silence()))) as feed,
            suppress(PeerLostError),  # a sender that has delivered everything is gone
        ):
            is_current = feed.greet().announcement.identity == held.identity
    if not is_current:
        raise InputError(
            f"{spool.path} holds {len(spool.held)} undelivered chunks of shot {held.shot_id}, "
            f"which is not what {config.source.path} offers now. Deliver them with "
            "`submit-workflow send` on that folder, or choose another --spool."
        )


def _fill(spool: Spool, feed: Feed, patience: Patience) -> str:
    """Why the spool did not get the whole shot, if it did not."""
    room, stored = Patience(patience.timeout, patience.listener), spool.stored
    try:
        # The sender keeps what we have not acknowledged, so a full disk only slows it.
        while not _delivers(feed, spool, patience):
            if spool.stored != stored:
                stored = spool.stored
                room.renew()
            room.sleep(f"room in {spool.path}, whose disk is full", _FULL_DISK_RETRY_S)
    except (InputError, RunStoppedError) as error:
        patience.listener.warn(str(error))
        spool.note = f"it is a relay, and reports: {str(error).rstrip('.')}"[:5000]
        return str(error)
    return ""


def _delivers(feed: Feed, spool: Spool, patience: Patience) -> bool:
    try:
        feed.deliver(spool)
    except OSError as error:
        if not is_out_of_space(error):
            raise write_failure(spool.path, error) from error
        return False
    return True
