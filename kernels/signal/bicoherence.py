"""The sums over segments from which the bicoherence follows."""

from intershot.kernels.jit import kernel
from intershot.kernels.spec.arrays import Complex128, Float64


@kernel
def add_triples(
    x: Complex128, y: Complex128, first: int, bispectrum: Complex128, pair_power: Float64
) -> None:
    """Add X(f1) X(f2) conj(Y(f1 + f2)) to `bispectrum`, and |X(f1) X(f2)|^2 to `pair_power`.

    `x` and `y` are (segment, bin) from bin 0. The sums are (f1, f2), with f1 from bin `first` up
    to some bin n, and f2 from -n to n. Only -f1 < f2 <= f1 is filled, where Y has the sum.
    """
    n_segments, n_bins = x.shape
    zero = bispectrum.shape[1] // 2
    for row in range(len(bispectrum)):
        f1, triples, powers = first + row, bispectrum[row], pair_power[row]
        for segment in range(n_segments):
            source, target = x[segment], y[segment]
            for f2 in range(1 - f1, min(f1, n_bins - 1 - f1) + 1):
                product = source[f1] * (source[f2] if f2 >= 0 else source[-f2].conjugate())
                triples[zero + f2] += product * target[f1 + f2].conjugate()
                powers[zero + f2] += product.real**2 + product.imag**2
