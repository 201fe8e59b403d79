"""The STFT's window and limits, for code that should not wait for Numba's import."""

import numpy as np

from intershot.kernels.arrays import Float64
from intershot.pipelines.config import StftConfig
from intershot.pipelines.errors import InputError

MIN_SEGMENTS = 2
"""The coherence of a single segment is 1 by construction, so shorter chunks are not analysed."""

# A limit typed with a few digits still includes the bin or the lag that it names.
BIN_TOLERANCE = 1e-6


def make_window(stft: StftConfig) -> Float64:
    if stft.window == "hann":  # SciPy's to the last bit, without the second that its import takes
        return 0.5 + 0.5 * np.cos(np.linspace(-np.pi, np.pi, stft.nfft + 1)[:-1])
    from scipy.signal import get_window

    try:
        window = np.asarray(get_window(stft.window, stft.nfft), np.float64)
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"Bad setting stft.window = {stft.window!r}: {str(error).rstrip('.')}. Use a name that "
            'scipy.signal.get_window knows, with any parameters in a list: ["kaiser", 14].'
        ) from None
    if not (np.isfinite(window).all() and window.any()):
        raise InputError(f"Bad setting stft.window = {stft.window!r}: it is zero or not finite.")
    return window
