"""Printing for the commands. A name from a file must not be able to steer the user's terminal."""

import logging

import click

from intershot.pipelines.core.errors import printable


def echo(message: object, *, err: bool = False) -> None:
    """Print a line as `click.echo` does, with its control characters spelled out."""
    click.echo(printable(str(message)), err=err)


class LogFormatter(logging.Formatter):
    """Formats the lines of `--verbose`, with their control characters spelled out."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))
