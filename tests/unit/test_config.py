"""Settings are loaded as people write them, printed with their help, or refused plainly."""

import doctest
import json
import re
import tomllib

import numpy as np
import pytest
import scipy.signal

import intershot
from intershot import InputError
from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.loading import load_config, parse_assignment
from intershot.pipelines.config.model import Config, StftConfig, defining_settings
from intershot.pipelines.config.printing import format_config
from intershot.pipelines.config.types import nested_fields
from support.processes import submit_here


def with_sets(*assignments, base=None):
    return load_config(base, dict(map(parse_assignment, assignments)))


def test_the_defaults_are_the_reference_analysis():
    config = with_sets()
    assert (config.source.chunk_size, config.stft.nfft, config.stft.hop) == (10_000, 512, 256)
    assert (config.stft.window, config.stft.detrend) == ("hann", "constant")
    assert config.analysis.statistics == (
        "cross_power",
        "coherence",
        "cross_phase",
        "cross_correlation",
    )
    assert (config.analysis.pairs, config.analysis.backend, config.cluster.kind) == (
        "all",
        "cpu",
        "local",
    )


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("stft.nfft=1024", 1024),
        ("source.chunk_size = 2e4", 20_000),
        ("stft.window=Hamming", "hamming"),
        ('stft.window=["kaiser", 14]', ("kaiser", 14)),
        ("stft.detrend=None", "none"),
        ("analysis.statistics=coherence", ("coherence",)),
        ("analysis.statistics=[coherence,cross_phase,coherence]", ("coherence", "cross_phase")),
        ('analysis.statistics=["auto_power"]', ()),
        ("analysis.pairs=neighbors", "neighbours"),
        ("source.channels=[1203, 1204]", ("1203", "1204")),
        ("source.channels=0101-0208", ("0101-0208",)),
        ("source.time_range=[-0.1, 2]", (-0.1, 2.0)),
    ],
)
def test_values_as_people_type_them(assignment, expected):
    section, key = parse_assignment(assignment)[0].split(".")
    assert getattr(getattr(with_sets(assignment), section), key) == expected


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("stft.nftt=256", "Unknown setting 'stft.nftt'. Did you mean 'stft.nfft'?"),
        ("nfft=256", "Did you mean 'stft.nfft'?"),
        ("sftt.nfft=256", "Unknown section 'sftt'. Did you mean 'stft'?"),
        ("analysis.ref=a", "Did you mean 'analysis.pairs.ref'?"),
        ("analysis.pairs.ref=a", "analysis.pairs.cmp is missing"),
        ("analysis.pairs=some", '"all", "neighbours" or'),
        ("analysis.statistics=coherance", "Did you mean 'coherence'?"),
        ("stft=3", "stft is a section"),
        ("stft.nfft=many", 'stft.nfft = "many"'),
        ("stft.nfft=0", "stft.nfft = 0"),
        ("stft.nfft=8192", "source.chunk_size (10000) must hold two segments"),
        ("stft.overlap=50", "stft.overlap = 50: it should be less than 1"),
        ("stft.overlap=nan", "stft.overlap"),
        ("cluster.workers=true", "it should be a number"),
        ("cluster.dashboard_address=8787x", "HOST:PORT"),
        ("source.time_range=[2, 1]", "the start should be below the end"),
        ("source.time_range=1", "[start, end]"),
        ("source.channels=[]", "source.channels is empty"),
        ("store.path=$INTERSHOT_UNSET/out.zarr", "$INTERSHOT_UNSET in the path"),
        ("cluster.timeout=1e10", "cluster.timeout"),
        ("stft.nfft", "--set takes section.key=value"),
    ],
)
def test_a_mistake_is_named(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        with_sets(assignment)


def test_a_file_is_overridden_key_by_key_and_its_paths_are_relative_to_it(tmp_path):
    file = tmp_path / "run.toml"
    file.write_bytes(
        b'\xef\xbb\xbf[stft]\r\nnfft = 64\r\noverlap = 0\r\n[source]\r\npath = "a b.h5"'
    )
    config = with_sets("stft.nfft=128", base=file)
    assert (config.stft.nfft, config.stft.overlap) == (128, 0)
    assert config.source.path == str(tmp_path / "a b.h5")


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"[stft", "not valid TOML"), (b"# caf\xe9", "UTF-8")],
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "run.toml")


def test_only_settings_that_change_the_numbers_define_a_store():
    usual = defining_settings(with_sets())
    reordered = "analysis.statistics=coherence,cross_correlation,cross_phase,cross_power"
    assert defining_settings(with_sets("cluster.workers=7", "source.path=x", reordered)) == usual
    assert defining_settings(with_sets("stft.overlap=0.75")) != usual


def test_numpy_values_are_taken_as_pythons():
    source = {"channels": np.arange(2), "bad_channels": range(1), "time_range": np.array([1, 1.2])}
    config = load_config({"source": source, "stft.nfft": np.int64(64)})
    assert (config.source.channels, config.source.bad_channels) == (("0", "1"), ("0",))
    assert (config.source.time_range, config.stft.nfft) == ((1, 1.2), 64)


@pytest.mark.parametrize("nfft", [2, 3, 127, 500, 512, 4096])
def test_the_default_window_is_scipys_to_the_last_bit(nfft):
    window = make_window(StftConfig(nfft=nfft))
    assert window.tolist() == scipy.signal.get_window("hann", nfft).tolist()


TOML = '[source]\npath = "$DATA/a b.h5"\n[store]\npath = "~/o.zarr"\n[stft]\ndetrend = "LINEAR"\n'
JSON = json.dumps(tomllib.loads(TOML), indent=2)


@pytest.mark.parametrize(("name", "text"), [("a.toml", TOML), ("a.JSON", JSON), ("a.txt", JSON)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, monkeypatch, name, text, encoding):
    monkeypatch.setenv("DATA", "my data")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    config = load_config(f"~/{name}")
    assert config.source.path == str(tmp_path / "my data/a b.h5")
    assert (config.store.path, config.stft.detrend) == (str(tmp_path / "o.zarr"), "linear")


def test_the_printed_defaults_load_and_so_does_each_example(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    printed = submit_here("config").stdout
    assert load_config(tomllib.loads(printed)).model_dump() == Config().model_dump()
    every = tomllib.loads(re.sub(r"(?m)^#(?=\w)", "", printed))
    assert {name: [*values] for name, values in every.items()} == {
        name: [*values] for name, values in Config().model_dump().items()
    }
    for section, values in every.items():
        for key, value in values.items():
            assert getattr(getattr(load_config({section: {key: value}}), section), key) is not None


def every_field(fields):
    for name, field in fields.items():
        yield name, field
        yield from every_field(nested_fields(field))


def test_every_setting_is_described_and_has_a_default_or_an_example():
    comments = " ".join(re.findall(r"(?m)^# +(.*)", format_config(Config())))
    for name, field in every_field(Config.model_fields):
        assert re.fullmatch(r"[A-Z].* .*\.", field.description or ""), name
        assert "".join(field.description.split()) in "".join(comments.split()), name
        assert field.examples or not (field.is_required() or field.default is None), name


def test_the_example_of_a_custom_statistic_runs():
    names = {"np": np, "intershot": intershot}
    (example,) = doctest.DocTestFinder().find(intershot.statistic, globs=names)
    outcome = doctest.DocTestRunner().run(example, clear_globs=False)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)
    assert load_config(example.globs["settings"]).analysis.statistics == ("coherence", "quadrature")


def test_odd_text_survives_printing():
    path, parameters = 'a "b"\\\n\u03b2\x7f.h5', {"a b": "#"}
    config = load_config({"source.path": path, "stream": {"parameters": parameters}})
    printed = tomllib.loads(format_config(config))
    assert (printed["source"]["path"], printed["stream"]["parameters"]) == (path, parameters)
