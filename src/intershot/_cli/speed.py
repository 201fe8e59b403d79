"""Commands that measure speed."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import click

import intershot
from intershot._cli.options import config_option, parse_settings, set_option

_PICTURES = (".png", ".pdf", ".svg")

_as_json = click.option(
    "--json", "json_file", metavar="FILE", help="The same findings, for programs."
)


@click.command()
@click.argument("store")
@click.option("-o", "--output", metavar="FILE", help="The figure. [default: NAME.profile.png]")
@_as_json
def profile(store: str, output: str | None, json_file: str | None) -> None:
    """Show where a run's time went, and name its bottleneck."""
    from intershot._cli.speed_text import profile_text
    from intershot._plots.profile import draw_profile
    from intershot._report.files import check_targets, write_file
    from intershot.pipelines.system.durable import refusing_unwritable
    from intershot.pipelines.system.paths import expand_path
    from intershot.pipelines.tools.profile import profile_store

    path = Path(expand_path(store)).resolve()
    found, usual = profile_store(path), f"{path.name.removesuffix('.zarr')}.profile.png"
    picture = Path(expand_path(output)).absolute() if output else path.with_name(usual)
    if picture.suffix.lower() not in _PICTURES:
        raise intershot.InputError(f"Name the figure .png, .pdf or .svg, not {picture.name}.")
    if picture.resolve().is_relative_to(path):
        raise intershot.InputError(f"{picture} is inside a store. Write beside it.")
    click.echo(profile_text(found.facts()))
    if target := check_targets(path, json_file)[0]:
        write_file(target, json.dumps(found.facts(), indent=1))
    with refusing_unwritable(picture):
        picture.parent.mkdir(parents=True, exist_ok=True)
        draw_profile(found, path.name).savefig(picture)
    click.echo(f"Wrote {picture}")


@click.command()
@click.argument("input", required=False)
@click.option(
    "-o", "--output", default=".", metavar="FOLDER", help="On the disk to test. [default: .]"
)
@click.option(
    "--chunks",
    type=click.IntRange(4, 10**6),
    metavar="N",
    help="In each test. [default: 8 for each thread, at least 32]",
)
@click.option(
    "--sweep",
    "sweeps",
    multiple=True,
    metavar="SECTION.KEY=A,B",
    help="Try each value, such as of source.chunk_size, store.inner_pairs or cluster.workers.",
)
@config_option
@set_option
@_as_json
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

    It runs the ingest, the computing and the writing alone and then together, on INPUT or else
    on a synthetic KSTAR shot. It needs 2 GB by default, and leaves no file.
    """
    from intershot._cli.bench import Bench, run_bench, summarise_bench
    from intershot._cli.speed_text import trial_text, verdict_text
    from intershot._report.files import check_targets, write_file
    from intershot.pipelines.core.errors import RunStoppedError
    from intershot.pipelines.system.paths import expand_path

    folder, trials = Path(expand_path(output)).resolve(), []
    target = check_targets(None, json_file)[0]
    swept: dict[str, list[Any]] = {}
    for key, values in map(_parse_sweep, sweeps):
        swept.setdefault(key, []).extend(values)
    plan = Bench(input, folder, config, parse_settings(assignments), swept, chunks)
    with closing(run_bench(plan)) as results:
        for trial in results:
            click.echo(trial_text(trial))
            trials.append(trial)
            if target:  # after each, so that a sweep which is cut short keeps its findings
                write_file(target, json.dumps(summarise_bench(plan, trials), indent=1))
    facts = summarise_bench(plan, trials)
    click.echo(verdict_text(facts))
    if facts["accurate"] is False:
        raise RunStoppedError(
            "An error is over its limit. Do not trust this installation's results."
        )


def _parse_sweep(text: str) -> tuple[str, list[Any]]:
    from intershot.pipelines.config.loading import parse_assignment

    key, _, listed = (part.strip() for part in text.partition("="))
    if not (key and listed.strip("[], ")):
        raise intershot.InputError(
            f"--sweep takes section.key=A,B, such as cluster.workers=1,2, not '{text}'."
        )
    is_one_list = listed.startswith("[") and isinstance(parse_assignment(text)[1], list)
    _, values = parse_assignment(text if is_one_list else f"{key}=[{listed}]")
    if not isinstance(values, list):
        values = [parse_assignment(f"{key}={it}")[1] for it in listed.strip("[]").split(",")]
    return key, values
