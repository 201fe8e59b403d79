"""The options that commands share, and the settings that they stand for."""

from functools import partial
from typing import Any

import click

set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="SECTION.KEY=VALUE",
    help="Override one setting. The value is TOML, or else a plain string.",
)
config_option = click.option(
    "-c", "--config", metavar="FILE", help="Settings: TOML or JSON, or a Delta configuration."
)
streams_option = click.option(
    "--streams",
    type=int,
    metavar="N",
    help="Parallel TCP streams. Either end may ask for them.",
)
secret_option = click.option(
    "--secret-file",
    metavar="FILE",
    help="The secret that both ends of a stream share, in place of $INTERSHOT_SECRET.",
)
listen_option = partial(
    click.option,
    "--listen",
    metavar="HOST:PORT",
    help="Where the receiver connects. Anything but loopback needs a secret.",
)
ports_option = click.option(
    "--data-ports",
    metavar="FIRST-LAST",
    help="The ports that carry the samples, for a firewall: one for each stream, or more.",
)
batch_option = click.option(
    "--batch", is_flag=True, help="Submit all of it as one Slurm job, and print the job's id."
)
report_option = click.option(
    "--report", is_flag=True, help="Write NAME.report.html and NAME.report.json beside NAME.zarr."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print the Slurm job script, and do nothing else."
)


def parse_settings(
    assignments: tuple[str, ...], input: str | None = None, **stream_options: Any
) -> dict[str, Any]:
    """Turn a command's options into settings. Each stream option stands for `stream.NAME`."""
    from intershot.pipelines.config.loading import parse_assignment

    flagged = {f"stream.{key}": value for key, value in stream_options.items()}
    return dict(map(parse_assignment, assignments)) | without_unset(
        flagged | {"source.path": input}
    )


def without_unset(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
