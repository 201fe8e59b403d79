"""Receive shots from Kafka, and publish to it, in the FlatBuffers schemas of ESS.

A shot comes in through these modules:

- `reader` merges the topics' partitions into one sequence of records, which `messages` decodes;
- `finding` looks for the next run start, and describes that shot as a `shot.KafkaShot`;
- `delivery` reads the shot into a sink, with `assembly` cutting its frames into chunks;
- `group_offsets` tells Kafka how far the consumer group has come.

`publisher` and `epics` serve `send --to` and `forward`. Every module but `feed` needs an optional
extra, so call `require_extra` before importing it.
"""

import importlib.util

from intershot.pipelines.core.errors import InputError

SCHEME = "kafka://"

_KAFKA = ("confluent_kafka", "streaming_data_types")
_MODULES = {"kafka": _KAFKA, "epics": (*_KAFKA, "p4p")}


def require_extra(extra: str) -> None:
    """Raise an InputError that says how to install the extra, unless it is installed."""
    if lacking := [name for name in _MODULES[extra] if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"This needs Intershot's optional extra '{extra}', and {lacking[0]} is not installed. "
            f"In Intershot's checkout, run: pip install '.[{extra}]'"
        )
