"""The child process that makes every ADIOS2 call for a BP file.

ADIOS2's bindings hold the GIL while they wait, which would freeze a Dask worker, and a damaged
file can crash them. Requests and replies are lines of JSON; samples follow their reply.
"""

import contextlib
import json
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any

import adios2
import numpy as np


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


def _answers(file: Any, request: dict[str, Any]) -> Iterator[Any]:
    if not request:
        yield json.dumps(_describe(file)).encode() + b"\n"
        return
    samples = file.read(
        request["variable"], request["start"], request["count"], step_selection=[request["step"], 1]
    )
    yield b"{}\n"
    yield np.ascontiguousarray(samples).data


def _serve(path: str, descriptor: int, timeout_s: int) -> None:
    file = None
    with socket.socket(fileno=descriptor) as parent, parent.makefile("rb") as requests:
        for line in requests:  # ends when the parent closes the socket, or dies
            # The alarm ends this process even if ADIOS2 hangs and the parent is gone.
            signal.alarm(2 * timeout_s)
            try:
                file = file or _open(path)
                for answer in _answers(file, json.loads(line)):
                    parent.sendall(answer)
            except (RuntimeError, ValueError, MemoryError) as error:
                parent.sendall(json.dumps({"error": str(error)}).encode() + b"\n")
                return
            signal.alarm(0)


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):  # the parent is gone, and with it the question
        _serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
