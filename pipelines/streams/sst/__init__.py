"""Intershot's own stream, `stream://HOST:PORT`, which loses no chunk.

ADIOS2's SST engine carries the samples, and a control connection over TLS says which of them are
durable. The sender listens, and the receiver connects. Any fault ends the connection with all of
its SST processes, and the receiver then connects again and asks for what it lacks.

- Both ends: `messages` is the control protocol. `lanes` starts the SST connections, each of
  which has an `_sst_process` at either end.
- The sender: `server` serves chunks from an `outbox`, or from a `spool` on disk.
- The receiver: `feed` connects and reconnects, and `subscriber` takes one connection's chunks.
- `intershot.Sender`: `program_shot` checks its arguments, and `_sender_process` runs its server.
"""
