"""The token that every request needs, since all users of a login node can reach its ports.

It travels in the URL and never in a cookie, which a browser would send to the host's other ports.
"""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

KEY = "viewer_token"
"""Its name in a URL. Jupyter's proxy would take a plain `token` for its own."""
_SECRET_BYTES = 32
_TOKEN_DIGITS = 32


def new_token() -> str:
    return secrets.token_hex(_TOKEN_DIGITS // 2)


def lasting_token(path: Path, host: str, port: int) -> str:
    """Return the same token whenever this user serves this path at this address.

    So open pages and links outlive a restart, and a link to one folder opens no other.
    Raises OSError if the user's secret cannot be kept.
    """
    subject = f"{host}:{port}:".encode() + os.fsencode(path)
    return hmac.new(_secret(), subject, "sha256").hexdigest()[:_TOKEN_DIGITS]


def secret_file() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser()
    return Path(state, "intershot", "viewer-secret")


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


def _secret() -> bytes:
    file = secret_file()
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        # The draft is private from the start. If two viewers race, both read the first one's link.
        with tempfile.NamedTemporaryFile(dir=file.parent) as draft:
            draft.write(secrets.token_bytes(_SECRET_BYTES))
            draft.flush()
            with suppress(FileExistsError):
                os.link(draft.name, file)
    status, secret = file.stat(), file.read_bytes()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise OSError("others can read it")
    if len(secret) < _SECRET_BYTES:
        raise OSError("it is cut short")
    return secret
