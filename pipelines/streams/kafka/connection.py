"""Parse a Kafka address and `kafka.client_file`, open clients, and explain their errors.

Every text from the client passes through here, so that the file's secrets can be hidden in it.
"""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.streams.address import split_address
from intershot.pipelines.streams.announcement import MAX_CHUNK_BYTES
from intershot.pipelines.streams.kafka import SCHEME
from intershot.pipelines.system.paths import read_settings_file

MAX_MESSAGE_BYTES = MAX_CHUNK_BYTES + 2**20
REQUEST_S = 1.0

_FORM = "kafka://HOST:PORT/TOPIC"
_SECRET_KEYS = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer|token")
# Retrying cannot mend these. In confluent-kafka, a leading underscore marks the public code of an
# error that the client raises and the broker does not.
_REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)

_Client = TypeVar("_Client")
_LOG = logging.getLogger(__name__)


class Connection:
    """An address with its client settings, and the latest error. Making one connects to nothing."""

    def __init__(self, location: str, client_file: str | None) -> None:
        if "@" in location:
            raise InputError(
                "A Kafka address cannot hold a user or a password. Put sasl.username and "
                "sasl.password in a file, and name that in kafka.client_file."
            )
        self.location = location
        self._brokers, _, topics = location[len(SCHEME) :].rstrip("/").partition("/")
        self.topics = list(dict.fromkeys(topics.split(",")))
        are_valid = all(re.fullmatch(r"[\w.-]{1,249}", topic, re.ASCII) for topic in self.topics)
        if not (location.lower().startswith(SCHEME) and are_valid):
            raise InputError(f"The address '{location}' should be {_FORM}.")
        for broker in self._brokers.split(","):
            split_address(broker, _FORM)
        self._file = client_file
        self.settings = _read_properties(Path(client_file)) if client_file else {}
        self._last_error = ""
        self._refusal: InputError | None = None

    def open(
        self, kind: Callable[..., _Client], defaults: dict[str, Any], fixed: dict[str, Any]
    ) -> _Client:
        """Make a Consumer or a Producer.

        The user's settings overrule `defaults`, but not `fixed`, on which correct delivery rests.
        """
        common = {
            "client.id": "intershot",
            "log_level": 0,  # Its errors come to `record_error`, and are reported once.
            "reconnect.backoff.max.ms": 1000,
        }
        fixed = {"bootstrap.servers": self._brokers, "error_cb": self.record_error} | fixed
        try:
            return kind(common | defaults | self.settings | fixed)
        except (KafkaException, ValueError, TypeError) as error:
            reason = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise InputError(
                f"The Kafka client refuses {self._file}: {self._redacted(reason)}."
            ) from None

    def check_settings(self) -> None:
        """Refuse bad settings. Only a client can judge them, so this opens one without a broker."""
        self.open(Consumer, {}, {"group.id": "none", "bootstrap.servers": ""}).close()

    def record_error(self, error: KafkaError) -> None:
        """Keep an error for `describe_wait`, and for `raise_if_refused` if retrying cannot mend it.

        The client retries by itself, so most errors only explain a wait.
        """
        if error.code() == KafkaError._ALL_BROKERS_DOWN and self._last_error:
            return  # The earlier error says why they are down.
        # The durations are cut off, since they would make every report look new.
        self._last_error = re.sub(r" \(after \d+ms.*", "", self.explain(error))
        _LOG.debug("The Kafka client reports: %s", self._last_error)
        is_untrusted = "certificate verify failed" in self._last_error
        is_cut_off = "disconnected" in self._last_error.lower()
        if (error.code() in _REFUSALS and not is_cut_off) or is_untrusted or error.fatal():
            self._refusal = InputError(
                f"{self.location} cannot be used: {self._last_error}. Check kafka.client_file."
            )

    def raise_if_refused(self) -> None:
        if self._refusal:
            raise self._refusal

    def clear_error(self) -> None:
        self._last_error = ""

    def explain(self, error: KafkaError) -> str:
        """Return the error's text on one line, without secrets."""
        return self._redacted(error.str())

    def describe_wait(self, what: str) -> str:
        """Return a phrase to follow "Waiting for", with the latest error if there is one."""
        phrase = f"{what} at {self.location}"
        if not self._last_error:
            return phrase
        # A secured port answers plain text by hanging up.
        was_cut_off = bool(re.search("brokers are down|[Dd]isconnected", self._last_error))
        if was_cut_off and "security.protocol" not in self.settings:
            return f"{phrase} ({self._last_error}; TLS or SASL would need kafka.client_file)"
        return f"{phrase} ({self._last_error})"

    def _redacted(self, text: str) -> str:
        for key, value in self.settings.items():
            if value and _SECRET_KEYS.search(key):
                text = text.replace(value, "[hidden]")
        return " ".join(text.split()).rstrip(".")


def _read_properties(path: Path) -> dict[str, str]:
    """Read a file of librdkafka's settings, with one key=value on each line."""
    content = read_settings_file(path, "kafka.client_file", "kafka.client_file")
    settings = {}
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if line.strip()[:1] in ("", "#"):
            continue
        key, equals, value = (part.strip() for part in line.partition("="))
        if not (equals and re.fullmatch(r"[a-z][a-z0-9._]*", key)):
            # The line is not quoted, since it may be a secret.
            raise InputError(f"Line {number} of {path} should be a Kafka setting, as key=value.")
        if key == "group.id" and not value:  # The client would abort the process.
            raise InputError(f"group.id in {path} is empty. Name a group, or leave the line out.")
        settings[key] = value
    return settings
