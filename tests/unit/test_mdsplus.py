"""Reading an MDSplus tree through mdsthin, from a stand-in server."""

import logging
import socket
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from intershot import InputError
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import RunStoppedError
from intershot.pipelines.readers import open_source
from intershot.pipelines.readers.mdsplus import fetching
from intershot.pipelines.system import extras
from support.inputs import read_source
from support.mdsip import FUNCTIONS, NODATA, Dimension, Failure, Server, Signal, coil_shot, plain

pytest.importorskip("mdsthin")

N = 20_000
COUNTS = np.random.default_rng(0).integers(-30_000, 30_000, N).astype("i2")
TIMES = Dimension(1 + np.arange(N) / 500e3, "s")


def read(nodes, **settings):
    """Serve these nodes as shot 7, and read them all. Also return the server."""
    with Server({7: nodes}) as server:
        return *read_source(f"{server.url}/7", **{"signals": list(nodes)} | settings), server


def test_counts_travel_once_and_become_exactly_the_servers_values():
    nodes = coil_shot(12, 200_000)
    diagnostic, spans, samples, server = read(nodes)
    assert diagnostic.channels == tuple(f"MP{coil}" for coil in range(12))
    assert (diagnostic.units, diagnostic.sample_rate, spans[0].t_start) == ("V", 500e3, -0.01)
    assert diagnostic.description["shot"] == 7
    assert diagnostic.choices["Values"] == "kept as raw int16, with gain -0.0003 to 0.0003"
    np.testing.assert_array_equal(samples, [plain(it) for it in nodes.values()], strict=True)
    counts_and_one_time_base = 12 * 200_000 * 2 + 200_000 * 8
    assert counts_and_one_time_base < server.n_bytes_sent < 1.1 * counts_and_one_time_base
    assert 1 < server.most_connections <= 4
    assert sum("DATA(DIM_OF" in text for text, _ in server.requests) == 1


@pytest.mark.parametrize(
    ("value", "raw", "dtype"),
    [
        (lambda raw: raw, COUNTS, "i2"),
        (COUNTS, None, "i2"),
        (lambda raw: (raw - 17.0) * 3e-4, COUNTS, "f8"),
        (lambda raw: raw * np.float32(3e-4) + np.float32(2), COUNTS, "f4"),
        (lambda raw: raw * (1 + 1e-9 * raw), COUNTS, "f8"),
        (lambda raw: raw * np.linspace(1, 2, N), COUNTS, "f8"),
        (lambda raw: np.where(raw == raw.min(), np.nan, raw * 2.0), COUNTS, "f8"),
        (lambda raw: raw[100:] * 2.0, np.r_[COUNTS[:100], COUNTS], "f8"),
        (lambda raw: raw * 2, COUNTS.astype("f4"), "f4"),
        (lambda raw: raw * 0.5, np.full(N, 3, "i2"), "f8"),
    ],
)
def test_any_calibration_gives_the_servers_values(value, raw, dtype):
    signal = Signal(value, raw, TIMES)
    samples, wanted = read({"\\A": signal})[2][0], plain(signal)
    assert samples.dtype == dtype
    rounding = 0 if dtype == "i2" else 4 * np.finfo(dtype).eps * np.nanmax(abs(wanted))
    np.testing.assert_allclose(samples, wanted, rtol=0, atol=rounding)


@pytest.mark.parametrize("function", ["SET_RANGE", "RAW_OF", "KIND", "SERIALIZEOUT"])
def test_the_shortcuts_are_optional(function, monkeypatch):
    monkeypatch.delitem(FUNCTIONS, function)
    nodes = coil_shot()
    np.testing.assert_array_equal(read(nodes)[2], [plain(it) for it in nodes.values()])


@pytest.mark.parametrize(
    ("value", "raw", "gain"),
    [
        (lambda raw: raw * np.float32(3e-4) + np.float32(2), COUNTS, 3e-4),
        # A small signal in offset binary, of which float32 rounds the product and not the result.
        (lambda raw: raw * np.float32(3e-4) - np.float32(9.8), (COUNTS // 300 + 32_000), 3e-4),
        (
            lambda raw: (raw - np.float32(2**15)) / 3000,
            (COUNTS // 300).astype("u2") + 2**15,
            1 / 3e3,
        ),
        (lambda raw: raw * np.float32(-1e-6), COUNTS.astype("i4") * 200, -1e-6),
        (lambda raw: raw * 0.5, np.full(N, 3, "i2"), 0),
        (COUNTS, None, 1),
    ],
)
def test_any_gain_and_offset_keep_the_integers(value, raw, gain):
    nodes = {"\\A": Signal(value, raw, TIMES), "\\B": None}
    with Server({7: nodes}) as server:
        config = SourceConfig(path=f"{server.url}/7", signals=list(nodes))
        with open_source(config) as source:
            counts = np.hstack([chunk.samples for chunk in source.as_stored.chunks(range(2))])
    digitiser = source.diagnostic.digitiser
    np.testing.assert_array_equal(counts[0], COUNTS if raw is None else raw, strict=True)
    np.testing.assert_allclose(digitiser.gain, [gain, np.nan], rtol=1e-4)
    values = counts[0] * digitiser.gain[0] + digitiser.offset[0]
    np.testing.assert_allclose(values, plain(nodes["\\A"]), rtol=0, atol=0.05 * abs(gain))


def test_an_expression_of_several_signals_takes_their_time_base():
    nodes = coil_shot() | {"\\LEVEL": np.float32(2), "\\LATE": Signal(COUNTS, None, TIMES, "V")}
    for expression in ("\\MP1 - \\MP0", "\\MP1 - \\LEVEL", "DATA(\\MP1) - \\LEVEL"):
        diagnostic, spans, *_ = read(nodes, signals=[expression])
        assert (diagnostic.sample_rate, spans[0].t_start) == (500e3, -0.01)
    with pytest.raises(InputError, match=r"different time bases\. Give it one: MAKE_SIGNAL"):
        read(nodes, signals=["\\MP1 - \\LATE"])


def test_time_bases_that_only_look_alike_are_told_apart():
    def signal(times, units="s", definition=None):
        return Signal(COUNTS, None, Dimension(times, units, definition=definition))

    with pytest.raises(InputError, match="different sample rates"):
        read({"\\A": signal(TIMES.times), "\\B": signal(TIMES.times, "ms")})
    variable = b"\x02\x00\xbf\x01\x08\x00\x00\x00_t"
    nodes = {f"\\N{it}": signal(TIMES.times * it, definition=variable) for it in (1, 2)}
    with pytest.raises(InputError, match="different sample rates"):
        read(nodes)


def test_segments_with_time_stamps_need_their_units():
    ticks = 1_700_000_000 * 10**9 + 2000 * np.r_[:12_000, 13_000 : N + 1000].astype("u8")
    nodes = {"\\A": Signal(COUNTS, None, Dimension(ticks))}
    with pytest.raises(InputError, match=r"whole numbers without units.*source\.time_units"):
        read(nodes)
    diagnostic, spans, *_ = read(nodes, time_units="ns")
    assert diagnostic.sample_rate == 500e3
    assert [span.n_samples for span in spans] == [10_000, 2000, 8000]


@pytest.mark.parametrize("rate", [250e3, 500e3, 2e6])
def test_a_window_on_a_float32_clock(rate):
    """MDSplus multiplies the index by the step and adds the trigger, all in float32."""
    indices = np.arange(-1000, 10 * N - 1000)
    times = indices.astype("f4") * np.float32(1 / rate) + np.float32(9.5)
    diagnostic, *_ = read({"\\A": Signal(np.tile(COUNTS, 10), None, Dimension(times, "s", -1000))})
    assert diagnostic.sample_rate == rate


def test_units_in_an_empty_node_are_no_units():
    assert read({"\\A": Signal(COUNTS, None, TIMES, None)})[0].units == "1"


def test_users_text_travels_only_as_arguments():
    nodes = coil_shot()
    diagnostic, _, samples, server = read(nodes, signals=["\\mp1 - \\mp0", "\\mp2"])
    assert diagnostic.channels == ("\\mp1 - \\mp0", "mp2")
    np.testing.assert_array_equal(samples[0], plain(nodes["\\MP1"]) - plain(nodes["\\MP0"]))
    assert [text for text, _ in server.requests if "\\" in text or "mirnov" in text] == []


def test_only_the_selected_channels_are_fetched():
    names = ["a", "b", "c"]
    diagnostic, *_, server = read(coil_shot(), channel_names=names, channels=["b"])
    assert diagnostic.channels == ("b",)
    assert [given for text, given in server.requests if "EXECUTE" in text] == [["\\MP1"]]


@pytest.mark.parametrize(
    "dimension",
    [
        Dimension((9 + np.arange(N) / 500e3).astype("f4"), "s"),
        Dimension(9000 + np.arange(N) / 500, "ms", are_units_on_axis=True),
        Dimension(9_000_000 + 2 * np.arange(N), "µs"),
        Dimension(9 + np.arange(N + 1) / 500e3),
        Dimension(9 + np.arange(N - 1) / 500e3, "seconds"),
    ],
)
def test_time_bases_as_trees_keep_them(dimension):
    diagnostic, spans, samples, _ = read({"\\A": Signal(COUNTS, None, dimension, "µV")})
    assert (diagnostic.sample_rate, spans[0].t_start, samples.shape) == (500e3, 9, (1, N))
    assert diagnostic.units == "µV"
    assert any("no units" in note for note in diagnostic.notes) == (dimension.units == " ")


def test_a_window_that_starts_a_sample_earlier_is_aligned():
    def window(first):
        return Signal(COUNTS, None, Dimension(np.arange(first, first + N) / 500e3, "s", first))

    diagnostic, spans, samples, _ = read({"\\A": window(-100), "\\B": window(-101)})
    assert diagnostic.choices["Values"] == "kept as float32, since A has to be padded"
    assert spans[0].t_start == pytest.approx(-101 / 500e3)
    np.testing.assert_array_equal(samples, [[np.nan, *COUNTS], [*COUNTS, np.nan]])


def test_an_array_without_times_needs_a_rate():
    with pytest.raises(InputError, match=r"has no time base. Set source\.sample_rate"):
        read({"\\A": COUNTS})
    diagnostic, spans, *_ = read({"\\A": COUNTS}, sample_rate=1e6)
    assert (diagnostic.sample_rate, spans[0].t_start) == (1e6, 0)


def never_triggered(raw):
    raise Failure(NODATA)


@pytest.mark.parametrize(
    "empty", [None, Signal(None), Signal(np.empty(0, "f4")), Signal(never_triggered, None, TIMES)]
)
def test_an_empty_node_reads_as_missing(empty):
    diagnostic, _, samples, _ = read(coil_shot() | {"\\MP1": empty})
    assert np.isnan(samples).all(axis=1).tolist() == [False, True, False]
    assert any("MP1" in note for note in diagnostic.notes)


@pytest.mark.parametrize(
    ("place", "signals", "message"),
    [
        ("mirnov/8", ["\\MP0"], "has no shot 8 of the tree mirnov"),
        ("mirnov/0", ["\\MP0"], "has no current shot"),
        ("other/7", ["\\MP0"], "knows no tree other"),
        ("mirnov/7", ["\\MP0", "\\MP9"], r"has no node \\MP9"),
        ("mirnov/7", ["MP0"], "has no node MP0.* single quotes"),
        ("mirnov/7", ["\\EMPTY"], r"has no data: \\EMPTY is empty"),
        ("mirnov/7", ["\\MP0)"], "cannot evaluate .*SYNTAX"),
        ("mirnov/7", ["\\TABLE"], r"has the shape \[10000, 2\]"),
        ("mirnov/7", ["\\NOTE"], "one number or text"),
        ("mirnov/7", ["\\GAIN"], "one number or text"),
        ("mirnov/7", ["\\SHORT"], "20,000 samples but 100 times"),
        ("mirnov/7", ["\\MP0", "\\SLOW"], "different sample rates"),
        ("mirnov/7", ["\\MP0", "\\MP0"], "duplicate channel names"),
        ("mirnov/7", ["\\µ"], "only ASCII"),
        ("mirnov/7", None, r"Set source\.signals"),
        ("mirnov", ["\\MP0"], "names no shot"),
        ("mirnov/7/MP0", None, "An MDSplus address is"),
        ("mirnov/seven", ["\\MP0"], "An MDSplus address is"),
        ("mirnov/9999999999", ["\\MP0"], "An MDSplus address is"),
    ],
)
def test_each_mistake_has_its_own_message(place, signals, message):
    nodes = coil_shot() | {
        "\\EMPTY": None,
        "\\TABLE": COUNTS.reshape(2, -1),
        "\\NOTE": "a comment",
        "\\GAIN": np.int32(2),
        "\\SHORT": Signal(COUNTS, None, replace(TIMES, times=TIMES.times[:100])),
        "\\SLOW": Signal(COUNTS, None, Dimension(np.arange(N) / 1e3, "s")),
    }
    with Server({7: nodes}) as server, pytest.raises(InputError, match=message):
        read_source(f"mdsplus://{server.address}/{place}", signals=signals)


@pytest.mark.parametrize(("is_listening", "cause"), [(False, "refused"), (True, "silence for 0.2")])
def test_no_server(is_listening, cause):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_listening:
            port.listen()
        location = f"mdsplus://127.0.0.1:{port.getsockname()[1]}/mirnov/7"
        with pytest.raises(InputError, match=f"No MDSplus server answers at .*{cause}"):
            read_source(location, signals=["\\MP0"], timeout=0.2)


def test_a_refused_login():
    with Server({7: coil_shot()}) as server:
        server.admits = False
        with pytest.raises(InputError, match="refused the login"):
            read_source(f"mdsplus://guest@{server.address}/mirnov/7", signals=["\\MP0"])


def test_a_full_temporary_folder(monkeypatch):
    with Path("/dev/full").open("wb", buffering=0) as full:
        monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: full)
        with pytest.raises(InputError, match=r"No space left on device\. Set TMPDIR"):
            read(coil_shot())


def test_the_extra_is_named_if_it_is_absent(monkeypatch):
    monkeypatch.setitem(extras._MODULES, "mdsplus", ("no_such_module",))
    with pytest.raises(InputError, match="optional extra 'mdsplus'"):
        read(coil_shot())


@pytest.mark.parametrize("fault", ["cut", "silence"])
def test_a_lost_connection_costs_only_its_signal(fault):
    nodes, faults = coil_shot(6), [fault]
    with Server({7: nodes}) as server:
        server.fault = lambda text, n_bytes: n_bytes == 2 * N and faults and faults.pop()
        samples = read_source(f"{server.url}/7", signals=list(nodes), timeout=2)[2]
    np.testing.assert_array_equal(samples, [plain(it) for it in nodes.values()])
    assert sum("EXECUTE" in text for text, _ in server.requests) == 7


def test_retries_end(monkeypatch):
    monkeypatch.setattr(fetching, "_PAUSES", (0.01, 0.01))
    with Server({7: coil_shot()}) as server:
        server.fault = lambda text, n_bytes: n_bytes == 2 * N and "cut"
        with pytest.raises(RunStoppedError, match=r"lost while \\MP0 .* tries again"):
            read_source(f"{server.url}/7", signals=["\\MP0"])
    assert sum("EXECUTE" in text for text, _ in server.requests) == 3


def test_a_server_that_admits_one_connection_is_enough():
    nodes = coil_shot(40)  # and takes over 256 requests, where a message's id wraps round
    with Server({7: nodes}, max_connections=1) as server:
        samples = read_source(f"{server.url}/7", signals=list(nodes))[2]
    np.testing.assert_array_equal(samples, [plain(it) for it in nodes.values()])


def test_memory_does_not_grow_with_the_channels():
    signal = Signal(np.tile(COUNTS, 10), None, Dimension(np.arange(10 * N) / 500e3, "s"))
    nodes = {f"\\N{index}": signal for index in range(200)}
    with Server({7: nodes}) as server:
        config = SourceConfig(path=f"{server.url}/7", signals=list(nodes))
        read_source(config.path, signals=["\\N0"])  # so that imports do not count
        tracemalloc.start()
        try:
            with open_source(config):
                peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 0.3 * len(nodes) * signal.value.nbytes


def test_the_programs_logging_is_left_alone(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    read(coil_shot(1))
    assert logging.root.handlers == []
