"""The commands that measure speed: `profile` after a run, and `bench` before one."""

import json
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import intershot
from intershot._cli.options import config_option, parse_settings, set_option
from intershot._cli.terminal import echo

if TYPE_CHECKING:
    from distributed import Client

    from intershot.pipelines.config.model import Config
    from intershot.pipelines.core.observer import Listener

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")

_json_option = click.option(
    "--json", "json_file", metavar="FILE", help="Also write the findings to this file, as JSON."
)


@click.command()
@click.argument("store")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write the figure to this .png, .pdf or .svg file. The default is NAME.profile.png, "
    "beside NAME.zarr.",
)
@_json_option
def profile(store: str, output: str | None, json_file: str | None) -> None:
    """Show where a run's time went, and name its bottleneck.

    This reads the timings that every run keeps in its STORE, also while the run goes on. It prints
    the time that a chunk spent in each stage, and draws the queue and the workers over time.
    """
    from intershot._cli.speed_text import profile_text
    from intershot._plots.profile import draw_profile
    from intershot._report.files import check_targets, write_file
    from intershot.pipelines.system.durable import refusing_unwritable
    from intershot.pipelines.system.paths import resolve_path
    from intershot.pipelines.tools.profile import profile_store

    store_path = resolve_path(store)
    run_profile = profile_store(store_path)
    figure_path = _figure_path(store_path, output)
    facts = run_profile.facts()
    echo(profile_text(facts))
    if json_path := check_targets(store_path, json_file)[0]:
        write_file(json_path, json.dumps(facts, indent=1))
    with refusing_unwritable(figure_path):
        figure_path.parent.mkdir(parents=True, exist_ok=True)
        draw_profile(run_profile, store_path.name).savefig(figure_path)
    echo(f"Wrote {figure_path}")


def _figure_path(store: Path, output: str | None) -> Path:
    from intershot.pipelines.system.paths import expand_path, store_name

    if output:
        path = Path(expand_path(output)).absolute()
    else:
        path = store.with_name(f"{store_name(store)}.profile.png")
    if path.suffix.lower() not in _FIGURE_SUFFIXES:
        raise intershot.InputError(f"Name the figure .png, .pdf or .svg, not {path.name}.")
    if path.resolve().is_relative_to(store):
        raise intershot.InputError(f"{path} is inside a store. Write the figure beside it.")
    return path


@click.command()
@click.argument("input", required=False)
@click.option(
    "-o",
    "--output",
    default=".",
    metavar="FOLDER",
    help="Test the disk that holds this folder. The default is the current folder.",
)
@click.option(
    "--chunks",
    type=click.IntRange(4, 10**6),
    metavar="N",
    help="Use this many chunks in each test. The default is 8 for each worker thread, and at "
    "least 32.",
)
@click.option(
    "--sweep",
    "sweeps",
    multiple=True,
    metavar="SECTION.KEY=A,B",
    help="Repeat the tests for each of these values of a setting, such as source.chunk_size, "
    "store.inner_pairs or cluster.workers. With several sweeps, every combination is tried.",
)
@config_option
@set_option
@_json_option
def bench(
    input: str | None,
    output: str,
    chunks: int | None,
    sweeps: tuple[str, ...],
    config: str | None,
    assignments: tuple[str, ...],
    json_file: str | None,
) -> None:
    """Test how fast a cluster and a disk analyse shots, and how accurately.

    This times the ingest, the computing and the writing, first each alone and then all together.
    It uses the recorded shot INPUT, or a synthetic KSTAR shot if you give none. By default it
    needs 2 GB of disk space, and it removes its files when it ends.
    """
    from intershot._api.progress import LineDisplay
    from intershot._cli.speed_text import trial_text, verdict_text
    from intershot._report.files import check_targets, write_file
    from intershot.pipelines.core.errors import RunStoppedError
    from intershot.pipelines.system.paths import resolve_path
    from intershot.pipelines.tools.bench.sweep import Bench, run_bench, summarise_bench

    folder = resolve_path(output)
    json_path = check_targets(None, json_file)[0]
    swept: dict[str, list[Any]] = {}
    for key, values in map(_parse_sweep, sweeps):
        swept.setdefault(key, []).extend(values)
    request = Bench(input, folder, config, parse_settings(assignments), swept, chunks)
    display = LineDisplay()
    trials = []
    with closing(run_bench(request, partial(_start_cluster, display), display)) as results:
        for trial in results:
            echo(trial_text(trial))
            trials.append(trial)
            facts = {"intershot": intershot.__version__} | summarise_bench(request, trials)
            # Writing after every trial keeps the findings of a sweep that is cut short.
            if json_path:
                write_file(json_path, json.dumps(facts, indent=1))
    echo(verdict_text(facts))
    if facts["accurate"] is False:
        raise RunStoppedError(
            "An error is over its limit. Do not trust this installation's results."
        )


def _start_cluster(
    listener: "Listener", config: "Config", folder: Path
) -> AbstractContextManager["Client"]:
    """Start a cluster of the full size that the settings allow, for stores in `folder`."""
    from intershot import cluster
    from intershot.pipelines.core.timeline import MAX_CHUNKS

    input_folders = (Path(config.source.path).parent,) if config.source.path else ()
    request = cluster.ClusterRequest(MAX_CHUNKS, folder, input_folders, config.analysis.uses_gpus)
    return cluster.connect(config.cluster, request, listener)


def _parse_sweep(text: str) -> tuple[str, list[Any]]:
    """Split `section.key=A,B` or `section.key=[A,B]` into the key and its values."""
    from intershot.pipelines.config.loading import parse_assignment

    key, _, listed = (part.strip() for part in text.partition("="))
    if not (key and listed.strip("[], ")):
        raise intershot.InputError(
            f"--sweep takes section.key=A,B, such as cluster.workers=1,2, not '{text}'."
        )
    is_one_list = listed.startswith("[") and isinstance(parse_assignment(text)[1], list)
    _, values = parse_assignment(text if is_one_list else f"{key}=[{listed}]")
    if not isinstance(values, list):
        # Words without quotes, as in hann,hamming, are not TOML, so parse each by itself.
        words = listed.strip("[]").split(",")
        values = [parse_assignment(f"{key}={word}")[1] for word in words]
    return key, values
