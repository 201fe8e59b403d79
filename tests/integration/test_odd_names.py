"""Paths and channel names are users' text, whatever signs they hold."""

import itertools
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import intershot
from intershot.pipelines.config.loading import load_config, parse_assignment
from intershot.pipelines.system.paths import escape_path, expand_path
from support.inputs import FS, correlated_noise, write_npz
from support.processes import assert_refused, submit_here
from support.streams import sending

ALARM = "\x1b]0;title\x07\x9b2J\r\u202e"
NAMES = ["Te, core", "Te,edge", "a", "b", "a,b", "ne[3]", f"dead{ALARM}x"]


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    signal = correlated_noise(len(NAMES), 20_000)
    signal[-1] = 0
    return write_npz(tmp_path_factory.mktemp("names") / "in.npz", signal, channel=NAMES)


@pytest.fixture(scope="module")
def store(shot, client):
    return intershot.run(shot, shot.with_name("shot.zarr"), client=client).store


@given(st.text("$aPATH{}/_1"))
def test_any_path_can_be_escaped(name):
    assert expand_path(escape_path(f"/nowhere/{name}")) == f"/nowhere/{name}"


def test_dollar_signs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAY", "monday")
    assert expand_path("$DAY/${DAY}s/$$DAY/$${DAY}/5$$.h5") == "monday/mondays/$DAY/${DAY}/5$$.h5"
    assert expand_path("s3://me:pa$$word@bucket/$$a") == "s3://me:pa$$word@bucket/$a"
    for path in ("run$unset/new.zarr", "${DAY/new.zarr"):
        with pytest.raises(intershot.InputError, match=r"is not set.*write \$\$"):
            expand_path(path)
    for name in ("run$unset", "run$$DAY"):
        Path(name).mkdir()
        assert expand_path(f"{name}/new.zarr") == f"{name}/new.zarr"


def test_an_escaped_path_is_expanded_only_once(shot, client, tmp_path, monkeypatch):
    monkeypatch.setenv("DAY", "monday")
    folder, typed = tmp_path / "$DAY", f"{tmp_path}/$$DAY"
    folder.mkdir()
    (folder / "$DAY.npz").symlink_to(shot)
    (folder / "run.toml").write_text('source.path = "$$DAY.npz"\nstore.path = "$$new.zarr"')
    config, store = f"{typed}/run.toml", f"{typed}/$$new.zarr"
    expected = str(folder / "$DAY.npz"), str(folder / "$new.zarr")

    (tmp_path / "printed.toml").write_text(submit_here("config", config).stdout)
    script = submit_here("run", "-c", config, "--batch", "--dry-run").stdout
    words = shlex.split(script.replace("\\\n", ""), comments=True)
    in_job = dict(parse_assignment(word[6:]) for word in words if word.startswith("--set="))
    for loaded in map(load_config, (config, tmp_path / "printed.toml", in_job)):
        assert (loaded.source.path, loaded.store.path) == expected

    settings = {"store.report": True, "frames.time_range": [0, 1e-6]}
    intershot.run(config=config, settings=settings, client=client)
    assert intershot.fill(store, client=client).complete
    assert [part.sizes["time"] for part in intershot.follow(store)] == [2]
    (folder / "$new.report.html").unlink()
    assert f"Wrote {folder}/$new.report.html" in submit_here("report", store).stdout
    made = {"$new.zarr", "$new.report.html", "$new.report.json", "$new.frames"}
    assert made <= {path.name for path in folder.iterdir()}
    assert {path.name for path in tmp_path.iterdir()} == {"$DAY", "printed.toml"}


@pytest.mark.parametrize("kind", ["stream", "memory"])
def test_the_working_folder_is_an_output_for_an_input_that_has_no_path(
    kind, shot, client, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    if kind == "stream":
        with sending(shot, cwd=shot.parent) as sender:
            intershot.run(sender.address, ".", client=client, settings={"stream.timeout": 60})
    else:
        settings = {"source.sample_rate": FS}
        intershot.run(np.load(shot)["signal"], ".", client=client, settings=settings)
    np.testing.assert_array_equal(np.hstack(intershot.open(".").signal), np.load(shot)["signal"])


@pytest.mark.parametrize(
    ("ref", "cmp", "pairs"),
    [
        ("Te, core", "Te,edge", [("Te, core", "Te,edge")]),
        ("a,b", "ne[3]", [("a,b", "ne[3]")]),
        ("b,a", "te,CORE,ne[3]", list(itertools.product("ba", ["Te, core", "ne[3]"]))),
    ],
)
def test_export_takes_names_with_commas_and_brackets(store, tmp_path, ref, cmp, pairs):
    result = submit_here("export", store, "-o", tmp_path / "out.nc", "--pair", ref, cmp)
    assert result.returncode == 0, result.stderr
    with xr.open_dataset(tmp_path / "out.nc") as exported:
        assert list(zip(exported.ref.values, exported.cmp.values, strict=True)) == pairs


def test_settings_take_names_with_commas_and_brackets(shot):
    signal = dict(zip(NAMES, np.load(shot)["signal"], strict=True))
    settings = {"source.channels": "a,b,Te, core,ne[3]", "source.bad_channels": "Te, core"}
    found = intershot.analyse(signal, FS, settings=settings)
    assert found.channel.values.tolist() == ["Te, core", "a", "b", "ne[3]"]
    assert found.masked.all("time").values.tolist() == [True, False, False, False]


def test_no_control_character_reaches_the_terminal(shot, store, tmp_path):
    odd_input = tmp_path / f"in{ALARM}.npz"
    odd_input.symlink_to(shot)
    refusal = submit_here("inspect", shot, "--set", "source.channels=nothing")
    assert_refused(refusal)
    with pytest.raises(intershot.InputError) as error:
        intershot.open(store, bad_channels="nothing")
    texts = [
        refusal.stderr,
        str(error.value),
        str(intershot.status(store)),
        submit_here("status", store).stdout,
        submit_here("inspect", odd_input).stdout,
        submit_here("config", "--set", f"watch.pattern=x{ALARM}x").stdout,
        submit_here("export", store, "-o", tmp_path / f"{ALARM}.nc").stdout,
    ]
    for text in texts:
        assert r"\u001b]0;title\u0007\u009b2J" in text
        assert text.replace("\n", "").isprintable()
    assert intershot.open(store).channel.values.tolist() == NAMES
