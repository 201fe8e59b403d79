"""The CUDA kernels against SciPy in float64, at sizes and with threads that need a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.inputs import FS, correlated_noise
from support.reference import assert_accurate, pair_statistics
from unit import test_kernels as cpu
from unit.test_kernels import all_pairs, check, compute

# The GPU must pass the CPU's hardest tests, with the same tolerances.
test_extreme_and_prime_lengths = cpu.test_extreme_and_prime_lengths
test_the_phase = cpu.test_the_phase_is_right_all_round_the_circle_and_on_the_axes
test_units_do_not_matter = cpu.test_units_do_not_matter
test_different_units = cpu.test_channels_in_wildly_different_units_keep_their_coherence
test_a_large_offset = cpu.test_a_large_offset_does_not_matter
test_a_strong_line = cpu.test_a_strong_line_does_not_hide_the_rest
test_the_stop_band = cpu.test_the_stop_band_of_filtered_data_is_right
test_many_equal_segments = cpu.test_rounding_does_not_add_up_over_many_equal_segments
test_signs = cpu.test_signs_when_cmp_lags_ref
test_the_correlations_taper = cpu.test_the_correlation_is_tapered_and_circular_as_documented
test_phase_locking = cpu.test_phase_locking_reads_lower_than_a_known_coherence
test_a_bad_channel = cpu.test_a_bad_channel_gives_nan_in_its_own_pairs_only


@pytest.mark.parametrize(
    ("n_channels", "n_samples", "nfft"), [(192, 10_000, 512), (333, 3000, 250), (17, 100_000, 4096)]
)
def test_all_pairs_of_a_whole_chunk(n_channels, n_samples, nfft):
    signal, pairs = correlated_noise(n_channels, n_samples), all_pairs(n_channels)
    results, _ = compute(signal, pairs, nfft=nfft)
    assert all(np.isfinite(values).all() for values in results.values())
    for row in np.linspace(0, len(pairs) - 1, 60).astype(int):
        expected = pair_statistics(*signal[list(pairs[row])], FS, nfft=nfft)
        assert_accurate({name: values[row] for name, values in results.items()}, expected)


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "u2", "i4", "i8", "u8", "f2", "f4", ">f8"])
def test_every_type_of_sample_in_any_memory_order(dtype):
    counts = np.rint(60 + 9 * correlated_noise(3, 4000)).astype(dtype, order="F")
    check(counts, all_pairs(3))


def test_many_threads_at_once_give_the_bits_that_one_thread_gives():
    signals, pairs = [correlated_noise(48, 10_000, seed) for seed in range(5)], all_pairs(48)
    alone = [compute(signal, pairs)[0] for signal in signals]

    def repeat(turn):
        np.testing.assert_equal(compute(signals[turn % 5], pairs)[0], alone[turn % 5])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(repeat, range(200)))
