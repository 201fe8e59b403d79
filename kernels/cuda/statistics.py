"""The device kernels that turn a group's coherency into its packed statistics.

`coherency` is (pair, frequency), and `pairs` is (ref or cmp, pair). `factors` is one of the
(channel, frequency) arrays of `Spectra`, and `first` is the lowest stored bin.
"""

import math
from typing import Any

from numba import cuda, float32, int16

from intershot.kernels.spec.statistic import PACKED_MAX, PACKED_NAN


@cuda.jit
def cross_power(coherency: Any, factors: Any, pairs: Any, first: int, out: Any) -> None:
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        pair, column = divmod(item, out.shape[1])
        x, y = factors[pairs[0, pair], first + column], factors[pairs[1, pair], first + column]
        out[pair, column] = _magnitude(coherency[pair, first + column]) * x * y


@cuda.jit
def coherence(coherency: Any, factors: Any, pairs: Any, first: int, out: Any) -> None:
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        pair, column = divmod(item, out.shape[1])
        x, y = factors[pairs[0, pair], first + column], factors[pairs[1, pair], first + column]
        out[pair, column] = _pack(_magnitude(coherency[pair, first + column]) * x * y)


@cuda.jit
def cross_phase(coherency: Any, factors: Any, pairs: Any, first: int, out: Any) -> None:
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        pair, column = divmod(item, out.shape[1])
        x, y = factors[pairs[0, pair], first + column], factors[pairs[1, pair], first + column]
        value = coherency[pair, first + column]
        out[pair, column] = _pack(math.atan2(value.imag, value.real) * float32(1 / math.pi) * x * y)


@cuda.jit
def weigh(coherency: Any, factors: Any, pairs: Any) -> None:
    """Scale the coherency in place, into S over the root of the two variances.

    cuFFT may transform two rows as one, so NaN is kept out until `pack_lags`.
    """
    for item in range(cuda.grid(1), coherency.size, cuda.gridsize(1)):
        pair, frequency = divmod(item, coherency.shape[1])
        weight = factors[pairs[0, pair], frequency] * factors[pairs[1, pair], frequency]
        weight = float32(0) if math.isnan(weight) else weight
        value = coherency[pair, frequency]
        coherency[pair, frequency] = complex(value.real * weight, value.imag * weight)


@cuda.jit
def pack_lags(correlation: Any, factors: Any, pairs: Any, first: int, out: Any) -> None:
    """Pack the lags from `first` on. The transform leaves the negative ones at its end."""
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        pair, column = divmod(item, out.shape[1])
        lag = first + column
        value = correlation[pair, lag + correlation.shape[1] if lag < 0 else lag]
        is_defined = not math.isnan(factors[pairs[0, pair], 0] * factors[pairs[1, pair], 0])
        out[pair, column] = _pack(value) if is_defined else int16(PACKED_NAN)


@cuda.jit(device=True)
def _magnitude(value: Any) -> Any:
    return float32(math.sqrt(value.real * value.real + value.imag * value.imag))


@cuda.jit(device=True)
def _pack(fraction: Any) -> Any:
    if math.isnan(fraction):
        return int16(PACKED_NAN)
    limit = float32(PACKED_MAX)
    value = float32(fraction) * limit
    value = limit if value > limit else -limit if value < -limit else value
    return int16(math.floor(value + float32(0.5)))
