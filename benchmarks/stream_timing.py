"""Time one `send` by what it prints."""

import re
import subprocess
import sys
import threading
import time

COMMAND = [sys.executable, "-m", "intershot"]
CHUNK_BYTES = 192 * 10_000 * 2
SECONDS_PER_CHUNK = 0.02
TIMEOUT_S = 900


def write_reference_shot(path, n_chunks):
    synth = [*COMMAND, "synth", "-o", path, "--duration", str(n_chunks * SECONDS_PER_CHUNK)]
    subprocess.run(synth, check=True, stdout=subprocess.DEVNULL, timeout=TIMEOUT_S)


def time_delivery(send, receive, n_chunks):
    """Seconds from the receiver's subscription, before SST starts, to its last acknowledgement.

    `send` is a command, and `receive` a function of the address that it listens on.
    """
    times = {}
    with subprocess.Popen(send, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as it:

        def watch():
            for line in it.stderr:
                for mark in ("Sending shot", f" {n_chunks}/{n_chunks} chunks done"):
                    if mark in line:
                        times.setdefault(mark, time.perf_counter())

        try:
            address = re.search(r"stream://[\d.]+:\d+", it.stderr.readline())[0]
            watcher = threading.Thread(target=watch)
            watcher.start()
            receive(address)
            if it.wait(60) != 0:
                sys.exit(f"The sender ended with status {it.returncode}.")
            watcher.join(10)
        finally:
            it.kill()
    start, end = times.values()
    return end - start
