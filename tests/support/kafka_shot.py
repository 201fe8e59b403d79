"""A synthetic shot as Kafka messages."""

import time

import numpy as np
import streaming_data_types as ess

from support.inputs import FS, correlated_noise

SAMPLES = (100 * correlated_noise(4, 57_000)).astype(np.int16)
FRAME = 3000
FRAME_NS = round(FRAME / FS * 1e9)
N_FRAMES = SAMPLES.shape[1] // FRAME
RATE = {"source.sample_rate": FS}


class Shot:
    """The start, frames and stop of a shot of SAMPLES, made with ESS's library alone."""

    def __init__(self, name="shot", start_ms=None):
        self.name, self.start_ms = name, start_ms or time.time_ns() // 10**6
        self.start = ess.serialise_pl72(name, "", start_time=self.start_ms)
        self.stop = ess.serialise_6s4t(name, stop_time=self.start_ms + N_FRAMES * FRAME_NS // 10**6)

    def time_of(self, number):
        return self.start_ms * 10**6 + number * FRAME_NS

    def frames(self, numbers=range(N_FRAMES), source="camera", samples=SAMPLES, jitter_ns=0):
        return [
            ess.serialise_ad00(
                source,
                700 + number,
                self.time_of(number) + number % 3 * jitter_ns,
                frame_of(number, samples),
            )
            for number in numbers
        ]


def frame_of(number, samples=SAMPLES):
    return np.ascontiguousarray(samples[:, number % N_FRAMES * FRAME :][:, :FRAME])
