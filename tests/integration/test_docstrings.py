"""`help()` is enough to use any public call: it explains each argument, and its examples run."""

import dataclasses
import doctest
import inspect
import re
import shutil
from functools import cached_property, partial
from types import FunctionType, MethodType

import h5py
import numpy as np
import pytest

import intershot
from intershot._api.accessor import Accessor
from intershot._api.plot import Plots
from intershot.pipelines.tools.synth.files import write_shot


def find_public_objects():
    """Return everything public by its name, with each class's own methods and properties."""
    found = {name: getattr(intershot, name) for name in intershot.__all__}
    found |= {"accessor": Accessor, "plot": Plots}
    for name, cls in list(found.items()):
        if not inspect.isclass(cls):
            continue
        for member_name, member in inspect.getmembers(cls):
            # This leaves out built-in methods, such as those that errors inherit.
            is_method = isinstance(member, FunctionType | MethodType | property | cached_property)
            if is_method and not member_name.startswith("_"):
                found[f"{name}.{member_name}"] = member
    return found


def is_error(value):
    return inspect.isclass(value) and issubclass(value, BaseException)


def section(docstring, title):
    """Return the text of a NumPy-style section, or nothing if the docstring lacks it."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True)).get(title, "")


def described_names(text):
    """Return the names in a section's entries, such as `ref, cmp : str`, that have a text."""
    entries = re.findall(r"^\*?(\w+(?:, \w+)*)(?: :.*)?\n +\S", text, flags=re.MULTILINE)
    return {name for entry in entries for name in entry.split(", ")}


PUBLIC = find_public_objects()
CALLS = [name for name, value in PUBLIC.items() if callable(value) and not is_error(value)]
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


def test_the_walk_finds_functions_methods_properties_and_examples():
    assert {"run", "Sender.put", "Summary.complete", "accessor.sel", "plot.movie"} <= set(PUBLIC)
    assert {"open", "accessor.average", "plot.spectrogram"} <= set(WITH_EXAMPLES)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_object_has_a_docstring(name):
    assert PUBLIC[name].__doc__


@pytest.mark.parametrize("name", CALLS)
def test_a_call_shows_and_explains_its_arguments_and_its_result(name):
    call = PUBLIC[name]
    signature, docstring = inspect.signature(call), inspect.getdoc(call) or ""
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    assert inspect.Parameter.VAR_KEYWORD not in kinds
    assert inspect.Parameter.VAR_POSITIONAL not in kinds or name == "combine"  # any number of shots

    arguments = signature.parameters.keys() - {"self"}
    described = described_names(section(docstring, "Parameters"))
    if dataclasses.is_dataclass(call):  # its arguments are its attributes
        described |= described_names(section(docstring, "Attributes")) & arguments
    assert described == arguments

    if not inspect.isclass(call) and signature.return_annotation not in (None, "None"):
        assert section(docstring, "Returns") or section(docstring, "Yields")


@pytest.fixture(scope="module")
def folder_with_a_shot(client, tmp_path_factory):
    """Make shot.h5 with the channels GT1201 to GT1308 from -0.02 to 0.14 s, and its shot.zarr."""
    folder = tmp_path_factory.mktemp("docstrings")
    write_shot(folder / "all.h5", 0.16, seed=0)
    with h5py.File(folder / "all.h5") as whole, h5py.File(folder / "shot.h5", "w") as part:
        group = part.create_group("ECEI")
        group.attrs.update(whole["ECEI"].attrs)
        for name, channel in whole["ECEI"].items():
            if name.startswith(("ECEI_GT12", "ECEI_GT13")):
                group.copy(channel, name)
    (folder / "all.h5").unlink()
    intershot.run(folder / "shot.h5", folder / "shot.zarr", client=client, progress=False)
    return folder


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_run(name, folder_with_a_shot, client, figures, tmp_path, monkeypatch):
    shutil.copytree(folder_with_a_shot, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(intershot, "run", partial(intershot.run, client=client))
    monkeypatch.setattr(intershot, "fill", partial(intershot.fill, client=client))
    monkeypatch.setattr(intershot, "run_many", partial(intershot.run_many, client=client))
    names = {"__name__": "__main__", "np": np, "intershot": intershot}
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)

    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    result = runner.run(examples, out=report.append)
    assert result.failed == 0, "".join(report)
    assert result.attempted > 0
