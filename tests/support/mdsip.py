"""A stand-in for MDSplus's server `mdsip`, on loopback. It speaks the wire protocol, and some TDI.

It imports nothing of mdsthin or Intershot. Its behaviour follows MDSplus's source:

- mdstcpip/mdsipshr/ProcessMessage.c: the messages, and that the answer is DATA of the result;
- tdishr/TdiXxxOf.c: RAW_OF, DIM_OF and UNITS_OF, also of things that are no signal;
- tdishr/TdiItoX.c: a time base's first index is its window's, and UNITS_OF misses an axis's units;
- tdishr/TdiSubscript.c and TdiSetRange.c: a subscript drops indices outside an array's bounds;
- tdishr/TdiMasterData.c: arithmetic keeps one signal's time base but not its raw part, and of two
  signals makes a plain array;
- tdishr/TdiVar.c: an assignment that fails clears its variable;
- SerializeOut.fun: it takes its argument unevaluated, unless that has a backquote.
"""

import contextlib
import re
import socket
import struct
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# Length, status, item size, arguments, index of this one, id, type, client, rank and shape.
HEADER = struct.Struct("<iihBBBBbB8i")
TEXT = 14
TYPES = {2: "u1", 3: "u2", 4: "u4", 5: "u8", 6: "i1", 7: "i2", 8: "i4", 9: "i8", 10: "f4", 11: "f8"}
WIRE_CODES = {np.dtype(name): code for code, name in TYPES.items()}
# Inside the server, IEEE floats have other codes than on the wire.
KINDS = WIRE_CODES | {np.dtype("f4"): 52, np.dtype("f8"): 53}
TYPES |= {52: "f4", 53: "f8"}

SUCCESS, NNF, NODATA, NOT_OPEN = 265389633, 265388144, 265388258, 265388200
FOPENR, NOPATH, SYNTAX, UNKNOWN_VAR = 265392154, 265392114, 265519322, 265519346
BAD_CLASS, MISSING_ARGUMENT = 265519194, 265519242


class Failure(Exception):
    pass


class Bounded(NamedTuple):
    """An array whose first index is not 0."""

    values: np.ndarray
    lower: int


@dataclass
class Dimension:
    times: np.ndarray
    units: str = " "
    first_index: int = 0
    are_units_on_axis: bool = False
    definition: bytes | None = None
    """What it serialises to, if it is a window and a clock, and not its times one by one."""


@dataclass
class Signal:
    value: Any
    """An array, or a function of the raw array, which the server evaluates on every use."""
    raw: np.ndarray | None = None
    dimension: Dimension | None = None
    units: str | None = " "
    """None stands for a reference to an empty node."""


def data(item):
    if isinstance(item, Signal):
        return item.value(item.raw) if callable(item.value) else item.value
    if isinstance(item, Dimension):
        return Bounded(item.times, item.first_index)
    return item


def plain(item):
    item = data(item)
    return item.values if isinstance(item, Bounded) else item


def dim_of(item):
    if isinstance(item, Signal) and item.dimension:
        return item.dimension
    if np.ndim(plain(item)) == 0:
        raise Failure(BAD_CLASS)
    return np.arange(np.shape(plain(item))[-1], dtype="i4")


def units(item):
    if (text := getattr(item, "units", " ")) is None:
        raise Failure(NODATA)
    return text


def serialise(item):
    if isinstance(item, Dimension):
        content = item.units.encode() + (item.definition or item.times.tobytes())
    else:
        content = f"0 : {len(item) - 1}".encode()
    return np.frombuffer(content, "u1")


def subtract(one, other):
    difference = plain(one) - plain(other)
    signals = [item for item in (one, other) if isinstance(item, Signal)]
    if len(signals) == 1:
        return Signal(difference, None, signals[0].dimension, signals[0].units)
    return Signal(difference, units=units(one) if units(one) == units(other) else "?")


def subscript(item, indices):
    item = data(item)
    values, lower = item if isinstance(item, Bounded) else (item, 0)
    at = indices - lower if lower else indices
    return values[at[(at >= 0) & (at < len(values))]]


FUNCTIONS = {
    "DATA": data,
    "DIM_OF": dim_of,
    "RAW_OF": lambda item: item.raw if isinstance(item, Signal) else data(item),
    "SERIALIZEOUT": serialise,
    "UNITS": units,
    "UNITS_OF": lambda item: " " if getattr(item, "are_units_on_axis", False) else units(item),
    "SIZE": lambda item: np.int32(np.size(plain(item))),
    "KIND": lambda item: np.uint8(
        TEXT if isinstance(item, str) else KINDS.get(getattr(item, "dtype", None), 0)
    ),
    "SET_RANGE": lambda size, item: np.ravel(plain(item))[:size],
}


class Session:
    """One connection's open shot and variables, and a parser for statements, calls and `-`."""

    def __init__(self, server):
        self.server, self.shot, self.variables = server, None, {}
        self.functions = FUNCTIONS | {
            "EXECUTE": self.execute,
            "TREEOPEN": self.open,
            "TREECLOSE": self.close,
            "TREEGETCURRENTSHOT": lambda tree: np.int32(server.current),
        }

    def open(self, tree, shot):
        if tree.lower() != self.server.tree:
            return np.int32(NOPATH)
        if (shot := int(shot) or self.server.current) not in self.server.shots:
            return np.int32(FOPENR)
        self.shot = shot
        return np.int32(SUCCESS)

    def close(self, tree, shot):
        self.shot = None
        return np.int32(SUCCESS)

    def execute(self, text, *arguments):
        tokens, arguments = re.findall(r"\\?[\w.:]+|\S", text.upper()), iter(arguments)

        def take(token):
            return bool(tokens) and tokens[0] == token and tokens.pop(0)

        def expect(token):
            if not take(token):
                raise Failure(SYNTAX)

        def expression():
            if tokens[1:2] == ["="]:
                name, _ = tokens.pop(0), tokens.pop(0)
                self.variables.pop(name, None)
                self.variables[name] = expression()
                return self.variables[name]
            result = operand()
            if take("["):
                result = subscript(result, expression())
                expect("]")
            if take("-"):
                result = subtract(result, operand())
            return result

        def operand():
            word = tokens.pop(0) if tokens else ""
            if word == "$":
                if (argument := next(arguments, None)) is None:
                    raise Failure(MISSING_ARGUMENT)
                return argument
            if word == "`":
                expect("(")
                result = expression()
                take(";")
                expect(")")
                return result
            if not re.match(r"\\?[\w.:]", word):
                raise Failure(SYNTAX)
            if word.isdigit():
                return np.int32(word)
            if not take("("):
                return self.look_up(word)
            assert word != "SERIALIZEOUT" or tokens[0] == "`", "It would serialise the expression."
            given = [expression()]
            while take(","):
                given.append(expression())
            expect(")")
            if word not in self.functions:
                raise Failure(UNKNOWN_VAR)
            return self.functions[word](*given)

        result = expression()
        while take(";"):
            result = expression()
        if tokens:
            raise Failure(SYNTAX)
        return result

    def look_up(self, name):
        if name.startswith("_"):
            if name not in self.variables:
                raise Failure(UNKNOWN_VAR)
            return self.variables[name]
        if self.shot is None:
            raise Failure(NOT_OPEN)
        nodes = self.server.shots[self.shot]
        if name not in nodes:
            raise Failure(NNF)
        if nodes[name] is None:
            raise Failure(NODATA)
        return nodes[name]


class Server:
    """Serves `shots[number][NODE]` of one tree, in which None is an empty node.

    `fault(expression, n_bytes)` may return "cut", to send half of an answer and hang up, or
    "silence", to send nothing.
    """

    def __init__(self, shots, tree="mirnov", current=0, max_connections=64):
        self.shots, self.tree, self.current = shots, tree, current
        self.max_connections, self.is_down, self.admits = max_connections, False, True
        self.fault = lambda expression, n_bytes: None
        self.requests, self.n_bytes_sent, self.most_connections = [], 0, 0
        self._sockets, self._lock = set(), threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"mdsplus://{self.address}/{tree}"
        self._accepting = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join(10)
        self._listener.close()
        self.hang_up()

    def hang_up(self):
        for peer in list(self._sockets):
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                if self.is_down or len(self._sockets) >= self.max_connections:
                    peer.close()
                    continue
                self._sockets.add(peer)
                self.most_connections = max(self.most_connections, len(self._sockets))
                threading.Thread(target=self._serve, args=(peer,), daemon=True).start()

    def _serve(self, peer):
        session = Session(self)
        peer.settimeout(120)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with peer, peer.makefile("rb") as stream, contextlib.suppress(OSError, struct.error):
            try:
                login = HEADER.unpack(stream.read(HEADER.size))
                stream.read(login[0] - HEADER.size)
                status = int(self.admits)
                peer.sendall(HEADER.pack(HEADER.size, status, 0, 0, 0, 0, 0, 2, 1, 3, *[0] * 7))
                while True:
                    self._answer(peer, stream, session)
            finally:
                self._sockets.discard(peer)

    def _answer(self, peer, stream, session):
        n_arguments, message_id, text = _receive(stream)
        arguments = [_receive(stream)[2] for _ in range(n_arguments - 1)]
        self.requests.append((text, arguments))
        try:
            status, result = 1, plain(session.execute(text, *arguments))
        except Failure as failure:
            status, result = failure.args[0], "an error's text"
        header, body = _encode(status, message_id, result)
        fault = self.fault(text, len(body))
        if fault == "silence":
            return
        peer.sendall(header)
        if fault == "cut":
            peer.sendall(body[: len(body) // 2])
            raise ConnectionAbortedError
        with self._lock:
            self.n_bytes_sent += len(body)
        peer.sendall(body)


def _receive(stream):
    length, _, _, n_arguments, _, message_id, code, _, rank, *_ = HEADER.unpack(
        stream.read(HEADER.size)
    )
    body = stream.read(length - HEADER.size)
    if code == TEXT:
        return n_arguments, message_id, body.decode()
    values = np.frombuffer(body, TYPES[code])
    return n_arguments, message_id, values if rank else values[0]


def _encode(status, message_id, result):
    code, size, shape, body = 0, 0, (), b""
    if isinstance(result, str):
        body = result.encode()
        code, size = TEXT, len(body)
    elif result is not None:
        code, size, shape = WIRE_CODES[result.dtype], result.itemsize, result.shape[::-1]
        body = result.tobytes()
    dims = [*shape, *[0] * (8 - len(shape))]
    fields = (HEADER.size + len(body), status, size, 0, 0, message_id, code, 2, len(shape), *dims)
    return HEADER.pack(*fields), body


def coil_shot(n_coils=3, n_samples=20_000, rate=500e3, t_start=-0.01, seed=0):
    """Make nodes MP0, MP1 and so on of int16 counts, in which each coil has another gain.

    In volts, every coil sees 1 V at 31.25 kHz, which is 0.5 rad behind the previous coil's.
    """
    rng = np.random.default_rng(seed)
    times = t_start + np.arange(n_samples) / rate
    definition = f"{n_samples} from {t_start} at {rate}".encode()
    dimension, nodes = Dimension(times, "s", round(t_start * rate), definition=definition), {}
    for coil in range(n_coils):
        gain = np.float32((-1) ** coil * (1 + coil % 3) * 1e-4)
        volts = np.cos(2 * np.pi * 31_250 * times - 0.5 * coil) + rng.normal(0, 0.05, n_samples)
        counts = np.rint(volts / gain).astype("i2")
        nodes[f"\\MP{coil}"] = Signal(lambda raw, gain=gain: raw * gain, counts, dimension, "V")
    return nodes
