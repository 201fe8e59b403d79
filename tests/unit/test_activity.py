"""The activity by which an adaptive analysis tells quiet chunks, and its threshold."""

import numpy as np
import pytest

from intershot.kernels.cpu.stft import Stft
from intershot.kernels.jit.tiling import AVX2, AVX512
from intershot.kernels.pairs.activity import coherent_activity
from intershot.kernels.spec.segmenting import Segmenting
from support.inputs import FS
from support.physics import Plasma
from support.processes import assert_refused, submit_here
from support.reference import pair_statistics


@pytest.mark.parametrize("tiling", [AVX2, AVX512])
@pytest.mark.parametrize("bins", [range(2, 50), range(19, 21), range(49, 50)])
def test_with_every_channel_a_reference_the_activity_is_the_highest_coherence(tiling, bins):
    signal = Plasma(0.2, 4, 1).signal
    signal[3] = signal[0]
    stft = Stft(*signal.shape, Segmenting(np.hanning(101)[:-1], 50, "constant", FS), tiling)
    stft.add_channels(signal)
    expected = max(
        pair_statistics(signal[ref], signal[cmp], FS, 100)["coherence"][bins].max()
        for ref, cmp in [(0, 1), (0, 2), (1, 2)]
    )
    found = coherent_activity(stft.spectra(), np.arange(4) < 3, bins)
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("value", ["1.5", "0", "sometimes"])
def test_a_bad_threshold_is_refused(value):
    result = submit_here("run", "in.npz", "-o", "out.zarr", f"--set=analysis.adaptive={value}")
    assert_refused(result, "true, false or a coherence")
