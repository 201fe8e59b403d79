"""Inputs and stores in a real MinIO, on loopback."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
import s3fs
import xarray as xr

import intershot
from integration.test_http import SIGNAL, WRITERS, write_hdf5, write_zarr
from intershot import InputError
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source
from support import minio
from support.inputs import (
    assert_same_files,
    correlated_noise,
    ecei_counts,
    read_source,
    write_kstar,
)
from support.processes import submit
from support.streams import free_address
from support.web import files_with, web_server

pytestmark = pytest.mark.skipif(
    not minio.PROGRAM, reason="MinIO is not installed: `make minio` gets it, with micromamba"
)


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in minio.CLIENT_ENVIRONMENT.items():
            patch.setenv(name, value)
        with minio.minio_server(tmp_path_factory.mktemp("minio")) as options:
            s3fs.S3FileSystem(**options).mkdir("shots")
            yield options


@pytest.fixture
def upload(options, tmp_path):
    def put(path):
        url = f"s3://shots/{tmp_path.name}/{path.name}"
        files = [it for it in path.rglob("*") if it.is_file()] or [path]
        urls = [f"{url}/{it.relative_to(path)}".removesuffix("/.") for it in files]
        s3fs.S3FileSystem(**options).pipe(
            dict(zip(urls, (it.read_bytes() for it in files), strict=True))
        )
        return url

    return put


@pytest.mark.parametrize("name", WRITERS)
def test_an_object_gives_what_the_file_holds(options, upload, tmp_path, name):
    WRITERS[name](tmp_path / name)
    path = (tmp_path / name).rename(tmp_path / f"no #1 {name}")
    *_, samples = read_source(upload(path), storage_options=options)
    np.testing.assert_array_equal(samples, SIGNAL)


def test_a_group_needs_no_consolidated_metadata_and_its_holes_are_noted(options, upload, tmp_path):
    write_zarr(tmp_path / "shot.zarr", consolidated=False)
    (tmp_path / "shot.zarr/signal/1.3").unlink()
    url = upload(tmp_path / "shot.zarr") + "/"
    diagnostic, _, samples = read_source(url, storage_options=options)
    np.testing.assert_array_equal(samples[:, :30_000], SIGNAL[:, :30_000])
    assert "never written" in " ".join(diagnostic.notes)


@pytest.mark.parametrize("write", [write_hdf5, write_zarr])
def test_a_replaced_input_is_noticed_in_a_run_and_by_a_resume(
    options, upload, client, tmp_path, write
):
    signal, path, store = correlated_noise(4, 100_000), tmp_path / "shot", tmp_path / "out.zarr"
    write(path, signal)
    url, settings = upload(path), {"source.storage_options": options}
    near = intershot.run(path, tmp_path / "near.zarr", client=client)
    intershot.run(url, store, settings=settings, client=client)
    next(store.glob("signal/c.2.*")).unlink()
    assert intershot.run(url, store, settings=settings, client=client).complete
    assert_same_files(store, near.store)
    with open_source(SourceConfig(path=url, storage_options=options)) as source:
        write(path, -signal)
        upload(path)
        assert "was replaced" in next(source.chunks([5])).reason
    with pytest.raises(InputError, match="the samples of chunk 0 differ"):
        intershot.run(url, store, settings=settings, client=client)


def test_each_failure_has_its_own_message(options, upload, tmp_path):
    def message(url, **changes):
        with pytest.raises(InputError) as caught:
            read_source(url, storage_options=options | changes)
        assert minio.SECRET not in str(caught.value)
        return str(caught.value)

    write_hdf5(tmp_path / "shot.h5")
    url = upload(tmp_path / "shot.h5")
    assert "no server answers" in message(url, endpoint_url=f"http://{free_address()}")
    assert "has no bucket 'other'" in message("s3://other/shot.h5")
    assert "There is no object s3://shots/other.h5" in message("s3://shots/other.h5")
    assert "is a folder" in message(url.rpartition("/")[0])
    assert "No permission" in message(url, secret="another")
    assert "No permission" in message(url, anon=True)
    assert "no credentials" in message(url, key=None, secret=None)
    assert "'colour' is not known" in message(url, colour=1)


def test_a_silent_server_is_given_up(options, tmp_path):
    with web_server(tmp_path) as web:
        web.is_silent = True
        silent = options | {"endpoint_url": web.url}
        with pytest.raises(InputError, match=r"was silent for 0\.3 s"):
            read_source("s3://shots/shot.h5", storage_options=silent, timeout=0.3)


def test_a_store_opens_in_a_bucket(options, upload, client, tmp_path, monkeypatch):
    path = write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(16, 50_000))
    store = intershot.run(path, tmp_path / "shot.zarr", client=client).store
    next(store.glob("auto_power/c.3.*")).unlink()
    far = intershot.open(upload(store), storage_options=options, client=client)
    near = intershot.open(store)
    assert far.chunk_index.to_numpy().tolist() == [0, 1, 2, 3, 4]
    assert far.auto_power[3].notnull().all()  # the listing shows that it must be computed
    xr.testing.assert_identical(far, near)
    xr.testing.assert_identical(
        far.intershot.average("GT0101", "GT0201", nfft=256),
        near.intershot.average("GT0101", "GT0201", nfft=256),
    )
    assert minio.SECRET not in repr(far) + repr(far.encoding)
    monkeypatch.setenv("INTERSHOT_STORAGE_OPTIONS", json.dumps(options))
    summary = intershot.status(far.encoding["source"])
    assert replace(summary, store=store) == intershot.status(store)


@pytest.mark.parametrize("form", ["options", "login", "presigned"])
def test_no_credential_reaches_a_store_or_a_log(options, upload, tmp_path, form):
    url = upload(write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(8, 30_000)))
    given, secrets = options, [minio.KEY, minio.SECRET]
    if form == "login":
        url = url.replace("://", f"://{minio.KEY}:{minio.SECRET}@")
        given = {"endpoint_url": options["endpoint_url"]}
    elif form == "presigned":
        signing = s3fs.S3FileSystem(**options, config_kwargs={"signature_version": "s3v4"})
        url, given = signing.sign(url, 600), {}
        secrets.append(url.rpartition("Signature=")[2])
    settings = [f"--set=source.storage_options.{key}={value}" for key, value in given.items()]
    output = ["-o", tmp_path / "out.zarr", "--set=cluster.workers=1", "--verbose"]
    run = submit("run", url, *settings, *output)
    assert run.returncode == 0, run.stderr
    for secret in secrets:
        assert secret not in run.stdout + run.stderr
        assert files_with(secret, tmp_path) == []
