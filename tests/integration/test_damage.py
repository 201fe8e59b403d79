"""A store that is harmed after its run gives the right number or a clear error, and is repaired.

The expected files are those of the same store before it was harmed.
"""

import errno
import itertools
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr

import intershot
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store import lease, schema
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.slow_values import Reading, SlowValueWriter, read_slow_values
from intershot.pipelines.system import durable
from intershot.pipelines.workflows.verify import recomputing
from released.releases import Release
from support.inputs import FS, correlated_noise, ecei_counts, snapshot, write_kstar, write_npz
from support.processes import assert_refused, submit_here
from support.streams import free_address, in_background
from support.web import web_server

FIRST_RELEASE = Release(Path(__file__).parents[1] / "released/b0e9fef")
SMALL = {"source.chunk_size": 500, "stft.nfft": 32}
SIGNAL = correlated_noise(3, 2000)
SPARE = "chunk_status/spare.json"


def flip(file):
    """Change one bit. In JSON it is that of a digit, so that the file still parses."""
    content = bytearray(file.read_bytes())
    places = range(len(content))
    if file.suffix == ".json":
        places = [it for it in places if chr(content[it]) in "23456789"]
    content[places[len(places) // 3]] ^= 1
    file.write_bytes(content)


HARMS = {
    "delete": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "flip": flip,
}


def contents(store):
    files = (file for file in sorted(store.rglob("*")) if file.is_file())
    return {str(file.relative_to(store)): file.read_bytes() for file in files}


def changed(store, before):
    now = contents(store)
    return sorted(name for name in {*now, *before} if now.get(name) != before.get(name))


def delete(store, *patterns):
    for pattern in patterns:
        files = list(store.glob(pattern))
        assert files, pattern
        for file in files:
            file.unlink()


def repair(store, **options):
    return intershot.verify(store, repair=True, progress=False, **options)


def assert_repaired(store, before, **options):
    """Compare every byte, except those of a spare, which a repair may bring up to date."""
    found = repair(store, **options)
    differing = [name for name in changed(store, before) if not name.endswith("spare.json")]
    assert (found.damaged, differing) == ({}, []), found.notes


def make_store(client, input, settings=None):
    output, settings = input.with_suffix(".zarr"), SMALL | (settings or {})
    return intershot.run(input, output, settings=settings, client=client, progress=False).store


@pytest.fixture(scope="module")
def originals(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    ecei = write_kstar(folder / "ECEI.022289.GT.h5", ecei_counts(2, 9000))
    return {
        "ecei": make_store(client, ecei, {"source.chunk_size": 7000}),
        "generic": make_store(
            client, write_npz(folder / "in.npz", SIGNAL, channel=["a", "ß", "cc"])
        ),
    }


@pytest.fixture
def store(originals, tmp_path):
    return shutil.copytree(originals["generic"], tmp_path / "shot.zarr")


def assert_right_or_refused(store, expected):
    """Read every variable on its own, so that one error hides no wrong number."""
    errors = []
    try:
        shot = intershot.open(store)
    except intershot.InputError as error:
        errors.append(str(error))
    else:
        assert (shot.variables.keys(), shot.attrs) == (expected.variables.keys(), expected.attrs)
        for name, wanted in expected.variables.items():
            try:
                found = shot[name].variable.load()
            except intershot.InputError as error:
                errors.append(str(error))
                continue
            if name == "cross_phase":
                found, wanted = np.exp(1j * found), np.exp(1j * wanted)
            # What is computed in place of a lost shard has not been rounded by the packing.
            is_packed = name in ("coherence", "cross_phase", "cross_correlation")
            xr.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4 if is_packed else 0)
    assert all("is damaged" in it and "submit-workflow verify" in it for it in errors), errors


@pytest.mark.parametrize("harm", HARMS)
def test_any_harm_to_any_file_is_found_and_repaired(originals, tmp_path, monkeypatch, harm):
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: None)  # no power is cut here
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    store = shutil.copytree(originals["ecei"], tmp_path / "shot.zarr")
    before, expected = contents(store), intershot.open(store).load()
    assert len(before) > 70
    for name, content in before.items():
        HARMS[harm](store / name)
        assert_right_or_refused(store, expected)
        found = repair(store)
        if name.startswith("timings/") and (name == "timings/zarr.json" or "/c." in name):
            # Nothing can give timings again, but a cut root still has what its arrays lack.
            assert [*found.damaged, *found.repaired] == [name]
            assert found.sound or "timings cannot be had back" in found.notes[0]
            (store / name).write_bytes(content)
        else:
            assert (list(found.repaired), found.damaged) == ([name], {}), found.notes
        assert changed(store, before) == [], name


def test_no_store_with_an_empty_or_absent_file_is_called_complete(store):
    for name, content in contents(store).items():
        for harm in () if name.startswith("timings") or name == SPARE else ("delete", "empty"):
            HARMS[harm](store / name)
            result = submit_here("status", store)
            assert "is damaged" in result.stderr or "Lost files" in result.stdout, name
            assert " complete" not in result.stdout, name
            (store / name).write_bytes(content)


def test_the_command_lists_the_damage_and_changes_nothing_until_told_to(store):
    assert submit_here("verify", store).returncode == 0
    before = contents(store)
    delete(store, "coherence/c.[013].0.0")
    flip(store / "signal/c.2.0.0")
    harmed = snapshot(store)
    result = submit_here("verify", store)
    assert (result.returncode, snapshot(store)) == (3, harmed)
    assert "coherence/c.0.0.0 is lost, and 2 more like it" in result.stdout
    assert "coherence of chunks 0-1, 3" in result.stdout
    assert "signal/c.2.0.0 fails its checksum" in result.stdout
    with pytest.raises(intershot.InputError, match=r"chunk 2 \(signal/c.2.0.0 fails its checksum"):
        intershot.open(store).signal.load()

    result = submit_here("verify", store, "--repair")
    assert (result.returncode, changed(store, before)) == (0, [])
    assert "Repaired      4 files" in result.stdout
    del harmed[store / "signal/c.2.0.0"]
    assert harmed.items() <= snapshot(store).items()
    assert_refused(submit_here("verify", store.parent), "not an Intershot store")
    assert_refused(submit_here("verify", store, "--input", "in.npz"), "Only a repair")


def test_a_purge_that_leaves_only_the_spare_gives_a_store_to_resume(store):
    shutil.rmtree(store / "timings")
    before = contents(store)
    for name in before.keys() - {SPARE}:
        (store / name).unlink()
    assert "holds nothing of chunks 0-3" in str(repair(store))
    assert intershot.status(store).chunks["pending"] == (0, 1, 2, 3)
    assert Store(store).read("channel").tolist() == ["a", "ß", "cc"]


def test_everything_is_computed_again_from_the_signal_without_the_input(client, tmp_path):
    path = write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(4, 14_010))
    store = make_store(client, path, {"source.chunk_size": 7000, "preprocess.keep": True})
    before = contents(store)
    path.unlink()
    for folder in {*store.iterdir()} - {store / it for it in ("signal", "chunk_status", "timings")}:
        shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
    assert_repaired(store, before)


def test_a_sound_shard_in_the_wrong_place_is_found(store):
    before = contents(store)
    shutil.copy(store / "signal/c.1.0.0", store / "signal/c.2.0.0")
    assert intershot.verify(store).chunks == {"signal": (2,)}
    assert_repaired(store, before)


def test_an_input_that_has_gone_or_changed_gives_only_what_has_its_checksum(client, tmp_path):
    path = write_npz(tmp_path / "in.npz", SIGNAL)
    store = make_store(client, path)
    before = contents(store)
    flip(store / "signal/c.1.0.0")
    delete(store, "signal/c.2.0.0", "coherence/c.[13].0.0", "variance/c.0.0")
    flipped = (store / "signal/c.1.0.0").read_bytes()
    moved = path.rename(tmp_path / "moved.npz")
    found = repair(store)
    assert found.chunks == {"signal": (1, 2), "coherence": (1,), "variance": (1, 2)}
    assert "signal of chunks 1-2 cannot be had back. The input" in str(found)
    assert list(found.repaired) == ["coherence/c.3.0.0"]

    other = write_npz(tmp_path / "other.npz", SIGNAL + (np.arange(2000) == 700))
    found = repair(store, input=other)
    assert found.chunks == {"signal": (1,), "coherence": (1,), "variance": (1,)}
    assert "is not the input as it was" in str(found)
    assert (store / "signal/c.1.0.0").read_bytes() == flipped
    assert_repaired(store, before, input=moved)


def test_a_repair_that_is_killed_at_any_write_is_finished_by_the_next(store, monkeypatch):
    before, expected, sync = contents(store), intershot.open(store).load(), durable.sync
    harmed = ["zarr.json", "time/*", "chunk_status/c.0", "signal/c.1.0.0", "variance/c.0.0"]
    for n_writes in itertools.count(1):
        delete(store, *harmed, "coherence/c.1.0.0")
        count = itertools.count(1)

        def sync_or_die(path, count=count, n_writes=n_writes):
            if next(count) >= n_writes:
                raise KeyboardInterrupt
            sync(path)

        with monkeypatch.context() as patch:
            patch.setattr(durable, "sync", sync_or_die)
            patch.setattr(lease, "_discard", lambda folder: None)  # a kill leaves its lease
            try:
                repair(store)
                break
            except KeyboardInterrupt:
                assert_right_or_refused(store, expected)
        (left,) = (store / lease.LEASES).iterdir()
        left.rename(left.with_name(f"4194304_{left.name.partition('_')[2]}"))  # no such process
        assert_repaired(store, before)
    assert n_writes > 7


def test_a_store_in_use_is_checked_but_not_repaired(store):
    delete(store, "coherence/c.1.0.0")
    with lease.acquire_lease(store, print):
        found = intershot.verify(store)
        assert_refused(submit_here("verify", store, "--repair"), "in use by another run")
    assert found.chunks == {"coherence": (1,)}
    assert "A run is writing" in found.notes[0]


def test_a_read_only_store_and_a_full_disk_are_named(store, monkeypatch):
    def refuse(path, *arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    delete(store, "coherence/c.1.0.0", "variance/c.0.0")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "mkdir", refuse)
        assert "Read-only file system" in repair(store).notes[0]
    monkeypatch.setattr(recomputing, "free_bytes", lambda path: 10)
    found = repair(store)
    assert (list(found.repaired), list(found.damaged)) == (
        ["variance/c.0.0"],
        ["coherence/c.1.0.0"],
    )
    assert "is free" in found.notes[0]


def test_a_store_on_a_server_is_checked(store):
    with web_server(store.parent) as server:
        url = f"{server.url}/shot.zarr"
        assert intershot.verify(url).sound
        flip(store / "coherence/c.1.0.0")
        delete(store, "stft_window/c.0", "signal/c.3.0.0")
        assert intershot.verify(url).damaged == intershot.verify(store).damaged
        assert intershot.verify(url).chunks == {"coherence": (1,), "signal": (3,)}
        with pytest.raises(intershot.InputError, match=r"stft_window/c\.0"):
            intershot.open(url)
        assert_refused(submit_here("verify", url, "--repair"), "Copy it into a folder")


@pytest.mark.parametrize(
    "settings",
    [
        {"analysis.statistics": []},
        {"analysis.enabled": False},
        {"analysis.adaptive": 0.9},
        {"analysis.pairs": "neighbours", "source.normalise": True},
    ],
)
def test_each_kind_of_run_gets_its_rows_and_statuses_back(client, tmp_path, settings):
    signal = 10 + np.hstack([SIGNAL, np.random.default_rng(0).normal(size=(3, 1010))])
    signal[:, :500] += 9 * np.sin(np.arange(500))
    signal[:, 1000:1500] = 7
    store = make_store(client, write_npz(tmp_path / "in.npz", signal), settings)
    before = contents(store)
    assert intershot.verify(store).sound
    for name in schema.JOURNAL_ARRAYS:
        for file in store.glob(f"{name}/c.*"):
            flip(file)
            assert_repaired(store, before)


def test_shards_of_many_pairs_and_sketches_are_restored(client, tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "needs_sketches", lambda *sizes: True)
    monkeypatch.setattr(schema, "_MAX_SHARD_PAIRS", 4)
    path = write_npz(tmp_path / "in.npz", correlated_noise(4, 13_000))
    store = make_store(client, path, {"source.chunk_size": 10_000})
    before = contents(store)
    delete(store, "search-sketch/c.1.*", "coherence/c.0.1.0", "cross_power/c.0.2.0")
    assert_repaired(store, before)


def test_a_custom_statistic_needs_its_own_function(client, tmp_path):
    def declare(sign):
        @intershot.statistic(units="1", dims=("pair",))
        def total(x, y, frequency):
            return sign * abs(x * y).sum(axis=(1, 2))

        return total

    settings = {"analysis.statistics": ["coherence", declare(1)]}
    store = make_store(client, write_npz(tmp_path / "in.npz", SIGNAL), settings)
    before = contents(store)
    delete(store, "total/c.1.0", "coherence/c.1.0.0")
    with pytest.raises(intershot.InputError, match=r"total/c\.1\.0 is lost"):
        intershot.open(store).total.load()
    for functions in ([], [declare(-1)]):
        found = repair(store, statistics=functions)
        assert found.chunks == {"total": (1,)}
        assert "needs the function" in found.notes[0]
    assert_repaired(store, before, statistics=[declare(1)])


def test_slow_values_keep_their_names_and_their_loss_is_no_silence(store, tmp_path):
    writer = SlowValueWriter(store, tmp_path, "2026-01-01T00:00:00")
    writer.add([Reading("coil", 0.0, 1.0)])
    writer.add([Reading("coil", 1.0, 2.0)])
    before = contents(store)
    delete(store, "slow_values/zarr.json", "slow_values/time/zarr.json")
    assert_repaired(store, before)
    delete(store, "slow_values/value/c.0")
    with pytest.raises(intershot.InputError, match="slow_values cannot be read"):
        read_slow_values(store)
    assert "slow values cannot be had back" in repair(store).notes[0]


def test_a_stream_keeps_its_root_while_it_grows_and_no_run_replaces_it(receive, tmp_path):
    address, store, copies = free_address(), tmp_path / "streamed.zarr", []
    with in_background(receive, f"stream://{address}", {"stft.nfft": 32}) as run:
        shots = intershot.follow(store, timeout=100)
        options = {"sample_rate": FS, "chunk_size": 500, "spill": tmp_path / "spill"}
        with intershot.Sender(address, channels=list("abc"), **options) as sender:
            sender.put(SIGNAL[:, :1500])
            while next(shots).sizes["time"] < 3:
                assert intershot.verify(store).sound
            ignore = shutil.ignore_patterns(".runs", "timings")
            copies.append(shutil.copytree(store, tmp_path / "growing.zarr", ignore=ignore))
            sender.put(SIGNAL[:, 1500:1800])
        assert run.result().complete
    for copy in (*copies, store):
        before = contents(copy)
        delete(copy, "zarr.json", "t_start/c.0", "time/c.0", "n_samples/c.0")
        (copy / lease.LEASES).mkdir()  # as after a kill
        with pytest.raises(intershot.InputError, match=r"zarr\.json is lost"):
            receive(f"stream://{address}", name=copy.name)
        assert_repaired(copy, before)

    delete(store, "signal/c.1.0.0")
    assert "a stream's only copy" in repair(store).notes[0]
    assert_repaired(store, before, input=write_npz(tmp_path / "in.npz", SIGNAL))


@pytest.mark.parametrize("name", FIRST_RELEASE.read("stores.json"))
def test_a_store_of_the_first_release_is_sound_and_gets_a_spare(tmp_path, name):
    store = FIRST_RELEASE.unpack(name, tmp_path)
    before = contents(store)
    assert intershot.verify(store).sound
    assert repair(store).repaired == {}
    assert changed(store, before) == [SPARE, "zarr.json"]
    assert json.loads((store / "zarr.json").read_bytes()) == json.loads(before["zarr.json"])
    before = contents(store)
    delete(store, "zarr.json")
    assert_repaired(store, before)


@pytest.mark.parametrize("name", ["ecei.zarr", "stream.zarr"])
def test_a_store_without_a_spare_is_repaired_from_its_input_or_announcement(tmp_path, name):
    store = FIRST_RELEASE.unpack(name, tmp_path)
    input = FIRST_RELEASE.unpack("inputs", tmp_path) / "ECEI.022289.GT.h5"
    expected, root = intershot.open(store).load(), (store / "zarr.json").read_bytes()
    delete(store, "zarr.json")
    harmed = snapshot(store)
    assert "settings cannot be had back" in repair(store).notes[0]
    assert (snapshot(store), (store / lease.LEASES).exists()) == (harmed, False)

    (store / "zarr.json").write_bytes(root[: len(root) // 2])
    delete(store, *(f"{it}/c.0" for it in ("R", "channel", "dark_level", "t_start", "ref", "lag")))
    delete(store, "chunk_status/c.0")
    assert repair(store, input=input if name == "ecei.zarr" else None).sound
    xr.testing.assert_allclose(intershot.open(store).load(), expected, rtol=1e-12, atol=0)


def test_unsealed_copies_that_differ_are_an_error_and_are_not_guessed_at(tmp_path):
    store = FIRST_RELEASE.unpack("generic.zarr", tmp_path)
    root = store / "zarr.json"
    root.write_text(root.read_text().replace('"scale_factor": 3.05', '"scale_factor": 2.05', 1))
    with pytest.raises(intershot.InputError, match="disagrees with the root"):
        intershot.open(store).coherence.load()
    before = contents(store)
    assert "Nothing shows whether coherence/zarr.json" in repair(store).notes[0]
    assert changed(store, before) == []


@pytest.mark.parametrize("consolidates", [False, True])
@pytest.mark.parametrize(
    "names", [["signal"], ["coherence", "auto_power"], ["signal", "coherence"], ["cross_phase"]]
)
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_what_is_left_after_deleting_arrays_is_all_there(store, names, consolidates):
    expected, before = intershot.open(store).load(), contents(store)
    for name in names:
        shutil.rmtree(store / name) if consolidates else delete(store, f"{name}/c.*")
    if consolidates:
        zarr.consolidate_metadata(store)
    assert intershot.status(store).lost == dict.fromkeys(names, (0, 1, 2, 3))
    shot = intershot.open(store)
    for name in ("coherence", "cross_power", "cross_correlation", "auto_power", "chunk_status"):
        xr.testing.assert_allclose(
            shot[name], expected[name], rtol=1e-4, atol=1e-4 * (name[1] != "u")
        )
    if "signal" in names:
        with pytest.raises(intershot.InputError, match="its signal"):
            intershot.report(store)
    assert repair(store).sound
    assert set(changed(store, before)) <= ({"zarr.json", SPARE} if consolidates else set())


def test_no_run_writes_a_deleted_shard_into_the_statuses(store, client, tmp_path):
    delete(store, "signal/c.[01].0.0", "coherence/c.2.0.0")
    journal = Journal(Store(store), tmp_path)
    journal.record(0, ChunkStatus.MISSING)
    journal.record(2, ChunkStatus.FAILED)
    journal.take_commit()()
    with pytest.raises(intershot.IncompleteRunError, match="pending: 0-1"):
        intershot.fill(store, client=client)
    assert zarr.open_array(store / "chunk_status")[:].tolist() == [1, 1, 1, 1]
    assert intershot.status(store).lost == {"signal": (0, 1)}

    delete(store, "signal/c.*")
    other = write_npz(tmp_path / "other.npz", 2 * SIGNAL, channel=["a", "ß", "cc"])
    with pytest.raises(intershot.InputError, match="samples of chunk 0 differ"):
        intershot.run(other, store, settings=SMALL, client=client)


def test_a_rerun_replaces_an_empty_shard(originals, store, client):
    before = contents(store)
    HARMS["empty"](store / "coherence/c.1.0.0")
    HARMS["cut"](store / "signal/c.2.0.0")
    intershot.run(originals["generic"].with_suffix(".npz"), store, settings=SMALL, client=client)
    assert [it for it in changed(store, before) if not it.startswith("timings")] == []


def test_an_array_that_was_rewritten_with_slashes_is_read_and_checked(originals, store, client):
    expected, old = intershot.open(store).load(), zarr.open_array(store / "coherence")
    options = {"attributes": dict(old.attrs), "fill_value": old.fill_value, "chunks": (1, 4, 17)}
    zarr.create_array(store / "coherence", data=old[:], overwrite=True, **options)
    delete(store, "signal/c.*")  # so that nothing can be computed in its place
    xr.testing.assert_identical(intershot.open(store).coherence, expected.coherence)
    rewritten = snapshot(store / "coherence")
    assert "no longer describes coherence" in repair(store).repaired["zarr.json"]
    assert intershot.verify(store).sound
    input = originals["generic"].with_suffix(".npz")
    assert intershot.run(input, store, settings=SMALL, client=client).complete
    assert snapshot(store / "coherence") == rewritten
    np.testing.assert_array_equal(xr.open_zarr(store).coherence, expected.coherence)

    delete(store, "coherence/c/2/1/0")
    HARMS["cut"](store / "coherence/c/3/0/0")
    assert repair(store).chunks == {"coherence": (2, 3)}
    assert_right_or_refused(store, expected)


def test_a_root_that_xarray_replaced_is_restored_with_the_users_additions(store):
    with pytest.warns(UserWarning, match="Consolidated metadata"):
        xr.Dataset({"mine": ("x", [1.0])}, attrs={"by": "me"}).to_zarr(store, mode="a")
    with pytest.raises(intershot.InputError, match="has lost the attributes"):
        intershot.open(store)
    assert repair(store).sound
    shot = intershot.open(store)
    assert (shot.by, shot.mine.item(), shot.sizes["time"]) == ("me", 1.0, 4)


@pytest.mark.parametrize(
    ("section", "setting", "can_compute"),
    [("source", {"probe": 1}, True), ("stft", {"detrend": "cubic"}, False), (None, {"x": 1}, True)],
)
def test_a_later_releases_setting_stops_only_what_it_may_change(
    store, section, setting, can_compute
):
    expected, root = intershot.open(store).load(), json.loads((store / "zarr.json").read_text())
    settings = root["attributes"]["configuration"]
    settings.get(section, settings).update(setting)
    (store / "zarr.json").write_text(json.dumps(root))
    xr.testing.assert_equal(intershot.open(store).load(), expected)
    assert intershot.verify(store).sound
    with pytest.raises(intershot.InputError, match="which this Intershot does not know"):
        intershot.fill(store)
    delete(store, "cross_phase/c.*")
    if can_compute:
        assert np.isfinite(intershot.open(store).cross_phase).all()
    else:
        with pytest.raises(intershot.InputError, match=r"stft\.detrend"):
            intershot.open(store).cross_phase.load()


def edit_as_text(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


EDITS = {
    "root by hand": lambda it: edit_as_text(it / "zarr.json", '"format":', '"by": "me", "format":'),
    "root's copy by hand": lambda it: edit_as_text(
        it / "zarr.json", '"long_name": "', '"long_name": "my '
    ),
    "array by hand": lambda it: edit_as_text(
        it / "time/zarr.json", '"long_name": "', '"long_name": "my '
    ),
    "array": lambda it: zarr.open_array(it / "coherence").attrs.update(long_name="mine"),
    "root": lambda it: zarr.open_group(it).attrs.update(by="me"),
    "stray files": lambda it: [
        (it / name).write_bytes(b"x" * 50) for name in ("time/.DS_Store", "variance/._c.0.0")
    ],
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_users_edit_is_no_damage_and_outlasts_a_repair(store, edit):
    expected = intershot.open(store).load()
    EDITS[edit](store)
    edited = contents(store)
    xr.testing.assert_equal(intershot.open(store).load(), expected)
    assert intershot.status(store).complete
    assert intershot.verify(store).sound
    delete(store, "coherence/c.1.0.0")
    assert_repaired(store, edited)


def test_an_edit_that_looks_like_damage_is_told_its_remedy(store):
    file = store / "time/zarr.json"
    edit_as_text(file, '"units": "s"', '"units": "S"')
    with pytest.raises(intershot.InputError, match="delete its blank last line"):
        intershot.open(store)
    file.write_text(file.read_text().rstrip())
    assert intershot.verify(store).sound


def test_a_root_that_was_saved_without_its_listing_is_read_and_keeps_its_edit(store):
    expected, group = intershot.open(store).load(), zarr.open_group(store, use_consolidated=False)
    group.attrs["source"] = group.attrs["source"] | {"path": "moved.npz"}
    xr.testing.assert_equal(intershot.open(store).load(), expected)
    found = repair(store)
    assert (found.repaired, found.damaged) == ({"zarr.json": "does not list the arrays"}, {})
    assert intershot.status(store).input == "moved.npz"
    assert xr.open_zarr(store, consolidated=True).sizes["time"] == 4


@pytest.mark.parametrize("has_spare", [True, False])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_any_array_may_be_deleted_before_consolidating(store, tmp_path, has_spare):
    if not has_spare:
        delete(store, SPARE)
    common = ["chunk_status", "variance", "time", "stft_window", "signal", "coherence"]
    for name in Store(store).array_names if has_spare else common:
        copy = shutil.copytree(store, tmp_path / name)
        shutil.rmtree(copy / name)
        zarr.consolidate_metadata(copy)
        with suppress(intershot.InputError):  # any other error fails the test
            intershot.open(copy).load()
        with suppress(intershot.InputError):
            assert not (intershot.status(copy).complete and name in common), name
        can_be_repaired = has_spare and name != "chunk_status"  # whose folder held the spare
        assert repair(copy).sound == can_be_repaired, name


def test_tensorstore_reads_the_channels_and_the_pairs(store):
    def read(name):
        spec = {"driver": "zarr3", "kvstore": (store / name).as_uri()}
        return tensorstore.open(spec).result().read().result()

    assert [bytes(row).rstrip(b"\0").decode() for row in read("channel-utf8")] == ["a", "ß", "cc"]
    assert read("ref-index").tolist() == [0, 0, 0, 1, 1, 2]
    assert read("cmp-index").tolist() == [0, 1, 2, 1, 2, 2]
