"""The STFT's window, and two limits that the workers and the reader share."""

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import StftConfig
from intershot.pipelines.core.errors import InputError

MIN_SEGMENTS = 2
"""The coherence of a single segment is 1 by construction, so shorter chunks are not analysed."""

# A limit typed with a few digits still includes the bin or the lag that it names.
BIN_TOLERANCE = 1e-6

# The flat-top window of Heinzel, Rüdiger and Schilling (2002).
_HFT248D = (
    1, 1.985844164102, 1.791176438506, 1.282075284005, 0.667777530266, 0.240160796576,
    0.056656381764, 0.008134974479, 0.000624544650, 0.000019808998, 0.000000132974,
)  # fmt: skip


def make_window(stft: StftConfig) -> Float64:
    """Make the periodic window that `stft.window` names, with `stft.nfft` samples."""
    if stft.window == "hann":
        # This is SciPy's window to the last bit, without the second that its import takes.
        return 0.5 + 0.5 * np.cos(np.linspace(-np.pi, np.pi, stft.nfft + 1)[:-1])
    from scipy.signal import get_window

    name = ("general_cosine", _HFT248D) if stft.window == "hft248d" else stft.window
    try:
        window = np.asarray(get_window(name, stft.nfft), np.float64)
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"Bad setting stft.window = {stft.window!r}: {str(error).rstrip('.')}. Use a name that "
            'scipy.signal.get_window knows, with any parameters in a list: ["kaiser", 14].'
        ) from None
    if not (np.isfinite(window).all() and window.any()):
        raise InputError(f"Bad setting stft.window = {stft.window!r}: it is zero or not finite.")
    return window
