"""The child process at either end of one SST connection.

ADIOS2's bindings hold the GIL while they wait, and wait for ever on a frozen peer. This process
never closes its engine: the parent kills it, and a new connection gets a new one.
"""

import contextlib
from typing import Any

import numpy as np
from adios2 import bindings as adios

from intershot.pipelines.system.adios import plain_message, seal_sockets
from intershot.pipelines.system.child import Link, Slots, attach

_STAMP = np.zeros(3, np.uint64)


def _write(io: Any, engine: Any, link: Link, slots: Slots) -> None:
    first = slots.chunk(0, 1)
    samples = io.DefineVariable("samples", first, first.shape, [0, 0], first.shape, False)
    stamp = io.DefineVariable("stamp", _STAMP, _STAMP.shape, [0], _STAMP.shape, True)
    while True:
        order = link.await_parent()
        chunk = slots.chunk(order["slot"], order["n_samples"])
        samples.SetShape(chunk.shape)
        samples.SetSelection(([0, 0], chunk.shape))
        engine.BeginStep()
        engine.Put(stamp, np.array(order["stamp"], np.uint64), adios.Mode.Sync)
        engine.Put(samples, chunk, adios.Mode.Deferred)
        engine.EndStep()
        link.send(slot=order["slot"])


def _read(io: Any, engine: Any, link: Link, slots: Slots, job: dict[str, Any]) -> None:
    n_channels, longest = job["shape"]
    while True:
        slot = link.await_parent()["slot"]
        while (status := engine.BeginStep(adios.StepMode.Read, 60.0)) == adios.StepStatus.NotReady:
            pass
        if status != adios.StepStatus.OK:
            raise RuntimeError("the SST connection has ended")
        samples, stamp = io.InquireVariable("samples"), io.InquireVariable("stamp")
        shape = samples.Shape() if samples else []
        is_stamped = stamp and stamp.Shape() == [len(_STAMP)]
        if not (is_stamped and len(shape) == 2 and shape[0] == n_channels and shape[1] <= longest):
            raise RuntimeError(f"a step of shape {shape} is not what was announced")
        stamp.SetSelection(([0], _STAMP.shape))
        samples.SetSelection(([0, 0], shape))
        engine.Get(stamp, _STAMP, adios.Mode.Deferred)
        engine.Get(samples, slots.chunk(slot, shape[1]), adios.Mode.Deferred)
        engine.EndStep()
        link.send(slot=slot, n_samples=shape[1], stamp=_STAMP.tolist())


def _serve(link: Link) -> None:
    job = link.await_parent()
    dtype = "uint16" if job["dtype"] == "float16" else job["dtype"]  # ADIOS2 has no such type
    slots = link.slots(job["n_slots"], job["shape"], dtype)
    library = adios.ADIOS()
    io = library.DeclareIO("lane")
    io.SetEngine("SST")
    io.SetParameters(job["parameters"])
    try:
        engine = io.Open(job["name"], adios.Mode.Write if job["is_writer"] else adios.Mode.Read)
        seal_sockets()
        link.send(is_open=True)
        if job["is_writer"]:
            _write(io, engine, link, slots)
        else:
            _read(io, engine, link, slots, job)
    except (RuntimeError, ValueError, MemoryError) as error:
        link.send(error=plain_message(str(error)))
        link.await_parent()


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):  # the parent is gone
        _serve(attach())
