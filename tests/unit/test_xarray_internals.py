"""The internals of xarray that `_reader/lazy.py` relies on are there, and work as it expects."""

import importlib

import numpy as np
import pytest
import xarray as xr

VALUES = np.arange(60.0).reshape(3, 4, 5)
CHANGED = f"has changed in xarray {xr.__version__}: adapt intershot/_reader/lazy.py"


@pytest.fixture
def lazy():
    """Return a lazy variable of VALUES, and the list of what it has read."""
    from intershot._reader.lazy import lazy_variable  # here, so that a lost name is reported below

    reads = []

    def read(times, rows):
        reads.append((times.tolist(), rows.tolist()))
        return VALUES[np.ix_(times, rows)]

    return lazy_variable({"time": 3, "pair": 4, "frequency": 5}, float, read, {}), reads


@pytest.mark.parametrize(
    "name",
    [
        "CopyOnWriteArray",
        "ExplicitIndexer.tuple",
        "IndexingSupport.OUTER",
        "LazilyIndexedArray",
        "MemoryCachedArray",
        "VectorizedIndexer",
        "explicit_indexing_adapter",
    ],
)
def test_the_name_exists(name):
    found = importlib.import_module("xarray.core.indexing")
    for part in name.split("."):
        assert hasattr(found, part), f"xarray.core.indexing.{name} {CHANGED}"
        found = getattr(found, part)


def test_only_what_is_selected_is_read_and_only_when_it_is_used(lazy):
    variable, reads = lazy
    part = xr.Dataset({"values": variable}).isel(time=1, pair=[3, 0]).copy(deep=True)["values"]
    assert reads == [], f"LazilyIndexedArray {CHANGED}"
    np.testing.assert_array_equal(part, VALUES[1, [3, 0]], f"ExplicitIndexer {CHANGED}")
    assert reads == [([1], [3, 0])], f"LazilyIndexedArray {CHANGED}"


def test_points_can_be_selected(lazy):
    variable, _ = lazy
    points = variable[xr.Variable("point", [2, 0]), xr.Variable("point", [1, 3])]
    expected = VALUES[[2, 0], [1, 3]]
    np.testing.assert_array_equal(points, expected, f"explicit_indexing_adapter {CHANGED}")


def test_values_are_read_once(lazy):
    variable, reads = lazy
    variable.to_numpy()
    variable.to_numpy()
    assert len(reads) == 1, f"MemoryCachedArray {CHANGED}"


def test_an_assignment_changes_only_its_own_copy(lazy):
    variable, _ = lazy
    copy = variable.copy(deep=True)
    copy[0, 0, 0] = -1
    assert (copy[0, 0, 0], variable[0, 0, 0]) == (-1, 0), f"CopyOnWriteArray {CHANGED}"
