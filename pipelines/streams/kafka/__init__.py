"""Kafka and EPICS. The modules here need optional extras, so call `require_extra` first."""

import importlib.util

from intershot.pipelines.core.errors import InputError

SCHEME = "kafka://"

_KAFKA = ("confluent_kafka", "streaming_data_types")
_MODULES = {"kafka": _KAFKA, "epics": (*_KAFKA, "p4p")}


def require_extra(extra: str) -> None:
    if lacking := [name for name in _MODULES[extra] if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"This needs Intershot's optional extra '{extra}', and {lacking[0]} is not installed. "
            f"In Intershot's checkout, run: pip install '.[{extra}]'"
        )
