"""What users stored with a release opens whole, resumes, and equals what today's code makes."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import intershot
from released import releases
from released.make_fixtures import ECEI_FILE, MODE_HZ
from released.releases import RELEASES, as_flags, differences, each_release, each_store
from support.reference import assert_store_accurate
from support.streams import Role, free_address, in_background, sending

# The last digits of these depend on the processor's vector width. All other arrays are exact.
COMPUTED = {"cross_power", "auto_power", "preprocessed", "variance", "activity", "mean_level"}
DERIVED = {"R", "z", "stft_window", "dark_noise"}
# Each input holds one wave, with this start, end and RMS.
MODES = {ECEI_FILE: (0.024, 0.072, 0.04 / np.sqrt(2)), "probes.npz": (1.52, 1.55, np.sqrt(2))}
PATIENCE = {"stream.timeout": 60}


def is_of_file(recipe):
    return "sent_with" not in recipe and "sender" not in recipe


def is_finished(recipe):
    return "becomes" not in recipe


@pytest.fixture
def inputs(release, tmp_path):
    return release.unpack("inputs", tmp_path)


@pytest.fixture
def recorded(release, tmp_path):
    folder = release.unpack("recorded", tmp_path)
    return lambda name: json.loads((folder / f"{name}.json").read_text())


@pytest.fixture
def run_recipe(release, inputs, client, tmp_path):
    """Do what made a released store, with its sender if it came from a stream."""

    def run(recipe, store):
        def receive(source):
            settings = release.settings(recipe) | PATIENCE
            return intershot.run(source, store, settings=settings, client=client, progress=False)

        if "sent_with" in recipe:
            with sending(inputs / recipe["input"], *as_flags(recipe["sent_with"])) as sender:
                return receive(sender.address)
        if "sender" in recipe:
            sender, samples = releases.start_program(recipe["sender"], inputs, tmp_path / "spill")
            with in_background(receive, sender.address) as receiving, sender:
                sender.put(samples)
            return receiving.result()
        return receive(inputs / recipe["input"])

    return run


def metadata(store):
    """Return the Zarr metadata that is format, without what says when and where a run was."""
    found = {}
    for file in store.rglob("zarr.json"):
        content = json.loads(file.read_text())
        kept = ("zarr_format", "shape", "data_type", "fill_value", "dimension_names", "attributes")
        found[str(file.parent.relative_to(store))] = {it: content.get(it) or {} for it in kept}
    root = found["."]["attributes"]
    root["software"] = root["created"] = root["source"]["path"] = None
    root["configuration"]["source"]["path"] = found["timings"]["attributes"]["workers"] = None
    root["source"].pop("revision", None)
    root["conventions"] = dict.fromkeys(root["conventions"])  # Their wording may improve.
    return found


def assert_same_store(store, released, apart_from=()):
    assert differences(metadata(released), metadata(store), rtol=1e-6) == []
    today, then = (xr.open_zarr(it, chunks=None, decode_cf=False) for it in (store, released))
    for name, variable in then.drop_vars(apart_from).variables.items():
        found, wanted = today[name].to_numpy(), variable.to_numpy()
        if wanted.dtype == np.int16 and "scale_factor" in variable.attrs:
            steps = np.abs(found.astype(int) - wanted)
            if name == "cross_phase":
                steps = np.minimum(steps, np.abs(2 * 32767 - steps))
            np.testing.assert_array_equal(found == -32768, wanted == -32768, name)
            assert steps.max() <= 1, name
        elif name in COMPUTED or name in then.attrs["own_statistics"]:
            floor = 1e-6 * np.median(np.abs(wanted[np.isfinite(wanted)]).tolist() or [0])
            floor *= 100 if name in then.attrs["own_statistics"] else 10
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=floor, err_msg=name)
        elif name in DERIVED:
            np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-15, err_msg=name)
        else:
            np.testing.assert_array_equal(found, wanted, name)


def result_files(store):
    """Return what would show that a chunk's samples or spectra were written again."""
    arrays = [store / name for name in ("signal", "auto_power", "coherence")]
    files = [it for array in arrays for it in array.rglob("*") if it.is_file()]
    return {it: (it.stat().st_ino, it.stat().st_mtime_ns) for it in files if it.name != "zarr.json"}


def test_the_first_release_is_found():
    assert "b0e9fef" in [release.folder.name for release in RELEASES]


@each_release
def test_the_fixtures_are_as_they_were_made(release):
    assert release.checksums() == (release.folder / "SHA256SUMS").read_text()


@each_store()
def test_a_store_opens_with_the_released_values(release, name, recipe, recorded, tmp_path):
    store, then = release.unpack(name, tmp_path), recorded(name)
    assert differences(then["summary"], releases.describe_summary(intershot.status(store))) == []
    for call, variables in then["results"].items():
        today = releases.describe_result(releases.answer(store, call))
        assert variables.keys() <= today.keys(), call
        if call.endswith(".modes()"):  # The report's test below checks the corrected values.
            variables = {
                key: {fact: facts[fact] for fact in facts.keys() & {"dims", "shape", "units"}}
                for key, facts in variables.items()
            }
            assert differences(variables, today) == []
            continue
        for variable, facts in variables.items():
            where, wanted = f"{call}: {variable}", np.array(facts.pop("numbers", []))
            assert differences(facts, today[variable], rtol=1e-4, at=where) == []
            found = np.array(today[variable].get("numbers", []))
            if facts.get("units") == "rad":  # Pi and minus pi are the same phase.
                found, wanted = np.exp(1j * found), np.exp(1j * wanted)
            floor = 1e-4 * facts.get("size", 0)
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=floor, err_msg=where)
    assert releases.digests(store) == then["digests"]


@each_store()
def test_a_report_has_the_released_findings(release, name, recipe, recorded, tmp_path):
    store, then = release.unpack(name, tmp_path), recorded(f"{name}.report")
    intershot.report(store, json=tmp_path / "report.json")
    today = json.loads((tmp_path / "report.json").read_text())
    assert isinstance(today["notes"], list)
    then |= {"store": str(store), "notes": today["notes"]}  # The notes' wording may improve.
    released_modes = then.pop("modes")
    assert differences(then, today, rtol=1e-4) == []

    # The first release missed the mode in most of these stores, so the truth decides.
    (mode,) = today["modes"]
    start, end, rms = MODES[recipe.get("input", "probes.npz")]
    assert mode["frequency_hz"] == pytest.approx(MODE_HZ, abs=10)
    assert mode["t_start"] == pytest.approx(start, abs=3 / MODE_HZ)
    assert mode["t_end"] < end + 3 / MODE_HZ
    assert mode["rms"] == pytest.approx(rms, rel=0.1)
    for released in released_modes:
        assert differences(released, mode, rtol=0.05) == []


@each_store(is_finished)
def test_the_same_input_gives_the_released_store(release, name, recipe, run_recipe, tmp_path):
    run_recipe(recipe, tmp_path / "today.zarr")
    assert_same_store(tmp_path / "today.zarr", release.unpack(name, tmp_path))


@each_store(lambda recipe: is_finished(recipe) and "sender" not in recipe)
def test_a_finished_store_is_accepted_and_left_alone(
    release, name, recipe, run_recipe, recorded, tmp_path
):
    store = release.unpack(name, tmp_path)
    before = result_files(store)
    assert run_recipe(recipe, store).complete
    assert result_files(store) == before != {}
    assert differences(recorded(name)["digests"], releases.digests(store)) == []


@each_store(lambda recipe: not is_finished(recipe))
def test_an_unfinished_store_resumes(release, name, recipe, run_recipe, tmp_path):
    store = release.unpack(name, tmp_path)
    done = list(intershot.status(store).chunks["done"])

    def starts():
        return xr.open_zarr(store / "timings", chunks=None).start.to_numpy()[done]

    before = starts()
    assert np.isfinite(before).any()
    assert run_recipe(recipe, store).complete
    np.testing.assert_array_equal(starts(), before, "finished chunks were done again")
    assert_same_store(store, release.unpack(recipe["becomes"], tmp_path))


@each_store(lambda recipe: "filled" in recipe)
def test_an_adaptive_store_is_filled(release, name, recipe, client, tmp_path):
    store = release.unpack(name, tmp_path)
    assert intershot.status(store).chunks["skipped"]
    intershot.fill(store, client=client, progress=False)
    assert_same_store(store, release.unpack(recipe["filled"], tmp_path), apart_from=["activity"])


@each_store(lambda recipe: is_of_file(recipe) and not is_finished(recipe))
def test_a_store_still_refuses_other_settings(release, name, recipe, run_recipe, tmp_path):
    other = recipe | {"settings": recipe["settings"] | {"stft.overlap": 0.25}}
    with pytest.raises(intershot.InputError, match=r"stft\.overlap"):
        run_recipe(other, release.unpack(name, tmp_path))


@each_release
def test_a_store_is_an_input(release, client, tmp_path):
    store, settings = release.unpack("ecei.zarr", tmp_path), release.read("stores.json")
    again = tmp_path / "again.zarr"
    intershot.run(store, again, settings=settings["ecei.zarr"]["settings"], client=client)
    today, then = (xr.open_zarr(it, chunks=None) for it in (again, store))
    np.testing.assert_allclose(today.coherence, then.coherence, atol=1.5 / 32767)


@each_release
@pytest.mark.parametrize(("folder", "name"), [("spool", "stream"), ("spill", "program")])
def test_send_delivers_what_was_left_on_disk(release, folder, name, client, tmp_path):
    left, store = release.unpack(folder, tmp_path), release.unpack(f"{name}-part.zarr", tmp_path)
    settings = release.read("stores.json")[store.name]["settings"] | PATIENCE
    with sending(left) as sender:
        intershot.run(sender.address, store, settings=settings, client=client, progress=False)
        assert sender.wait() == 0
    assert list(left.iterdir()) == []
    assert_same_store(store, release.unpack(f"{name}.zarr", tmp_path))


@each_release
def test_a_relay_resumes_its_spool(release, client, tmp_path):
    spool, store = release.unpack("spool", tmp_path), tmp_path / "today.zarr"
    # The released sender's port may be taken here. Nothing listens on the new one.
    (state,), origin = spool.glob("*/spool.json"), f"stream://{free_address()}"
    state.write_text(state.read_text().replace(json.loads(state.read_text())["origin"], origin))
    settings = release.read("stores.json")["stream.zarr"]["settings"] | PATIENCE
    with Role("relay", origin, "--listen=127.0.0.1:0", "--spool", spool) as relay:
        intershot.run(relay.address, store, settings=settings, client=client, progress=False)
        assert relay.wait() == 0
    assert list(spool.iterdir()) == []
    assert_same_store(store, release.unpack("stream.zarr", tmp_path))


@each_release
def test_a_program_that_starts_again_finds_its_spill(release, inputs, run_recipe, tmp_path):
    """A shot's folder is named by the stream's identity, so another identity would orphan it."""
    spill = release.unpack("spill", tmp_path)
    assert run_recipe(release.read("stores.json")["program.zarr"], tmp_path / "today.zarr").complete
    assert list(spill.iterdir()) == []
    assert_same_store(tmp_path / "today.zarr", release.unpack("program.zarr", tmp_path))


@each_release
def test_a_spill_is_written_as_it_was(release, inputs, tmp_path):
    arguments = release.read("stores.json")["program.zarr"]["sender"]
    sender, samples = releases.start_program(arguments, inputs, tmp_path / "new", close_timeout=0)
    with sender:
        sender.put(samples)
    (today,), (then,) = (tmp_path / "new").iterdir(), release.unpack("spill", tmp_path).iterdir()
    assert today.name == then.name
    chunks = [{it.name: it.read_bytes() for it in shot.glob("*.npy")} for shot in (then, today)]
    assert chunks[0] == chunks[1] != {}
    states = [json.loads((it / "spool.json").read_text()) | {"name": ""} for it in (then, today)]
    assert differences(*states) == []


def test_a_store_that_lacks_one_devices_neighbours_is_filled_and_says_so(client, tmp_path, capsys):
    """b0e9fef paired only the last of two devices. It received this store without analysing it."""
    first_release = releases.Release(Path(__file__).with_name("b0e9fef"))
    store = first_release.unpack("two-devices.zarr", tmp_path)
    assert intershot.fill(store, client=client).complete
    assert "no pair for GT0101, GT0102, GT0201" in capsys.readouterr().err

    shot = xr.open_zarr(store, chunks=None)
    assert shot.ref.values.tolist() == ["GR0101", "GR0101"]
    assert shot.cmp.values.tolist() == ["GR0102", "GR0201"]
    counts = shot.signal.values[1].astype(float)
    volts = counts * shot.volts_per_count.values[:, None] - shot.dark_level.values[:, None]
    assert_store_accurate(shot, 1, volts / volts.mean(axis=1, keepdims=True) - 1, 5e5, nfft=64)
