"""The child process at either end of a lane, which is one SST connection.

It is a process because ADIOS2's bindings hold the GIL while they wait, and wait for ever on a
frozen peer. It never closes its engine: the parent kills it, and a new connection gets a new one.

Each SST step has two variables: `samples` is one chunk, and `stamp` is from `lanes.make_stamp`.
"""

import contextlib
from typing import Any

import numpy as np
from adios2 import bindings as adios

from intershot.pipelines.system.adios import BlockingReads, plain_message, seal_sockets
from intershot.pipelines.system.child import Link, Slots, attach

_STAMP_LENGTH = 3


def _main(link: Link) -> None:
    job = link.await_parent()
    # ADIOS2 has no float16, so its bits travel as integers.
    dtype = "uint16" if job["dtype"] == "float16" else job["dtype"]
    slots = link.slots(job["n_slots"], job["shape"], dtype)
    library = adios.ADIOS()
    io = library.DeclareIO("lane")
    io.SetEngine("SST")
    io.SetParameters(job["parameters"])
    reads = None if job["is_writer"] else BlockingReads()
    try:
        engine = io.Open(job["name"], adios.Mode.Write if job["is_writer"] else adios.Mode.Read)
        seal_sockets()
        link.send(is_open=True)
        if reads is None:
            _write_steps(io, engine, link, slots)
        else:
            _read_steps(io, engine, link, slots, reads, *job["shape"])
    except (RuntimeError, ValueError, MemoryError) as error:
        link.send(error=plain_message(str(error)))
        link.await_parent()  # The parent now kills this process.


def _write_steps(io: Any, engine: Any, link: Link, slots: Slots) -> None:
    """Send each slot that the parent submits as one step, and then give the slot back."""
    # ADIOS2 takes a variable's type from an example.
    column, zeros = slots.chunk(0, 1), np.zeros(_STAMP_LENGTH, np.uint64)
    samples = io.DefineVariable("samples", column, column.shape, [0, 0], column.shape, False)
    stamp = io.DefineVariable("stamp", zeros, zeros.shape, [0], zeros.shape, True)
    while True:
        request = link.await_parent()
        chunk = slots.chunk(request["slot"], request["n_samples"])
        samples.SetShape(chunk.shape)
        samples.SetSelection(([0, 0], chunk.shape))
        engine.BeginStep()
        engine.Put(stamp, np.array(request["stamp"], np.uint64), adios.Mode.Sync)
        engine.Put(samples, chunk, adios.Mode.Deferred)
        engine.EndStep()
        link.send(slot=request["slot"])


def _read_steps(
    io: Any,
    engine: Any,
    link: Link,
    slots: Slots,
    reads: BlockingReads,
    n_channels: int,
    max_samples: int,
) -> None:
    """Read one step into each slot that the parent submits, and then give the slot back."""
    stamp_values = np.zeros(_STAMP_LENGTH, np.uint64)
    while True:
        slot = link.await_parent()["slot"]
        reads.enforce()
        while (status := engine.BeginStep(adios.StepMode.Read, 60.0)) == adios.StepStatus.NotReady:
            pass
        if status != adios.StepStatus.OK:
            raise RuntimeError("the SST connection has ended")
        samples, stamp = io.InquireVariable("samples"), io.InquireVariable("stamp")
        shape = samples.Shape() if samples else []
        is_stamped = stamp and stamp.Shape() == [_STAMP_LENGTH]
        fits_slot = len(shape) == 2 and shape[0] == n_channels and shape[1] <= max_samples
        if not (is_stamped and fits_slot):
            raise RuntimeError(f"a step of shape {shape} is not what was announced")
        stamp.SetSelection(([0], stamp_values.shape))
        samples.SetSelection(([0, 0], shape))
        engine.Get(stamp, stamp_values, adios.Mode.Deferred)
        engine.Get(samples, slots.chunk(slot, shape[1]), adios.Mode.Deferred)
        engine.EndStep()
        link.send(slot=slot, n_samples=shape[1], stamp=stamp_values.tolist())


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):  # The parent has gone.
        _main(attach())
