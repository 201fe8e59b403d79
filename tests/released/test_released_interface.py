"""A release's names, arguments, flags, settings, routes and keys still work. Additions pass."""

import json
import subprocess
import sys

import intershot
from released import releases
from released.releases import differences, each_release
from support.processes import submit, submit_here


def incompatibilities(released, today):
    """List the arguments that are gone or changed, and the new ones that a caller must give."""
    found = []
    for name, arguments in released.items():
        now = today.get(name)
        if now is None:
            found.append(f"{name} is gone")
            continue
        for key, facts in now.items():
            if facts.get("required") and not arguments.get(key, {}).get("required"):
                found.append(f"{name} now requires {key}")
        # An argument that was required may become optional.
        kept = {
            key: {fact: value for fact, value in facts.items() if fact != "required"}
            for key, facts in arguments.items()
        }
        found += differences(kept, now, at=name)
    return found


@each_release
def test_python_names_and_arguments(release, tmp_path):
    then = release.read("python.json")
    assert set(then["all"]) <= set(intershot.__all__)
    today = releases.describe_python(release.unpack("ecei.zarr", tmp_path))
    assert incompatibilities(then["calls"], today) == []


@each_release
def test_commands_and_flags(release):
    assert incompatibilities(release.read("commands.json"), releases.describe_commands()) == []


@each_release
def test_a_users_script_runs(release, client, tmp_path):
    command = [sys.executable, release.folder / "user_script.py", client.scheduler.address]
    folder = release.unpack("inputs", tmp_path)
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=220)
    assert result.returncode == 0, result.stderr
    assert "The script has ended." in result.stdout


@each_release
def test_default_settings(release):
    then = release.read("settings.json")
    given, commented = releases.printed_settings()
    assert differences(then["defaults"], given | commented) == []
    assert set(then["unset"]) <= commented.keys()


@each_release
def test_a_configuration_with_every_setting(release):
    given, _ = releases.printed_settings(release.folder / "every_setting.toml")
    assert differences(release.read("settings.json")["every_setting"], given) == []


@each_release
def test_the_choices_of_settings(release):
    for assignment, value in release.read("settings.json")["choices"].items():
        given, _ = releases.printed_settings(f"--set={assignment}")
        assert differences(value, given[assignment.partition("=")[0]], at=assignment) == []


@each_release
def test_dashboard_routes_and_metrics(release, client, tmp_path):
    then, recipe = release.read("outputs.json"), release.read("stores.json")["generic.zarr"]
    shot = release.unpack("inputs", tmp_path) / recipe["input"]
    intershot.run(shot, tmp_path / "shot.zarr", settings=recipe["settings"], client=client)
    for route in then["routes"]:
        assert releases.fetch(client, route), route
    assert differences(then["metrics"], releases.describe_metrics(client)) == []


@each_release
def test_the_report_commands_json(release, tmp_path):
    store, then = release.unpack("ecei.zarr", tmp_path), release.read("report.json")
    result = submit_here("report", store, "--json", tmp_path / "report.json")
    assert result.returncode == 0, result.stderr
    today = json.loads((tmp_path / "report.json").read_text())
    assert today["format_version"] == then["format_version"]
    assert releases.key_paths(then) - releases.key_paths(today) == set()


@each_release
def test_the_keys_of_a_profile(release, tmp_path):
    store = release.unpack("ecei.zarr", tmp_path)
    result = submit_here("profile", store, "--json", tmp_path / "profile.json")
    assert result.returncode == 0, result.stderr
    today = releases.key_paths(json.loads((tmp_path / "profile.json").read_text()))
    assert set(release.read("outputs.json")["profile"]) - today == set()


@each_release
def test_the_keys_of_a_bench(release, tmp_path):
    then = release.read("outputs.json")["bench"]
    shot = release.unpack("inputs", tmp_path) / then["input"]
    result = submit("bench", shot, *then["flags"], "--json=bench.json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    today = releases.key_paths(json.loads((tmp_path / "bench.json").read_text()))
    assert set(then["keys"]) - today == set()
