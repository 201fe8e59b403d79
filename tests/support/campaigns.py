"""Tiny shots with known modes, and large campaigns that are cheap copies of one shot."""

import json
import os
from datetime import datetime, timedelta

import numpy as np

from support.inputs import FS, write_npz


def write_shot(path, modes, dead=(), n_channels=4, n_samples=20_000):
    """Write a shot whose `modes`, by frequency, have these amplitudes from 8 to 32 ms."""
    time = np.arange(n_samples) / FS
    samples = np.random.default_rng(0).standard_normal((n_channels, n_samples))
    for frequency, amplitude in modes.items():
        phases = 2 * np.pi * frequency * time + np.arange(n_channels)[:, None]
        samples += amplitude * np.sin(phases) * (abs(time - 0.02) < 0.012)
    samples[list(dead)] = 0
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_npz(path, samples)


def multiply(store, folder, numbers, change=lambda number, record, facts: None):
    """Give each number a shot like `store`, with a store that has only what the catalogue reads.

    `change` may edit each one's record and report.
    """
    folder.mkdir(parents=True, exist_ok=True)
    texts = [store.with_suffix(f".{kind}.json").read_text() for kind in ("outcome", "report")]
    for number in numbers:
        record, facts = map(json.loads, texts)
        for key in ("came", "ended"):
            moment = datetime.fromisoformat(record[key]) + timedelta(milliseconds=number)
            record[key] = moment.isoformat()
        change(number, record, facts)
        copy = folder / f"{number}.zarr"
        (copy / "chunk_status").mkdir(parents=True)
        os.link(store / "zarr.json", copy / "zarr.json")
        for name in ("frequency", "channel"):
            (copy / name).symlink_to(store / name)
        os.link(store.with_suffix(".report.html"), copy.with_suffix(".report.html"))
        copy.with_suffix(".report.json").write_text(json.dumps(facts))
        copy.with_suffix(".outcome.json").write_text(json.dumps(record))
