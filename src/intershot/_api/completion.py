"""Completes channel names in IPython and Jupyter, as in `plot.spectrogram("GT12<Tab>`.

IPython has no protocol for a function's arguments, so this is one of its custom matchers. It runs
none of the user's code, and only looks up the variables that the unfinished statement names.
"""

import keyword
import re
import sys
from dataclasses import dataclass
from typing import Any

import xarray as xr

_NAME = "intershot.channels"
_OLDEST_IPYTHON = (8, 6)  # which brought matchers that see the whole cell
# The pieces of a statement: a comment, a string whose end may be missing, a name, or one sign.
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|\w+|[^ \t]""")
_CHANNEL_ARGUMENTS = ("ref", "cmp", "channel", "channels")


@dataclass
class _Bracket:
    """An open bracket, with the variable that its expression starts with."""

    variable: str
    is_call: bool
    keyword: str = ""


def complete_channel_names() -> None:
    """Add the matcher to IPython, if this is IPython and it lacks the matcher."""
    ipython = sys.modules.get("IPython")
    if (
        not ipython
        or ipython.version_info < _OLDEST_IPYTHON
        or not (shell := ipython.get_ipython())
    ):
        return
    from IPython.core.completer import context_matcher

    matchers = shell.Completer.custom_matchers
    if not any(getattr(matcher, "matcher_identifier", "") == _NAME for matcher in matchers):
        matchers.append(context_matcher(identifier=_NAME)(_match))


def _match(context: Any) -> dict[str, Any]:
    from IPython.core.completer import SimpleCompletion
    from IPython.core.getipython import get_ipython

    lines = [*context.full_text.split("\n")[: context.cursor_line], context.text_until_cursor]
    variable, typed = _open_argument("\n".join(lines))
    # IPython replaces only its own token, which begins after the last space or other delimiter.
    start = len(typed) - len(context.token)
    shell = get_ipython()
    names = _channels_of(shell.user_ns.get(variable)) if shell and start >= 0 else []
    found = [
        SimpleCompletion(name[start:], type="channel")
        for name in names
        if name.startswith(typed) and name.isprintable()
    ]
    return {"completions": found, "suppress": bool(found)}


def _open_argument(code: str) -> tuple[str, str]:
    """Return the variable on which a method is being called, and what is typed of a channel.

    Both are empty unless the code ends within a string that may be a channel.
    """
    *tokens, last = _TOKEN.findall(code) or [""]
    if not re.fullmatch(r"""\"[^"]*|'[^']*""", last):
        return "", ""
    brackets: list[_Bracket] = []
    variable = previous = ""
    for token in tokens:
        if token in "([{":
            is_call = token == "(" and (previous.isidentifier() or previous in (")", "]"))
            brackets.append(_Bracket(variable, is_call))
        elif token in ")]}" and brackets:
            variable = brackets.pop().variable
        elif token in "=," and brackets:
            brackets[-1].keyword = previous if token == "=" else ""
        elif token.isidentifier() and previous != ".":
            variable = token
        previous = "" if keyword.iskeyword(token) else token
    calls = [bracket for bracket in brackets if bracket.is_call]
    if calls and calls[-1].keyword in ("", *_CHANNEL_ARGUMENTS):
        return calls[-1].variable, last[1:]
    return "", ""


def _channels_of(value: object) -> list[str]:
    """Return the channels of a shot, of a result, of the accessor or of its `plot`."""
    if type(value).__module__.startswith("intershot._api."):
        value = getattr(value, "_dataset", None)
    if not isinstance(value, xr.Dataset | xr.DataArray) or "channel" not in value.coords:
        return []
    return [str(name) for name in value["channel"].to_numpy().ravel()]
