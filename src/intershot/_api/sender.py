"""`intershot.Sender`: the program's side. A helper process does the sending and the spilling."""

import atexit
import math
import os
import secrets
import time
import weakref
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot._api.progress import LineDisplay, QuietDisplay
from intershot.pipelines.config.loading import Purpose, load_config
from intershot.pipelines.core.errors import InputError, IntershotError, PeerLostError
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.sst.program_shot import ProgramShot
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.system.child import Child, Slots
from intershot.pipelines.system.paths import expand_path

_SLOTS = (2, 128)
_HELPER_SILENCE_S = 120
_OPEN: "weakref.WeakSet[Sender]" = weakref.WeakSet()


class Sender:
    """Stream samples from a running program to `submit-workflow run` or `relay`.

    Use it as a context manager, from one thread. Leaving the block ends the stream; after an
    exception, the run reports it as broken off.

    Parameters
    ----------
    listen
        `HOST:PORT`, to which the receiver connects. Port 0 takes any; `address` then tells it.
    sample_rate
        In Hz.
    spill
        A folder on a local disk, for the chunks that no receiver has taken in time.
    channels
        The names of the rows. The default is "0", "1" and so on.
    t_start
        The first sample's time, in s.
    chunk_size
        Samples in a chunk, each of which gives one spectrum. Defaults to the first put's length.
    units
        Of the samples.
    R, z
        Each channel's position, in m.
    volts_per_count, dark_window
        With `volts_per_count`, the samples are ECEI data, which the run normalises to dT/T.
    shot_id
        Defaults to a new one. A program that starts again with the same one, and puts the same
        samples from the first on, resumes the stream.
    buffer_bytes
        The most memory for chunks that are not yet durable. It always holds two.
    close_timeout
        Seconds without progress after which closing leaves the rest in `spill`.
    settings
        `[stream]` settings, such as `{"stream.secret_file": "key", "stream.streams": 4}`.
    progress
        Say on standard error what is being waited for. Warnings are shown either way.

    Raises
    ------
    InputError
        An argument or a block cannot be used. Nothing of that block was taken.
    IntershotError
        Samples can be neither sent nor spilled.
    """

    def __init__(
        self,
        listen: str,
        *,
        sample_rate: float,
        spill: str | os.PathLike[str],
        channels: Sequence[str] | None = None,
        t_start: float = 0.0,
        chunk_size: int | None = None,
        units: str = "1",
        R: ArrayLike | None = None,
        z: ArrayLike | None = None,
        volts_per_count: ArrayLike | None = None,
        dark_window: tuple[float, float] | None = None,
        shot_id: str | int | None = None,
        buffer_bytes: int = 2**28,
        close_timeout: float = 30.0,
        settings: Mapping[str, Any] | None = None,
        progress: bool = True,
    ) -> None:
        given = {} if shot_id is None else {"stream.shot_id": shot_id}
        config = load_config(
            None,
            settings or {},
            given,
            {"source.dark_window": dark_window},
            purpose=Purpose.TRANSPORT,
        )
        if any(not str(key).startswith("stream") for key in settings or {}):
            raise InputError("A Sender takes only [stream] settings. Give the others to the run.")
        if not (0 <= close_timeout < math.inf and 0 < buffer_bytes < math.inf):
            raise InputError("close_timeout and buffer_bytes must be finite, and not negative.")
        self.shot_id: str = config.stream.shot_id or (
            f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
        )
        self.delivered = False
        """True once the sender has closed with every chunk durable at the next hop."""
        self._shot = ProgramShot(
            shot_id=self.shot_id,
            channels=channels,
            sample_rate=sample_rate,
            t_start=t_start,
            chunk_size=chunk_size,
            units=units,
            positions=(R, z),
            volts_per_count=volts_per_count,
            dark_window=config.source.dark_window,
        )
        self._shot.check()
        self._buffer_bytes = int(buffer_bytes)
        self._peer_timeout = PeerTimeout(
            config.stream.timeout, LineDisplay() if progress else QuietDisplay()
        )
        self._announcement: Announcement | None = None
        self._free: list[int] = []
        self._slot: int | None = None
        self._n_chunks = self._n_filled = 0
        self._is_closed = False

        module = "intershot.pipelines.streams.sst._sender_process"
        self._helper = Child(module, os.environ, is_independent=True)
        try:
            self._tell(
                listen=str(listen),
                spill=os.path.abspath(expand_path(spill)),  # noqa: PTH100
                stream=config.stream.model_dump(mode="json"),
                close_timeout=float(close_timeout),
                verbose=bool(progress),
            )
            self.address: str = self._await("address")["address"]
            """`stream://HOST:PORT`, as it is listening."""
        except BaseException:
            self._helper.close()
            raise
        _OPEN.add(self)
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        is_planned = error is None or (isinstance(error, SystemExit) and not error.code)
        self._close("" if is_planned else f"its program stopped early, with {type(error).__name__}")

    def put(self, chunk: ArrayLike) -> None:
        """Copy the next samples, as (channel, sample), and return. Any length will do.

        It waits only while the buffer is full because the disk cannot keep up either.
        """
        if self._is_closed:
            raise IntershotError("This Sender is closed.")
        block = _as_block(chunk)
        announcement = self._announcement or self._begin(block)
        n_channels, length = announcement.chunk_shape
        if (len(block), block.dtype.name) != (n_channels, announcement.dtype):
            raise InputError(
                f"This stream has {n_channels} channels of {announcement.dtype}, so a block cannot "
                f"be {block.dtype.name} of shape {block.shape}."
            )
        while block.shape[1]:
            if self._slot is None:
                self._slot = self._take_slot()
            n_taken = min(length - self._n_filled, block.shape[1])
            room = self._slots.chunk(self._slot, length)[:, self._n_filled :]
            room[:, :n_taken], block = block[:, :n_taken], block[:, n_taken:]
            self._n_filled += n_taken
            if self._n_filled == length:
                self._hand_over()

    def close(self) -> None:
        """End the stream, and wait while a receiver is taking the rest. See `delivered`."""
        self._close("")

    def _close(self, fault: str) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        try:
            length = self._announcement.chunk_size if self._announcement else 0
            n_samples = self._n_chunks * length + (0 if fault else self._n_filled)
            if self._slot is not None and self._n_filled:
                filled = self._slots.chunk(self._slot, length)[:, : self._n_filled].copy()
                self._slots.chunk(self._slot, self._n_filled)[...] = filled
                if fault:
                    self._tell(unfinished=self._slot, n_samples=self._n_filled)
                else:
                    self._hand_over()
            self._tell(n_samples=n_samples, fault=fault)
            self.delivered = self._await("is_delivered")["is_delivered"]
        finally:
            self._helper.close()

    def _begin(self, block: NDArray[Any]) -> Announcement:
        announcement = self._shot.announce(block.shape, block.dtype)
        n_slots = min(_SLOTS[1], max(_SLOTS[0], self._buffer_bytes // announcement.chunk_bytes))
        self._slots: Slots = self._helper.link.slots(
            n_slots, announcement.chunk_shape, announcement.dtype
        )
        self._tell(announcement=announcement.model_dump(mode="json"), n_slots=n_slots)
        self._free, self._announcement = list(range(n_slots)), announcement
        return announcement

    def _take_slot(self) -> int:
        while self._hear(0) is not None:
            pass
        self._peer_timeout.renew()
        try:
            while not self._free:
                self._peer_timeout.check(
                    "a receiver or the disk to make room in the Sender's buffer"
                )
                self._hear(0.1)
        except PeerLostError:
            self._close("its program found the buffer full")  # or later samples had the wrong times
            raise
        return self._free.pop()  # the latest, so that few pages are ever touched

    def _hand_over(self) -> None:
        self._tell(index=self._n_chunks, slot=self._slot, n_samples=self._n_filled)
        self._n_chunks, self._slot, self._n_filled = self._n_chunks + 1, None, 0

    def _tell(self, **message: Any) -> None:
        try:
            self._helper.link.send(**message)
        except (ConnectionError, TimeoutError):
            self._await("why")  # raises what the helper left

    def _await(self, key: str) -> dict[str, Any]:
        while (message := self._hear(_HELPER_SILENCE_S)) is not None:
            if key in message:
                return message
        raise IntershotError(f"The Sender's helper process was silent for {_HELPER_SILENCE_S} s.")

    def _hear(self, timeout: float) -> dict[str, Any] | None:
        try:
            message = self._helper.link.receive(timeout)
        except ConnectionError:
            message = {"error": "The Sender's helper process has ended.", "is_refusal": False}
        if message and "error" in message:
            self._is_closed = True
            self._helper.close()
            raise (InputError if message["is_refusal"] else IntershotError)(message["error"])
        if message and "free" in message:
            self._free.append(message["free"])
        return message


def _disown_in_fork() -> None:
    """The helper sees the program's end by its socket's, which a forked worker would keep open."""
    for sender in _OPEN:
        sender._is_closed = True
        sender._helper.link.connection.close()


os.register_at_fork(after_in_child=_disown_in_fork)


def _as_block(chunk: ArrayLike) -> NDArray[Any]:
    if np.ma.is_masked(chunk):
        raise InputError("A mask cannot be sent. Fill the masked samples with NaN.")
    block = np.asarray(chunk)
    if block.ndim != 2 or block.dtype.kind not in "iuf" or block.dtype.itemsize > 8:
        raise InputError(
            "A block must be real numbers of shape (channel, sample), not "
            f"{block.dtype.name} of shape {block.shape}."
        )
    return block
