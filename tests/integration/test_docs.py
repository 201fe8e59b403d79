import re
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import intershot
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.config.model import Config
from intershot.pipelines.tools.synth.files import write_shot
from support.inputs import ecei_counts, write_kstar
from support.streams import free_address, in_background

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_every_setting_is_documented_and_the_example_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    text = (DOCS / "configuration.md").read_text()
    keys = [
        f"{section}.{key}" for section, values in Config().model_dump().items() for key in values
    ]
    assert [key for key in keys if f"| `{key}` |" not in text] == []
    assert load_config(tomllib.loads(examples("analysis.md", "toml")[0])).preprocess.keep
    (tmp_path / "run.toml").write_text(examples("configuration.md", "toml")[0])
    assert load_config(tmp_path / "run.toml").stft.nfft == 1024


def test_the_first_steps_run_as_written_and_print_what_the_page_shows(
    tmp_path, monkeypatch, capsys, figures
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    blocks = re.findall(r"```(\w+)\n(.*?)```", (DOCS / "first-steps.md").read_text(), re.DOTALL)
    names, printed = {}, ""
    for language, block in blocks[1:]:  # the first block installs
        if language == "sh":
            options = {"capture_output": True, "text": True, "timeout": 180, "check": True}
            printed = subprocess.run(["bash", "-ec", block], **options).stdout
        elif language == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        else:
            assert [
                line for line in block.splitlines() if line.split("...")[0] not in printed
            ] == []
    assert (tmp_path / "shot.png").exists()
    assert names["left"].has_data()
    assert names["right"].has_data()


def test_the_senders_example_reaches_a_store(receive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = free_address()
    with in_background(receive, f"stream://{address}") as run:
        exec(examples("streaming.md", "python")[0].replace("127.0.0.1:27000", address), {})
        assert len(run.result().chunks["done"]) == 5


@pytest.fixture(scope="module")
def folder_with_a_shot(client, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("docs"), {"source.channels": "1203-1304"}
    write_shot(folder / "whole.h5", 0.16, seed=0)
    intershot.run(folder / "whole.h5", folder / "shot.zarr", settings=settings, client=client)
    return folder


@pytest.fixture
def names(folder_with_a_shot, monkeypatch):
    """For an example's variables."""
    monkeypatch.chdir(folder_with_a_shot)
    return {}


def test_the_reading_page_has_every_method_and_its_example_draws(names, figures):
    exec(examples("reading.md", "python")[0], names)
    assert names["mean"].coherence[12] > 0.99
    assert all(ax.has_data() for ax in names["ax"].values())
    text, methods = (
        (DOCS / "reading.md").read_text(),
        dir(names["shot"].intershot) + dir(names["plot"]),
    )
    assert [it for it in methods if it[0] != "_" and not re.search(rf"[`.]{it}[(`]", text)] == []


def test_the_examples_of_conditional_analysis_run(names):
    exec("".join(examples("conditional.md", "python")), names)
    assert names["coherence"].n_spans > 900
    assert names["mean"].n_spans == 3


def test_the_report_page_has_every_key(names):
    facts, text = intershot.report("shot.zarr"), (DOCS / "report.md").read_text()
    assert [key for key in [*facts, *facts["modes"][0]] if f"`{key}`" not in text] == []


def test_the_example_of_a_statistic_is_the_quadrature_spectrum(names, client, monkeypatch):
    monkeypatch.setattr(intershot, "run", partial(intershot.run, client=client))
    exec(examples("analysis.md", "python")[0].replace("shot.h5", "shot.zarr"), names)
    pair = intershot.open("shot.zarr").intershot.pair("GT1203", "GT1303")
    error = names["result"] - pair.cross_power * np.sin(pair.cross_phase)
    assert (abs(error) < 1e-4 * pair.cross_power)[1:].all()


def test_the_example_for_fluctanas_users_draws(client, tmp_path, monkeypatch, figures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(intershot, "run", partial(intershot.run, client=client))
    write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(104, 80_000))
    exec(examples("switching.md", "python")[0], {})
    assert figures.gca().has_data()


def test_the_design_page_names_real_files_and_functions():
    text = (DOCS / "design.md").read_text()
    paths = re.findall(r"`((?:kernels|pipelines|cluster|src)/[a-z_/.]*)`", text)
    assert [path for path in paths if not (DOCS.parent / path).exists()] == []
    chunks_way = re.findall(r"^\| \d+ \| `(\S+\.py)` \| `(\w+)` \|", text, re.MULTILINE)
    assert chunks_way
    for path, function in chunks_way:
        assert f"def {function}(" in (DOCS.parent / path).read_text()


def test_every_link_leads_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]
                assert anchor in anchors, (page.name, name)


def test_the_store_page_lists_every_variable_and_its_examples_find_the_mode(names):
    exec("\n".join(examples("store.md", "python")), names)
    text = (DOCS / "store.md").read_text()
    assert [
        name for name in [*names["shot"].variables, *names["shot"].attrs] if f"`{name}`" not in text
    ] == []
    timings = xr.open_zarr("shot.zarr/timings")
    listed = [*timings.variables, *timings.attrs, *timings.attrs["workers"][0]]
    assert [name for name in listed if f"`{name}`" not in text] == []
    assert names["coherence"][12] > 0.99
    rise = np.diff(names["shot"].z.sel(channel=["GT1203", "GT1303"]))[0]
    assert names["phase"][12] == pytest.approx(15 * rise, abs=0.02)
