"""The kernels of the bicoherence and of the mode search give what their definitions say."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from intershot.kernels.signal.bicoherence import add_triples
from intershot.kernels.signal.line_background import line_background


def test_the_bicoherence_kernel_is_the_plain_sum():
    x, y = np.random.default_rng(0).normal(size=(2, 5, 18)).view(complex)
    triples, powers = np.zeros((5, 13), complex), np.zeros((5, 13))
    add_triples(x, y, 2, triples, powers)
    for (row, column), found in np.ndenumerate(triples):
        f1, f2 = row + 2, column - 6
        product = x[:, f1] * (x[:, f2] if f2 >= 0 else x[:, -f2].conj())
        is_filled = -f1 < f2 <= f1 and f1 + f2 < 9
        assert found == pytest.approx(product @ y[:, f1 + f2].conj() if is_filled else 0)
        assert powers[row, column] == pytest.approx(np.sum(abs(product) ** 2) * is_filled)


@given(st.lists(st.integers(1, 9), min_size=3, max_size=30), st.integers(2, 9))
def test_the_background_is_the_higher_of_two_medians(values, n_flank):
    row = np.array(values, float)

    def level(side, nearest):
        return min(
            np.median(side[1 : n_flank + 1]) if len(side) > 1 else nearest,
            2 * min(side[:4], default=nearest),
        )

    expected = [
        max(level(row[:at][::-1], row[0]), level(row[at + 1 :], row[-1])) for at in range(len(row))
    ]
    assert line_background(row[None], n_flank, 2.0)[0].tolist() == expected
