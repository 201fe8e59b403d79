"""`submit-workflow send`, which serves a file or a spool to one receiver."""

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
from intershot.pipelines.workflows.earlier_reading import with_channel_numbers


def send_input(config: Config, address: str, observer: Observer, *, is_paced: bool) -> str:
    """Serve `source.path` on `address` until a receiver has all of it.

    Return a line on what was delivered, or raise a RunStoppedError that says what was not.
    """
    config = with_absolute_input(config)
    location = str(config.source.path)
    if is_live(location):
        raise InputError(f"{location} is a stream. `submit-workflow relay` passes those on.")
    key = load_key(config.stream)
    peer_timeout = PeerTimeout(config.stream.timeout, observer)
    with ExitStack() as stack:
        outbox = _open_outbox(stack, config, observer, is_paced=is_paced)
        with Server(address, config.stream, key, observer) as server:
            server.outbox = outbox
            why_stopped = await_delivery(server, peer_timeout)
        if isinstance(outbox, Spool):
            outbox.remove_if_empty = server.is_delivered
    return summarise_delivery(server, why_stopped)


def _open_outbox(stack: ExitStack, config: Config, observer: Observer, *, is_paced: bool) -> Outbox:
    """Open the input's oldest spool if it has any, and otherwise open it as a recording."""
    location = str(config.source.path)
    path = Path(location)
    spools = find_spools(path)
    if not spools:
        if path.is_dir() and not any(path.iterdir()):
            raise InputError(f"{location} is empty: nothing is left to deliver.")
        config = with_channel_numbers(config, observer)
        source = stack.enter_context(open_source(config.source))
        return RecordedOutbox(source, config, observer, is_paced=is_paced)

    if is_paced or config.source.channels or config.source.time_range:
        raise InputError(
            f"{location} is a spool, which is sent whole and at once: --realtime, "
            "source.channels and source.time_range do not apply."
        )
    with refusing_unwritable(spools[0]):
        spool = stack.enter_context(open_spool(spools[0], observer))
    if len(spools) > 1:
        observer.warn(
            f"{location} holds {len(spools)} shots. This sends the oldest, "
            f"{spools[0].name}; send again for the next, or name a shot's own folder."
        )
    spool.is_closed = True
    return spool


def await_delivery(server: Server, peer_timeout: PeerTimeout) -> str:
    """Wait until a receiver has all that there is. Return why the wait was given up, or ""."""
    peer_timeout.renew()
    try:
        while not server.is_delivered:
            server.wait(peer_timeout)
    except PeerLostError as error:
        return str(error)
    assert server.outbox is not None
    if n_left := server.outbox.inventory().n_readings - server.n_readings_stored:
        peer_timeout.listener.warn(
            f"{n_left:,} readings of slow values are left out, since the receiver's release of "
            "Intershot does not take them from a stream."
        )
    return ""


def summarise_delivery(server: Server, *causes: str) -> str:
    """Return a line on a complete delivery, or raise a RunStoppedError that says what is lacking.

    The error begins with those of `causes` that are not empty.
    """
    outbox = server.outbox
    assert outbox is not None
    announcement, inventory = outbox.announcement, outbox.inventory()
    n_chunks = max(announcement.timeline.count(inventory.length.n_samples), server.stored.stop)
    lacking = ChunkSet.below(n_chunks) - server.stored
    if server.is_delivered and inventory.length.is_final and not lacking:
        return f"Delivered all {n_chunks} chunks of shot {announcement.shot_id}."

    sentences = [cause for cause in causes if cause]
    if lacking:
        sentences.append(
            f"{len(lacking)} of {n_chunks} chunks are not known to be delivered ({lacking})."
        )
    lacks_readings = not server.is_delivered and server.n_readings_stored < inventory.n_readings
    if lacks_readings:
        sentences.append("Some slow values are not known to be delivered.")
    if not inventory.length.is_final:
        sentences.append("The stream's end never came, so later chunks may be missing.")
    recoverable = lacking if inventory.can_replay else lacking & inventory.ready
    if (recoverable or lacks_readings) and isinstance(outbox, Spool):
        command = f"submit-workflow send {shlex.quote(str(outbox.path))}"
        kept = f"chunks {inventory.ready}" if recoverable else "the slow values"
        sentences.append(f"The spool keeps {kept}, which `{command}` delivers.")
    elif recoverable:
        sentences.append("The same command offers them again.")
    raise RunStoppedError(" ".join(sentences))
