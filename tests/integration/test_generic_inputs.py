"""Generic inputs that are large, or that go through a whole run."""

import tracemalloc

import numpy as np
import psutil
import pytest
import scipy.io

from intershot import InputError
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import load_readers, open_source
from support.containers import WRITERS, dataset
from support.inputs import FS, correlated_noise
from support.reference import assert_store_accurate


@pytest.mark.parametrize("container", WRITERS)
def test_every_container_is_read_piece_by_piece(tmp_path, container):
    n_samples = 4_000_000
    signal = np.broadcast_to(np.arange(n_samples, dtype=np.float64) % 100, (3, n_samples))
    WRITERS[container](dataset(signal, np.arange(n_samples) / FS), tmp_path / "large")
    tracemalloc.start()
    try:
        with open_source(SourceConfig(path=tmp_path / "large")) as source:
            chunks = list(source.chunks([0, 399]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(chunks[1].samples, signal[:, -10_000:])
    assert peak < signal.nbytes / 4


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_unpacked_once_and_refused(analyse, tmp_path, save):
    path = tmp_path / "in.npz"
    save(path, signal=correlated_noise(3, 40_000), time=np.arange(40_000) / FS)
    content = bytearray(path.read_bytes())
    content[400_000] ^= 1
    path.write_bytes(content)
    with open_source(SourceConfig(path=path)) as source:
        list(source.chunks([0]))
        n_open = psutil.Process().num_fds()
        list(source.chunks([1, 2, 3]))
        assert psutil.Process().num_fds() <= n_open
    with pytest.raises(InputError, match="The input is unreadable"):
        analyse(path)
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize("is_compressed", [False, True])
def test_of_a_mat_5_file_only_the_signal_is_loaded_and_it_is_freed(tmp_path, is_compressed):
    # Noise, since SciPy decompresses ahead, and far ahead in data that compresses well.
    signal = correlated_noise(3, 500_000)
    others = {"image": 2 * signal} | {f"coil{n}": signal[0] for n in range(4)}
    arrays = others | {"te": signal, "fs": FS}
    scipy.io.savemat(tmp_path / "large.mat", arrays, do_compression=is_compressed)
    load_readers()  # importing takes memory too
    tracemalloc.start()
    try:
        with open_source(SourceConfig(path=tmp_path / "large.mat", variable="te")) as source:
            chunks = list(source.chunks([0, 49]))
        held_after, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(chunks[1].samples, signal[:, -10_000:])
    assert peak < 1.2 * signal.nbytes
    assert held_after < signal.nbytes / 4


def test_names_in_any_script_reach_the_store_and_can_be_typed_otherwise(analyse, tmp_path):
    signal = np.rint(100 * correlated_noise(3, 3000))
    names = ["\u03b2 2", "\ucc44\ub110", "\u00e9lectron"]
    np.savez(tmp_path / "in.npz", signal=signal, time=1.5 + np.arange(3000) / FS, labels=names)
    pairs = {"ref": names[1], "cmp": ["\u0392 2", "E\u0301LECTRON"]}
    settings = {"source.chunk_size": 1000, "stft.nfft": 64, "analysis.pairs": pairs}
    store = analyse(tmp_path / "in.npz", settings)
    assert store.channel.values.tolist() == names
    assert store.cmp.values.tolist() == [names[0], names[2]]
    assert_store_accurate(store, 1, signal[:, 1000:2000], FS, nfft=64)
