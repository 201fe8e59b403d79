"""Relays that share a folder find their own spools in it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from intershot.pipelines.core.source import Chunk
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.sst.spool import find_undelivered_spools, open_spool
from support.sst import Quiet

SAMPLES = np.zeros((1, 10), np.float32)
SHOT = Announcement(
    shot_id="7",
    channels=("a",),
    dtype="float32",
    sample_rate=1e3,
    chunk_size=10,
    windows=((0, 20),),
    is_open_ended=False,
    description={"layout": "test"},
)


@pytest.mark.parametrize("step", ["stat", "read_bytes"])
def test_a_spool_that_another_relay_removes_meanwhile_is_passed_over(tmp_path, monkeypatch, step):
    for origin in ("mine", "theirs"):
        with open_spool(tmp_path / origin, Quiet(), SHOT, origin) as spool:
            spool.put(Chunk(0, SAMPLES), checksum(SAMPLES))
    listed, original = sorted(tmp_path.glob("*/spool.json")), getattr(Path, step)

    def too_late(file, **options):
        if file == tmp_path / "theirs/spool.json":
            shutil.rmtree(file.parent)
        return original(file, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "glob", lambda folder, pattern: listed)
        patch.setattr(Path, step, too_late)
        assert find_undelivered_spools(tmp_path, "mine") == [tmp_path / "mine"]
    assert not (tmp_path / "theirs").exists()
