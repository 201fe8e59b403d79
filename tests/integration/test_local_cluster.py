"""Who can connect to a local cluster."""

import pytest
from distributed import Client

from intershot._api.progress import LineDisplay
from intershot.cluster import ClusterRequest, connect
from intershot.cluster.network import new_key, security_with
from intershot.pipelines.config.cluster import ClusterConfig


def test_by_default_only_the_holder_of_its_key_can(tmp_path):
    config = ClusterConfig(workers=1, dashboard_address="127.0.0.1:0")
    with connect(config, ClusterRequest(1, tmp_path), LineDisplay()) as client:
        (worker,) = client.nthreads()
        address = client.scheduler.address
        assert [address[:6], worker[:6]] == ["tls://", "tls://"]
        assert client.submit(abs, -3).result(timeout=60) == 3
        with pytest.raises(OSError, match=r"reset|closed|Timed out"):
            Client(address.replace("tls:", "tcp:"), timeout=0.5, set_as_default=False)
        with pytest.raises(OSError, match=r"certificate"):
            Client(address, security=security_with(new_key()), timeout=5, set_as_default=False)


def test_without_tls_its_address_is_enough(client):
    with Client(client.scheduler.address, set_as_default=False) as second:
        assert second.scheduler.address.startswith("tcp://127.0.0.1:")
        assert len(second.nthreads()) == 2
