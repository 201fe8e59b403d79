import re
from pathlib import Path

import numpy as np
import pytest

import intershot
from intershot.pipelines.config import Config
from intershot.pipelines.config_loading import load_config
from intershot.pipelines.synthetic.files import write_shot
from streams import free_address, in_background

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_every_setting_is_documented_and_the_example_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    text = (DOCS / "configuration.md").read_text()
    keys = [
        f"{section}.{key}" for section, values in Config().model_dump().items() for key in values
    ]
    assert [key for key in keys if f"| `{key}` |" not in text] == []
    (tmp_path / "run.toml").write_text(examples("configuration.md", "toml")[0])
    assert load_config(tmp_path / "run.toml").stft.nfft == 1024


def test_the_senders_example_reaches_a_store(receive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = free_address()
    with in_background(receive, f"stream://{address}") as run:
        exec(examples("streaming.md", "python")[0].replace("127.0.0.1:27000", address), {})
        assert len(run.result().chunks["done"]) == 5


def test_the_store_page_lists_every_variable_and_its_examples_find_the_mode(
    client, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_shot(tmp_path / "shot.h5", 0.16, seed=0)
    intershot.run("shot.h5", "shot.zarr", settings={"source.channels": "1203-1304"}, client=client)
    names = {}
    exec("\n".join(examples("store.md", "python")), names)
    text = (DOCS / "store.md").read_text()
    assert [
        name for name in [*names["shot"].variables, *names["shot"].attrs] if f"`{name}`" not in text
    ] == []
    assert names["coherence"][12] > 0.99
    rise = np.diff(names["shot"].z.sel(channel=["GT1203", "GT1303"]))[0]
    assert names["phase"][12] == pytest.approx(15 * rise, abs=0.02)
