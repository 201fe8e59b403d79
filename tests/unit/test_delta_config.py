"""A configuration in Delta's form is translated, or refused in Delta's own terms."""

import tomllib
from functools import partial

import pytest

from intershot.pipelines.config.loading import load_config
from intershot.pipelines.tools.synth.files import write_shot
from support.delta_config import BANDPASS, DATAMAN, FILE, STFT, write_delta_config
from support.processes import assert_refused, submit_here


@pytest.fixture
def delta(tmp_path):
    (tmp_path / FILE).touch()
    return partial(write_delta_config, tmp_path)


def test_printed_as_toml_it_means_the_same(delta, tmp_path):
    steps = {"wavelet": {}, "bandpass_fir": BANDPASS, "plot": {"time_range": [1, 2]}, "stft": STFT}
    tasks = {"coherence": {"ref_channels": [1, 1, 1, 2]}, "crosspower": {"cmp_channels": [2] * 4}}
    config = delta(preprocess=steps, analysis=tasks, transport_rx=DATAMAN)
    printed = submit_here("config", config).stdout
    assert "# Delta's Mongo storage becomes a Zarr store." in printed
    assert tomllib.loads(printed)["preprocess"]["butterworth"]["order"] == 5
    (tmp_path / "ours.toml").write_text(printed)
    assert load_config(tmp_path / "ours.toml").model_dump() == load_config(config).model_dump()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"diagnostic": {"name": "nstxgpi"}}, "only kstarecei"),
        ({"diagnostic": {"shotnr": "last"}}, 'diagnostic.shotnr is "last"'),
        ({"diagnostic": {"datasource": {"channel_range": [1, 8]}}}, "channel_range is [1, 8]"),
        ({"task_list": []}, "task_list"),
        ({"preprocess": []}, "preprocess is []"),
        ({"preprocess": {"bandpass_fir": {"N": 5}}}, "lacks preprocess.bandpass_fir.Wn"),
        ({"preprocess": {"bandpass_fir": BANDPASS | {"Wn": [5e3, 9e3]}}}, "below the Nyquist"),
        ({"analysis": {"coherence": {"ref_channels": [0, 0, 23, 7]}}}, "counted from 1"),
        ({"transport_rx": {"engine": "dataman"}}, "lacks transport_rx.params.IPAddress"),
        ({"transport_rx": {"engine": "pigeon"}}, "BP4, BP5, SST or DataMan"),
    ],
)
def test_a_mistake_is_named_in_deltas_terms(delta, changes, cause):
    assert_refused(submit_here("config", delta(**changes)), cause)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"preprocess": {"bandpass_fir": BANDPASS | {"N": 99}}}, "preprocess.bandpass_fir.N = 99"),
        ({"preprocess": {"bandpass_fir": BANDPASS | {"btype": "low"}}}, "bandpass_fir is bad"),
        ({"preprocess": {"wavelet": {"wavelet_levels": 0}}}, "wavelet.wavelet_levels = 0"),
        ({"preprocess": {"plot": {"time_range": [2, 1]}}}, "preprocess.plot.time_range = [2, 1]"),
        ({"preprocess": {"stft": {"nfft": 1}}}, "preprocess.stft.nfft = 1"),
        ({"preprocess": {"stft": {"nfft": 8192}}}, "is diagnostic.datasource.chunk_size"),
        ({"diagnostic": {"shotnr": -1}}, "diagnostic.shotnr = -1"),
        ({"diagnostic": {"datasource": {"num_chunks": 0}}}, "datasource.num_chunks = 0"),
        ({"diagnostic": {"datasource": {"t_norm": [1]}}}, "datasource.t_norm = [1]"),
        ({"transport_rx": {"engine": "sst", "params": {"TimeOut": -1}}}, "params.TimeOut = -1"),
    ],
)
def test_a_value_that_our_settings_refuse_is_named_by_deltas_key(delta, changes, cause):
    assert_refused(submit_here("config", delta(**changes)), "In the Delta configuration", cause)


def test_an_overriding_value_is_not_blamed_on_deltas_file(delta):
    result = submit_here("config", delta(), "--set", "stft.nfft=1")
    assert_refused(result, "stft.nfft = 1")
    assert "Delta" not in result.stderr


@pytest.mark.parametrize("command", ["inspect", "run"])
def test_a_value_that_the_input_refuses_is_named_by_deltas_key(delta, tmp_path, command):
    config = delta(diagnostic={"datasource": {"source_file": FILE, "t_norm": [-99, -89]}})
    (tmp_path / FILE).unlink()
    write_shot(tmp_path / FILE, 0.02, seed=0)
    cause = "source.dark_window is diagnostic.datasource.t_norm"
    assert_refused(submit_here(command, "-c", config), cause)
