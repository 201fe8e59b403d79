"""`kafka://HOST:PORT/TOPIC`: a facility's arrays, between a run start and a run stop."""

from intershot.pipelines.config import Config
from intershot.pipelines.facility import SCHEME, require_extra
from intershot.pipelines.live.feed import Feed
from intershot.pipelines.live.patience import Patience
from intershot.pipelines.streaming.security import StreamKey

HAS_SHOT_ID = True


def recognises(location: str) -> bool:
    return location.lower().startswith(SCHEME)


def open_feed(config: Config, key: StreamKey, patience: Patience) -> Feed:
    require_extra("kafka")
    from intershot.pipelines.facility.feed import KafkaFeed

    return KafkaFeed(config, patience)
