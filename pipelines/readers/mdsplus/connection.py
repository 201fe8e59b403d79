"""Addresses such as `mdsplus://HOST/TREE/SHOT`, and a connection that explains its errors."""

import logging
import re
from dataclasses import dataclass, replace
from typing import Any, Self

from intershot.pipelines.core.errors import InputError, RunStoppedError, describe
from intershot.pipelines.system.extras import require_extra

_ADDRESS = re.compile(
    r"mdsplus://(?P<server>(?:[\w.-]+@)?[\w-]{1,63}(?:\.[\w-]{1,63})*(?::(?P<port>\d{1,5}))?)"
    r"/(?P<tree>\w+)(?:/(?P<shot>-1|\d{1,10}))?/?",
    re.ASCII | re.IGNORECASE,
)
# Older servers report a shot without files in the second way.
_NO_SHOT = ("TreeFOPENR", "TreeFILE_NOT_FOUND", "TreeTREENF")


class NoServerError(InputError):
    """No connection to the server could be made."""


class NoShotError(InputError):
    """The server has no such shot, or not yet."""


class ServerLostError(RunStoppedError):
    """A connection broke, or the server did not answer in time."""


class TdiError(InputError):
    """The server could not evaluate an expression."""

    @property
    def status(self) -> str:
        """MDSplus's name for the error, such as `TreeNNF`."""
        return type(self.__cause__).__name__


@dataclass(frozen=True)
class Address:
    server: str
    """`[USER@]HOST[:PORT]`, as mdsthin takes it."""
    tree: str
    shot: int | None
    """0 stands for the current shot, and None for the tree as a whole."""

    @classmethod
    def parse(cls, location: str) -> Self:
        match = _ADDRESS.fullmatch(location)
        if not match or int(match["port"] or 0) >= 2**16 or int(match["shot"] or 0) >= 2**31:
            raise InputError(
                "An MDSplus address is mdsplus://[USER@]HOST[:PORT]/TREE/SHOT, with a number for "
                f"SHOT, and not {re.sub(r':[^/]*@', ':...@', location)}. Nodes go in "
                "source.signals."
            )
        return cls(match["server"], match["tree"], int(match["shot"]) if match["shot"] else None)

    def __str__(self) -> str:
        return f"mdsplus://{self.server}/{self.tree}" + (
            "" if self.shot is None else f"/{self.shot}"
        )


def is_mdsplus(location: str) -> bool:
    return location.lower().startswith("mdsplus://")


def shot_address(location: str, timeout: float) -> Address:
    """Parse the address of one shot. For shot 0, ask the server which is the current one."""
    address = Address.parse(location)
    if address.shot is None:
        raise InputError(
            f"{location} names no shot. Add its number, or /0 for the current shot. To follow the "
            "tree from shot to shot, use `watch`."
        )
    if address.shot:
        return address
    with Connection(address, timeout) as connection:
        if not (shot := connection.current_shot()):
            raise NoShotError(f"The tree {address.tree} on {address.server} has no current shot.")
    return replace(address, shot=shot)


class Connection:
    """One connection to a server, for one thread. It waits at most `timeout` s for any bytes."""

    def __init__(self, address: Address, timeout: float) -> None:
        require_extra("mdsplus")
        import mdsthin

        self._address, self._timeout = address, timeout
        self._server_error: type[Exception] = mdsthin.MdsException
        # mdsthin configures the program's logging, unless the root logger has a handler.
        logging.root.addHandler(placeholder := logging.NullHandler())
        try:
            self._client = mdsthin.Connection(address.server, timeout)
        except OSError as error:
            raise NoServerError(
                f"No MDSplus server answers at {address.server} ({self._cause(error)}). Check the "
                "host and the port, which is 8000 by default."
            ) from error
        except mdsthin.MdsException as error:
            raise NoServerError(
                f"The server at {address.server} refused the login. Its mdsip.hosts must admit "
                "you from this machine. To give another name, write mdsplus://USER@HOST/..."
            ) from error
        finally:
            logging.root.removeHandler(placeholder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()

    def get(self, expression: str, *arguments: Any) -> Any:
        """Evaluate TDI, in which each `$` stands for an argument. None is a missing value."""
        try:
            return self._client.get(expression, *arguments).data()
        except UnicodeDecodeError as error:  # mdsthin takes text for ASCII, which µV is not
            return error.object.decode(errors="replace")
        except self._server_error as error:
            raise TdiError(str(error)) from error
        except OSError as error:
            raise ServerLostError(
                f"The connection to {self._address.server} was lost ({self._cause(error)})."
            ) from error

    def current_shot(self) -> int:
        """Return the number of the tree's current shot, or 0 if it has none."""
        return int(self.get("TreeGetCurrentShot($)", self._address.tree))

    def open_shot(self, shot: int) -> None:
        from mdsthin.exceptions import getException

        tree, server = self._address.tree, self._address.server
        status = int(self.get("TreeOpen($,$)", tree, shot))
        if status & 1:  # an odd status is a success, even if a subtree is absent
            return
        failure = getException(status)
        failure = failure() if isinstance(failure, type) else failure
        if type(failure).__name__ in _NO_SHOT:
            raise NoShotError(
                f"The server {server} has no shot {shot} of the tree {tree} ({failure})."
            )
        if type(failure).__name__ == "TreeNOPATH":
            raise InputError(f"The server {server} knows no tree {tree} ({failure}).")
        raise InputError(f"The server {server} cannot open shot {shot} of {tree} ({failure}).")

    def close_shot(self, shot: int) -> None:
        self.get("TreeClose($,$)", self._address.tree, shot)

    def _cause(self, error: OSError) -> str:
        if isinstance(error, TimeoutError):
            return f"silence for {self._timeout:g} s, which is source.timeout"
        return error.strerror or describe(error)
