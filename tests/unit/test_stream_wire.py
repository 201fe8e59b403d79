"""What travels between two ends must stay as it was released, or they could not be mixed.

The expected values were printed by the release b0e9fef.
"""

import asyncio
import hashlib

import pytest
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.frames import CloseCode

from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.streams.announcement import Announcement, Length
from intershot.pipelines.streams.security import self_signed
from intershot.pipelines.streams.sst import messages
from intershot.pipelines.streams.sst.lanes import make_stamp

SHOT = Announcement(
    shot_id="22289",
    fingerprint=7,
    channels=("a", "b"),
    dtype="int16",
    sample_rate=5e5,
    chunk_size=1000,
    windows=((-0.1, 2500),),
    is_open_ended=False,
    dark_window=(-0.1, -0.09),
    description={"layout": "test"},
)
INVENTORY = messages.Inventory(ready=ChunkSet.of([0, 2]), length=Length(2500, True), is_closed=True)
RECEIPT = messages.Receipt(stored=ChunkSet.of([0]), declined=ChunkSet(), length=Length(1000))


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (messages.Waiting(note="n"), '{"kind":"waiting","note":"n"}'),
        (
            messages.Offer(announcement=SHOT, inventory=INVENTORY),
            '{"kind":"offer","announcement":{"shot_id":"22289","fingerprint":7,'
            '"channels":["a","b"],"dtype":"int16","sample_rate":500000.0,"chunk_size":1000,'
            '"windows":[[-0.1,2500]],"is_open_ended":false,"units":"1","power_scale":1.0,'
            '"positions":null,"volts_per_count":null,"dark_window":[-0.1,-0.09],"dark":null,'
            '"bad_channels":[],"description":{"layout":"test"},"notes":[]},'
            '"inventory":{"kind":"inventory","ready":[[0,1],[2,3]],'
            '"length":{"n_samples":2500,"is_final":true},"is_closed":true,"can_replay":false,'
            '"note":""}}',
        ),
        (
            messages.Subscription(receiver="r", host="127.0.0.1", streams=2, receipt=RECEIPT),
            '{"kind":"subscription","receiver":"r","host":"127.0.0.1","streams":2,'
            '"receipt":{"kind":"receipt","stored":[[0,1]],"declined":[],'
            '"length":{"n_samples":1000,"is_final":false},"is_last":false}}',
        ),
        (
            messages.Lanes(contacts=("#ADIOS2-SST v0\nabc",)),
            '{"kind":"lanes","contacts":["#ADIOS2-SST v0\\nabc"]}',
        ),
        (messages.NotNow(note="n"), '{"kind":"not_now","note":"n"}'),
        (messages.Resend(index=3), '{"kind":"resend","index":3}'),
        (messages.Goodbye(), '{"kind":"goodbye"}'),
    ],
    ids=lambda value: getattr(value, "kind", "text"),
)
def test_each_message_has_its_released_text(message, text):
    assert message.model_dump_json() == text


def test_a_shot_has_its_released_identity_and_stamps():
    assert SHOT.identity == "4b079f9b906cbfbd5f814502d411f514"
    assert make_stamp(SHOT, 2, 500, 123) == [2, 123, 1180719936]


def test_a_key_gives_its_released_certificate():
    certificate, _ = self_signed(bytes(range(32)))
    expected = "45f5f9a62e64999d25d041ce450b071bc487ec7b1f3790365e3b82a95bad6c12"
    assert hashlib.sha256(certificate).hexdigest() == expected


def test_websockets_still_has_the_transport_that_abort_uses():
    async def close_code_after_abort():
        async with serve(lambda peer: peer.wait_closed(), "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            async with connect(f"ws://127.0.0.1:{port}", proxy=None) as connection:
                assert hasattr(connection, "transport"), "websockets' Connection.transport is gone"
                messages.abort(connection)
                await connection.wait_closed()
                return connection.close_code

    assert asyncio.run(close_code_after_abort()) == CloseCode.ABNORMAL_CLOSURE
