"""What is asked of Slurm, checked without one. Bash is the reference for quoting."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import intershot
from intershot._cli import commands
from intershot.cluster.slurm.script import quote
from intershot.pipelines.config.loading import load_config, parse_assignment

SITES = Path(__file__).parents[2] / "cluster" / "sites"


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    """A function that returns the script of `run --dry-run`, and checks that no file appears."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SCRATCH", raising=False)

    def run(*more, output="out.zarr", **cluster):
        settings = [f"--set=cluster.{key}={value}" for key, value in cluster.items()]
        before = list(tmp_path.rglob("*"))
        result = CliRunner().invoke(
            commands, ["run", "shot.h5", "-o", output, "--dry-run", *more, *settings]
        )
        assert result.exit_code == 0, result.output
        assert list(tmp_path.rglob("*")) == before
        return result.stdout

    return run


def directives(script):
    return dict(re.findall(r"^#SBATCH --([\w-]+)=(.*)", script, re.MULTILINE))


def command_of(script):
    """Return the words that Bash makes of the script's last command."""
    without_log = script.replace("\nexec >", "\n: >/dev/null #")
    printing = without_log.replace("\nexec ", "\nprintf '%s\\0' ")
    result = subprocess.run(["bash"], input=printing.encode(), capture_output=True, check=True)
    return os.fsdecode(result.stdout).split("\0")[:-1]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_text_is_one_word_on_one_line(texts):
    line = " ".join(map(quote, texts))
    assert len(line.splitlines()) == 1
    assert command_of(f"\nexec {line}") == texts


def test_a_batch_script_carries_every_setting_unchanged(dry_run, tmp_path, monkeypatch):
    monkeypatch.setenv("INTERSHOT_SECRET", "0123456789abcdef-secret")
    (tmp_path / "run.toml").write_text(
        """
        source = {channels = ["it's", "a\\nb\\u007f😀"], time_range = [1e-5, 2]}
        stft.window = ["kaiser", 14]
        analysis = {statistics = [], pairs = {ref = ["it's"], cmp = ["$(x)"]}}
        stream.parameters.QueueLimit = 3
        """
    )
    output = "a 'b' \"c\"\n#SBATCH --x `d`"
    script = dry_run("--batch", "-c", "run.toml", "--overwrite", output=output, walltime="01:30:00")
    words = command_of(script)
    assert (words[1:5], words[-1]) == (["-P", "-m", "intershot", "run"], "--overwrite")
    inside = load_config(
        dict(parse_assignment(word.removeprefix("--set=")) for word in words[5:-1])
    )
    paths = {"source.path": tmp_path / "shot.h5", "store.path": tmp_path / output}
    expected = load_config("run.toml", paths)
    assert inside.model_dump(exclude={"cluster"}) == expected.model_dump(exclude={"cluster"})
    assert (inside.cluster.kind, directives(script)["time"]) == ("allocation", "01:30:00")
    assert "0123456789abcdef" not in script


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ({"workers": 300}, {"nodes": "3", "cpus-per-task": "200", "constraint": "cpu"}),
        ({}, {"nodes": "1", "cpus-per-task": "256", "qos": "regular"}),
        ({"workers": 4, "qos": "shared"}, {"cpus-per-task": "8", "qos": "shared", "mem": "13000M"}),
        ({"site": "perlmutter-gpu"}, {"constraint": "gpu", "gpus-per-node": "4"}),
        ({"memory": "0", "account": 1234}, {"mem": "0", "account": "1234"}),
        ({"memory": "2G", "walltime": 90}, {"mem": "2048M", "time": "90"}),
    ],
)
def test_a_batch_job_books_what_the_workers_need(dry_run, cluster, expected):
    found = directives(dry_run("--batch", **{"site": "perlmutter-cpu"} | cluster))
    assert {key: found[key] for key in expected} == expected
    assert "partition" not in found


def test_the_gpu_preset_gives_each_gpu_a_worker(dry_run):
    assert {"--workers=4", "--threads=32"} <= set(command_of(dry_run(site="perlmutter-gpu")))
    job = dry_run("--batch", site="perlmutter-gpu", workers=8)
    assert (directives(job)["nodes"], directives(job)["cpus-per-task"]) == ("2", "128")
    assert {'--set=analysis.backend="cuda"', "--set=cluster.processes=4"} <= set(command_of(job))
    with pytest.raises(AssertionError, match="book no GPU"):
        dry_run(site="perlmutter-gpu", gpus=0)


@pytest.mark.parametrize("flags", [[], ["--batch"]])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_part_of_a_node_books_the_32_cpus_for_each_gpu_that_the_shared_qos_wants(
    dry_run, flags, workers
):
    found = directives(dry_run(*flags, site="perlmutter-gpu", qos="shared", workers=workers))
    assert (found["gpus-per-node"], found["cpus-per-task"]) == (str(workers), str(32 * workers))
    # NERSC counts each 1,760 MB as a CPU too.
    assert int(found["mem"].removesuffix("M")) <= 32 * workers * 1760


@pytest.mark.parametrize("site", ["perlmutter-cpu", "perlmutter-gpu"])
def test_the_file_of_the_nersc_page_books_one_node_with_either_preset(dry_run, tmp_path, site):
    page = (SITES.parents[1] / "docs/nersc.md").read_text()
    (tmp_path / "nersc.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert directives(dry_run("--batch", "-c", "nersc.toml", site=site))["nodes"] == "1"


def test_a_batch_job_without_a_preset_has_a_worker_for_each_gpu(dry_run):
    job = dry_run("--batch", "--set=analysis.backend=cuda", gpus=2, cores=16)
    assert {"--set=cluster.workers=2", "--set=cluster.processes=2"} <= set(command_of(job))


def test_a_container_keeps_the_users_groups_and_gets_the_jobs_gpus(dry_run):
    cluster = {"kind": "slurm", "image": "it", "container_runtime": "podman-hpc"}
    on_cpus = command_of(dry_run(**cluster))
    assert "--group-add=keep-groups" in on_cpus[: on_cpus.index("it")]
    on_gpus = dry_run("--set=analysis.backend=cuda", job_extra_directives="--gpus=1", **cluster)
    assert {"--gpu", "--env=CUDA_VISIBLE_DEVICES"} <= set(command_of(on_gpus)) - set(on_cpus)


def test_a_copy_of_a_preset_serves_another_site(dry_run, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path / "scratch"))
    shutil.copy(SITES / "perlmutter-cpu.toml", "ours.toml")
    script = dry_run(site="ours.toml", interface="ib0", workers=1000)
    assert directives(script)["output"].startswith(f"{tmp_path}/scratch/intershot-jobs/")
    assert {"--workers=128", "--threads=2", "--interface=ib0"} <= set(command_of(script))


@pytest.mark.parametrize(
    ("runtime", "start"),
    [("shifter", ["shifter", "--image=lab/it:1"]), ("podman-hpc", ["podman-hpc", "run"])],
)
def test_workers_start_in_an_image(dry_run, tmp_path, runtime, start):
    words = command_of(dry_run(kind="slurm", image="lab/it:1", container_runtime=runtime))
    assert words[:2] == start
    assert words[words.index("-P") - 1] == "python3"
    assert (f"--volume={tmp_path}:{tmp_path}" in words) == (runtime == "podman-hpc")


def test_workers_start_by_the_module_name_that_a_released_image_has(dry_run):
    words = command_of(dry_run(kind="slurm", image="lab/it:1"))
    assert words[words.index("-m") + 1] == "intershot.cluster.jobs.worker"


@pytest.mark.parametrize(
    ("cluster", "phrase"),
    [
        ({"account": "a\n#SBATCH --hold"}, "one line"),
        ({"walltime": "2h"}, "HH:MM:SS"),
        ({"memory": 64}, "such as 64GB"),
        ({"job_extra_directives": ["hold"]}, "one option of sbatch"),
        ({"job_extra_directives": ["-J mine"]}, "by their names"),
        ({"processes": 8, "cores": 4}, "as many cores"),
        ({"kind": "existing"}, "address or scheduler_file"),
        ({"kind": "slurm", "adaptive": True}, "needs workers"),
        ({"dashboard_link": "{host.x}"}, "its fields"),
        ({"site": "perlmuter-cpu"}, "Did you mean 'perlmutter-cpu'"),
    ],
)
def test_bad_cluster_settings_are_named(cluster, phrase):
    with pytest.raises(intershot.InputError, match=phrase):
        load_config({"cluster": cluster})


def test_slurm_settings_alone_do_not_run_a_shot_on_the_login_node(tmp_path):
    with pytest.raises(intershot.InputError, match=r"Set cluster\.kind=slurm"):
        intershot.run("shot.h5", tmp_path / "out.zarr", settings={"cluster.account": "m1"})
