"""Receive shots from Kafka, and publish to it, in the FlatBuffers schemas of ESS.

A shot comes in through these modules:

- `reader` merges the topics' partitions into one sequence of records, which `messages` decodes;
- `finding` looks for the next run start, and describes that shot as a `shot.KafkaShot`;
- `delivery` reads the shot into a sink, with `assembly` cutting its frames into chunks;
- `group_offsets` tells Kafka how far the consumer group has come.

`publisher` and `epics` serve `send --to` and `forward`. Every module but `feed` needs an optional
extra, so call `require_extra` before importing it.
"""

SCHEME = "kafka://"
