"""Only one run at a time may write to a store."""

import os

import pytest

from intershot import InputError
from intershot.pipelines.store import lease
from intershot.pipelines.store.lease import LEASES, acquire_lease, lease_holder


def test_a_store_has_one_holder_until_it_lets_go(tmp_path):
    with acquire_lease(tmp_path, print):
        assert f"process {os.getpid()}" in lease_holder(tmp_path)
        with pytest.raises(InputError, match="in use"), acquire_lease(tmp_path, print):
            pass
    assert lease_holder(tmp_path) is None
    with acquire_lease(tmp_path, print) as second:
        second.check()


def test_a_process_id_that_was_given_out_again_is_not_the_old_run(tmp_path):
    pid, start_s, rest = lease._new_lease_name().split("_", 2)
    (tmp_path / LEASES / f"{pid}_{int(start_s) + 60}_{rest}").mkdir(parents=True)
    with acquire_lease(tmp_path, print):
        assert len(list((tmp_path / LEASES).iterdir())) == 1
