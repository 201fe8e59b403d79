"""A user's statistics. A store holds their source text, so it must stay as it is."""

import intershot


@intershot.statistic(units="{power}", long_name="quadrature spectrum")
def quadrature(x, y, frequency):
    return (x * y.conj()).mean(axis=1).imag


@intershot.statistic(units="{power}", dims=("pair",))
def total_power(x, y, frequency):
    return abs((x * y.conj()).mean(axis=1)).sum(axis=1)
