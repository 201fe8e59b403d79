"""The Feed for Kafka."""

import math

from intershot.pipelines.config import Config
from intershot.pipelines.facility.connection import Connection
from intershot.pipelines.facility.delivery import Delivery
from intershot.pipelines.facility.finding import Finder
from intershot.pipelines.facility.reader import Reader
from intershot.pipelines.live.feed import Greeting, Sink, is_whole
from intershot.pipelines.live.patience import Patience


class KafkaFeed:
    def __init__(self, config: Config, patience: Patience) -> None:
        self._config, self._patience = config, patience
        self._connection = Connection(str(config.source.path), config.kafka.client_file)
        self._connection.check_settings()
        self._reader: Reader | None = None

    def greet(self, at_most_s: float = math.inf) -> Greeting:
        return Greeting(Finder(self._open(), self._config, self._patience).find(at_most_s))

    def deliver(self, sink: Sink) -> None:
        if is_whole(sink) and not self._open().has_topics():
            return  # the store needs no broker, and only the offsets could be behind
        self._patience.renew()
        Delivery(self._open(), sink, self._config, self._patience).run()

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()

    def _open(self) -> Reader:
        if self._reader is None:
            # Runs on different arrays may share a topic of starts, and each need every shot.
            topics = "+".join(sorted(self._connection.topics))
            usual = ".".join(filter(None, ["intershot", topics, self._config.source.variable]))
            group = self._connection.settings.get("group.id", usual)
            self._reader = Reader(self._connection, group, self._patience)
        return self._reader
