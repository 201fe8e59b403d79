"""The commands that measure speed: `profile`, `bench` and `bench-imaging`."""

import json
import math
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
    from matplotlib.figure import Figure

    from intershot.pipelines.config.model import Config
    from intershot.pipelines.core.observer import Listener
    from intershot.pipelines.tools.imaging.run import ImagingBench

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
# A sound installation keeps the visibilities' RMS error below this, for any sky.
_LEAST_TARGET_ERROR = 6e-6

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
    from intershot.pipelines.system.paths import resolve_path
    from intershot.pipelines.tools.profile import profile_store

    store_path = resolve_path(store)
    run_profile = profile_store(store_path)
    figure_path = _figure_path(store_path, output)
    facts = run_profile.facts()
    echo(profile_text(facts))
    if json_path := check_targets(store_path, json_file)[0]:
        write_file(json_path, json.dumps(facts, indent=1))
    _save_figure(draw_profile(run_profile, store_path.name), figure_path)


def _save_figure(figure: "Figure", path: Path) -> None:
    from intershot.pipelines.system.durable import refusing_unwritable

    with refusing_unwritable(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    echo(f"Wrote {path}")


def _figure_path(store: Path | None, output: str | None) -> Path:
    """Return the file that was named, or else the one beside the store."""
    from intershot.pipelines.system.paths import expand_path, store_name

    if output:
        path = Path(expand_path(output)).absolute()
    else:
        assert store is not None
        path = store.with_name(f"{store_name(store)}.profile.png")
    if path.suffix.lower() not in _FIGURE_SUFFIXES:
        raise intershot.InputError(f"Name the figure .png, .pdf or .svg, not {path.name}.")
    if store and path.resolve().is_relative_to(store):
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


class _Number(click.FloatRange):
    """A number in a range. Click's own check lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def _parse_range(
    _context: click.Context, option: click.Parameter, text: str
) -> tuple[float, float]:
    """Split FIRST:LAST into two numbers, which must be a day of times or radio frequencies."""
    low, high = (-86_400, 86_400) if option.name == "time" else (1e6, 1e13)
    try:
        first, last = map(float, text.split(":"))
    except ValueError:
        first = last = math.nan
    if not low <= first <= last <= high:
        raise click.BadParameter(
            f"it should be two rising numbers from {low:g} to {high:g}, such as {option.default}, "
            f"not '{text}'."
        )
    return first, last


def _count_option(name: str, most: int, text: str, default: int | None = None) -> Any:
    kind = click.IntRange(2 if name == "--antennas" else 1, most)
    return click.option(name, type=kind, default=default, show_default=True, metavar="N", help=text)


@click.command()
@click.option(
    "--size",
    default="tiny",
    show_default=True,
    help="Use the size tiny, small, medium or large, or give the widths IMAGE-FACET-SUBGRID, such "
    "as 8k-2k-512. The size also sets the default numbers of antennas, times and channels.",
)
@click.option(
    "-o",
    "--output",
    metavar="STORE",
    help="Write the visibilities to this Zarr store. Without it, the test is a dry run.",
)
@click.option("--overwrite", is_flag=True, help="Replace the store of an earlier test.")
@_count_option("--antennas", 4096, "Generate a layout of this many antennas.")
@click.option(
    "--layout",
    metavar="FILE",
    help="Read the antennas from this CSV table, with the columns east, north and up in m, or "
    "geocentric x, y and z. Headings are optional.",
)
@click.option(
    "--latitude",
    type=_Number(-90, 90),
    default=-26.8,
    show_default=True,
    metavar="DEGREES",
    help="Put the antennas at this latitude, unless their positions are geocentric.",
)
@click.option(
    "--declination",
    type=_Number(-90, 90),
    default=-50.0,
    show_default=True,
    metavar="DEGREES",
    help="Centre the image on this declination.",
)
@click.option(
    "--time",
    default="-450:450",
    show_default=True,
    callback=_parse_range,
    metavar="FIRST:LAST",
    help="Observe over this range, in seconds after the image crosses the meridian.",
)
@_count_option("--times", 10**6, "Observe at this many times.")
@_count_option("--time-chunk", 10**6, "Put this many times into a chunk.", 32)
@click.option(
    "--frequency",
    default="260e6:300e6",
    show_default=True,
    callback=_parse_range,
    metavar="FIRST:LAST",
    help="Observe over this band, in Hz.",
)
@_count_option("--channels", 10**6, "Observe at this many frequencies.")
@_count_option("--frequency-chunk", 10**6, "Put this many channels into a chunk.", 256)
@_count_option("--sources", 10**6, "Put this many point sources on random pixels.", 10)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    metavar="N",
    help="Draw the sources and the generated layout with this seed.",
)
@click.option(
    "--target-error",
    type=_Number(0),
    default=1e-5,
    show_default=True,
    metavar="RMS",
    help="Fail if the samples' RMS error is over this share of their RMS value. The least is "
    f"{_LEAST_TARGET_ERROR:g}.",
)
@_count_option("--queue", 64, "Keep at most this many batches in flight for each worker.", 4)
@click.option(
    "--figure",
    metavar="FILE",
    help="Write the figure to this .png, .pdf or .svg file. The default is NAME.profile.png beside "
    "NAME.zarr, and no figure for a dry run.",
)
@config_option
@set_option
@_json_option
def bench_imaging(**options: Any) -> None:
    """Test a cluster's network, processors and disk by predicting a telescope's visibilities.

    This is the SKA's Imaging I/O Test. The workers hold the facets of an image, and all send each
    other contributions to subgrids of its Fourier plane. They degrid the visibilities from those,
    check samples of them against the direct sum, and write them.
    """
    from intershot._api.progress import LineDisplay
    from intershot._cli.speed_text import imaging_text
    from intershot._report.files import check_targets, write_file
    from intershot.pipelines.config.loading import check_kind_is_chosen, load_config
    from intershot.pipelines.core.errors import RunStoppedError
    from intershot.pipelines.system.durable import check_writable, refusing_unwritable
    from intershot.pipelines.tools.imaging.run import run_imaging

    fixed = {"source.path": None, "analysis.backend": "cpu"}
    config = load_config(options["config"], parse_settings(options["assignments"]), fixed)
    check_kind_is_chosen(config)
    config = config.changed("cluster", adaptive=False)  # The facets are dealt out only once.
    request, figure_path = _imaging_request(config, options), None
    store = request.output
    json_path = check_targets(store, options["json_file"])[0]
    if store or options["figure"]:
        figure_path = _figure_path(store, options["figure"])
        with refusing_unwritable(figure_path):
            check_writable(figure_path.parent)
    display = LineDisplay(unit="batches")
    folder = store.parent if store else Path.cwd()
    findings = run_imaging(request, partial(_start_cluster, display, config, folder), display)
    facts = {"intershot": intershot.__version__, "store": store and str(store)} | findings.facts()
    echo(imaging_text(facts))
    if json_path:
        write_file(json_path, json.dumps(facts, indent=1))
    if figure_path:
        from intershot._plots.profile import draw_timeline

        title = f"bench-imaging {facts['size']}, limited by the {facts['bottleneck']}"
        if facts["shares"]["idle"] > facts["shares"][facts["bottleneck"]]:
            title += ", but idle for longer"
        _save_figure(draw_timeline(findings.timeline(), title), figure_path)
    if not facts["accurate"]:
        raise RunStoppedError(
            f"The visibilities miss the target error of {facts['target_error']:g}. A sound "
            f"installation reaches {_LEAST_TARGET_ERROR:g} or less."
        )


def _imaging_request(config: "Config", options: dict[str, Any]) -> "ImagingBench":
    """Turn the options of `bench-imaging` into a request. The size fills in what they leave out."""
    from intershot.pipelines.system.paths import resolve_path
    from intershot.pipelines.tools.imaging.antennas import generate_layout, read_layout
    from intershot.pipelines.tools.imaging.observation import Axis, Observation, Sky
    from intershot.pipelines.tools.imaging.run import ImagingBench
    from intershot.pipelines.tools.imaging.sizes import parse_size

    if options["target_error"] < _LEAST_TARGET_ERROR:
        raise intershot.InputError(
            f"Give a --target-error of {_LEAST_TARGET_ERROR:g} or more. The kernels have a fixed "
            "width and work in float32, so they cannot promise less."
        )
    size, n_antennas, n_times, n_channels = parse_size(options["size"])
    latitude, seed = options["latitude"], options["seed"]
    if options["layout"] is None:
        antennas = generate_layout(options["antennas"] or n_antennas, size, latitude, seed)
    elif options["antennas"]:
        raise intershot.InputError("Give either --layout or --antennas, not both.")
    else:
        antennas = read_layout(resolve_path(options["layout"]), latitude)
    time = Axis(options["time"], options["times"] or n_times, options["time_chunk"])
    frequency = Axis(
        options["frequency"], options["channels"] or n_channels, options["frequency_chunk"]
    )
    return ImagingBench(
        size,
        Observation.of(antennas, options["declination"], time, frequency),
        Sky.random(size, options["sources"], seed),
        config.cluster,
        options["queue"],
        options["target_error"],
        resolve_path(options["output"]) if options["output"] else None,
        options["overwrite"],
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
