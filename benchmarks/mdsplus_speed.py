"""Compare the rate at which Intershot reads an MDSplus shot with that of bare mdsthin.

Bare mdsthin gets each signal, and one time base, over one connection and keeps nothing. Intershot
also checks every signal's time base, keeps the signals in a temporary file, and cuts all chunks
as a run writes them to its store.

Without --url, the server is the tests' stand-in, in a process of its own on loopback. It has a
synthetic shot of int16 counts with a float32 gain.
"""

import multiprocessing
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import click
import mdsthin
import numpy as np
from harness import TIMEOUT_S, Report, count_option, in_turns, turns_option

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source
from intershot.pipelines.readers.mdsplus.connection import shot_address


def serve(pipe, n_channels, n_samples, link_rate):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.mdsip import Server, coil_shot

    nodes = coil_shot(n_channels, n_samples)
    link = threading.Lock()

    def occupy_link(expression, n_bytes):
        with link:  # all connections share it
            time.sleep(n_bytes / (link_rate * 1e6))

    with Server({1: nodes}) as server:
        if link_rate:
            server.fault = occupy_link
        pipe.send((f"{server.url}/1", list(nodes)))
        pipe.poll(TIMEOUT_S)


@contextmanager
def stand_in(*options):
    """Start the server, and give the shot's address and its nodes."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, *options), daemon=True)
    process.start()
    theirs.close()
    try:
        if not ours.poll(TIMEOUT_S):
            raise click.ClickException("The stand-in did not start.")
        yield ours.recv()
    finally:
        process.terminate()


def read_bare(config):
    address, n_samples = shot_address(config.path, config.timeout), 0
    with mdsthin.Connection(address.server, config.timeout) as connection:
        connection.openTree(address.tree, address.shot)
        connection.get(f"DIM_OF({config.signals[0]})").data()
        for signal in config.signals:
            values = connection.get(signal).data()
            n_samples += values.size
    return n_samples, values[-1]


def read_chunks(config):
    n_samples = 0
    with open_source(config) as source:
        for chunk in source.as_stored.chunks(range(len(source.spans))):
            n_samples += chunk.samples.size
        last, diagnostic = chunk.samples[:, -1:], source.diagnostic
    if diagnostic.digitiser:
        last = diagnostic.digitiser.samples(last, diagnostic.dtype)
    return n_samples, last[-1, -1]


def timed(read, config):
    """Return the samples read, the last of them, and the seconds on the clock and of our CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    return *read(config), time.perf_counter() - wall, time.process_time() - cpu


def compare(url, signals, turns):
    config = SourceConfig(path=url, signals=signals)
    read_chunks(config)  # for the imports, and the server's disk cache
    readers = {"bare mdsthin": read_bare, "Intershot": read_chunks}
    results = in_turns(
        {name: lambda read=read: timed(read, config) for name, read in readers.items()}, turns
    )
    bare, ours = results.values()
    if not np.allclose(bare[:, :2], ours[:, :2], rtol=1e-6, atol=0):
        raise click.ClickException("The two readers disagree.")
    with Report() as report:
        for name, result in results.items():
            report.figure(name, result[:, 0] / result[:, 2] / 1e6, "million samples/s")
        report.figure("Share of the bare rate", 100 * bare[:, 2] / ours[:, 2], "%", at_least=80)
        report.figure("The same, by the client's CPU time", 100 * bare[:, 3] / ours[:, 3], "%")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--url", help="Read this shot, mdsplus://HOST/TREE/SHOT, from a real server.")
@click.option("--signals", help="Read these nodes of it, of equal length, with commas between.")
@count_option("--channels", 32, "The stand-in's shot has this many channels.")
@count_option("--samples", 5_000_000, "Each of them has this many samples.", 1000)
@count_option("--link", 0, "Simulate a link of this many MB/s to it. 0 is no limit.", 0)
@turns_option(5)
def main(url, signals, channels, samples, link, turns):
    if bool(url) != bool(signals):
        raise click.UsageError("--url and --signals go together.")
    if url:
        return compare(url, signals, turns)
    with stand_in(channels, samples, link) as shot:
        return compare(*shot, turns)


if __name__ == "__main__":
    main()
