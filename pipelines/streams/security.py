"""Mutual TLS from a shared secret.

Both ends derive the same self-signed certificate from the secret, and trust no other.
"""

import codecs
import hashlib
import os
import secrets
import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from intershot.pipelines.config.model import StreamConfig
from intershot.pipelines.core.errors import InputError

SECRET_VARIABLE = "INTERSHOT_SECRET"
HOW_TO_SET_SECRET = (
    f"Give both ends the same one, with --secret-file FILE or in ${SECRET_VARIABLE}."
)

# Whoever can connect sees the public key, and can then test guesses of the secret offline.
_MIN_SECRET_BYTES = 16
_MAX_SECRET_BYTES = 4096


@dataclass(frozen=True)
class StreamKey:
    """The key that is derived from the shared secret."""

    seed: bytes = field(repr=False)
    """The 32 bytes of an Ed25519 private key."""
    has_secret: bool
    """If this is false, anyone can derive the key, so it may be used only on loopback."""


def load_key(config: StreamConfig) -> StreamKey:
    """Derive the key from `stream.secret_file`, or else from the environment, or from no secret."""
    secret = _read_secret(config)
    has_secret = bool(secret or config.secret_file)
    # Editors add a byte order mark or a line end, which may differ between the two ends.
    secret = secret.removeprefix(codecs.BOM_UTF8).strip()
    if has_secret and not _MIN_SECRET_BYTES <= len(secret) <= _MAX_SECRET_BYTES:
        origin = config.secret_file or f"${SECRET_VARIABLE}"
        raise InputError(
            f"The secret in {origin} must have {_MIN_SECRET_BYTES} to {_MAX_SECRET_BYTES} "
            "characters. `openssl rand -hex 32` makes a good one."
        )
    seed = hashlib.scrypt(secret, salt=b"intershot stream 1", n=2**14, r=8, p=1, dklen=32)
    return StreamKey(seed, has_secret)


def _read_secret(config: StreamConfig) -> bytes:
    if config.secret_file is None:
        return os.fsencode(os.environ.get(SECRET_VARIABLE, ""))
    try:
        with Path(config.secret_file).open("rb") as file:
            return file.read(_MAX_SECRET_BYTES + 1)
    except OSError as error:
        # The file's name is left out, in case the user typed the secret itself in its place.
        raise InputError(f"Cannot read the secret file: {error.strerror}.") from None


def tls_context(key: StreamKey, *, is_server: bool) -> ssl.SSLContext:
    """Return a TLS 1.3 context that shows the key's certificate, and demands it of the peer."""
    # `ssl` loads keys only from files, so the file's key is encrypted with a throwaway password.
    password = secrets.token_hex(32).encode()
    certificate, encrypted_key = self_signed(key.seed, password)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=certificate.decode())
    with tempfile.NamedTemporaryFile(prefix="intershot-") as file:
        file.write(certificate + encrypted_key)
        file.flush()
        context.load_cert_chain(file.name, password=password)
    return context


def self_signed(seed: bytes, password: bytes | None = None) -> tuple[bytes, bytes]:
    """Return a certificate and its private key, both in PEM, that follow from 32 bytes of seed."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    private_key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "intershot")])
    builder = (
        x509.CertificateBuilder()
        .issuer_name(name)
        .subject_name(name)
        .public_key(private_key.public_key())
        .serial_number(1)
        # It is valid at any date, since two hosts' clocks need not agree.
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 1, 1, tzinfo=UTC))
    )
    encryption = formats.BestAvailableEncryption(password) if password else formats.NoEncryption()
    return (
        builder.sign(private_key, None).public_bytes(formats.Encoding.PEM),
        private_key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, encryption),
    )
