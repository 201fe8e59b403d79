"""The command that serves the viewer."""

import contextlib

import click

from intershot._cli.terminal import echo


@click.command()
@click.argument("path")
@click.option(
    "--address",
    metavar="HOST:PORT",
    help="Listen here. The default is 127.0.0.1:8790, or any free port if that is taken.",
)
def view(path: str, address: str | None) -> None:
    """Serve a viewer for a store, or for a folder of them, until Ctrl-C.

    It prints the URL to open in a browser. Whoever has that URL can see all shots in PATH.
    """
    from intershot._viewer.served import Served
    from intershot._viewer.server import Server
    from intershot.pipelines.system.paths import resolve_path

    def warn(message: str) -> None:
        echo(f"Warning: {message}", err=True)

    with contextlib.closing(Server(Served(resolve_path(path)), address, warn)) as server:
        echo(f"Viewer: {server.url}")
        if proxied := server.proxied_url():
            echo(f"Through JupyterHub: {proxied}")
        server.wait()
