"""Recognise `kafka://HOST:PORT/TOPIC`, whose shots are the arrays between a run start and stop."""

from intershot.pipelines.config.model import Config
from intershot.pipelines.streams.feed import Feed
from intershot.pipelines.streams.kafka import SCHEME
from intershot.pipelines.streams.security import StreamKey
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.system.extras import require_extra

HAS_SHOT_ID = True


def recognises(location: str) -> bool:
    return location.lower().startswith(SCHEME)


def open_feed(config: Config, key: StreamKey, peer_timeout: PeerTimeout) -> Feed:
    require_extra("kafka")
    from intershot.pipelines.streams.kafka.delivery import KafkaFeed

    return KafkaFeed(config, peer_timeout)
