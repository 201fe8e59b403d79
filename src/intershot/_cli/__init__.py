"""The `submit-workflow` command. Heavy imports wait until a subcommand needs them."""

import atexit
import functools
import gc
import logging
import os
import signal
import sys
from types import FrameType
from typing import Any, NoReturn

import click

import intershot
from intershot._cli import finding, inspection, running, speed, streaming, synthetic, viewing
from intershot._cli.terminal import LogFormatter, echo

_BAD_INPUT, _INCOMPLETE, _INTERRUPTED = 2, 3, 130
_RESUMING = ("run", "watch", "fill", "send", "relay", "synth", "demo")
_OVERWRITING = ("run", "synth", "demo")
_STARTING_WORKERS = ("run", "watch", "fill", "demo")
_SEARCHING = ("run", "watch", "report", "demo")
# Tells the commands that the process is theirs, and not that of a program which invokes them.
_OWN_PROCESS = object()


def _log_steps(_context: click.Context, _option: click.Parameter, is_verbose: bool) -> None:
    if not is_verbose:
        return
    logger = logging.getLogger("intershot")
    if not logger.handlers:  # the flag may stand both before and after the command's name
        handler = logging.StreamHandler()
        handler.setFormatter(LogFormatter("%(asctime)s %(name)s: %(message)s", "%H:%M:%S"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)


_verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_log_steps,
    help="Log each step on standard error.",
)


def _with_quick_start(command: click.Command) -> click.Command:
    """Have a command prepare its workers and its kernels, once its arguments have been parsed."""
    callback = command.callback
    assert callback is not None

    @functools.wraps(callback)
    def start(**arguments: Any) -> Any:
        context = click.get_current_context()
        if command.name in _STARTING_WORKERS and context.obj is _OWN_PROCESS:
            from intershot.cluster import fork_server

            fork_server.start()
        if command.name in _SEARCHING:
            from intershot._physics.compiling import compiling_search_on_all_cores

            context.with_resource(compiling_search_on_all_cores(_say))
        return callback(**arguments)

    command.callback = start
    return command


def _say(message: str) -> None:
    from intershot._api.progress import LineDisplay

    LineDisplay().say(message)


_COMMANDS = [
    _verbose_option(_with_quick_start(command))
    for module in (finding, inspection, running, speed, streaming, synthetic, viewing)
    for command in vars(module).values()
    if isinstance(command, click.Command)
]


class _Commands(click.Group):
    """A group of commands that turns our errors into one paragraph and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except intershot.InputError as error:
            _fail(" ".join([f"Error: {error}", *getattr(error, "__notes__", ())]), _BAD_INPUT)
        except intershot.IntershotError as error:
            _fail(f"Error: {error}", _INCOMPLETE)
        except KeyboardInterrupt:
            if ctx.invoked_subcommand == "view" and ctx.obj is _OWN_PROCESS:
                # It only reads. Python's own exit would wait for a page's search, or crash in it.
                echo("Interrupted.", err=True)
                os._exit(_INTERRUPTED)
            if ctx.invoked_subcommand not in _RESUMING:
                _fail("Interrupted.", _INTERRUPTED)
            proviso = ", without --overwrite," if ctx.invoked_subcommand in _OVERWRITING else ""
            _fail(f"Interrupted. The same command{proviso} resumes.", _INTERRUPTED)


@click.group(
    cls=_Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@_verbose_option
@click.version_option(package_name="intershot", prog_name="Intershot")
def commands() -> None:
    """Between-shot spectral analysis for fusion experiments.

    Exit status: 0 complete, 2 bad input or settings, 3 unfinished or damaged, 130 interrupted.
    """


def main() -> None:
    # Imports make a million objects that live to the end, and collections would only scan them.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A batch system's SIGTERM and a closed terminal end a run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # unless under nohup
        signal.signal(signal.SIGHUP, _interrupt)
    commands(prog_name="submit-workflow", obj=_OWN_PROCESS)


def _interrupt(_number: int, _frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt


def _fail(message: str, exit_status: int) -> NoReturn:
    echo(message, err=True)
    sys.exit(exit_status)
