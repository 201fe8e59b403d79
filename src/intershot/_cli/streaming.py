"""Commands that bring a shot to a run."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from intershot._cli.options import (
    config_option,
    listen_option,
    load_config,
    ports_option,
    secret_option,
    set_option,
    streams_option,
)


@click.command()
@click.argument("input", required=False)
@listen_option
@click.option("--realtime", is_flag=True, help="Pace the chunks as the digitiser made them.")
@config_option
@set_option
@streams_option
@ports_option
@secret_option
def send(input: str | None, listen: str, realtime: bool, **options: Any) -> None:
    """Offer a shot to one receiver, until it has every chunk.

    INPUT is any file that `run` reads, or the folder in which an intershot.Sender or a relay
    left chunks. The same command again resumes.
    """
    from intershot._progress import make_display
    from intershot.pipelines.streaming.sending import send_input

    config = load_config(input, from_file=True, **options)
    with closing(make_display(show_progress=True)) as display:
        outcome = send_input(config, listen, display, is_paced=realtime)
    click.echo(outcome)


@click.command()
@click.argument("input", required=False)
@listen_option
@click.option("--spool", required=True, metavar="FOLDER", help="Where chunks wait, on disk.")
@config_option
@set_option
@streams_option
@ports_option
@secret_option
def relay(input: str | None, listen: str, spool: str, **options: Any) -> None:
    """Pass one shot on from a sender to a receiver, as on a data transfer node.

    INPUT is stream://HOST:PORT, or a Delta generator's stream. The same command again resumes.
    """
    from intershot._progress import make_display
    from intershot.pipelines.setting_types import expand_path
    from intershot.pipelines.streaming.relaying import relay_stream

    config = load_config(input, **options)
    with closing(make_display(show_progress=True)) as display:
        outcome = relay_stream(config, listen, Path(expand_path(spool)).absolute(), display)
    click.echo(outcome)
