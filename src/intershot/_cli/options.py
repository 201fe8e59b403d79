"""The options that commands share, and the settings that they stand for."""

from functools import partial
from typing import Any

import click

set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="SECTION.KEY=VALUE",
    help="Override one setting, such as stft.nfft=1024. The value is TOML, or else a plain "
    "string. Repeat this option for more settings.",
)
config_option = click.option(
    "-c",
    "--config",
    metavar="FILE",
    help="Read settings from this file, which is TOML, JSON or a Delta configuration.",
)
streams_option = click.option(
    "--streams",
    type=int,
    metavar="N",
    help="Carry the samples in N parallel TCP streams. Either end may ask for them.",
)
secret_option = click.option(
    "--secret-file",
    metavar="FILE",
    help="Read the secret that both ends of a stream share from FILE, not $INTERSHOT_SECRET.",
)
# A command calls this one, so that it can say whether the option is required.
listen_option = partial(
    click.option,
    "--listen",
    metavar="HOST:PORT",
    help="Wait for the receiver at this address. Any address but loopback needs a secret.",
)
ports_option = click.option(
    "--data-ports",
    metavar="FIRST-LAST",
    help="Carry the samples only on these ports, so that a firewall can let them through. Each TCP "
    "stream needs one.",
)
batch_option = click.option(
    "--batch", is_flag=True, help="Submit this whole command as one Slurm job, and print its id."
)
report_option = click.option(
    "--report", is_flag=True, help="Write NAME.report.html and NAME.report.json beside NAME.zarr."
)
quick_option = click.option(
    "--quick",
    is_flag=True,
    help="Write the raw signal, the per-channel results and the report, and store no pairs. A "
    "pair's results are then computed when they are read.",
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print the Slurm job script, and do nothing else."
)


def parse_settings(
    assignments: tuple[str, ...],
    input: str | None = None,
    *,
    streams: int | None = None,
    data_ports: str | None = None,
    secret_file: str | None = None,
    report: bool = False,
    quick: bool = False,
) -> dict[str, Any]:
    """Turn a command's options into settings by dotted key. A named option wins over `--set`."""
    from intershot.pipelines.config.loading import parse_assignment

    named: dict[str, Any] = {
        "stream.streams": streams,
        "stream.data_ports": data_ports,
        "stream.secret_file": secret_file,
        "source.path": input,
        "store.report": report or quick or None,
        "analysis.statistics": [] if quick else None,
    }
    return dict(map(parse_assignment, assignments)) | without_unset(named)


def without_unset(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that were not given, so that they override nothing."""
    return {key: value for key, value in settings.items() if value is not None}
