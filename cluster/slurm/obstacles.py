"""Tell from Slurm's reason code what keeps a queued job from starting, and which setting to change.

Unless a site sets EnforcePartLimits or DenyOnLimit, Slurm accepts a job that exceeds a limit, and
leaves it in the queue for ever.
"""

import logging
import math
import re
from dataclasses import dataclass

from intershot.cluster.slurm import commands
from intershot.cluster.slurm.commands import JobState, SlurmError

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Obstacle:
    """Something other than its turn in the queue that a job waits for."""

    advice: str
    """Sentences that say what is wrong, and which settings to change."""
    is_permanent: bool
    """Whether the job cannot start unless it or the site's rules are changed."""

    def describe(self, job_id: str, state: JobState) -> str:
        verdict = "can never start" if self.is_permanent else "cannot start for now"
        return f"Job {job_id} {verdict} ({state.reason}). {self.advice}"


_NODES = "cluster.workers, cluster.processes"


def _outside_limits(resource: str) -> str:
    """Return the pattern of the codes for one job's request that a QOS or an account forbids."""
    return f"(QOS|Assoc)Max{resource}Per(Job|Node)(Limit)?|QOSMin{resource}(NotSatisfied)?"


# The first pattern that matches counts. Limits for each user or group are left out, since those
# clear when other jobs end.
_PERMANENT = {
    _outside_limits("WallDuration"): (
        "Its time limit is longer than its QOS or account allows. Change cluster.walltime or "
        "cluster.qos."
    ),
    _outside_limits(r"\w+Minutes"): (
        "It asks for too much for too long for its QOS or account. Change cluster.walltime, "
        "cluster.workers or cluster.qos."
    ),
    _outside_limits("Node"): (
        f"Its QOS or account does not allow that number of nodes. Change {_NODES} or cluster.qos."
    ),
    _outside_limits("Cpu"): (
        "Its QOS or account does not allow that number of CPUs. Change cluster.cores, "
        "cluster.workers or cluster.qos."
    ),
    _outside_limits("Mem(ory)?"): (
        "Its QOS or account does not allow that amount of memory. Change cluster.memory or "
        "cluster.qos."
    ),
    _outside_limits("GRES"): (
        "Its QOS or account does not allow that number of GPUs. Change cluster.gpus or cluster.qos."
    ),
    _outside_limits(r"\w+"): (
        "What it books is outside the limits of its QOS or account. Change cluster.workers, "
        "cluster.job_extra_directives or cluster.qos."
    ),
    "MaxMemPerLimit": "It books more memory than the partition allows. Change cluster.memory.",
    "InvalidQOS|QOSNotAllowed": "It may not use its QOS. Change cluster.qos or cluster.queue.",
    "InvalidAccount|AccountNotAllowed": (
        "It may not use its account. Change cluster.account or cluster.queue."
    ),
    "BadConstraints|PartitionConfig": (
        "No node of the partition offers what it books. Change cluster.cores, cluster.memory, "
        "cluster.gpus, cluster.constraint or cluster.queue."
    ),
    "PartitionTimeLimit": (
        "Its time limit is longer than the partition allows. Change cluster.walltime or "
        "cluster.queue."
    ),
    "DependencyNeverSatisfied|ReservationDeleted": (
        "It waits for a job or a reservation in vain. Change cluster.job_extra_directives."
    ),
}
_PASSING = {
    "PartitionDown|PartitionInactive": (
        "The partition starts no jobs at present. Wait, or change cluster.queue."
    ),
    "PartitionNodeLimit": (
        f"Too few of the partition's nodes are up. Wait, or change {_NODES} or cluster.queue."
    ),
    "ReqNodeNotAvail.*": (
        "Nodes that it needs are down or reserved. If maintenance is near, a shorter "
        "cluster.walltime may fit before it."
    ),
    r"(QOS|Assoc)Grp\w+?(?<!Run)Minutes(Limit)?|QOSUsageThreshold": (
        "Its account or QOS has too little computing time left. Change cluster.account, "
        "cluster.qos or cluster.walltime."
    ),
    "JobHeldAdmin|JobHoldMaxRequeue|.*requeued held": "Slurm holds it until someone releases it.",
}
# Just after a submission, Slurm gives the first of these in place of the other two.
_PARTITION_LIMITS = ("PartitionConfig", "PartitionTimeLimit", "PartitionNodeLimit")


def find_obstacle(state: JobState) -> Obstacle | None:
    """Return what keeps a job in this state from starting, or None if it only awaits its turn."""
    if state.name != "PENDING":
        return None
    # The code of a job that may run in several partitions is about only one of them.
    has_one_partition = "," not in state.partition
    if has_one_partition and state.reason in _PARTITION_LIMITS:
        try:
            if advice := _exceeded_limit(state):
                return Obstacle(advice, is_permanent=True)
        except (SlurmError, KeyError, ValueError) as error:  # The code alone still says enough.
            _LOG.debug("Cannot read the limits of the partition %s: %r", state.partition, error)
    for table in (_PERMANENT, _PASSING):
        for pattern, advice in table.items():
            if re.fullmatch(pattern, state.reason, re.IGNORECASE):
                return Obstacle(advice, is_permanent=table is _PERMANENT and has_one_partition)
    return None


def _exceeded_limit(state: JobState) -> str | None:
    """Say which of its partition's limits on time and nodes a job is outside of, if any."""
    limits, partition = commands.partition_limits(state.partition), state.partition
    if _seconds(state.time_limit) > _seconds(limits["MaxTime"]):
        return (
            f"Its time limit is {state.time_limit}, and the partition {partition} allows "
            f"{limits['MaxTime']}. Change cluster.walltime or cluster.queue."
        )
    n_nodes, fewest = int(state.n_nodes), int(limits["MinNodes"])
    most = min(int(limits[key]) for key in ("MaxNodes", "TotalNodes") if limits[key].isdigit())
    if not fewest <= n_nodes <= most:
        allowed = f"at least {fewest}" if n_nodes < fewest else f"at most {most}"
        return (
            f"Its number of nodes is {n_nodes}, and the partition {partition} allows {allowed}. "
            f"Change {_NODES} or cluster.queue."
        )
    return None


def _seconds(duration: str) -> float:
    """Convert a time as Slurm prints it: [[DAYS-]HOURS:]MINUTES:SECONDS, or UNLIMITED."""
    if duration == "UNLIMITED":
        return math.inf
    parts = reversed(re.split("[-:]", duration))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))
