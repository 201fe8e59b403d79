"""The child process of `bp.BpReader`, which makes every ADIOS2 call for one BP file.

Each request gets one reply. Samples are left in the link's shared memory.
"""

import contextlib
from typing import Any

import adios2
import numpy as np

from intershot.pipelines.system.adios import plain_message
from intershot.pipelines.system.child import Link, attach


def _serve(link: Link) -> None:
    file = None
    while True:
        request = link.await_parent()
        try:
            file = file or _open(request["path"])
            if "variable" in request:
                _read(file, request, link)
                link.send(is_read=True)
            else:
                link.send(**_describe(file))
        except (RuntimeError, ValueError, MemoryError) as error:
            link.send(error=plain_message(str(error)))
            return


def _open(path: str) -> Any:
    io = adios2.Adios().declare_io("reader")
    io.set_parameters({"OpenTimeoutSecs": "2"})
    # The default POSIX transport waits for ever at the end of a truncated file; this one fails.
    io.add_transport("File", {"Library": "stdio"})
    return adios2.Stream(io, path, "rra")


def _describe(file: Any) -> dict[str, Any]:
    variables = {}
    for name in file.available_variables():
        variable = file.inquire_variable(name)
        if len(variable.shape()) == 2:
            shapes = [variable.shape(step) for step in range(variable.steps())]
            dtype = np.dtype(adios2.type_adios_to_numpy(variable.type()))
            variables[name] = {"dtype": dtype.str, "shapes": shapes}
    has_attributes = "stream_attrs" in file.available_attributes()
    text = file.read_attribute_string("stream_attrs") if has_attributes else None
    return {"variables": variables, "stream_attrs": text}


def _read(file: Any, request: dict[str, Any], link: Link) -> None:
    variable = file.inquire_variable(request["variable"])
    samples = link.shared_array(request["shape"], request["dtype"])
    samples.fill(0)  # ADIOS2 leaves alone any part that was never written
    file.read_in_buffer(
        variable, samples, request["start"], request["shape"], step_selection=[request["step"], 1]
    )


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):  # the parent is gone
        _serve(attach())
