"""The child process of `reader.DeltaReader`, which makes every ADIOS2 call for Delta's stream.

It describes each step to its parent, which answers with the variable to read into a slot of shared
memory, or with None to skip the step.
"""

import contextlib
from typing import Any

import adios2
import numpy as np
from adios2 import bindings as adios

from intershot.pipelines.system.adios import BlockingReads, plain_message, seal_sockets
from intershot.pipelines.system.child import Link, attach


def _serve(link: Link) -> None:
    job = link.await_parent()
    library = adios.ADIOS()
    io = library.DeclareIO("delta")
    io.SetEngine(job["engine"])
    io.SetParameters(job["parameters"])
    reads = BlockingReads() if job["engine"] == "SST" else None
    is_open = False
    try:
        engine = io.Open(job["name"], adios.Mode.Read)
        is_open = True
        seal_sockets()
        _read_steps(io, engine, link, reads)
    except (RuntimeError, ValueError, MemoryError) as error:
        link.send(error=plain_message(str(error)), was_open=is_open)
    link.await_parent()  # no message comes: the parent kills this process


def _read_steps(io: Any, engine: Any, link: Link, reads: BlockingReads | None) -> None:
    slots = None
    while (status := engine.BeginStep(adios.StepMode.Read, 60.0)) != adios.StepStatus.EndOfStream:
        if status == adios.StepStatus.NotReady:
            continue  # the parent decides when to give up
        if status != adios.StepStatus.OK:
            raise RuntimeError("the writer has failed")
        if reads is not None:
            reads.enforce()
        link.send(step=engine.CurrentStep(), **_describe_step(io))
        request = link.await_parent()
        if request["variable"] is not None:
            variable = io.InquireVariable(request["variable"])
            shape = variable.Shape()
            slots = slots or link.slots(request["n_slots"], request["shape"], request["dtype"])
            variable.SetSelection(([0, 0], shape))
            engine.Get(variable, slots.chunk(request["slot"], shape[1]), adios.Mode.Sync)
        engine.EndStep()
        link.send(is_read=True)
    engine.Close()
    link.send(is_end=True)


def _describe_step(io: Any) -> dict[str, Any]:
    variables = {}
    for name in io.AvailableVariables():
        variable = io.InquireVariable(name)
        if variable and len(variable.Shape()) == 2:
            dtype = np.dtype(adios2.type_adios_to_numpy(variable.Type()))
            variables[name] = {"dtype": dtype.name, "shape": variable.Shape()}
    attribute = io.InquireAttribute("stream_attrs")
    is_text = attribute and attribute.Type() == "string"
    text = attribute.DataString() if is_text else None
    return {"variables": variables, "stream_attrs": text[0] if isinstance(text, list) else text}


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):  # the parent is gone
        _serve(attach())
