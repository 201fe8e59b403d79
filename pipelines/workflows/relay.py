"""`submit-workflow relay`, which takes a stream into a spool and serves it from there."""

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
from intershot.pipelines.streams.sst.spool import (
    Spool,
    find_undelivered_spools,
    open_spool,
    spool_path,
)
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.system.durable import (
    check_writable,
    is_out_of_space,
    refusing_unwritable,
    write_failure,
)
from intershot.pipelines.workflows.send import await_delivery, summarise_delivery

# A relay that resumes waits only this long for a sender, which may have finished and gone.
_SENDER_PROBE_S = 1.0
_FULL_DISK_RETRY_S = 2.0


def relay_stream(config: Config, address: str, folder: Path, observer: Observer) -> str:
    """Pass one shot from `source.path` on to a receiver at `address`, through a spool in `folder`.

    Return a line on what was delivered, or raise a RunStoppedError that says what was not.
    """
    config = with_absolute_input(config)
    key = load_key(config.stream)
    with ExitStack() as stack:
        server = stack.enter_context(Server(address, config.stream, key, observer))
        server.note = f"it is a relay, which waits for {config.source.path}"
        # If the server fails, any wait for the sender ends with a RunCancelledError.
        peer_timeout = PeerTimeout(
            config.stream.timeout, observer, lambda: server.error is not None
        )
        feed = stack.enter_context(closing(open_feed(config, key, peer_timeout)))
        try:
            with refusing_unwritable(folder):
                spool = _resume_or_create_spool(stack, folder, config, feed, observer)
            spool.is_relaying = True
            server.outbox = spool
            why_not_received = _fill_spool(spool, feed, peer_timeout)
        except RunCancelledError:
            server.check()
            raise
        feed.close()
        spool.is_closed = True
        why_not_delivered = await_delivery(server, peer_timeout)
        if server.is_delivered:
            spool.is_relaying = False
            spool.remove_if_empty = True
            spool.acknowledge(server.stored)
    return summarise_delivery(server, why_not_received, why_not_delivered)


def _resume_or_create_spool(
    stack: ExitStack, folder: Path, config: Config, feed: Feed, observer: Observer
) -> Spool:
    """Open the spool that a relay of this stream left, or else one for the sender's shot."""
    origin = str(config.source.path)
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder)
    if undelivered := find_undelivered_spools(folder, origin):
        spool = stack.enter_context(open_spool(undelivered[0], observer))
        spool.verify()
        _check_still_current(spool, config, feed)
        observer.say(f"Resuming: {spool.path} holds chunks {spool.held}.")
        return spool
    announcement = feed.await_handshake().announcement
    path = spool_path(folder, announcement)
    return stack.enter_context(open_spool(path, observer, announcement, origin))


def _check_still_current(spool: Spool, config: Config, feed: Feed) -> None:
    """Refuse to resume a spool whose shot may not be the current one.

    A run that waits for the next shot would otherwise get the rest of the last one unawares.
    If no sender answers, the relay cannot tell, and its receiver is warned of that.
    """
    held, wanted_id = spool.announcement, config.stream.shot_id
    problem = ""
    if not has_shot_id(config):
        problem = f"{config.source.path} does not say which shot it sends"
    elif wanted_id not in (None, held.shot_id):
        problem = f"stream.shot_id asks for {wanted_id}"
    elif wanted_id is None:
        try:
            if feed.await_handshake(_SENDER_PROBE_S).announcement.identity != held.identity:
                problem = f"{config.source.path} offers another shot now"
        except PeerLostError:  # A sender that has delivered everything is gone.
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


def _fill_spool(spool: Spool, feed: Feed, peer_timeout: PeerTimeout) -> str:
    """Receive the shot into the spool. Return why it is not whole, or "" if it is."""
    disk_timeout = PeerTimeout(peer_timeout.timeout, peer_timeout.listener)
    stored = spool.stored
    try:
        # The sender keeps what we have not acknowledged, so a full disk only slows it.
        while not _deliver_unless_full(feed, spool):
            if spool.stored != stored:
                stored = spool.stored
                disk_timeout.renew()
            disk_timeout.sleep(f"room in {spool.path}, whose disk is full", _FULL_DISK_RETRY_S)
    except (InputError, RunStoppedError) as error:
        reason = str(error)
        peer_timeout.listener.warn(reason)
        # A note has no full stop, since the receiver puts it into a sentence.
        spool.note = f"it is a relay, and reports: {reason.rstrip('.')}"[:5000]
        return reason
    return ""


def _deliver_unless_full(feed: Feed, spool: Spool) -> bool:
    """Let the feed deliver, and return False if a full disk has interrupted it."""
    try:
        feed.deliver(spool)
    except OSError as error:
        if not is_out_of_space(error):
            raise write_failure(spool.path, error) from error
        return False
    return True
