"""Tests with real Dask workers and ADIOS2 on loopback. They need no root or system package."""
