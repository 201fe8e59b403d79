"""A cluster's TLS key: made for one cluster, and readable by its user alone."""

import os
import secrets
from pathlib import Path

from distributed.security import Security

from intershot.pipelines.errors import RunStoppedError
from intershot.pipelines.streaming.security import self_signed

KEY_ENTRY = "intershot_key_file"
"""What our scheduler files add to Dask's."""

_ROLES = ("client", "scheduler", "worker")


def write_key(path: Path) -> None:
    write_private(path, b"".join(self_signed(secrets.token_bytes(32))).decode())
    if path.stat().st_mode & 0o077:
        raise RunStoppedError(
            f"The file system lets others read {path}. Set cluster.scratch to a folder on another."
        )


def write_private(path: Path, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write(text)


def security_from(key_file: Path) -> Security:
    """Every role shows the one certificate, and trusts no other."""
    # Dask takes a text with a line break for the key itself.
    key = key_file.read_text() if "\n" in str(key_file) else str(key_file)
    roles = {f"tls_{role}_{part}": key for role in _ROLES for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=key, **roles)
