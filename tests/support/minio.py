"""A real MinIO on loopback, which `make minio` installs."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import s3fs

from support.processes import wait_until
from support.streams import free_address

PROGRAM = shutil.which("minio", path=Path(__file__).parents[2] / "build/minio/bin") or shutil.which(
    "minio"
)
KEY, SECRET = "key-of-the-tests", "secret/of+the-tests"
# With these, a client finds no credentials of the developer's, and asks no other host for any.
CLIENT_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@contextmanager
def minio_server(folder):
    """Yield the storage options of a new server, which contacts nothing itself."""
    address = free_address()
    environment = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    options = {"endpoint_url": f"http://{address}", "key": KEY, "secret": SECRET}

    def is_ready():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", int(address.split(":")[1])), 5).close()
            return s3fs.S3FileSystem(**options).call_s3("list_buckets")
        return False

    command = [PROGRAM, "server", "--quiet", "--address", address, folder / "data"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(is_ready)
            yield options
        finally:
            process.kill()
