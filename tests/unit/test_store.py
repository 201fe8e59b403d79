"""The store's metadata and files, written without a run."""

from pathlib import Path

import numpy as np
import pytest
import zarr

from intershot.pipelines.store.metadata import (
    GroupEditor,
    create_group,
    read_metadata,
    update_attributes,
)
from intershot.pipelines.store.reading import FORMAT, FORMAT_VERSION, Store
from intershot.pipelines.store.schema import ArraySpec, known_array
from intershot.pipelines.store.seal import sealed, unsealed
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.durable import write_durably

SIGNAL = np.arange(60.0).reshape(2, 5, 6)


@pytest.fixture
def store(tmp_path):
    """Make a stream's store of two chunks, in which three channels form an inner chunk."""
    dimensions = ("time", "channel", "sample")
    specs = [
        ArraySpec(
            "signal", dimensions, SIGNAL.shape, SIGNAL.dtype, np.nan, {}, (1, 6, 6), (1, 3, 6)
        ),
        known_array("z", "channel", np.arange(5.0), "height", "m"),
    ]
    attributes = {"format": FORMAT, "format_version": FORMAT_VERSION, "source": {"stream": {}}}
    path = tmp_path / "shot.zarr"
    path.mkdir()
    create_group(path, specs, attributes, tmp_path)
    writer = BlockWriter(path / "signal", tmp_path)
    for chunk, samples in enumerate(SIGNAL):
        writer.write((chunk,), samples[np.newaxis])
    return Store(path)


def test_rows_are_read_directly_in_any_order(store):
    rows = np.array([4, 0, 3, 0])
    np.testing.assert_array_equal(store.row_reader("signal", rows)(1), SIGNAL[1, rows])


def test_readers_see_a_longer_store_only_once_its_root_is_published(store, tmp_path):
    editor = GroupEditor(store.path, store.root, tmp_path)
    editor.lengthen_dimension("time", 3)
    assert read_metadata(store.path / "signal")["shape"] == [3, 5, 6]
    np.testing.assert_array_equal(Store(store.path).read("signal"), SIGNAL, strict=True)
    assert zarr.open_group(store.path, mode="r")["signal"].shape == (2, 5, 6)

    editor.publish()
    longer = Store(store.path)
    assert (longer.array("signal").shape, longer.array("z").shape) == ((3, 5, 6), (5,))
    assert np.isnan(longer.read("signal", 2)).all()
    assert store.array("signal").shape == (2, 5, 6)


def test_updating_attributes_changes_nothing_else(store, tmp_path):
    before = read_metadata(store.path)
    update_attributes(store, {"source": {"path": "moved.h5"}}, tmp_path)
    assert store.root == before
    before["attributes"]["source"] = {"path": "moved.h5"}
    assert read_metadata(store.path) == before


@pytest.mark.parametrize("sizes", [[], [1], [2**23], [2**23 - 3, 0, 5, 2**24 + 2**16 - 2, 1]])
def test_a_file_that_bypasses_the_page_cache_has_its_exact_bytes(tmp_path, sizes):
    pieces = [np.random.default_rng(size).bytes(size) for size in sizes]
    write_durably(tmp_path / "file", pieces, tmp_path, cached=False)
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)


def test_a_new_shard_takes_no_rename_and_is_still_fenced_by_its_staging_folder(
    tmp_path, monkeypatch
):
    def write(name, content, lose_lease=False):
        def pieces():
            yield content
            if lose_lease:
                staging.rename(tmp_path / "discarded")

        write_durably(tmp_path / name, pieces(), staging, is_new=True)

    (staging := tmp_path / "staging").mkdir()
    with monkeypatch.context() as patch:
        patch.delattr(Path, "replace")
        write("shard", b"first")
    write("shard", b"second")
    assert ((tmp_path / "shard").read_bytes(), list(staging.iterdir())) == (b"second", [])
    with pytest.raises(FileNotFoundError):
        write("other", b"late", lose_lease=True)
    assert not (tmp_path / "other").exists()


def test_no_flipped_bit_of_a_sealed_file_changes_what_it_says():
    document = {"sample_rate": 500000.0, "shape": [8, 21]}
    content, n_refused = sealed(document), 0
    for place, bit in np.ndindex(len(content), 8):
        flipped = bytearray(content)
        flipped[place] ^= 1 << bit
        try:
            assert unsealed(bytes(flipped)) == document
        except ValueError:
            n_refused += 1
    assert n_refused > 7 * len(content)
