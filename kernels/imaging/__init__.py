"""Predict a radio telescope's visibilities from an image that is divided into facets.

Only `submit-workflow bench-imaging` uses this package. The method is that of the SKA Science Data
Processor's Imaging I/O Test. With n = sqrt(1 - l² - m²), and u, v and w in wavelengths,

    V(u, v, w) = sum over pixels of I(l, m) exp(-2 pi i (u l + v m + w (n - 1)))

Read the modules in this order.

grid.py        How the Fourier space is divided into cells, and the kernels' margins.
facets.py      From one facet to its contribution to a subgrid.
degridding.py  From all the contributions to a subgrid to the visibilities in its cell.
phasors.py     A complex exponential that vectorises, which those two share.
direct.py      The sum above, term by term, with which the result is checked.
"""
