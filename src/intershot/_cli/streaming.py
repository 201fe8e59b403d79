"""Commands that bring a shot to a run."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from intershot._cli.options import (
    config_option,
    listen_option,
    parse_settings,
    ports_option,
    secret_option,
    set_option,
    streams_option,
)
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.streams.kafka import require_extra


@click.command()
@click.argument("input", required=False)
@listen_option()
@click.option("--to", metavar="kafka://HOST:PORT/TOPIC", help="Publish it, in place of --listen.")
@click.option("--realtime", is_flag=True, help="Pace the chunks as the digitiser made them.")
@config_option
@set_option
@streams_option
@ports_option
@secret_option
def send(
    input: str | None,
    listen: str | None,
    to: str | None,
    realtime: bool,
    config: str | None,
    **options: Any,
) -> None:
    """Offer a shot to one receiver until it has every chunk, or publish it to Kafka.

    INPUT is any file that `run` reads, or the folder in which an intershot.Sender or a relay
    left chunks. The same command again resumes.
    """
    from intershot._api.progress import make_display
    from intershot.pipelines.config.loading import Purpose, load_config

    if (listen is None) == (to is None):
        raise InputError("Give either --listen HOST:PORT or --to kafka://HOST:PORT/TOPIC.")
    if to is None:
        from intershot.pipelines.workflows.send import send_input as deliver
    else:
        require_extra("kafka")
        from intershot.pipelines.workflows.publish import publish_input as deliver
    settings = load_config(
        config, parse_settings(input=input, **options), purpose=Purpose.READ_FILE
    )
    with closing(make_display(show_progress=True)) as display:
        outcome = deliver(settings, listen or to or "", display, is_paced=realtime)
    click.echo(outcome)


@click.command()
@click.argument("input", required=False)
@listen_option(required=True)
@click.option("--spool", required=True, metavar="FOLDER", help="Where chunks wait, on disk.")
@config_option
@set_option
@streams_option
@ports_option
@secret_option
def relay(input: str | None, listen: str, spool: str, config: str | None, **options: Any) -> None:
    """Pass one shot on from a sender to a receiver, as on a data transfer node.

    INPUT is stream://HOST:PORT, or a Delta generator's stream. The same command again resumes.
    """
    from intershot._api.progress import make_display
    from intershot.pipelines.config.loading import Purpose, load_config
    from intershot.pipelines.system.paths import expand_path
    from intershot.pipelines.workflows.relay import relay_stream

    settings = load_config(
        config, parse_settings(input=input, **options), purpose=Purpose.TRANSPORT
    )
    with closing(make_display(show_progress=True)) as display:
        outcome = relay_stream(settings, listen, Path(expand_path(spool)).absolute(), display)
    click.echo(outcome)


@click.command()
@click.argument("variables", nargs=-1, required=True)
@click.option("--to", required=True, metavar="kafka://HOST:PORT/TOPIC", help="Where they go.")
@click.option(
    "--shot-variable",
    metavar="NAME",
    help="A variable that holds the shot's number, and 0 between shots. It starts and stops them.",
)
@config_option
@set_option
def forward(
    variables: tuple[str, ...],
    to: str,
    shot_variable: str | None,
    config: str | None,
    **options: Any,
) -> None:
    """Publish EPICS process variables to Kafka, until Ctrl-C.

    VARIABLES are PVAccess names of numbers or of NTNDArray frames.
    """
    require_extra("epics")
    from intershot._api.progress import LineDisplay
    from intershot.pipelines.config.loading import Purpose, load_config
    from intershot.pipelines.workflows.forward import Forwarder

    settings = load_config(config, parse_settings(**options), purpose=Purpose.TRANSPORT)
    Forwarder(variables, shot_variable, to, settings, LineDisplay()).run()
