"""A plain ADIOS2 stream in Delta's layout, against a run from the same steps in a BP file."""

import json
import os
import sys
from pathlib import Path

import adios2
import numpy as np
import pytest

import intershot
from intershot import IncompleteRunError, InputError
from support.inputs import FS, TUNING, ecei_counts, write_bp
from support.streams import Role, assert_same_bits, free_address, in_background, sending

VOLTS = ecei_counts(8, 30_000) * 1e-4
ATTRIBUTES = {"dev": "GT", "SampleRate": FS, "TriggerTime": [-0.012, 61.1, 60], "TFcurrent": 18e3}
NAME = "KSTAR_22289_ECEI_GT_0101-0108"
SMALL = {"source.chunk_size": 2000, "stft.nfft": 128}
COUNTED = SMALL | {"stream.expected_chunks": 10}
SST = {"DataTransport": "WAN", "QueueLimit": "1", "QueueFullPolicy": "Block"}
# PyPI's build brings its libraries along, and conda-forge's, which has DataMan, does not.
HAS_DATAMAN = not any(Path(adios2.__file__).parent.glob("libadios2_core*"))


@pytest.fixture
def generator(tmp_path):
    """Start a generator of ten steps of 3000 samples, which do not match the chunks."""
    np.save(tmp_path / "volts.npy", VOLTS)

    def start(*faults, engine="SST", parameters=SST):
        return Role(
            Path(__file__).parents[1] / "support/delta_generator.py",
            engine,
            tmp_path / NAME,
            json.dumps(parameters),
            tmp_path / "volts.npy",
            json.dumps(ATTRIBUTES | TUNING),
            3000,
            *faults,
            program=sys.executable,
            env=os.environ | {"ADIOS2_IP": "127.0.0.1", "ATOM_SERVER_HOST": ""},
        )

    return start


@pytest.fixture
def from_file(analyse, tmp_path):
    """Return the store of a run on the same steps in a BP file."""
    analyse(write_bp(tmp_path / f"{NAME}.bp", VOLTS, 3000), SMALL)
    return tmp_path / "out.zarr"


@pytest.fixture
def contact(tmp_path):
    return tmp_path / f"{NAME}.sst"


def test_the_expected_count_over_sst_gives_the_bits_of_the_file(
    generator, receive, contact, from_file
):
    with in_background(receive, contact, COUNTED) as run, generator() as delta:
        assert_same_bits(run.result().store, from_file)
        assert delta.wait() == 0
    with pytest.raises(InputError, match="does not say which shot"):
        receive(contact, COUNTED)


def test_deltas_own_configuration_receives_its_stream(generator, client, from_file, tmp_path):
    source = {"chunk_size": 2000, "num_chunks": 10, "channel_range": ["0101-0108"]}
    content = {
        "diagnostic": {"shotnr": 22289, "dev": "GT", "datasource": source},
        "transport_rx": {"engine": "SST", "params": {"IPAddress": "127.0.0.1", "Timeout": "60"}},
        "storage": {"backend": "mongo", "datadir": "results"},
        "preprocess": {"stft": {"nfft": 128}},
        "analysis": {"spectral_GAP": {}, "crosscorr": {}},
    }
    (tmp_path / "delta.json").write_text(json.dumps(content))
    # Delta's generator has one chunk in each step, and this one has one and a half.
    options = {"config": tmp_path / "delta.json", "settings": {"source.max_chunks": None}}
    with in_background(intershot.run, client=client, **options) as run, generator():
        assert run.result().store == tmp_path / f"results/{NAME}.zarr"
    assert_same_bits(run.result().store, from_file)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [(SMALL, "Set stream.expected_chunks"), (SMALL | {"stream.expected_chunks": 9}, "10 is more")],
)
def test_without_the_right_count_the_run_is_incomplete(
    generator, receive, contact, settings, phrase
):
    with generator(), pytest.raises(IncompleteRunError, match=phrase) as caught:
        receive(contact, settings)
    summary = caught.value.summary
    assert (len(summary.chunks["done"]), summary.complete) == (15, False)


def test_every_gap_is_recorded_and_a_named_shot_fills_them(generator, receive, contact, from_file):
    named = COUNTED | {"stream.shot_id": 22289}
    with (
        generator("skip=4", "die=8"),
        pytest.raises(IncompleteRunError, match="broke off") as caught,
    ):
        receive(contact, named)
    # Step 4 is samples 12,000 to 15,000. What SST still had queued of step 7 may be lost.
    missing = set(caught.value.summary.chunks["missing"])
    assert {6, 7, 12, 13, 14} <= missing <= {6, 7, 9, 10, 11, 12, 13, 14}

    assert contact.exists(), "the killed generator left a stale contact file"
    # Its port may be another program's by now, so nothing may connect to it.
    contact.write_text("#ADIOS2-SST v0\nnonsense")
    with pytest.raises(IncompleteRunError, match="seems stale"):
        receive(contact, named | {"stream.timeout": 3})
    with in_background(receive, contact, named) as run, generator():
        assert_same_bits(run.result().store, from_file)


def test_a_relay_makes_the_rest_of_the_way_lossless(
    generator, receive, contact, from_file, tmp_path
):
    options = ["--set=source.chunk_size=2000", "--set=stream.expected_chunks=10"]
    with Role(
        "relay", contact, "--listen=127.0.0.1:0", "--spool", tmp_path / "s", *options
    ) as relay:
        with generator() as delta:
            assert delta.wait() == 0
        assert_same_bits(receive(relay.address, SMALL).store, from_file)
        assert relay.wait() == 0


def test_a_spool_that_ends_in_a_short_chunk_but_has_no_end_can_be_sent(
    generator, receive, contact, tmp_path
):
    options = ["--listen=127.0.0.1:0", "--spool", tmp_path / "s", "--set=source.chunk_size=7000"]
    with Role("relay", contact, *options) as relay, generator():
        relay.wait_for("Set stream.expected_chunks")
    with sending(tmp_path / "s") as send, pytest.raises(IncompleteRunError) as caught:
        receive(send.address)
    assert caught.value.summary.chunks["done"] == (0, 1, 2, 3, 4)


@pytest.mark.skipif(not HAS_DATAMAN, reason="DataMan is only in the conda-forge environment")
def test_the_expected_count_over_dataman_gives_the_bits_of_the_file(generator, receive, from_file):
    host, port = free_address().split(":")
    parameters = {"IPAddress": host, "Port": port, "Timeout": "60", "TransportMode": "reliable"}
    with (
        in_background(receive, f"dataman://{host}:{port}/{NAME}", COUNTED) as run,
        generator(engine="DataMan", parameters=parameters),
    ):
        assert_same_bits(run.result().store, from_file)


@pytest.mark.skipif(HAS_DATAMAN, reason="this ADIOS2 has DataMan")
def test_without_dataman_the_run_says_how_to_get_it(receive):
    with pytest.raises(intershot.InputError, match="conda-forge environment"):
        receive(f"dataman://{free_address()}/{NAME}")
