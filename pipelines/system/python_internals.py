"""What Intershot needs of Python's standard library beyond its documented interfaces.

tests/integration/test_start_up.py fails if a new version changes it.
"""

import multiprocessing.forkserver


def fork_server_pid() -> int | None:
    """Return the id of the fork server's process, which is a child of this one, if it has one."""
    pid: int | None = multiprocessing.forkserver._forkserver._forkserver_pid  # type: ignore[attr-defined]
    return pid
