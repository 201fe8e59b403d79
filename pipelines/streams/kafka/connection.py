"""A Kafka address and the client's own settings, whose secrets stay in this module."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.streams.address import split_address
from intershot.pipelines.streams.announcement import MAX_CHUNK_BYTES
from intershot.pipelines.streams.kafka import SCHEME

MAX_MESSAGE_BYTES = MAX_CHUNK_BYTES + 2**20
REQUEST_S = 1.0

_FORM = "kafka://HOST:PORT/TOPIC"
_MAX_FILE_BYTES = 2**20
_SECRET_KEYS = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer|token")
_REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)

_Client = TypeVar("_Client")


class Connection:
    """Checks both, and connects to nothing."""

    def __init__(self, location: str, client_file: str | None) -> None:
        if "@" in location:
            raise InputError(
                "A Kafka address cannot hold a user or a password. Put sasl.username and "
                "sasl.password in a file, and name that in kafka.client_file."
            )
        self.location = location
        self._brokers, _, topics = location[len(SCHEME) :].rstrip("/").partition("/")
        self.topics = list(dict.fromkeys(topics.split(",")))
        is_named = all(re.fullmatch(r"[\w.-]{1,249}", it, re.ASCII) for it in self.topics)
        if not (location.lower().startswith(SCHEME) and is_named):
            raise InputError(f"The address '{location}' should be {_FORM}.")
        for broker in self._brokers.split(","):
            split_address(broker, _FORM)
        self._file = client_file
        self.settings = _read_properties(Path(client_file)) if client_file else {}
        self._trouble = ""
        self._refusal: InputError | None = None

    def open(
        self, kind: Callable[..., _Client], defaults: dict[str, Any], fixed: dict[str, Any]
    ) -> _Client:
        """The user's settings overrule `defaults`, but not `fixed`, on which delivery rests."""
        common = {
            "client.id": "intershot",
            "log_level": 0,  # its errors come to `note`, and are said once
            "reconnect.backoff.max.ms": 1000,
        }
        own = {"bootstrap.servers": self._brokers, "error_cb": self.note}
        try:
            return kind(common | defaults | self.settings | own | fixed)
        except (KafkaException, ValueError, TypeError) as error:
            reason = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise InputError(
                f"The Kafka client refuses {self._file}: {self._redacted(reason)}."
            ) from None

    def check_settings(self) -> None:
        """Only a client can judge them, so this makes one that has no broker."""
        self.open(Consumer, {}, {"group.id": "none", "bootstrap.servers": ""}).close()

    def note(self, error: KafkaError) -> None:
        """The client retries by itself, so most errors only explain a wait."""
        if error.code() == KafkaError._ALL_BROKERS_DOWN and self._trouble:
            return
        # Without the durations, which would make each report a new one.
        self._trouble = re.sub(r" \(after \d+ms.*", "", self.explain(error))
        is_untrusted = "certificate verify failed" in self._trouble
        is_cut_off = "disconnected" in self._trouble.lower()
        if (error.code() in _REFUSALS and not is_cut_off) or is_untrusted or error.fatal():
            self._refusal = InputError(
                f"{self.location} cannot be used: {self._trouble}. Check kafka.client_file."
            )

    def check(self) -> None:
        if self._refusal:
            raise self._refusal

    def is_well(self) -> None:
        self._trouble = ""

    def explain(self, error: KafkaError) -> str:
        return self._redacted(error.str())

    def awaiting(self, what: str) -> str:
        # A secured port answers plain text by hanging up.
        was_cut_off = bool(re.search("brokers are down|[Dd]isconnected", self._trouble))
        is_plain = "security.protocol" not in self.settings
        hint = "; TLS or SASL would need kafka.client_file" * (is_plain and was_cut_off)
        return f"{what} at {self.location}" + f" ({self._trouble}{hint})" * bool(self._trouble)

    def _redacted(self, text: str) -> str:
        for key, value in self.settings.items():
            if value and _SECRET_KEYS.search(key):
                text = text.replace(value, "[hidden]")
        return " ".join(text.split()).rstrip(".")


def _read_properties(path: Path) -> dict[str, str]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read kafka.client_file {path}: {error.strerror}.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large to be a kafka.client_file.")
    settings = {}
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if line.strip()[:1] in ("", "#"):
            continue
        key, equals, value = (part.strip() for part in line.partition("="))
        if not (equals and re.fullmatch(r"[a-z][a-z0-9._]*", key)):
            # The line is not quoted, since it may be a secret.
            raise InputError(f"Line {number} of {path} should be a Kafka setting, as key=value.")
        if key == "group.id" and not value:  # on which the client would abort
            raise InputError(f"group.id in {path} is empty. Name a group, or leave the line out.")
        settings[key] = value
    return settings
