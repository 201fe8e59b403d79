"""What the fork server holds for every worker. Importing this module prepares the server.

Nothing here may start a thread or touch a GPU, since neither would survive the fork.
"""

import gc
import os

# The imports make a million objects that live to the end. Collections would only scan them, and in
# a worker they would copy the pages that it shares with the server.
gc.disable()
try:
    from intershot.cluster.startup import raise_open_file_limit
    from intershot.pipelines.engine.warm_up import load_code
    from intershot.pipelines.system.child import die_with_parent

    load_code()
finally:
    gc.freeze()
    gc.enable()

raise_open_file_limit()
_SERVER = os.getpid()


def _tie_worker_to_server() -> None:
    """End a worker with its server, since its nanny would take it for dead and start another."""
    if os.getppid() == _SERVER:
        die_with_parent(_SERVER)


os.register_at_fork(after_in_child=_tie_worker_to_server)
