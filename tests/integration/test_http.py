import gc
import json
import pickle
import shutil
import ssl
import tempfile
import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import h5py
import hdf5storage
import numpy as np
import pytest
import xarray as xr
import zarr
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import intershot
from intershot import InputError
from intershot._api.clusters import cluster_request
from intershot.cluster.slurm import batch
from intershot.pipelines.config.loading import load_config, parse_assignment
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.config.printing import format_assignments
from intershot.pipelines.core.source import Gap
from intershot.pipelines.readers import open_source
from intershot.pipelines.store.remote import STAMP_LIFETIME_S
from intershot.pipelines.system import extras
from intershot.pipelines.system.credentials import OPTIONS_VARIABLE, split_url
from intershot.pipelines.system.remote.protocols import Http
from support.inputs import (
    FS,
    assert_same_files,
    correlated_noise,
    ecei_counts,
    read_source,
    write_kstar,
    write_npz,
)
from support.processes import submit, submit_here
from support.streams import free_address
from support.web import files_with, web_server

SIGNAL = correlated_noise(4, 40_000).astype("f4")
SECRET = "Zq7secretZq7"


@pytest.fixture
def web(tmp_path):
    (tmp_path / "served").mkdir()
    with web_server(tmp_path / "served") as server:
        yield server


def dataset(signal=SIGNAL):
    times = np.arange(signal.shape[1]) / FS
    return xr.Dataset({"signal": (("channel", "time"), signal)}, {"time": times})


def write_hdf5(path, signal=SIGNAL, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("signal", data=signal, **options).attrs["sample_rate"] = FS


def write_zarr(path, signal=SIGNAL, version=2, consolidated=True):
    encoding = {"signal": {"chunks": (2, 10_000)}}
    dataset(signal).to_zarr(
        path, mode="w", zarr_format=version, consolidated=consolidated, encoding=encoding
    )


def write_zarr_3(path):
    with pytest.warns(UserWarning, match="Consolidated"):
        write_zarr(path, version=3)


def write_table(path):
    columns = np.column_stack([np.arange(SIGNAL.shape[1]) / FS, SIGNAL.T])
    np.savetxt(path, columns, delimiter=",", header="time,a,b,c,d", comments="")


WRITERS = {
    "plain.h5": write_hdf5,
    "a b+c.h5": lambda path: write_hdf5(path, chunks=(1, 5000), compression="gzip"),
    "four.nc": lambda path: dataset().to_netcdf(path, engine="h5netcdf"),
    "three.nc": lambda path: dataset().to_netcdf(path, engine="scipy"),
    "new.mat": lambda path: hdf5storage.savemat(str(path), {"signal": SIGNAL, "fs": FS}),
    "two.zarr": write_zarr,
    "three.zarr": write_zarr_3,
    "array.zarr": lambda path: zarr.create_array(path, data=SIGNAL, attributes={"fs": FS}),
    "shot.npz": lambda path: write_npz(path, SIGNAL),
    "table.csv": write_table,
}


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("name", WRITERS)
def test_a_url_gives_what_the_file_holds(web, name, has_ranges):
    WRITERS[name](web.folder / name)
    web.has_ranges = has_ranges
    diagnostic, spans, samples = read_source(f"{web.url}/{name}")
    local, local_spans, _ = read_source(web.folder / name)
    np.testing.assert_array_equal(samples, SIGNAL)
    assert (diagnostic.channels, spans) == (local.channels, local_spans)
    assert diagnostic.description == local.description


@pytest.mark.parametrize("options", [None, {"chunks": (10_000,), "compression": "gzip"}])
def test_a_kstar_file_gives_the_store_of_the_local_file(web, client, tmp_path, options):
    name = "ECEI.022289.GT.h5"
    write_kstar(web.folder / name, ecei_counts(8, 40_000), dataset_options=options)
    near = intershot.run(web.folder / name, tmp_path / "near.zarr", client=client)
    far = intershot.run(f"{web.url}/{name}", tmp_path / "far.zarr", client=client)
    assert_same_files(far.store, near.store)
    assert "22289" in submit_here("inspect", f"{web.url}/{name}").stdout


@pytest.mark.parametrize("write", [write_hdf5, write_zarr])
def test_only_the_selected_samples_are_fetched(web, write):
    signal = correlated_noise(16, 200_000).astype("f4")
    write(web.folder / "shot", signal)
    *_, samples = read_source(f"{web.url}/shot", max_chunks=2)
    np.testing.assert_array_equal(samples, signal[:, :20_000])
    assert web.n_bytes < 0.3 * signal.nbytes


def test_a_file_that_is_stored_by_channel_is_read_in_few_long_requests(web, client, tmp_path):
    path = write_kstar(web.folder / "ECEI.022289.GT.h5", ecei_counts(8, 640_000))
    settings = {"analysis.enabled": False}
    intershot.run(f"{web.url}/{path.name}", tmp_path / "out.zarr", settings=settings, client=client)
    assert len(web.sent) < 8 * 64 / 8
    assert web.n_bytes < 1.3 * path.stat().st_size


def test_a_run_downloads_a_file_once_and_leaves_no_copy(web, client, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    size = write_npz(web.folder / "shot.npz", SIGNAL).stat().st_size
    assert intershot.run(f"{web.url}/shot.npz", tmp_path / "out.zarr", client=client).complete
    assert size <= web.n_bytes < 1.2 * size
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("write", [write_hdf5, write_zarr])
def test_an_input_that_is_replaced_while_it_is_open_gives_no_more_samples(web, write):
    signal = correlated_noise(4, 200_000).astype("f4")
    write(web.folder / "shot", signal)
    with open_source(SourceConfig(path=f"{web.url}/shot")) as source:
        np.testing.assert_array_equal(next(source.chunks([0])).samples, signal[:, :10_000])
        write(web.folder / "shot", -signal)
        gap = next(source.chunks([10]))
    assert isinstance(gap, Gap)
    assert "was replaced" in gap.reason


def overwrite_in_place(path, signal):
    zarr.open_array(path / "signal")[:] = signal


@pytest.mark.parametrize(
    ("name", "replace"),
    [("plain.h5", write_hdf5), ("shot.npz", write_npz), ("two.zarr", overwrite_in_place)],
)
def test_a_resume_fills_the_store_unless_the_input_was_replaced(
    web, client, tmp_path, name, replace
):
    WRITERS[name](web.folder / name)
    url, store = f"{web.url}/{name}", tmp_path / "out.zarr"
    intershot.run(url, store, client=client)
    shutil.copytree(store, tmp_path / "whole.zarr")
    next(store.glob("signal/c.2.*")).unlink()
    assert intershot.run(url, store, client=client).complete
    assert_same_files(store, tmp_path / "whole.zarr")
    replace(web.folder / name, -SIGNAL)
    with pytest.raises(InputError, match="the samples of chunk 0 differ"):
        intershot.run(url, store, client=client)


def test_each_failure_has_its_own_message(web):
    def message(url, **settings):
        with pytest.raises(InputError) as caught:
            read_source(url, **settings)
        return str(caught.value)

    write_hdf5(web.folder / "shot.h5")
    write_zarr(web.folder / "bare.zarr", consolidated=False)
    (web.folder / "page").write_bytes(b"<html>\0</html>")
    (web.folder / "empty").touch()
    with h5py.File(web.folder / "link.h5", "w") as file:
        file["signal"] = h5py.ExternalLink("shot.h5", "signal")
    url = f"{web.url}/shot.h5"
    assert "no server answers" in message(f"http://{free_address()}/shot.h5")
    assert f"There is no object {web.url}/other.h5" in message(f"{web.url}/other.h5")
    assert "no consolidated metadata" in message(f"{web.url}/bare.zarr")
    assert f"The input {web.url}/page is in no format" in message(f"{web.url}/page")
    assert "is empty" in message(f"{web.url}/empty")
    assert "refers to other files" in message(f"{web.url}/link.h5")
    assert "'colour' is not known" in message(url, storage_options={"colour": 1})
    web.has_ranges = False
    assert "refers to other files" in message(f"{web.url}/link.h5")
    web.n_busy = 3
    assert "answered HTTP 503" in message(url)
    web.login = "user:password"
    assert "No permission" in message(url)
    web.is_silent = True
    assert "was silent for 0.2 s" in message(url, timeout=0.2)


def test_garbage_of_h5py_does_not_block_the_thread_that_fetches(web, monkeypatch):
    write_hdf5(web.folder / "shot.h5", chunks=(4, 10_000))
    get, kept = Http.get, []

    def get_while_a_collection_is_due(*arguments):
        kept.clear()
        if gc.isenabled():
            gc.collect()
        return get(*arguments)

    with (
        open_source(SourceConfig(path=f"{web.url}/shot.h5", timeout=2)) as source,
        h5py.File(web.folder / "shot.h5") as file,
    ):
        kept.append([file["signal"]])
        kept[0].append(kept[0])  # a cycle, which only the collector frees
        monkeypatch.setattr(Http, "get", get_while_a_collection_is_due)
        assert not isinstance(next(source.chunks([2])), Gap)
    assert (kept, gc.isenabled()) == ([], True)


def test_an_outage_gives_few_warnings_and_the_run_resumes(web, tmp_path):
    path = write_kstar(web.folder / "ECEI.022289.GT.h5", ecei_counts(4, 200_000))
    settings = ["--set=cluster.workers=1", "--set=source.chunk_size=2000"]
    command = ["run", f"{web.url}/{path.name}", "-o", tmp_path / "out.zarr", *settings]
    web.busy_from = 100_000  # the opening and the first two slabs ask for less
    failed = submit(*command)
    assert failed.returncode == 3
    assert (failed.stdout + failed.stderr).count("HTTP 503") == 5
    assert "83 of 100 chunks are unfinished (failed: 17-99)" in failed.stderr
    web.busy_from, web.n_busy = None, 0
    assert submit(*command).returncode == 0


def test_a_busy_server_is_asked_again(web):
    write_hdf5(web.folder / "shot.h5")
    web.n_busy = 2
    np.testing.assert_array_equal(read_source(f"{web.url}/shot.h5")[2], SIGNAL)


def test_a_missing_extra_is_named(web, monkeypatch):
    monkeypatch.setitem(extras._MODULES, "remote", ("no_such_module",))
    with pytest.raises(InputError, match=r"pip install '\.\[remote\]'"):
        read_source(f"{web.url}/shot.h5")


def test_https_checks_the_servers_certificate(tmp_path, monkeypatch):
    pem = write_certificate(tmp_path / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    write_hdf5(tmp_path / "shot.h5")
    with web_server(tmp_path, context) as web:
        with pytest.raises(InputError, match=r"no secure connection .*self.signed"):
            read_source(f"{web.url}/shot.h5")
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert "40,000 of float32" in submit("inspect", f"{web.url}/shot.h5").stdout


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=loopback"), timedelta(days=1)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    path.write_bytes(private + certificate.public_bytes(pem))
    return path


@pytest.fixture(scope="module")
def local_store(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    path = write_kstar(folder / "ECEI.022289.GT.h5", ecei_counts(32, 60_000))
    return intershot.run(path, folder / "shot.zarr", client=client).store


@pytest.fixture
def published(web, local_store):
    shutil.copytree(local_store, web.folder / "shot.zarr")
    return f"{web.url}/shot.zarr"


def test_a_store_opens_at_a_url_with_its_accessor(published, local_store, client, figures):
    far, near = intershot.open(published, client=client), intershot.open(local_store)
    some = {"pair": [0, 7, 300], "channel": [1, 2, 20]}
    xr.testing.assert_identical(far.isel(some), near.isel(some))
    for options in ({}, {"nfft": 256}):
        xr.testing.assert_identical(
            far.intershot.average("GT0101", "GT0201", **options),
            near.intershot.average("GT0101", "GT0201", **options),
        )
    assert far.intershot.plot.spectrogram("GT0101").has_data()
    assert far.encoding["source"] == published
    copy = pickle.loads(pickle.dumps(far))
    xr.testing.assert_identical(copy.auto_power[1, 2], near.auto_power[1, 2])


def test_status_report_and_export_take_a_url(web, published, local_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    far, near = intershot.status(published), intershot.status(local_store)
    assert (str(far.store), far.chunks, far.size_bytes) == (published, near.chunks, 0)
    assert intershot.report(published) == intershot.report(local_store) | {"store": published}
    assert submit_here("report", f"{published}/").returncode == 0
    assert (tmp_path / "shot.report.html").is_file()
    for store, name in (published, "far.nc"), (local_store, "near.nc"):
        result = submit_here("export", store, "--pair", "GT0101", "GT0201", "-o", name)
        assert result.returncode == 0, result.stderr
    xr.testing.assert_equal(xr.load_dataset("far.nc"), xr.load_dataset("near.nc"))
    zarr.create_group(web.folder / "shot.zarr" / "slow_values")
    assert "has slow values" in submit_here("export", published, "-o", "other.nc").stderr


def test_one_pair_costs_one_inner_chunk_of_each_shard(web, published, local_store):
    shot = intershot.open(published)
    web.sent.clear()
    assert np.isfinite(shot.coherence[2:, 40]).all()
    array = zarr.open_array(local_store / "coherence")
    assert array.chunks[1] <= array.shards[1] / 3
    assert web.n_bytes < 4 * (np.prod(array.chunks) * array.dtype.itemsize + 1000)


def test_a_remote_store_that_is_damaged_or_replaced_says_so(web, published, local_store):
    shot = intershot.open(published)
    next(web.folder.glob("shot.zarr/auto_power/c.3.*")).unlink()
    with pytest.raises(InputError, match=f"{published} is damaged: its auto_power"):
        shot.auto_power.load()
    shutil.copytree(
        local_store, web.folder / "shot.zarr", copy_function=shutil.copy, dirs_exist_ok=True
    )
    time.sleep(STAMP_LIFETIME_S)
    with pytest.raises(InputError, match="was replaced"):
        shot.auto_power.load()


def test_a_remote_store_is_an_input(published, local_store):
    np.testing.assert_array_equal(read_source(published)[2], read_source(local_store)[2])


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("https://h:8/a@b/c.h5", ("https://h:8/a@b/c.h5", "", "")),
        ("https://u:p@h/c?x=a@b#f", ("https://h/c", "u:p", "x=a@b")),
        ("https://u:p@q@[::1]:8/c", ("https://[::1]:8/c", "u:p@q", "")),
        ("https://token@h/c", ("https://h/c", "token", "")),
        ("s3://key:se/cr?et@bucket/c", ("s3://bucket/c", "key:se/cr?et", "")),
        ("s3://bucket/shot#1.h5", ("s3://bucket/shot#1.h5", "", "")),
        ("s3://key:se#cret@bucket/#1?x", ("s3://bucket/#1", "key:se#cret", "x")),
        ("folder/what?.h5", ("folder/what?.h5", "", "")),
    ],
)
def test_credentials_are_found_in_a_url_as_people_write_it(url, parts):
    assert split_url(url) == parts


def with_secrets(web):
    """Return a URL and an option, which have the secret in all three places."""
    web.login, web.query = f"user:{SECRET}", f"Signature={SECRET}%2F%3D"
    url = f"{web.url.replace('://', f'://{web.login}@')}/shot.h5?{web.query}"
    return url, f"--set=source.storage_options.headers.X-Token={SECRET}"


def test_no_credential_reaches_a_store_a_report_or_a_log(web, tmp_path):
    write_hdf5(web.folder / "shot.h5")
    url, option = with_secrets(web)
    output = ["-o", tmp_path / "out" / "shot.zarr", "--set=cluster.workers=1", "--verbose"]
    run = submit("run", url, option, *output, "--report")
    assert run.returncode == 0, run.stderr
    assert intershot.open(tmp_path / "out" / "shot.zarr").sizes["time"] == 4
    absent = submit("inspect", url.replace("shot.h5", "other.h5"), option, "--verbose")
    assert "There is no object" in absent.stderr
    assert SECRET not in run.stdout + run.stderr + absent.stdout + absent.stderr
    assert files_with(SECRET, tmp_path) == []


def test_no_credential_reaches_a_message(web, tmp_path):
    write_hdf5(web.folder / "shot.h5")
    url, option = with_secrets(web)
    output = ["-o", tmp_path / "out.zarr"]
    for arguments in [
        ["inspect", url, option],
        ["inspect", url.replace("Signature", "Other")],
        ["inspect", url.replace("http:", "ftp:")],
        ["inspect", url.replace("shot", "$NOT_SET")],
        ["inspect", url, f"--set=source.storage_options={{secret: {SECRET}}}"],
        ["config", option, f"--set=source.path={url}"],
        ["run", url, url, *output],
        ["run", web.folder / "shot.h5", "-o", url],
        ["run", url, option, *output, "--batch", "--dry-run"],
        ["run", f"mdsplus://me:{SECRET}@127.0.0.1:1/tree/7", *output, "--batch", "--dry-run"],
        ["watch", url, *output],
        ["status", url],
        ["report", url],
        ["export", url, "-o", tmp_path / "out.nc"],
    ]:
        result = submit_here(*arguments)
        assert "127.0.0.1" in result.stdout + result.stderr or "be a table" in result.stderr
        assert SECRET not in result.stdout + result.stderr, arguments
    assert SECRET not in repr(load_config({"source.path": url}))


def test_a_batch_job_gets_its_credentials_from_its_environment(web, tmp_path, monkeypatch):
    write_hdf5(web.folder / "shot.h5")
    options = {"client_kwargs": {"trust_env": False, "headers": {"X-Token": SECRET}}}
    settings = {"source.path": with_secrets(web)[0], "source.storage_options": options}
    config = load_config(settings, {"store.path": str(tmp_path / "out.zarr")})
    job = batch.plan_batch(config, cluster_request(config, 1), ["run"])
    assert SECRET not in job.script + repr(job)
    assert SECRET in json.dumps(job.variables)
    monkeypatch.setenv(OPTIONS_VARIABLE, job.variables[OPTIONS_VARIABLE])
    inside = load_config(dict(map(parse_assignment, format_assignments(config))))
    assert inside.source == config.source
    with pytest.raises(InputError, match="No permission"):  # they are only for their own URL
        read_source(f"{web.url}/other.h5")
