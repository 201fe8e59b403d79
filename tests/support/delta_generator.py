"""A generator in Delta's layout, written from its description with plain ADIOS2.

Arguments: ENGINE NAME PARAMETERS VOLTS.npy ATTRIBUTES STEP_SAMPLES [skip=STEP] [die=STEP]
"""

import json
import os
import signal
import sys

import adios2
import numpy as np

engine, name, parameters, file, attributes, width, *faults = sys.argv[1:]
volts, width = np.load(file), int(width)
io = adios2.Adios().declare_io("generator")
io.set_engine(engine)
io.set_parameters(json.loads(parameters))
with adios2.Stream(io, name, "w") as stream:
    stream.write_attribute("stream_attrs", attributes)
    for step, start in enumerate(range(0, volts.shape[1], width)):
        if f"die={step}" in faults:
            os.kill(os.getpid(), signal.SIGKILL)
        block = np.ascontiguousarray(volts[:, start : start + width])
        stream.begin_step()
        if f"skip={step}" in faults:
            stream.write("something else", np.zeros(1), [1], [0], [1])
        else:
            stream.write("0101-0108", block, block.shape, (0, 0), block.shape)
        stream.end_step()
