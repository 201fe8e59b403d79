"""The arguments and blocks that `intershot.Sender` refuses. No receiver takes part."""

import functools
import socket
from pathlib import Path

import numpy as np
import pytest

import intershot
from intershot import InputError
from support.inputs import correlated_noise
from support.sst import spilled, start_sender

SIGNAL = correlated_noise(4, 12_500)


@pytest.fixture
def new_sender(tmp_path):
    return functools.partial(start_sender, spill=tmp_path / "spill")


def test_bad_blocks_are_refused_and_take_nothing(new_sender, tmp_path):
    with new_sender(channels=list("abcd"), close_timeout=0) as sender:
        for block, phrase in [
            (SIGNAL.T, "4 channels, and 12500 rows"),
            (SIGNAL[0], r"shape \(channel, sample\)"),
            (SIGNAL * 1j, "real numbers"),
            (np.ma.masked_less(SIGNAL, 0), "mask"),
        ]:
            with pytest.raises(InputError, match=phrase):
                sender.put(block)
        sender.put(SIGNAL[:, :1000])
        with pytest.raises(InputError, match="4 channels of float64"):
            sender.put(SIGNAL.astype(np.float32))
    with pytest.raises(intershot.IntershotError, match="closed"):
        sender.put(SIGNAL)
    np.testing.assert_array_equal(
        np.hstack(list(map(np.load, spilled(tmp_path)))), SIGNAL[:, :1000]
    )


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"sample_rate": 0}, "sample_rate"),
        ({"t_start": np.nan}, "finite"),
        ({"channels": ["a", "a"]}, "same name"),
        ({"channels": ["a", "b"], "R": [1, 2, 3], "z": 0}, "2 channels"),
        ({"R": [1]}, "both R and z"),
        ({"chunk_size": 1}, "gives no spectrum"),
        ({"settings": {"stft.nfft": 64}}, r"only \[stream\] settings"),
        ({"spill": Path(__file__, "spill")}, "Cannot write to"),
    ],
)
def test_bad_arguments_are_refused_at_once(new_sender, options, phrase):
    with pytest.raises(InputError, match=phrase):
        new_sender(**options)


def test_a_port_in_use_is_refused(new_sender):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="in use"):
        new_sender("{}:{}".format(*taken.getsockname()))
