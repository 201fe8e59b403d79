"""`analysis.pairs = "neighbours"` with two ECEI devices in one input."""

import xarray as xr

from intershot import Sender
from support.inputs import FS, ecei_counts
from support.reference import assert_store_accurate
from support.streams import in_background

NAMES = ["GT0101", "GT0102", "GT0201", "GR0101", "GR0102", "GR0808"]
NEIGHBOURS = {"analysis.pairs": "neighbours"}


def test_both_devices_are_paired_and_a_channel_without_a_neighbour_is_named(
    receive, analyse, tmp_path, capsys
):
    counts = ecei_counts(len(NAMES), 20_000)
    sender = Sender(
        "127.0.0.1:0",
        sample_rate=FS,
        channels=NAMES,
        volts_per_count=1e-4,
        dark_window=(0, 0.01),
        chunk_size=10_000,
        spill=tmp_path / "spill",
    )
    with in_background(receive, sender.address, NEIGHBOURS) as receiving, sender:
        sender.put(counts)
    streamed = receiving.result().store
    assert "no pair for GR0808." in capsys.readouterr().err

    volts = counts[:, 10_000:] - counts[:, :5000].mean(axis=1, keepdims=True)
    relative = volts / volts.mean(axis=1, keepdims=True) - 1
    for shot in (xr.open_zarr(streamed, chunks=None), analyse(streamed, NEIGHBOURS)):
        assert shot.ref.values.tolist() == ["GT0101", "GT0101", "GR0101"]
        assert shot.cmp.values.tolist() == ["GT0102", "GT0201", "GR0102"]
        assert_store_accurate(shot, 1, relative, FS)
