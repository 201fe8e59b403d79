"""Each undocumented API of Dask and dask-jobqueue that Intershot uses still works as assumed.

If one of these fails after an upgrade, adapt pipelines/system/dask_internals.py. The scheduler
here runs in the test's own event loop, and has no worker.
"""

import asyncio
import inspect
import os
import re
import signal
import subprocess
import sys
import urllib.request
from statistics import mean

import dask
import distributed.nanny
import distributed.proctitle
import pytest
from distributed import Actor, Client, Scheduler, SpecCluster, Worker, get_client
from distributed.deploy import ProcessInterface

from intershot.pipelines.system import dask_internals

ON_LOOPBACK = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
IMPORT_ON_EITHER_THREAD = """
import importlib, signal, sys
from concurrent.futures import ThreadPoolExecutor

import intershot.pipelines.system.dask_internals
assert not {"bokeh", "dask_jobqueue"} & sys.modules.keys(), "a heavy library is imported early"

def import_anew():
    ours = "intershot.cluster.slurm.jobqueue"
    for name in list(sys.modules):
        if name.startswith(("dask_jobqueue", ours)):
            del sys.modules[name]
    importlib.import_module(ours)
    assert "dask_jobqueue" in sys.modules

handler, install = signal.getsignal(signal.SIGINT), signal.signal
with ThreadPoolExecutor() as pool:
    pool.submit(import_anew).result()
import_anew()
assert signal.getsignal(signal.SIGINT) is handler, "dask_jobqueue replaced the SIGINT handler"
assert signal.signal is install
"""


def test_dask_system_cpu_count_and_distributed_system_memory_limit():
    assert 1 <= dask_internals.CPU_COUNT <= os.cpu_count()
    assert (
        0 < dask_internals.MEMORY_LIMIT <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    )


def test_distributed_nanny_and_proctitle_set_only_known_environment_variables():
    source = inspect.getsource(distributed.nanny) + inspect.getsource(distributed.proctitle)
    names = set(re.findall(r'env(?:iron)?(?:\[|\.update\(\{)"(\w+)"(?:\] =|:)', source))
    assert names, "distributed no longer sets its variables in these modules"
    assert names <= set(dask_internals.NANNY_VARIABLES)


def test_distributed_client_current_client_is_what_an_actor_finds():
    async def check():
        async with (
            Scheduler(dashboard=False, **ON_LOOPBACK) as scheduler,
            Client(scheduler.address, asynchronous=True, set_as_default=False) as client,
        ):
            with dask_internals.as_current_client(client):
                assert get_client() is client
                assert dask.config.get("scheduler", None) is None
            with pytest.raises(ValueError, match="as_current"):
                Client.current(allow_global=False)

    asyncio.run(check())


def test_distributed_actor_address():
    actor = Actor(dict, "tcp://127.0.0.1:9", "key")
    assert "_address" in vars(actor), "distributed.Actor no longer has _address"
    assert dask_internals.actor_address(actor) == "tcp://127.0.0.1:9"


def test_distributed_utils_get_ip_interface():
    assert dask_internals.interface_address("lo") == "127.0.0.1"
    with pytest.raises(ValueError, match="nowhere0"):
        dask_internals.interface_address("nowhere0")


def test_distributed_comm_addressing_get_address_host_port():
    assert dask_internals.host_and_port("tls://127.0.0.1:9") == ("127.0.0.1", 9)


def test_scheduler_http_server_and_distributed_dashboard_serve_an_added_page():
    def fetch(url):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, timeout=60) as answer:
            return answer.read().decode()

    documents = []

    async def fetch_pages():
        async with Scheduler(dashboard=False, **ON_LOOPBACK) as scheduler:
            assert not dask_internals.has_dashboard(scheduler)
        async with Scheduler(dashboard=True, **ON_LOOPBACK) as scheduler:
            assert dask_internals.has_dashboard(scheduler)
            dask_internals.add_dashboard_page(scheduler, "added", documents.append)
            scheme, host, port = dask_internals.http_server_of(scheduler)
            assert (scheme, host) == ("http", "127.0.0.1")
            urls = [f"{scheme}://{host}:{port}/{page}" for page in ("added", "workers")]
            return [await asyncio.to_thread(fetch, url) for url in urls]

    added, dasks_own = asyncio.run(fetch_pages())
    assert len(documents) == 1
    assert "Dask Diagnostic UI" in added, "the page no longer has Dask's template"
    assert 'href="added"' in dasks_own, "Dask's pages no longer share template_variables['pages']"


def test_scheduler_proxy_runs_a_function_on_a_worker():
    async def run():
        async with (
            Scheduler(dashboard=False, **ON_LOOPBACK) as scheduler,
            Worker(scheduler.address, **ON_LOOPBACK) as worker,
        ):
            assert await dask_internals.run_on_worker(scheduler, worker.address, mean, [2, 4]) == 3
            with pytest.raises(RuntimeError, match="at least one"):
                await dask_internals.run_on_worker(scheduler, worker.address, mean, [])

    asyncio.run(run())


def test_a_routing_application_can_load_the_dashboard_at_the_first_request():
    def fetch(url):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, timeout=60) as answer:
            return answer.read().decode()

    async def check():
        async with Scheduler(dashboard=False, **ON_LOOPBACK) as scheduler:
            calls = []
            dask_internals.defer_dashboard(scheduler)
            assert dask_internals.has_dashboard(scheduler)
            dask_internals.once_dashboard_is_loaded(scheduler, lambda: calls.append("early"))
            root = "{}://{}:{}/".format(*dask_internals.http_server_of(scheduler))
            assert await asyncio.to_thread(fetch, f"{root}health") == "ok"
            assert calls == []
            for page in ("", "workers"):
                assert "Dask Diagnostic UI" in await asyncio.to_thread(fetch, root + page)
            dask_internals.once_dashboard_is_loaded(scheduler, lambda: calls.append("late"))
            assert calls == ["early", "late"]

    asyncio.run(check())


def test_distributed_utils_leaves_the_fork_servers_modules_alone():
    script = (
        "import multiprocessing.forkserver as server, distributed.utils\n"
        "from intershot.pipelines.system.dask_internals import forking_workers\n"
        "server.set_forkserver_preload(['ours'])\n"
        "with forking_workers():\n"
        "    assert distributed.utils.get_mp_context().get_start_method() == 'forkserver'\n"
        "assert server._forkserver._preload_modules == ['ours']"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)


def test_spec_cluster_new_spec_and_worker_spec_start_a_named_job():
    class Job(ProcessInterface):
        def __init__(self, scheduler, name, size, queue):
            super().__init__()
            self.facts = name, size, queue

    async def add():
        scheduler = {"cls": Scheduler, "options": {"dashboard": False, **ON_LOOPBACK}}
        job = {"cls": Job, "options": {"size": 4, "queue": "debug"}}
        async with SpecCluster(scheduler=scheduler, worker=job, asynchronous=True) as cluster:
            added = await dask_internals.add_worker(cluster, "job0", size=2)
            await cluster.scale_down(["job0"])
            assert not cluster.workers
            return added.facts

    assert asyncio.run(add()) == ("job0", 2, "debug")


def test_dask_config_defaults_leaves_out_the_users_settings():
    with dask.config.set({"distributed.comm.retry.count": 99}):
        assert dask_internals.default_setting("distributed", "comm")["retry"]["count"] == 0


def test_dask_jobqueue_is_imported_on_any_thread_and_leaves_the_sigint_handler_alone(tmp_path):
    # In a new process, since this one may have imported it already.
    result = subprocess.run(
        [sys.executable, "-c", IMPORT_ON_EITHER_THREAD],
        env=os.environ | {"DASK_CONFIG": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr


def test_other_signal_handlers_are_installed_while_dask_jobqueue_is_imported():
    with dask_internals.without_jobqueue_signal_handler():
        previous = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    assert signal.signal(signal.SIGUSR1, previous) is signal.SIG_IGN
