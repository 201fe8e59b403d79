"""The mistakes that `submit-workflow bench` refuses before it starts a cluster."""

import pytest

from support.processes import assert_refused, submit_here


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sweep=stft.nfft"], "--sweep takes"),
        (["--sweep=stft.nftt=64,128"], "Did you mean 'stft.nfft'"),
        (["--sweep=stft.window=hann,wrong"], "stft.window"),
        (["--sweep=analysis.enabled=true,false"], "cannot be swept"),
        (["stream://127.0.0.1:1"], "is a stream"),
        (["-o", "/proc/x"], "Cannot write"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    result = submit_here("bench", *arguments)
    assert_refused(result, cause)
    assert (result.stdout, list(tmp_path.iterdir())) == ("", [])
