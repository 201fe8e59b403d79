"""A real server, receiver and `Sender` that a test holds as objects, and can put faults into."""

from contextlib import contextmanager

from intershot import Sender
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.readers import open_source
from intershot.pipelines.streams.security import load_key
from intershot.pipelines.streams.sst.feed import Receiver
from intershot.pipelines.streams.sst.outbox import RecordedOutbox
from intershot.pipelines.streams.sst.server import Server
from intershot.pipelines.streams.timeout import PeerTimeout
from support.inputs import FS, correlated_noise, write_npz

SIGNAL = correlated_noise(4, 12_000)
SMALL = {"source.chunk_size": 1000, "stft.nfft": 128}
SECRET = "correct horse battery staple"


class Quiet:
    """An observer that shows nothing."""

    say = warn = progress = staticmethod(lambda _: None)


class WatchedOutbox(RecordedOutbox):
    """Records its reads, and damages the first `damage[index]` copies of a chunk.

    The damage is done after the checksum was taken, as it would be on the way.
    """

    def __init__(self, *arguments):
        super().__init__(*arguments, Quiet(), is_paced=False)
        self.damage = {}
        self.reads = []
        self.on_acknowledged = lambda stored: None

    def read(self, index, into):
        checksum = super().read(index, into)
        if self.reads.count(index) < self.damage.get(index, 0):
            into[1, 5] += 1
        self.reads.append(index)
        return checksum

    def acknowledge(self, stored):
        self.on_acknowledged(stored)


@contextmanager
def serving(tmp_path, signal=SIGNAL, settings=None):
    """Yield a server on loopback that offers the signal from a `WatchedOutbox`."""
    path = write_npz(tmp_path / "in.npz", signal)
    config = load_config(SMALL, {"source.path": path}, settings or {})
    with (
        open_source(config.source) as source,
        Server("127.0.0.1:0", config.stream, load_key(config.stream), Quiet()) as server,
    ):
        server.outbox = WatchedOutbox(source, config)
        yield server
        server.check()


def receiver_of(address, **settings):
    """Return a receiver for the address. The keywords are `[stream]` settings."""
    config = load_config({"stream": settings}, {"source.path": address})
    return Receiver(
        config, load_key(config.stream), PeerTimeout(settings.get("timeout", 60), Quiet())
    )


def start_sender(listen="127.0.0.1:0", **options):
    return Sender(listen, **{"sample_rate": FS, "chunk_size": 1000} | options)


def spilled(folder):
    """Return the chunks' files in the folder's `spill`, in order."""
    return sorted((folder / "spill").glob("*/*.npy"))
