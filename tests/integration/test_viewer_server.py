"""Who gets what from the viewer's server: the token, the limits of PATH, and the command."""

import os
import queue
import re
import shutil
import signal
import socket
import threading
from urllib.parse import quote, urlsplit

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import intershot
from intershot._viewer import access
from intershot._viewer.served import Served
from intershot._viewer.server import Server
from support.inputs import FS
from support.processes import assert_refused, submit_here, submitted
from support.viewer import PageWithoutBrowser, coil_data, fetch, serving

ROUTES = ("/", "/report", "/data", "/ws", "/metadata", "/autoload.js")


@pytest.fixture(scope="module", autouse=True)
def own_secret(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="module")
def folder(client, tmp_path_factory):
    """A folder with one shot, and with links to a private one that lies beside it."""
    parent = tmp_path_factory.mktemp("viewer")
    folder, private = parent / "shots", parent / "shots-private"
    settings = {"source.sample_rate": FS, "analysis.statistics": []}
    store = folder / "day 1" / "a.zarr"
    intershot.run(coil_data(20_000), store, settings=settings, client=client, progress=False)
    shutil.copytree(store, private / "b.zarr")
    store.with_name("a.report.html").write_text("<p>public</p>")
    (private / "b.report.html").write_text("<p>private</p>")
    (folder / "latest.zarr").symlink_to(store)
    (folder / "link.zarr").symlink_to(private / "b.zarr")
    (folder / "linked").symlink_to(private)
    for name, part in {"array": "signal", "shard": "signal/c.1.0.0"}.items():
        copy = shutil.copytree(store, folder / f"{name}.zarr")
        (copy / part).rename(parent / f"{name}-aside")
        (copy / part).symlink_to(private / "b.zarr" / part)
        (folder / f"{name}.report.html").symlink_to(private / "b.report.html")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder) as server:
        yield server


def get(server, route, shot):
    return fetch(
        f"http://127.0.0.1:{server.port}{route}?viewer_token={server.token}&shot={quote(shot)}"
    )


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "token", ["", "viewer_token=", "viewer_token=" + "0" * 32, "viewer_token=%ff%C3%A9"]
)
def test_nothing_is_served_without_the_token(server, route, token):
    answer = fetch(f"http://127.0.0.1:{server.port}{route}?shot=latest.zarr&{token}")
    assert (answer.status, b"needs the token" in answer.body) == (403, True)


def test_the_websocket_needs_the_token_even_with_a_pages_session(server):
    page = get(server, "/", "latest.zarr")
    assert page.getheader("Set-Cookie") is None
    protocols = ["bokeh", re.search(r'"token":"([^"]+)"', page.body.decode())[1]]
    url = f"ws://127.0.0.1:{server.port}/ws"
    with (
        pytest.raises(InvalidStatus, match="403"),
        connect(url, subprotocols=protocols, proxy=None),
    ):
        pass
    with connect(
        f"{url}?viewer_token={server.token}", subprotocols=protocols, proxy=None
    ) as websocket:
        assert "ACK" in websocket.recv(30)


def test_the_page_names_only_scripts_that_this_server_has(server):
    sources = re.findall(r'(?:src|href)="([^"]*)"', get(server, "/", "latest.zarr").body.decode())
    scripts = [source for source in sources if source != "data:,"]
    assert len(scripts) == 2
    for script in scripts:
        assert fetch(f"http://127.0.0.1:{server.port}/{script}").status == 200


@pytest.mark.parametrize("shot", ["day 1/a.zarr", "latest.zarr", "day 1/../day 1/a.zarr/"])
def test_a_shot_within_the_folder_is_served_with_a_report_that_can_run_no_script(server, shot):
    report = get(server, "/report", shot)
    assert report.body == b"<p>public</p>"
    assert report.getheader("Content-Security-Policy").startswith("sandbox")
    assert get(server, "/data", shot).body.startswith(b"CDF")


@pytest.mark.parametrize(
    "shot",
    [
        *("../shots-private/b.zarr", "{folder}-private/b.zarr", "link.zarr", "linked/b.zarr"),
        *("array.zarr", "shard.zarr", "absent.zarr", "day 1", "a\0b", "x" * 5000, "$HOME", "~"),
    ],
    ids=lambda shot: repr(shot[:24]),
)
def test_nothing_outside_the_folder_is_served(server, folder, shot):
    shot = shot.format(folder=folder)
    assert [get(server, route, shot).status for route in ("/report", "/data")] == [404, 404]
    page = PageWithoutBrowser(folder, f"shot={quote(shot)}")
    assert re.search("There is no shot|is a link that leads out", page["problem"].text)
    assert page["image"].data["image"] == []


def test_a_served_store_gives_its_own_report_and_not_its_neighbours(folder):
    with serving(folder / "day 1" / "a.zarr") as server:
        assert get(server, "/report", "").body == b"<p>public</p>"
        assert get(server, "/data", "../../array.zarr").status == 404
    with serving(folder / "array.zarr") as server:
        assert get(server, "/report", "").status == 404


def test_a_name_that_is_not_utf_8_is_served(folder, tmp_path):
    shutil.copytree(folder / "day 1" / "a.zarr", tmp_path / os.fsdecode(b"caf\xe9.zarr"))
    with serving(tmp_path) as server:
        for route in ("/", "/data"):
            assert get(server, route, b"caf\xe9.zarr").status == 200


def test_the_token_outlives_a_restart_but_opens_no_other_folder_or_port(folder, server):
    with serving(folder) as first:
        address = f"127.0.0.1:{first.port}"
    with serving(folder, address) as again:
        assert again.url == first.url
    with serving(folder / "day 1", address) as other:
        assert len({first.token, other.token, server.token}) == 3
    assert access.secret_file().stat().st_mode & 0o777 == 0o600


def test_a_secret_that_others_can_read_is_not_used(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with serving(folder) as first:
        access.secret_file().chmod(0o644)
    warnings = []
    second = Server(Served(folder), f"127.0.0.1:{first.port}", warnings.append)
    second.close()
    assert second.token != first.token
    assert "others can read it" in warnings[0]


def test_the_command_prints_a_url_on_loopback_and_ends_on_ctrl_c(folder, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ada/")
    with submitted("view", folder / "latest.zarr") as process:
        url, proxied = (process.stdout.readline().split()[-1] for _ in range(2))
        parts = urlsplit(url)
        assert [it.laddr for it in process.net_connections()] == [("127.0.0.1", parts.port)]
        assert proxied == f"/user/ada/proxy/{parts.port}/?{parts.query}"
        assert fetch(url).status == 200
        # Under load, Linux may give the signal to any thread. This makes it choose another one.
        os.kill(next(it.id for it in process.threads() if it.id != process.pid), signal.SIGINT)
        # With an empty cache of kernels, the page's search also says that it compiles them.
        told = process.communicate(timeout=60)[1].splitlines()
        assert [line for line in told if not line.startswith("Compiling ")] == ["Interrupted."]
        assert process.returncode == 130


def test_work_that_outlasts_the_server_ends_without_an_error(folder, monkeypatch):
    is_closed, working, errors = threading.Event(), queue.SimpleQueue(), []

    def work():
        working.put(threading.current_thread())
        is_closed.wait(60)

    def fill(page):
        page.in_background("job", work, errors.append, errors.append)

    monkeypatch.setattr("intershot._viewer.server.fill_page", fill)
    monkeypatch.setattr(threading, "excepthook", errors.append)
    with serving(folder) as server:
        fetch(server.url)
        thread = working.get(timeout=60)
    is_closed.set()
    thread.join(60)
    assert errors == []


def test_the_command_refuses_a_bad_path_or_address(folder, tmp_path):
    damaged = shutil.copytree(folder / "day 1" / "a.zarr", tmp_path / "damaged.zarr")
    (damaged / "zarr.json").unlink()
    assert_refused(submit_here("view", damaged), "--repair")
    assert_refused(submit_here("view", folder / "absent"), "absent")
    assert_refused(submit_here("view", folder / "day 1" / "a.report.html"), "a.report.html")
    assert_refused(submit_here("view", folder, "--address", "8790"), "HOST:PORT")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert_refused(submit_here("view", folder, "--address", address), "already in use")
