"""What is to be computed: segments, pairs, statistics and their packing. It needs no Numba."""
