"""What of Kafka and EPICS can be tested without a broker."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.facility.assembly import Assembly
from intershot.pipelines.facility.reader import Record
from intershot.pipelines.live.announcement import announce
from intershot.pipelines.live.length import Length
from intershot.pipelines.source import Header
from intershot.pipelines.timeline import Span
from processes import assert_refused, submit_here

CHUNK = 16
NOWHERE = "kafka://127.0.0.1:9/topic"


class Memory:
    def __init__(self):
        header = Header(("a", "b"), np.dtype("i8"), 1.0, description={"layout": "test"})
        facts = {"shot_id": "1", "chunk_size": CHUNK, "is_open_ended": True}
        self.announcement = announce(header, [Span(0, 10**6, 0.0)], **facts)
        self.stored, self.length, self.chunks = ChunkSet(), Length(0), {}

    def reach(self, length):
        self.length = length

    def put(self, chunk):
        assert chunk.index not in self.chunks
        self.chunks[chunk.index] = chunk.samples.tolist()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.data())
def test_exactly_the_whole_chunks_come_of_frames_lost_repeated_and_shuffled(lengths, data):
    edges = np.cumsum([0, *lengths]).tolist()
    samples = np.arange(2 * edges[-1]).reshape(2, -1)
    arrivals = data.draw(st.lists(st.sampled_from(range(len(lengths))), min_size=1, max_size=30))
    sink, has_come = Memory(), np.zeros(edges[max(arrivals) + 1], bool)
    assembly = Assembly(sink, sink.put)
    for offset, frame in enumerate(arrivals):
        part = slice(edges[frame], edges[frame + 1])
        assert assembly.add(part.start, samples[:, part], Record(("t", 0), offset, 0, b"", None))
        has_come[part] = True
    assert assembly.has_gap == (not has_come.all())
    assembly.finish()
    assert sink.length == Length(len(has_come), is_final=True)
    assert sink.chunks == {
        start // CHUNK: samples[:, : len(has_come)][:, start : start + CHUNK].tolist()
        for start in range(0, len(has_come), CHUNK)
        if has_come[start : start + CHUNK].all()
    }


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
