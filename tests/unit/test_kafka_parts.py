"""The parts of the Kafka and EPICS code that can be tested without a broker."""

import sys

import numpy as np
import pytest
import streaming_data_types as ess
from hypothesis import given
from hypothesis import strategies as st
from p4p.nt import NTNDArray

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.streams.announcement import Length, announce
from intershot.pipelines.streams.kafka import epics
from intershot.pipelines.streams.kafka.assembly import ChunkAssembler, FramePlacer
from intershot.pipelines.streams.kafka.messages import Frame, SkippedMessages
from intershot.pipelines.streams.kafka.reader import Record
from intershot.pipelines.streams.kafka.shot import KafkaShot
from support.processes import assert_refused, submit_here

CHUNK = 16
NOWHERE = "kafka://127.0.0.1:9/topic"


class MemorySink:
    """A sink for a shot of two channels, which keeps its chunks as lists."""

    def __init__(self, **shot_fields):
        shot = KafkaShot("1", None, 0, 0, None, **shot_fields)
        description = {"layout": "test"} | shot.description()
        diagnostic = Diagnostic(("a", "b"), np.dtype("i8"), 1.0, description=description)
        facts = {"shot_id": "1", "chunk_size": CHUNK, "is_open_ended": True}
        self.announcement = announce(diagnostic, [Span(0, 10**6, 0.0)], **facts)
        self.stored, self.length, self.chunks = ChunkSet(), Length(0), {}

    def extend_to(self, length):
        self.length = length

    def put(self, chunk):
        assert chunk.index not in self.chunks
        self.chunks[chunk.index] = chunk.samples.tolist()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.data())
def test_lost_repeated_and_shuffled_frames_give_exactly_the_whole_chunks(lengths, data):
    edges = np.cumsum([0, *lengths]).tolist()
    samples = np.arange(2 * edges[-1]).reshape(2, -1)
    arrivals = data.draw(st.lists(st.sampled_from(range(len(lengths))), min_size=1, max_size=30))
    sink, has_come = MemorySink(), np.zeros(edges[max(arrivals) + 1], bool)
    assembler = ChunkAssembler(sink, sink.put)
    for offset, frame in enumerate(arrivals):
        part = slice(edges[frame], edges[frame + 1])
        assert assembler.add(part.start, samples[:, part], Record(("t", 0), offset, 0, b"", None))
        has_come[part] = True
    assert assembler.has_gap == (not has_come.all())
    assembler.finish()
    assert sink.length == Length(len(has_come), is_final=True)
    assert sink.chunks == {
        start // CHUNK: samples[:, : len(has_come)][:, start : start + CHUNK].tolist()
        for start in range(0, len(has_come), CHUNK)
        if has_come[start : start + CHUNK].all()
    }


def place(frames, stop_s, **shot_fields):
    """Place frames of one chunk each, given as (ID, time in chunks, channels), at 1 Hz.

    Return the time of the frame that each written chunk came from, and the shot's number of chunks.
    """
    sink = MemorySink(**shot_fields)
    assembler = ChunkAssembler(sink, sink.put)
    placer = FramePlacer(assembler, sink, Config(), SkippedMessages(None))
    for offset, (number, time, n_channels) in enumerate(frames):
        frame = Frame("a", time * CHUNK * 10**9, np.full((n_channels, CHUNK), time), number)
        placer.add(frame, Record(("t", 0), offset, 0, b"", None))
    placer.settle(stop_s and stop_s * 10**9)
    assembler.finish()
    times = {index: samples[0][0] for index, samples in sink.chunks.items()}
    return times, sink.announcement.timeline.count(sink.length.n_samples)


@given(st.permutations([0, 1, 2, 3, 30, 30]), st.sampled_from([None, 4 * CHUNK]))
def test_a_wild_timestamp_does_not_lengthen_the_shot(times, stop_s):
    assert place([(0, time, 2) for time in times], stop_s) == ({0: 0, 1: 1, 2: 2, 3: 3}, 4)


def test_a_lone_frame_before_the_stop_is_kept():
    assert place([(0, 0, 2), (0, 30, 2)], 31 * CHUNK) == ({0: 0, 30: 30}, 31)


def test_unusable_frames_at_the_end_leave_missing_chunks():
    assert place([(0, 0, 2), (0, 1, 3), (0, 2, 3)], 3 * CHUNK) == ({0: 0}, 3)


@pytest.mark.parametrize(
    ("numbers", "n_kept"), [([5, 6, 5, 6, 7, 8], 2), ([5, 6, 0, 1, 2, 3], 2), ([5] * 6, 1)]
)
def test_ids_that_begin_again_leave_the_rest_missing(numbers, n_kept):
    frames = [(number, time, 2) for time, number in enumerate(numbers)]
    found = place(frames, 6 * CHUNK, first_number=5, frame_samples=CHUNK)
    assert found == ({time: time for time in range(n_kept)}, 6)


NOW, EPICS_EPOCH = 1_800_000_000, 631_152_000


@pytest.mark.parametrize(
    ("taken", "posted", "expected"),
    [
        (NOW - 3, NOW - 1, NOW - 3),
        (NOW - 903, NOW - 900, NOW - 903),  # the last frame, which a new connection gets
        (0, NOW - 1, NOW - 1),
        (5000, NOW - 1, NOW - 1),  # since power-on
        (EPICS_EPOCH + 5000, NOW - 1, NOW - 1),
        (NOW + 37, NOW - 1, NOW - 1),  # TAI
        (NOW - 2, EPICS_EPOCH + 5000, NOW - 2),  # The server's clock is the wrong one.
        (NOW - 900, 0, NOW - 900),
        (5000, EPICS_EPOCH, NOW),
        (0, 0, NOW),
    ],
)
def test_a_frame_gets_the_best_time_that_another_clock_bears_out(taken, posted, expected):
    frame = NTNDArray().wrap(np.ones(4, np.int16))
    for name, seconds in (("dataTimeStamp", taken), ("timeStamp", posted)):
        frame[f"{name}.secondsPastEpoch"], frame[f"{name}.nanoseconds"] = seconds, 0
    error_s = None if taken in (0, expected) else taken - expected
    assert epics.stamp_of(frame, NOW * 10**9) == (expected * 10**9, error_s)


def test_a_frame_is_forwarded_without_an_attribute_that_ad00_cannot_hold():
    frame = NTNDArray().wrap(np.ones((2, 4), np.int16))
    frame["attribute"] = [{"name": "huge", "value": ("L", 2**63)}, {"name": "gain", "value": 2.0}]
    attributes = ess.deserialise_ad00(epics.encode_frame("CAM", frame, 1)).attributes
    assert [(attribute.name, attribute.data) for attribute in attributes] == [("gain", 2.0)]


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("confluent_kafka", ["run", NOWHERE, "-o", "shot.zarr"], "kafka"),
        ("streaming_data_types", ["send", "shot.h5", "--to", NOWHERE], "kafka"),
        ("p4p", ["forward", "CAM", "--to", NOWHERE], "epics"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, tmp_path, module, arguments, extra):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    assert_refused(submit_here(*arguments), f"pip install '.[{extra}]'")


@pytest.mark.parametrize(
    ("address", "content", "phrase"),
    [
        ("kafka://127.0.0.1:9", "", "kafka://HOST:PORT/TOPIC"),
        ("kafka://127.0.0.1/topic", "", "kafka://HOST:PORT/TOPIC"),
        ("kafka://me:hunter2@127.0.0.1:9/topic", "", "kafka.client_file"),
        (NOWHERE, "\nsasl.password hunter2", "Line 2"),
        (NOWHERE, "group.id=", "group.id"),
        (NOWHERE, "sasl.passwort=hunter2", "sasl.passwort"),
        (NOWHERE, "sasl.password=hunter2\nsasl.oauthbearer.method=hunter2", "[hidden]"),
    ],
)
def test_a_bad_address_or_client_file_is_refused_without_its_secret(
    tmp_path, address, content, phrase
):
    (tmp_path / "client").write_text(content)
    setting = f"--set=kafka.client_file={tmp_path / 'client'}"
    result = submit_here("run", address, "-o", tmp_path / "shot.zarr", setting)
    assert_refused(result, phrase)
    assert "hunter2" not in result.stderr


def test_send_takes_one_destination():
    assert_refused(submit_here("send", "shot.h5"), "--listen", "--to")
    assert_refused(
        submit_here("send", "shot.h5", "--to", NOWHERE, "--listen", "127.0.0.1:0"), "either"
    )
