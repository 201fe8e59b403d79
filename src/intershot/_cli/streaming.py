"""The commands `send`, `relay` and `forward`, which carry data to a run on another machine."""

from contextlib import closing
from pathlib import Path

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
from intershot._cli.terminal import echo
from intershot.pipelines.core.errors import InputError


@click.command()
@click.argument("input", required=False)
@listen_option()
@click.option(
    "--to",
    metavar="kafka://HOST:PORT/TOPIC",
    help="Publish the shot to this Kafka topic, in place of --listen.",
)
@click.option("--realtime", is_flag=True, help="Send the chunks at the digitiser's own pace.")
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
    assignments: tuple[str, ...],
    streams: int | None,
    data_ports: str | None,
    secret_file: str | None,
) -> None:
    """Send a shot to one receiver, or publish it to Kafka.

    INPUT is any file that `run` reads, or the folder in which an intershot.Sender or a relay
    left chunks. With --listen, the shot is offered until the receiver has every chunk. To resume,
    give the same command again.
    """
    from intershot._api.progress import make_display
    from intershot.pipelines.config.loading import Purpose, load_config

    if (listen is None) == (to is None):
        raise InputError("Give either --listen HOST:PORT or --to kafka://HOST:PORT/TOPIC.")
    if to is None:
        from intershot.pipelines.workflows.send import send_input as deliver
    else:
        from intershot.pipelines.system.extras import require_extra

        require_extra("kafka")
        from intershot.pipelines.workflows.publish import publish_input as deliver
    overrides = parse_settings(
        assignments, input, streams=streams, data_ports=data_ports, secret_file=secret_file
    )
    settings = load_config(config, overrides, purpose=Purpose.READ_FILE)
    with closing(make_display(show_progress=True)) as display, settings.naming_delta_keys():
        outcome = deliver(settings, listen or to or "", display, is_paced=realtime)
    echo(outcome)


@click.command()
@click.argument("input", required=False)
@listen_option(required=True)
@click.option(
    "--spool",
    required=True,
    metavar="FOLDER",
    help="Keep the chunks in this folder until the receiver has them.",
)
@config_option
@set_option
@streams_option
@ports_option
@secret_option
def relay(
    input: str | None,
    listen: str,
    spool: str,
    config: str | None,
    assignments: tuple[str, ...],
    streams: int | None,
    data_ports: str | None,
    secret_file: str | None,
) -> None:
    """Pass one shot on from a sender to a receiver.

    Run it on a machine between the two, such as a data transfer node. INPUT is
    stream://HOST:PORT, or a Delta generator's stream. To resume, give the same command again.
    """
    from intershot._api.progress import make_display
    from intershot.pipelines.config.loading import Purpose, load_config
    from intershot.pipelines.system.paths import expand_path
    from intershot.pipelines.workflows.relay import relay_stream

    overrides = parse_settings(
        assignments, input, streams=streams, data_ports=data_ports, secret_file=secret_file
    )
    settings = load_config(config, overrides, purpose=Purpose.TRANSPORT)
    with closing(make_display(show_progress=True)) as display, settings.naming_delta_keys():
        outcome = relay_stream(settings, listen, Path(expand_path(spool)).absolute(), display)
    echo(outcome)


@click.command()
@click.argument("variables", nargs=-1, required=True)
@click.option(
    "--to",
    required=True,
    metavar="kafka://HOST:PORT/TOPIC",
    help="Publish the values to this Kafka topic.",
)
@click.option(
    "--shot-variable",
    metavar="NAME",
    help="Start and stop shots by this process variable, which holds the shot's number during a "
    "shot and 0 between shots.",
)
@config_option
@set_option
def forward(
    variables: tuple[str, ...],
    to: str,
    shot_variable: str | None,
    config: str | None,
    assignments: tuple[str, ...],
) -> None:
    """Publish EPICS process variables to Kafka, until Ctrl-C.

    VARIABLES are the PVAccess names of variables that hold numbers or NTNDArray frames.
    """
    from intershot.pipelines.system.extras import require_extra

    require_extra("epics")
    from intershot._api.progress import LineDisplay
    from intershot.pipelines.config.loading import Purpose, load_config
    from intershot.pipelines.workflows.forward import Forwarder

    settings = load_config(config, parse_settings(assignments), purpose=Purpose.TRANSPORT)
    Forwarder(variables, shot_variable, to, settings, LineDisplay()).run()
