"""Inputs that are several files or no local path, and the settings that go with them."""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from intershot import InputError
from intershot.pipelines.config.loading import load_config, parse_assignment
from intershot.pipelines.config.model import (
    defining_settings,
    stored_settings,
    with_absolute_input,
)
from intershot.pipelines.config.printing import format_assignments
from intershot.pipelines.readers.revision import revision_of, watching_for_change
from intershot.pipelines.system.locations import input_settings
from intershot.pipelines.workflows.run import check_stream
from support.streams import free_address

ADDED = {"t_start": 0.0, "signals": ["\\a"], "files": ["a.h5"], "normalise": True}


def source(assignment):
    return load_config(dict([parse_assignment(f"source.{assignment}")])).source


@pytest.mark.parametrize(("name", "value"), ADDED.items())
def test_a_new_setting_is_recorded_only_if_it_is_used(name, value):
    plain, config = load_config(None), load_config({f"source.{name}": value})
    assert name not in stored_settings(plain)["source"]
    assert stored_settings(config)["source"][name] == value
    assert defining_settings(plain).keys() == defining_settings(config).keys()
    assert (defining_settings(plain) == defining_settings(config)) == (name == "files")
    assert load_config(dict(map(parse_assignment, format_assignments(config)))) == config


@pytest.mark.parametrize(
    "text",
    [r"\m1, MAX(\m2, 0)[1,*]", r'["\m1", "MAX(\m2, 0)[1,*]"]', r"['\m1', 'MAX(\m2, 0)[1,*]']"],
)
def test_signals_are_split_only_between_expressions(text):
    assert source(f"signals={text}").signals == (r"\m1", r"MAX(\m2, 0)[1,*]")


def test_a_backslash_that_became_a_tab_is_explained():
    with pytest.raises(InputError, match="backslash in double quotes"):
        source(r'signals=["\top.a"]')


def test_a_variable_is_a_name_or_a_list():
    assert source('variable=["a", "b"]').variable == ("a", "b")
    assert source('variable=["a"]').variable == "a"
    assert source("variable=a,b").variable == "a,b"
    assert source("variable=[a,b]").variable_names == ("a", "b")
    assert source("variable=[ab]").variable_names == ("[ab]",)
    with pytest.raises(InputError, match="a name, or a list of names"):
        source("variable=[]")


def test_locations_do_not_depend_on_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for given, wanted in {
        "a.h5": f"{tmp_path}/a.h5",
        "mdsplus://host/tree/1": "mdsplus://host/tree/1",
        "imas:hdf5?path=entry#magnetics": f"imas:hdf5?path={tmp_path}/entry#magnetics",
        "imas:hdf5?path=/data/entry": "imas:hdf5?path=/data/entry",
    }.items():
        assert with_absolute_input(load_config({"source.path": given})).source.path == wanted
    assert input_settings(["a.h5"]) == {"source.path": "a.h5"}
    several = {"source.path": f"{tmp_path}/x", "source.files": ["a.h5", "y/b.h5"]}
    assert input_settings(["x/a.h5", "x/y/b.h5"]) == several


def test_only_the_named_files_of_a_folder_count_as_the_input(tmp_path):
    (tmp_path / "a").write_text("1")
    before = revision_of(tmp_path, ["a"])
    with watching_for_change(tmp_path, ["a"]) as check:
        (tmp_path / "store").write_text("2")
        check()
        assert revision_of(tmp_path, ["a"]) == before
        (tmp_path / "a").write_text("12")
        assert revision_of(tmp_path, ["a"]) != before
        with pytest.raises(OSError, match="a was written to"):
            check()


def test_a_folder_that_goes_while_an_input_is_listed_is_left_out(tmp_path, monkeypatch):
    (tmp_path / "zarr.json").write_text("{}")
    expected, scandir, staging = revision_of(tmp_path), os.scandir, tmp_path / "staging"
    staging.mkdir()

    def too_late(folder):
        if Path(folder) == staging:
            staging.rmdir()
        return scandir(folder)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", too_late)
        assert revision_of(tmp_path) == expected


def test_a_receiver_says_that_it_cannot_shift_a_stream():
    config = load_config({"source.path": f"stream://{free_address()}", "source.t_start": 1})
    check_stream(config, listener := Mock())
    assert "do nothing at a stream's receiver" in listener.warn.call_args.args[0]
