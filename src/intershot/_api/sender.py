"""`intershot.Sender`, with which a running program streams its samples.

This side only copies blocks into shared memory. A helper process sends and spills them: see
`pipelines/streams/sst/_sender_process.py`, which also lists the messages between the two.
"""

import atexit
import logging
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
from intershot.pipelines.config.loading import Purpose, load_config, with_escaped_paths
from intershot.pipelines.core.errors import InputError, IntershotError, PeerLostError
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.sst.program_shot import ProgramShot
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.system.child import Child, Slots
from intershot.pipelines.system.paths import expand_path

_LOG = logging.getLogger(__name__)

_HELPER_MODULE = "intershot.pipelines.streams.sst._sender_process"
_HELPER_TIMEOUT_S = 120
_MIN_SLOTS = 2
_MAX_SLOTS = 128
_SENDERS: "weakref.WeakSet[Sender]" = weakref.WeakSet()


class Sender:
    """Stream samples from a running program to a run or a relay.

    The Sender listens at once, and `put` hands it blocks of samples. The receiver may connect
    early or late: chunks that it has not taken within a second spill to disk, and are sent from
    there. A helper process does this work, so the program gets no new thread.

    Use it as a context manager, from one thread. Leaving the block ends the stream. If an
    exception leaves it, the whole chunks are delivered, any further samples are saved in `spill`
    as ``unfinished-*.npy``, and the run reports that the stream broke off.

    Parameters
    ----------
    listen : str
        The ``HOST:PORT`` to which the receiver connects. Port 0 takes any free port, which
        `address` then shows. Any host but loopback needs a shared secret, from the setting
        ``stream.secret_file`` or from ``$INTERSHOT_SECRET``.
    sample_rate : float
        The sample rate, in Hz.
    spill : path-like
        A folder on a local disk, for the chunks that no receiver has taken in time. It is made
        if it does not exist.
    channels : sequence of str, optional
        The name of each row of a block. None names them "0", "1" and so on.
    t_start : float, default 0.0
        The time of the first sample, in s. The others follow without gaps.
    chunk_size : int, optional
        The number of samples in a chunk. Each chunk gives one spectrum. None takes the length
        of the first block.
    units : str, default "1"
        The unit of the samples, such as "V".
    R, z : float or array_like of shape (channel,), optional
        Each channel's major radius and height, in m. Give both, or neither if the positions are
        unknown. One number applies to every channel.
    volts_per_count : float or array_like of shape (channel,), optional
        The digitiser's scale, in V. It marks the samples as ECEI data, which the run normalises
        to dT/T. With None, the samples are analysed as they are.
    dark_window : (float, float), optional
        The start and end, in s, of a time without plasma, in which the run measures the dark
        level of ECEI data. It needs `volts_per_count`. None means 1 to 11 ms after the start if
        `t_start` is negative, and otherwise the stream's last 10 ms.
    shot_id : str or int, optional
        The shot's ID. None makes a new one. A program that starts again with the same ID, and
        puts the same samples from the first on, resumes the stream. Never give two shots one ID.
    buffer_bytes : int, default 2**28
        The size of the buffer for chunks that are not yet durable, in bytes. Whatever its value,
        the buffer has room for at least 2 chunks, and at most 128.
    close_timeout : float, default 30.0
        How long closing waits, in s, while no receiver makes progress. What has not been
        delivered by then stays in `spill`.
    settings : mapping, optional
        Settings of the ``[stream]`` section, such as
        ``{"stream.secret_file": "key", "stream.streams": 4}``. None keeps the defaults.
    progress : bool, default True
        Whether to say on standard error what is being waited for. Warnings are shown either way.

    Attributes
    ----------
    address : str
        The ``stream://HOST:PORT`` on which the Sender listens, which is the input for a run.
    shot_id : str
        The shot's ID, as it was given or made.
    delivered : bool
        True once the Sender has closed with every chunk on the receiver's disk.

    Raises
    ------
    InputError
        If an argument cannot be used, the port is taken, or `spill` cannot be written to.
    IntershotError
        If the helper process does not start.

    See Also
    --------
    run : Receive and analyse the stream.
    follow : Read the results while the stream is open.

    Examples
    --------
    Send three chunks of four channels. The receiver is usually another program, such as
    ``submit-workflow run stream://HOST:PORT -o live.zarr``. Here it is a thread.

    >>> from concurrent.futures import ThreadPoolExecutor
    >>> rng = np.random.default_rng(0)
    >>> with (
    ...     ThreadPoolExecutor() as pool,
    ...     intershot.Sender("127.0.0.1:0", sample_rate=500e3, spill="spill") as sender,
    ... ):
    ...     receiver = pool.submit(intershot.run, sender.address, "live.zarr")
    ...     for _ in range(3):
    ...         sender.put(rng.standard_normal((4, 10_000)))
    >>> sender.delivered
    True
    >>> receiver.result().n_chunks
    3
    """

    address: str
    shot_id: str
    delivered: bool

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
        self.shot_id = config.stream.shot_id or _new_shot_id()
        self.delivered = False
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
        self._free_slots: list[int] = []
        self._slot: int | None = None
        """This slot is being filled, and has `_n_filled` samples so far."""
        self._n_filled = 0
        self._n_chunks = 0
        self._is_closed = False

        self._helper = Child(_HELPER_MODULE, os.environ, is_independent=True)
        try:
            self._send(
                "job",
                listen=str(listen),
                spill=os.path.abspath(expand_path(spill)),  # noqa: PTH100
                stream=with_escaped_paths(config.model_dump(mode="json"))["stream"],
                close_timeout=float(close_timeout),
                verbose=bool(progress),
            )
            self.address = self._await("listening")["address"]
        except BaseException:
            self._helper.close()
            raise
        _SENDERS.add(self)
        atexit.register(self.close)

    def __enter__(self) -> Self:
        """Return the Sender, which is already listening."""
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Close the Sender. After an exception, the stream stays unfinished and can be resumed."""
        is_planned = error is None or (isinstance(error, SystemExit) and not error.code)
        self._close("" if is_planned else f"its program stopped early, with {type(error).__name__}")

    def put(self, chunk: ArrayLike) -> None:
        """Append a block of samples to the stream.

        The block is copied, so the program may reuse its memory at once. The call waits only if
        the buffer is full, which happens when neither the receiver nor the disk keeps up.

        Parameters
        ----------
        chunk : array_like of shape (channel, sample)
            The next samples, as integers or floats of up to 64 bits, in any memory layout and
            byte order. The length is free: blocks are joined or split into chunks of
            `chunk_size`. Every block must have the type and the number of channels of the first.

        Raises
        ------
        InputError
            If the block has the wrong shape or type, or has masked samples. Nothing of it is
            taken, and the Sender stays open. It is also raised, and the Sender closes, if `spill`
            holds other samples under the same `shot_id`.
        IntershotError
            If the Sender is closed, if its helper process has failed, or if the buffer stays
            full for ``stream.timeout`` seconds. The Sender is closed afterwards.
        """
        if self._is_closed:
            raise IntershotError("This Sender is closed.")
        block = _as_block(chunk)
        announcement = self._announcement or self._begin(block)
        n_channels, chunk_size = announcement.chunk_shape
        if (len(block), block.dtype.name) != (n_channels, announcement.dtype):
            raise InputError(
                f"This stream has {n_channels} channels of {announcement.dtype}, so a block cannot "
                f"be {block.dtype.name} of shape {block.shape}."
            )
        while block.shape[1]:
            if self._slot is None:
                self._slot = self._take_slot()
            n_taken = min(chunk_size - self._n_filled, block.shape[1])
            room = self._slots.chunk(self._slot, chunk_size)[:, self._n_filled :]
            room[:, :n_taken] = block[:, :n_taken]
            block = block[:, n_taken:]
            self._n_filled += n_taken
            if self._n_filled == chunk_size:
                self._submit_chunk()

    def close(self) -> None:
        """End the stream, and wait while a receiver takes the rest of it.

        Samples that do not fill a chunk become a last, short one. The wait ends after
        `close_timeout` seconds without progress, and `delivered` then says whether all arrived.
        If it did not, a warning gives the ``submit-workflow send`` command that delivers the rest
        from `spill`.

        Leaving the ``with`` block closes the Sender, and so does the interpreter's exit. Closing
        it again does nothing.

        Raises
        ------
        InputError
            If `spill` holds other samples under the same `shot_id`.
        IntershotError
            If chunks could be neither sent nor spilled, or if the helper process has failed.
        """
        self._close("")

    def _close(self, fault: str) -> None:
        """End the stream. A `fault` says why it is unfinished, and is shown by the receiver."""
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        try:
            chunk_size = self._announcement.chunk_size if self._announcement else 0
            n_samples = self._n_chunks * chunk_size
            if self._slot is not None and self._n_filled:
                # The rows lie a whole chunk apart, and the helper expects them to be contiguous.
                filled = self._slots.chunk(self._slot, chunk_size)[:, : self._n_filled].copy()
                self._slots.chunk(self._slot, self._n_filled)[...] = filled
                if fault:
                    self._send("unfinished", slot=self._slot, n_samples=self._n_filled)
                else:
                    n_samples += self._n_filled
                    self._submit_chunk()
            _LOG.debug("Closing shot %s after %d samples.", self.shot_id, n_samples)
            self._send("end", n_samples=n_samples, fault=fault)
            self.delivered = self._await("closed")["is_delivered"]
        finally:
            self._helper.close()

    def _begin(self, first_block: NDArray[Any]) -> Announcement:
        """Announce the shot to the helper, and share the buffer with it."""
        announcement = self._shot.announce(first_block.shape, first_block.dtype)
        n_slots = min(_MAX_SLOTS, max(_MIN_SLOTS, self._buffer_bytes // announcement.chunk_bytes))
        _LOG.debug("The buffer holds %d chunks of %d bytes.", n_slots, announcement.chunk_bytes)
        self._slots: Slots = self._helper.link.slots(
            n_slots, announcement.chunk_shape, announcement.dtype
        )
        self._send("begin", announcement=announcement.model_dump(mode="json"), n_slots=n_slots)
        self._free_slots = list(range(n_slots))
        self._announcement = announcement
        return announcement

    def _take_slot(self) -> int:
        """Return a free slot of the buffer, and wait for one if there is none."""
        while self._receive(0) is not None:  # This collects the slots that have been freed.
            pass
        self._peer_timeout.renew()
        try:
            while not self._free_slots:
                self._peer_timeout.check(
                    "a receiver or the disk to make room in the Sender's buffer"
                )
                self._receive(0.1)
        except PeerLostError:
            # This block is lost, so any later samples would be given the wrong times.
            self._close("its program found the buffer full")
            raise
        return self._free_slots.pop()  # Reusing the latest one keeps most pages untouched.

    def _submit_chunk(self) -> None:
        self._send("chunk", index=self._n_chunks, slot=self._slot, n_samples=self._n_filled)
        self._n_chunks += 1
        self._slot = None
        self._n_filled = 0

    def _send(self, kind: str, **details: Any) -> None:
        try:
            self._helper.link.send(kind=kind, **details)
        except (ConnectionError, TimeoutError):
            self._await("error")  # The helper has failed, and this raises its reason.

    def _await(self, kind: str) -> dict[str, Any]:
        """Return the helper's next message of that kind."""
        while (message := self._receive(_HELPER_TIMEOUT_S)) is not None:
            if message["kind"] == kind:
                return message
        raise IntershotError(f"The Sender's helper process was silent for {_HELPER_TIMEOUT_S} s.")

    def _receive(self, timeout: float) -> dict[str, Any] | None:
        """Return the helper's next message, if one comes in time. Raise the error of its end."""
        try:
            message = self._helper.link.receive(timeout)
        except ConnectionError:
            text = "The Sender's helper process has ended."
            message = {"kind": "error", "text": text, "is_refusal": False}
        if message is None:
            return None
        if message["kind"] == "error":
            self._is_closed = True
            self._helper.close()
            error_type = InputError if message["is_refusal"] else IntershotError
            raise error_type(message["text"])
        if message["kind"] == "free":
            self._free_slots.append(message["slot"])
        return message


def _new_shot_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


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


def _disown_senders_in_fork() -> None:
    """Close a forked child's copy of each helper's socket.

    A helper learns of the program's death when that socket closes, which a copy would prevent.
    """
    for sender in _SENDERS:
        sender._is_closed = True
        sender._helper.link.connection.close()


os.register_at_fork(after_in_child=_disown_senders_in_fork)
