"""Time two channels' way to their coherence with `intershot.analyse`, and with SciPy.

Both get the same array, and use the same segments: 512 samples, Hann, half overlapping.
The times are CPU times, taken in turns after a first call that loads the kernels.
"""

import time

import click
import numpy as np
import scipy.signal
from harness import Report, count_option, in_turns, turns_option

import intershot

SAMPLE_RATE, NFFT = 500e3, 512


def with_intershot(signal):
    return intershot.analyse(signal, SAMPLE_RATE).intershot.average(0, 1).coherence.to_numpy()


def with_scipy(signal):
    return np.sqrt(scipy.signal.coherence(*signal, SAMPLE_RATE, nperseg=NFFT)[1])


def cpu_ms(function, signal):
    start = time.process_time()
    function(signal)
    return 1e3 * (time.process_time() - start)


@click.command(help=__doc__, context_settings={"show_default": True})
@count_option("--samples", 10**6, "Each channel has this many samples.", minimum=10**5)
@turns_option(9)
def main(samples, turns):
    rng = np.random.default_rng(0)
    signal = rng.standard_normal(samples) + rng.standard_normal((2, samples))
    difference = np.abs(with_intershot(signal) - with_scipy(signal)).max()
    times = in_turns(
        {
            "ours": lambda: cpu_ms(with_intershot, signal),
            "SciPy": lambda: cpu_ms(with_scipy, signal),
        },
        turns,
    )
    with Report() as report:
        report.figure("intershot.analyse and average", times["ours"], "ms")
        report.figure(f"scipy.signal.coherence, SciPy {scipy.__version__}", times["SciPy"], "ms")
        report.figure("Our time over SciPy's", times["ours"] / times["SciPy"], at_most=1)
        # No segment of ours crosses a chunk's edge, so the two means differ by sampling noise.
        noise = round(3 * (NFFT / samples) ** 0.5, 3)
        report.figure("Largest difference in the coherence", difference, at_most=noise)


if __name__ == "__main__":
    main()
