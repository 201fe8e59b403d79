"""`stream://HOST:PORT`: a `send`, a `relay` or an `intershot.Sender`."""

from intershot.pipelines.config import Config
from intershot.pipelines.live.feed import Feed
from intershot.pipelines.live.patience import Patience
from intershot.pipelines.streaming.address import SCHEME
from intershot.pipelines.streaming.receiver import Receiver
from intershot.pipelines.streaming.security import StreamKey

HAS_SHOT_ID = True


def recognises(location: str) -> bool:
    return location.lower().startswith(SCHEME)


def open_feed(config: Config, key: StreamKey, patience: Patience) -> Feed:
    return Receiver(config, key, patience)
