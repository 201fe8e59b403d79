"""Finds the releases' fixtures, and describes today's Intershot in the form that they record.

Only the public interface is used here, so that this file stays as it is when the code moves.
"""

import hashlib
import importlib.metadata
import inspect
import json
import os
import re
import runpy
import sys
import tarfile
import tomllib
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import click
import numpy as np
import pytest
import xarray as xr
from prometheus_client.parser import text_string_to_metric_families

import intershot
from support.processes import submit_here

MADE_IN = Path("/tmp/intershot-release")
N_RECORDED_VALUES = 24
SUMMARY_FACTS = (
    "input_description", "n_channels", "n_pairs", "statistics", "sample_rate", "time_range",
    "chunks", "flagged_channels", "writer", "length_known", "job", "n_chunks", "complete",
)  # fmt: skip


@dataclass(frozen=True)
class Release:
    """The folder of one release's fixtures. Tests work on copies, and never write to it."""

    folder: Path

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def unpack(self, name, into):
        with tarfile.open(self.folder / f"{name}.tar.gz") as archive:
            # Early versions of Python 3.11 have no filters, and later ones warn without one.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(into)
        return into / name

    def settings(self, recipe):
        """Return the settings that made a store, with the user's statistics as functions."""
        if "own_statistics" not in recipe:
            return recipe["settings"]
        declared = runpy.run_path(str(self.folder / "own_statistics.py"))
        listed = [declared[name] for name in recipe["own_statistics"]]
        built_in = recipe["settings"]["analysis.statistics"]
        return recipe["settings"] | {"analysis.statistics": built_in + listed}

    def checksums(self):
        files = sorted(it for it in self.folder.iterdir() if it.is_file())
        return "".join(
            f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n"
            for file in files
            if file.name != "SHA256SUMS"
        )


RELEASES = [Release(it.parent) for it in sorted(Path(__file__).parent.glob("*/stores.json"))]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.folder.name)


def each_store(condition=lambda recipe: True):
    """Parametrise a test over the released stores whose recipes meet the condition."""
    cases = [
        pytest.param(release, name, recipe, id=f"{release.folder.name}-{name}")
        for release in RELEASES
        for name, recipe in release.read("stores.json").items()
        if condition(recipe)
    ]
    return pytest.mark.parametrize(("release", "name", "recipe"), cases)


def as_json(value):
    return json.loads(json.dumps(value))


def differences(released, today, rtol=0.0, at=""):
    """List what today's value has lost or changed. A table may have gained keys."""
    if isinstance(released, dict) and isinstance(today, dict):
        found = [f"{at}/{key} is gone" for key in released if key not in today]
        for key in released:
            if key in today:
                found += differences(released[key], today[key], rtol, f"{at}/{key}")
        return found
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [it for index, pair in pairs for it in differences(*pair, rtol, f"{at}/{index}")]
    if isinstance(released, float) and type(today) in (int, float):
        is_same = np.isclose(today, released, rtol=rtol, atol=0, equal_nan=True)
    else:
        is_same = released == today and isinstance(released, bool) == isinstance(today, bool)
    return [] if is_same else [f"{at} was {released!r} and is {today!r}"]


def describe_summary(summary):
    return as_json({name: getattr(summary, name) for name in SUMMARY_FACTS})


def digests(store):
    """Return a digest of each variable's stored values, as plain xarray reads them."""
    found = {}
    for group in ("", "timings"):
        dataset = xr.open_zarr(store / group, chunks=None, decode_cf=False)
        for name, variable in dataset.variables.items():
            text = repr(variable.to_numpy().tolist())
            found[f"{group}/{name}"] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return found


def describe_result(result):
    """Return each variable's layout, its mean size, and values from all over it."""
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name="(values)")
    described = {}
    for name, variable in result.variables.items():
        values = variable.to_numpy().ravel()
        places = np.linspace(0, len(values) - 1, min(len(values), N_RECORDED_VALUES)).astype(int)
        facts = {"dims": variable.dims, "shape": variable.shape}
        if "units" in variable.attrs:
            facts["units"] = variable.attrs["units"]
        if values.dtype.kind == "f":
            finite = values[np.isfinite(values)]
            facts["n_finite"] = len(finite)
            facts["size"] = float(np.abs(finite).mean()) if len(finite) else 0.0
            facts["numbers"] = [float(f"{value:.8g}") for value in values[places]]
        else:
            facts["labels"] = [str(value) for value in values[places]]
        described[name] = facts
    return as_json(described)


def answer(store, call):
    """Evaluate one of the recorded expressions, which are what a user would type."""
    return eval(call, {"intershot": intershot, "xr": xr, "store": store})


def public_methods(instance):
    names = (name for name in dir(type(instance)) if not name.startswith("_"))
    return {
        name: getattr(instance, name) for name in names if callable(getattr(type(instance), name))
    }


def describe_parameters(function):
    described = {}
    parameters = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        facts = described[parameter.name] = {}
        if parameter.kind != parameter.POSITIONAL_ONLY:
            facts["by_keyword"] = True
        if parameter.kind != parameter.KEYWORD_ONLY:
            facts["position"] = position
        if parameter.default is not parameter.empty:
            facts["default"] = json.loads(json.dumps(parameter.default, default=repr))
        else:
            facts["required"] = True
    return described


def describe_figure(name, accessor):
    """Describe a figure's arguments. Any `**options` count as those that they pass on."""
    method = getattr(accessor.plot, name)
    own = describe_parameters(method)
    kinds = {it.kind for it in inspect.signature(method).parameters.values()}
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        return own
    result = {"movie": "images", "correlation_image": "correlation", "mode": "modes"}.get(
        name, name
    )
    passed_on = describe_parameters(getattr(accessor, result))
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        for facts in passed_on.values():
            facts.pop("position", None)
    style = {} if name == "health" else dict.fromkeys(["vmin", "vmax", "cmap", "label", "color"])
    if name == "correlation_image":
        style |= {"vmin": -1, "vmax": 1}
    return passed_on | {key: {"by_keyword": True, "default": it} for key, it in style.items()} | own


def describe_python(store):
    """Describe the arguments of everything public that can be called."""
    accessor = intershot.open(store).intershot
    described = {}
    for name in intershot.__all__:
        public = getattr(intershot, name)
        if isinstance(public, type) and issubclass(public, Exception):
            continue  # They may have no signature, so the user's script makes each of them.
        if callable(public):
            described[name] = describe_parameters(public)
    for name, method in inspect.getmembers(intershot.Sender, inspect.isfunction):
        if not name.startswith("_"):
            described[f"Sender.{name}"] = describe_parameters(method)
    for name, method in public_methods(accessor).items():
        described[f"accessor.{name}"] = describe_parameters(method)
    for name in public_methods(accessor.plot):
        described[f"plot.{name}"] = describe_figure(name, accessor)
    return described


def describe_commands():
    """Describe the flags and arguments of the click group that the console script starts."""
    (script,) = importlib.metadata.entry_points(group="console_scripts", name="submit-workflow")
    with mock.patch.object(click.Command, "main", autospec=True) as main:
        with mock.patch("signal.signal"):
            script.load()()
        group = main.call_args.args[0]
    context = click.Context(group, **group.context_settings)
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    described = {}
    for name, command in ({"submit-workflow": group} | commands).items():
        described[name], n_arguments = {}, 0
        for parameter in command.get_params(click.Context(command, context)):
            info = parameter.to_info_dict()
            facts = {key: info[key] for key in ("nargs", "multiple", "is_flag") if key in info}
            facts |= {"required": True} if info["required"] else {"default": info["default"]}
            facts["type"] = info["type"]["name"].removesuffix(" range")
            if isinstance(parameter, click.Argument):
                n_arguments += 1
                described[name][f"argument {n_arguments}"] = facts
            else:
                described[name] |= dict.fromkeys(sorted(info["opts"]), facts)
    return as_json(described)


def printed_settings(*arguments):
    """Return what `submit-workflow config` sets, and what it shows only in comments."""
    result = submit_here("config", *arguments)
    assert result.returncode == 0, result.stderr
    uncommented = re.sub(r"^#(?=\w+ = )", "", result.stdout, flags=re.MULTILINE)
    given, shown = (
        {
            f"{section}.{key}": value
            for section, values in tomllib.loads(text).items()
            for key, value in values.items()
        }
        for text in (result.stdout, uncommented)
    )
    return given, {key: value for key, value in shown.items() if key not in given}


def fetch(client, route):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(client.dashboard_link.removesuffix("/status") + route, timeout=60) as page:
        return page.read().decode()


def describe_metrics(client):
    return {
        " ".join([sample.name, *(f"{key}={it}" for key, it in sample.labels.items())]): family.type
        for family in text_string_to_metric_families(fetch(client, "/metrics"))
        for sample in family.samples
        if sample.name.startswith("intershot_")
    }


def key_paths(value, at=""):
    """Return every key of a JSON value, with the keys that lead to it."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{at}[]")}
    if isinstance(value, dict):
        below = (key_paths(item, f"{at}/{key}") for key, item in value.items())
        return {f"{at}/{key}" for key in value}.union(*below)
    return set()


def as_flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def start_program(sender_arguments, inputs, spill, *, listen="127.0.0.1:0", **more):
    """Start a Sender as the released program did, and return it with the program's samples."""
    with np.load(inputs / "probes.npz") as file:
        samples = file["signal"]
    return intershot.Sender(listen, spill=spill, **sender_arguments | more), samples


def stand_in_slurm(folder):
    """Write stand-ins for Slurm and for the jobs' Python, and return a PATH that finds them."""
    programs = {
        "sbatch": 'cat > "$(dirname "$0")/submitted.sh"; echo 812',
        "squeue": "echo '812|PENDING|Priority'",
        "scancel": "true",
        "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
        "python": f'exec "{sys.executable}" "$@"',
    }
    (folder / "bin").mkdir()
    for name, script in programs.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    return f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
