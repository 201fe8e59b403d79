"""TLS from a shared secret: both ends derive the same certificate, and trust no other."""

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
HOW_TO_SET = f"Give both ends the same one, with --secret-file FILE or in ${SECRET_VARIABLE}."

# Whoever can connect sees the public key, and can then try guesses without us.
_MIN_SECRET_BYTES = 16
_MAX_SECRET_BYTES = 4096


@dataclass(frozen=True)
class StreamKey:
    seed: bytes = field(repr=False)
    has_secret: bool


def load_key(config: StreamConfig) -> StreamKey:
    """Without a secret it is a key that everyone has, which only loopback may use."""
    origin = config.secret_file or f"${SECRET_VARIABLE}"
    secret = os.fsencode(os.environ.get(SECRET_VARIABLE, ""))
    if config.secret_file is not None:
        try:
            with Path(config.secret_file).open("rb") as file:
                secret = file.read(_MAX_SECRET_BYTES + 1)
        except OSError as error:
            # Not the name, in case it is the secret itself that was typed there.
            raise InputError(f"Cannot read the secret file: {error.strerror}.") from None
    is_given = bool(secret or config.secret_file)
    secret = secret.removeprefix(b"\xef\xbb\xbf").strip()
    if is_given and not _MIN_SECRET_BYTES <= len(secret) <= _MAX_SECRET_BYTES:
        raise InputError(
            f"The secret in {origin} must have {_MIN_SECRET_BYTES} to {_MAX_SECRET_BYTES} "
            "characters. `openssl rand -hex 32` makes a good one."
        )
    seed = hashlib.scrypt(secret, salt=b"intershot stream 1", n=2**14, r=8, p=1, dklen=32)
    return StreamKey(seed, is_given)


def self_signed(seed: bytes, password: bytes | None = None) -> tuple[bytes, bytes]:
    """A certificate and its key in PEM, from 32 bytes."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    private = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "intershot")])
    # Valid at any date, since two hosts' clocks need not agree.
    valid = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, private.public_key(), 1, *valid)
    encryption = formats.BestAvailableEncryption(password) if password else formats.NoEncryption()
    return (
        builder.sign(private, None).public_bytes(formats.Encoding.PEM),
        private.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, encryption),
    )


def tls_context(key: StreamKey, *, is_server: bool) -> ssl.SSLContext:
    # `ssl` loads keys only from files, so it gets one that only this call can decrypt.
    password = secrets.token_hex(32).encode()
    certificate, encrypted = self_signed(key.seed, password)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=certificate.decode())
    with tempfile.NamedTemporaryFile(prefix="intershot-") as file:
        file.write(certificate + encrypted)
        file.flush()
        context.load_cert_chain(file.name, password=password)
    return context
