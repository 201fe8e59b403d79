"""Ask an MDSplus server for one signal's samples, units and time base.

A user's node or expression travels only as an argument. The server evaluates it once into a
variable, and the later questions are about that variable.
"""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.diagnostic import Digitiser
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.mdsplus.connection import Address, Connection, TdiError
from intershot.pipelines.readers.timing import Timing, timing_of

_NO_DATA = ("TreeNODATA", "TreeNOSEGMENTS")
# These are MDSplus's codes for the integers of 8, 16 and 32 bits.
_INTEGER_KINDS = (2, 3, 4, 6, 7, 8)
# A calibration, or the equality of two time bases, is checked on this many samples.
_N_PROBES = 4096
_MAX_ERROR_IN_COUNTS = 0.05
# A time base that is defined by a window and a clock serialises to far fewer bytes than this.
_MAX_DEFINITION_BYTES = 4096
# In serialised TDI, a variable starts with this type and one of these classes.
_VARIABLE = re.compile(rb"\xbf[\x01\x02]")
# In an expression, this is what may be a node: a tag or a path that is not called as a function.
_OPERAND = re.compile(r"""(?<![\w.:$"'\\])[\\.:]?[A-Za-z][\w.:$]*+(?!\s*\()""")
_WITHOUT_TIMES = "To do without its times, set both source.sample_rate (Hz) and source.t_start (s)."
_LOST_BACKSLASH = "A tag starts with a backslash, which a shell keeps only inside single quotes."

_LOG = logging.getLogger(__name__)


class Scale(NamedTuple):
    """Turns raw integers into the signal's values, in the type that the tree gives those."""

    gain: float
    offset: float
    dtype: np.dtype[Any]

    def apply(self, raw: NDArray[Any]) -> NDArray[Any]:
        digitiser = Digitiser(raw.dtype, np.array([self.gain]), np.array([self.offset]))
        return np.asarray(digitiser.samples(raw[np.newaxis], self.dtype)[0])


@dataclass(frozen=True)
class Signal:
    samples: NDArray[Any]
    scale: Scale | None
    """None if the samples are the signal's values as they are."""
    units: str
    timing: Timing


class TimeBases:
    """The time bases of one shot that were fetched so far, since most signals share theirs."""

    def __init__(self) -> None:
        self.timings: dict[bytes, Timing | None] = {}
        """They are known by their definition and by some of their times. None is a mere count."""
        self.are_arrays = False
        """Whether one was stored time by time, so that asking for definitions does not pay."""
        self._locks: dict[bytes, threading.Lock] = {}

    def lock(self, key: bytes) -> threading.Lock:
        """Return the lock that lets only one connection fetch this time base."""
        return self._locks.setdefault(key, threading.Lock())


class SignalReader:
    """Reads signals of the shot that is open on one connection.

    `slot` keeps apart the variables of a run's connections, which `mdsip -s` would share.
    """

    def __init__(
        self, connection: Connection, address: Address, config: SourceConfig, slot: int = 0
    ) -> None:
        self._get, self._address, self._config = connection.get, address, config
        self._signal, self._array = f"_intershot_s{slot}", f"_intershot_a{slot}"
        self._raw = f"_intershot_r{slot}"

    def count_samples(self, expression: str) -> int:
        """Evaluate a signal on the server, and return its length, which is 0 if it has no data."""
        with self._explaining(expression):
            try:
                self._get(f"{self._signal} = EXECUTE($); 1", expression)
                return self._evaluate(self._signal)
            except TdiError as error:
                if error.status in _NO_DATA:
                    return 0
                raise

    def read(self, expression: str, time_bases: TimeBases) -> Signal | None:
        """Fetch a whole signal. Return None if it has no data."""
        if not (n_samples := self.count_samples(expression)):
            return None
        with self._explaining(expression):
            samples, scale = self._raw_samples(n_samples) or (self._vector(expression), None)
            units = self._units(f"UNITS_OF({self._signal})")
        return Signal(samples, scale, units, self._timing(expression, n_samples, time_bases))

    def _evaluate(self, what: str) -> int:
        """Keep the data of `what` on the server, for `_vector` and `_pick`. Return its size."""
        size = int(self._get(f"{self._array} = DATA({what}); SIZE({self._array})"))
        # A missing value may count as one item, and its kind is 0.
        return 0 if size == 1 and not self._get(f"KIND({self._array})") else size

    def _vector(self, name: str) -> NDArray[Any]:
        values = np.asarray(self._get(self._array)).squeeze()
        if values.ndim > 1:
            raise InputError(
                f"In {self._address}, {name} has the shape {list(values.shape[::-1])}, and each of "
                "source.signals must be one channel. Give its rows as expressions: NODE[*,0]."
            )
        if values.ndim == 0 or values.dtype.kind not in "iuf":
            raise InputError(f"In {self._address}, {name} is one number or text, not a signal.")
        return values

    def _pick(self, size: int, indices: NDArray[Any]) -> NDArray[Any]:
        """Fetch some of the evaluated array. If that fails, give none, so that all is fetched."""
        # The array's first index need not be 0, until SET_RANGE makes it so.
        subscript = f"SET_RANGE($, {self._array})[$]"
        try:
            return np.asarray(self._get(subscript, np.int32(size), indices.astype(np.int32)))
        except TdiError as error:
            _LOG.debug("The server cannot evaluate %s (%s).", subscript, error)
            return np.empty(0)

    def _units(self, expression: str) -> str:
        """Ask for units. They may refer to an empty node, which means that there are none."""
        try:
            text = self._get(expression)
        except TdiError as error:
            if error.status not in _NO_DATA:
                raise
            return ""
        return text.strip() if isinstance(text, str) else ""

    def _raw_samples(self, n_samples: int) -> tuple[NDArray[Any], Scale | None] | None:
        """Fetch the digitiser's integers, if a gain and an offset make the signal of them."""
        try:
            # Each use of the signal's raw part would decompress it again.
            kind = self._get(f"{self._raw} = DATA(RAW_OF({self._signal})); KIND({self._raw})")
            if kind not in _INTEGER_KINDS:
                return None
            raw = np.asarray(self._get(self._raw))
        except TdiError as error:
            _LOG.debug("The raw samples cannot be had (%s), so the data is read.", error)
            return None
        if raw.shape != (n_samples,):
            return None
        # The extremes show any clipping, and any count that stands for a missing value.
        indices = np.append(_probes(n_samples), [raw.argmin(), raw.argmax()])
        values = self._pick(n_samples, indices)
        if np.array_equal(raw[indices], values):
            return raw, None
        scale = _fit_scale(raw[indices], values)
        return (raw, scale) if scale else None

    def _timing(self, expression: str, n_samples: int, known: TimeBases) -> Timing:
        """Find the times of the signal that was evaluated last."""
        rate, t_start = self._config.sample_rate, self._config.t_start
        if rate and t_start is not None:
            return Timing(t_start, rate, "source.sample_rate and t_start")
        timing = self._own_timing(expression, n_samples, known)
        if timing := timing or self._operands_timing(expression, n_samples, known):
            return timing
        if rate is None:
            raise InputError(
                f"In {self._address}, {expression} has no time base. Set source.sample_rate "
                "(Hz), and source.t_start (s) unless it starts at 0."
            )
        return Timing(0.0, rate, "source.sample_rate")

    def _operands_timing(self, expression: str, n_samples: int, known: TimeBases) -> Timing | None:
        """Return the time base of an expression's nodes, which TDI drops if there are several."""
        timings = {}
        for node in sorted({*_OPERAND.findall(expression)} - {expression}):
            try:
                length = self.count_samples(node)
            except InputError as error:
                _LOG.debug("In %s, %s is taken for no node. %s", expression, node, error)
                continue
            if length == n_samples and (timing := self._own_timing(node, length, known)):
                timings[node] = timing
        if len({(it.t_start, it.sample_rate, it.restarts) for it in timings.values()}) > 1:
            raise InputError(
                f"In {self._address}, the nodes of {expression} have different time bases. Give it "
                f"one: MAKE_SIGNAL({expression}, *, DIM_OF({min(timings)}))."
            )
        return timings[min(timings)] if timings else None

    def _own_timing(self, name: str, n_samples: int, known: TimeBases) -> Timing | None:
        """Measure the signal's time base, unless another has the same. None means it has none."""
        with self._explaining(f"the time base of {name}", _WITHOUT_TIMES):
            if (definition := self._definition(known)) is None:
                return self._evaluated_timing(name, n_samples, known)
            key = f"definition for {n_samples} ".encode() + definition
            with known.lock(key):
                if key not in known.timings:
                    known.timings[key] = self._evaluated_timing(name, n_samples, known)
                return known.timings[key]

    def _definition(self, known: TimeBases) -> bytes | None:
        """Fetch the time base unevaluated, if that is short and always means the same times.

        Evaluating it would cost the server more than the samples do.
        """
        if known.are_arrays:
            return None
        # The backquote makes SerializeOut take the result, and not the expression itself.
        serialised = f"SerializeOut(`(DIM_OF({self._signal});))"
        try:
            if self._evaluate(serialised) > _MAX_DEFINITION_BYTES:
                known.are_arrays = True
                return None
            content = self._get(self._array)
        except TdiError as error:
            _LOG.debug("The server cannot evaluate %s (%s).", serialised, error)
            return None
        if not isinstance(content, np.ndarray) or _VARIABLE.search(content.tobytes()):
            return None
        return content.tobytes()

    def _evaluated_timing(self, name: str, n_samples: int, known: TimeBases) -> Timing | None:
        n_times = self._evaluate(f"DIM_OF({self._signal})")
        # Digitisers' windows often give one time too few, or too many.
        if n_times < max(2, n_samples - 1):
            raise InputError(
                f"In {self._address}, {name} has {n_samples:,} samples but {n_times:,} times. "
                + _WITHOUT_TIMES
            )
        # Only UNITS finds those of a dimension's axis.
        dimension = f"DIM_OF({self._signal})"
        units = self._units(f"UNITS_OF({dimension})") or self._units(f"UNITS({dimension})")
        indices = _probes(n_times)
        probed = self._pick(n_times, indices)
        key = f"{n_times} {probed.dtype} {units} ".encode() + probed.tobytes()
        with known.lock(key):
            if key in known.timings:
                return known.timings[key]
            times = self._vector(f"the time base of {name}")
            timing = self._measure(name, times, units)
            if np.array_equal(times[indices], probed):
                known.timings[key] = timing
            return timing

    def _measure(self, name: str, times: NDArray[Any], units: str) -> Timing | None:
        config = self._config
        is_stated = bool(units or config.time_units)
        if not units and times.dtype.kind in "iu":
            # For an array that has no time base, DIM_OF gives its indices.
            if times[0] == 0 and (np.diff(times) == 1).all():
                return None
            if not is_stated and config.sample_rate and (np.diff(times) == 1).all():
                t_start = float(times[0]) / config.sample_rate
                return Timing(t_start, config.sample_rate, "source.sample_rate")
            if not is_stated:  # such as the time stamps of segments
                raise InputError(
                    f"In {self._address}, the times of {name} are whole numbers without units, "
                    f"from {times[0]} to {times[-1]}. Set source.time_units to s, ms, us or ns, "
                    "or source.sample_rate (Hz) if they count samples."
                )
        timing = timing_of(times, f"DIM_OF({name})", str(self._address), config, units)
        if is_stated:
            return timing
        note = "The tree's times have no units, and are taken as s. Else set source.time_units."
        return replace(timing, notes=(*timing.notes, note))

    @contextmanager
    def _explaining(self, name: str, remedy: str = "") -> Iterator[None]:
        try:
            yield
        except TdiError as error:
            if error.status == "TreeNNF" and not remedy:
                message = f"{self._address} has no node {name}, or lacks one that it refers to"
                hint = _LOST_BACKSLASH if name.isidentifier() else ""
                raise InputError(f"{message} ({error}). {hint}".strip()) from error
            raise InputError(
                f"The server cannot evaluate {name} in {self._address} ({error}). {remedy}".strip()
            ) from error


def _probes(size: int) -> NDArray[np.int64]:
    """Spread indices over an array, from its first to its last."""
    return np.linspace(0, size - 1, min(size, _N_PROBES)).round().astype(np.int64)


def _fit_scale(raw: NDArray[Any], values: NDArray[Any]) -> Scale | None:
    """Find the gain and offset that give `values` to within their rounding, if there are any."""
    low, high = raw.argmin(), raw.argmax()
    is_usable = values.shape == raw.shape and values.dtype.kind == "f"
    if not (is_usable and np.isfinite(values).all()):
        return None
    if raw[low] == raw[high]:  # a dead channel does not show its gain
        return Scale(0.0, float(values[0]), values.dtype) if np.ptp(values) == 0 else None
    counts, wide = raw.astype(np.float64), values.astype(np.float64)
    # A plain gain is found to its last bit, so that the result is exactly the server's.
    largest = np.abs(counts).argmax()
    nearest = values.dtype.type(wide[largest] / counts[largest])
    for candidate in (nearest, np.nextafter(nearest, np.inf), np.nextafter(nearest, -np.inf)):
        scale = Scale(float(candidate), 0.0, values.dtype)
        if np.array_equal(scale.apply(raw), values):
            return scale
    gain = float((wide[high] - wide[low]) / (counts[high] - counts[low]))
    scale = Scale(gain, float(wide[low] - gain * counts[low]), values.dtype)
    # The server may have rounded a product that the offset then mostly cancelled.
    precision = 4 * float(np.finfo(values.dtype).eps)
    of_product = abs(gain) * min(precision * abs(counts[largest]), _MAX_ERROR_IN_COUNTS)
    rounding = max(precision * np.abs(wide).max(), of_product)
    return scale if np.abs(scale.apply(raw) - wide).max() <= rounding else None
