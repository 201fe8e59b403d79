"""`intershot.Sender` in a program, with a receiver that is there, late or absent."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import intershot
from intershot import InputError
from support.inputs import correlated_noise, ecei_counts, ecei_names, write_kstar, write_npz
from support.processes import (
    assert_refused,
    command_of,
    fill,
    is_alive,
    kill,
    submit_here,
    wait_until,
)
from support.sst import spilled, start_sender
from support.streams import Role, assert_same_bits, free_address, in_background, sending, statuses

SIGNAL = correlated_noise(4, 12_500)
NFFT = {"stft.nfft": 128}
SMALL = NFFT | {"source.chunk_size": 1000}


@pytest.fixture
def new_sender(tmp_path):
    return functools.partial(start_sender, spill=tmp_path / "spill")


@pytest.fixture
def from_file(analyse, tmp_path):
    """Return the store that a run makes from the same signal in a file."""
    analyse(write_npz(tmp_path / "in.npz", SIGNAL), SMALL)
    return tmp_path / "out.zarr"


def test_a_stream_of_unknown_length_is_analysed_and_readable_while_it_is_open(
    new_sender, receive, from_file, tmp_path
):
    store = tmp_path / "streamed.zarr"
    with new_sender() as sender, in_background(receive, sender.address, NFFT) as run:
        for n_chunks, start, stop in [(1, 0, 1300), (5, 1300, 5001), (12, 5001, 12_500)]:
            block = SIGNAL[:, start:stop].copy()
            sender.put(block)
            block[:] = np.nan  # The Sender must have copied it.
            wait_until(lambda n=n_chunks: statuses(store).tolist() == [1] * n)
            assert np.isfinite(xr.open_zarr(store, chunks=None).coherence).all()
        running = intershot.status(store)
        assert (running.complete, running.length_known) == (False, False)
        sender.close()
        assert run.result().complete
    assert sender.delivered
    assert_same_bits(store, from_file)
    assert list((tmp_path / "spill").iterdir()) == []


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16"])
def test_any_layout_and_byte_order_arrives_right_and_in_its_own_type(new_sender, receive, dtype):
    signal = np.clip(100 + 20 * SIGNAL[:, :5000], 0, 255).astype(dtype)
    layouts = [
        np.asfortranarray,
        lambda block: block.astype(block.dtype.newbyteorder(">")),
        lambda block: np.repeat(block, 3, axis=1)[:, ::3],
        lambda block: block[::-1, ::-1].copy()[::-1, ::-1],
        xr.DataArray,
    ]
    with new_sender(chunk_size=None) as sender, in_background(receive, sender.address, NFFT) as run:
        for arrange, block in zip(layouts, np.hsplit(signal, 5), strict=True):
            sender.put(arrange(block))
        sender.close()
        stored = xr.open_zarr(run.result().store, chunks=None).signal.values
    np.testing.assert_array_equal(np.hstack(stored), signal, strict=True)


def test_chunks_spill_while_no_receiver_is_there_and_it_catches_up(
    new_sender, receive, from_file, tmp_path
):
    with new_sender(buffer_bytes=3 * 32_000) as sender:
        sender.put(SIGNAL[:, :9000])
        assert len(spilled(tmp_path)) >= 9 - 3, "the buffer is not bounded"
        with in_background(receive, sender.address, NFFT) as run:
            wait_until(lambda: not spilled(tmp_path))
            sender.put(SIGNAL[:, 9000:])
            sender.close()
            run.result()
    assert_same_bits(tmp_path / "streamed.zarr", from_file)


def test_a_full_disk_does_not_stop_a_link_that_works(new_sender, receive, from_file, small_disk):
    disk = small_disk[2]
    with new_sender(spill=disk / "spill") as sender:
        sender.put(SIGNAL[:, :1000])
        wait_until(lambda: spilled(disk))
        fill(disk / "ballast")
        sender.put(SIGNAL[:, 1000:])
        with in_background(receive, sender.address, NFFT) as run:
            sender.close()
            assert_same_bits(run.result().store, from_file)
    assert sender.delivered


def test_with_no_link_and_no_disk_put_gives_up_and_says_what_is_lost(new_sender, small_disk):
    disk, limits = small_disk[2], {"close_timeout": 0, "settings": {"stream.timeout": 1}}
    with new_sender(spill=disk / "spill", buffer_bytes=1, **limits) as sender:
        sender.put(SIGNAL[:, :1000])
        wait_until(lambda: spilled(disk))
        fill(disk / "ballast")
        with pytest.raises(intershot.IntershotError, match=r"Chunks 1-2 are lost.*No space"):
            sender.put(SIGNAL[:, 1000:])


def test_send_delivers_what_a_finished_program_left(
    new_sender, receive, from_file, tmp_path, capfd
):
    with new_sender(close_timeout=0) as sender:
        sender.put(SIGNAL)
    assert not sender.delivered
    assert "(chunks kept: 0-12). To finish: submit-workflow send" in capfd.readouterr().err
    with new_sender(close_timeout=0) as later:
        later.put(-SIGNAL)
    with sending(tmp_path / "spill") as send:
        receive(send.address, NFFT)
        assert send.wait() == 0
        assert "holds 2 shots" in send.log
    assert_same_bits(tmp_path / "streamed.zarr", from_file)
    assert len(spilled(tmp_path)) == 13


def test_a_damaged_spill_file_gives_a_missing_chunk_and_not_wrong_samples(
    new_sender, receive, tmp_path
):
    with new_sender(close_timeout=0) as sender:
        sender.put(SIGNAL)
    files = spilled(tmp_path)
    np.testing.assert_array_equal(np.load(files[4]), SIGNAL[:, 4000:5000])
    np.save(files[4], SIGNAL[:, 4000:5000] + 1e-9)
    files[6].write_bytes(b"")
    state = files[0].with_name("spool.json")
    content = json.loads(state.read_text())
    state.write_text(json.dumps(content | {"format_version": 2}))
    assert_refused(submit_here("send", state.parent, "--listen=127.0.0.1:0"), "Upgrade Intershot")

    state.write_text(json.dumps(content))
    with sending(state.parent) as send:
        with pytest.raises(intershot.IncompleteRunError, match=r"missing: 4, 6\)"):
            receive(send.address, NFFT)
        assert send.wait() == 3
    assert len(list(state.parent.glob("*.damaged"))) == 2


PROGRAM = """
import os, sys, time
import intershot
from support.inputs import FS, correlated_noise
address, spill = sys.argv[1:]
sender = intershot.Sender(address, sample_rate=FS, spill=spill, chunk_size=1000, shot_id=7)
sender.put(correlated_noise(4, 12_500)[:, :6000])
if os.fork():  # A pool of workers forks like this.
    print("all put", flush=True)
time.sleep(120)
"""


def test_a_killed_program_loses_no_chunk_and_resumes_under_its_shot_id(
    new_sender, receive, from_file, tmp_path
):
    address, options = free_address(), {"program": sys.executable, "cwd": Path(__file__).parents[1]}
    with Role("-c", PROGRAM, address, tmp_path / "spill", **options) as program:
        program.wait_for("all put")
        children = program.family()[1:]
        try:
            (helper,) = (child for child in children if "_sender_process" in command_of(child))
            program.kill(with_children=False)
            wait_until(lambda: not is_alive(helper))
        finally:
            kill(children)
    assert len(spilled(tmp_path)) == 6
    with sending(tmp_path / "spill", listen=address) as send:
        with pytest.raises(intershot.IncompleteRunError, match="chunks from 6 on may be missing"):
            receive(send.address, NFFT)
        assert send.wait() == 3

    with new_sender(address, shot_id=7, close_timeout=0) as impostor:
        impostor.put(-SIGNAL)
        with pytest.raises(InputError, match="now offers different data"):
            receive(impostor.address, NFFT)
    with (
        new_sender(address, shot_id=7) as again,
        in_background(receive, again.address, NFFT) as run,
    ):
        again.put(SIGNAL)
        again.close()
        run.result()
    assert_same_bits(tmp_path / "streamed.zarr", from_file)


def test_overwrite_does_not_destroy_the_only_copy(new_sender, receive, tmp_path):
    with new_sender(close_timeout=0) as sender:
        sender.put(SIGNAL[:, :3000])
        with pytest.raises(intershot.IncompleteRunError):
            receive(sender.address, NFFT | {"stream.timeout": 4})
        with pytest.raises(InputError, match="no longer has chunks 0-2"):
            receive(sender.address, overwrite=True)
    assert statuses(tmp_path / "streamed.zarr").tolist() == [1, 1, 1]


def test_a_program_that_fails_leaves_an_incomplete_shot_that_it_can_resume(
    new_sender, receive, from_file, tmp_path
):
    sender = new_sender(free_address(), shot_id="a/b")
    with in_background(receive, sender.address, NFFT) as run:
        with pytest.raises(ZeroDivisionError), sender:  # noqa: PT012
            sender.put(SIGNAL[:, :3400])
            raise ZeroDivisionError
        with pytest.raises(intershot.IncompleteRunError, match="early, with ZeroDivisionError"):
            run.result()
    (unfinished,) = (tmp_path / "spill").glob("unfinished-*.npy")
    np.testing.assert_array_equal(np.load(unfinished), SIGNAL[:, 3000:3400])
    with in_background(receive, sender.address, NFFT) as run:
        with new_sender(sender.address, shot_id="a/b") as again:
            again.put(SIGNAL)
        assert_same_bits(run.result().store, from_file)


def test_other_samples_under_a_spilled_shots_id_are_refused(new_sender):
    with pytest.raises(KeyboardInterrupt), new_sender(shot_id=1, close_timeout=0) as first:  # noqa: PT012
        first.put(SIGNAL[:, :3000])
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="Chunk 1 differs"), new_sender(shot_id=1) as second:
        second.put(np.hstack([SIGNAL[:, :1000], -SIGNAL[:, 1000:3000]]))


def test_ecei_chunks_fail_without_their_dark_window_and_finish_once_it_comes(
    new_sender, analyse, receive, tmp_path, capsys
):
    counts = ecei_counts(8, 15_000)[:, ::-1]
    path = write_kstar(tmp_path / "in.h5", counts, TriggerTime=[1.0, 61.1, 60])
    whole, store = analyse(path, SMALL), tmp_path / "streamed.zarr"
    about = {"channels": ecei_names(8), "R": whole.R, "z": whole.z, "units": "count"}
    with new_sender(t_start=1.0, volts_per_count=1e-4, **about) as sender:
        sender.put(counts[:, :4000])
        with pytest.raises(intershot.IncompleteRunError, match=r"failed: 0-3\)"):
            receive(sender.address, NFFT | {"stream.timeout": 4})
        assert "The dark window (the last 10 ms) never arrived" in capsys.readouterr().err
        with pytest.raises(InputError, match=r"Set source\.dark_window"):
            analyse(store, SMALL, name="again.zarr")
        with in_background(receive, sender.address, NFFT) as run:
            sender.put(counts[:, 4000:])
            sender.close()
            run.result()
    assert_same_bits(store, tmp_path / "out.zarr")


def test_a_sender_works_on_a_thread_that_outlives_the_main_one(tmp_path):
    program = f"""
import threading
import numpy as np
from intershot import Sender

def acquire():
    threading.main_thread().join()
    spill = {str(tmp_path / "spill")!r}
    with Sender("127.0.0.1:0", sample_rate=1e3, spill=spill, close_timeout=0) as sender:
        sender.put(np.ones((2, 1000)))

threading.Thread(target=acquire).start()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert len(spilled(tmp_path)) == 1, result.stderr
