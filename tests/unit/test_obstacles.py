"""Slurm's reason codes that need an accounting database, which the system tests' Slurm lacks.

The codes and their meanings are from the page "Job Reason Codes" of Slurm's manual.
"""

import pytest

from intershot.cluster.slurm import commands
from intershot.cluster.slurm.commands import JobState, SlurmError
from intershot.cluster.slurm.obstacles import find_obstacle


@pytest.mark.parametrize(
    ("reason", "setting"),
    [
        ("QOSMaxWallDurationPerJobLimit", "walltime"),
        ("AssocMaxWallDurationPerJobLimit", "walltime"),
        ("QOSMaxCpuMinutesPerJobLimit", "walltime"),
        ("QOSMaxNodePerJobLimit", "workers"),
        ("QOSMinNode", "workers"),
        ("AssocMaxCpuPerJobLimit", "cores"),
        ("QOSMinCpuNotSatisfied", "cores"),
        ("QOSMaxMemoryPerNode", "memory"),
        ("AssocMaxMemPerJob", "memory"),
        ("MaxMemPerLimit", "memory"),
        ("QOSMaxGRESPerJob", "gpus"),
        ("QOSMinGRES", "gpus"),
        ("QOSMaxBillingPerJob", "workers"),
        ("InvalidQOS", "qos"),
        ("AccountNotAllowed", "account"),
        ("ReservationDeleted", "job_extra_directives"),
    ],
)
def test_a_limit_on_one_job_is_permanent_and_names_its_setting(reason, setting):
    obstacle = find_obstacle(JobState("PENDING", reason, "regular"))
    assert obstacle.is_permanent
    assert f"Change cluster.{setting}" in obstacle.advice
    assert not find_obstacle(JobState("PENDING", reason, "regular,long")).is_permanent


@pytest.mark.parametrize(
    "reason",
    [
        "AssocGrpCPUMinutesLimit",
        "QOSGrpBillingMinutes",
        "ReqNodeNotAvail, Reserved for maintenance",
    ],
)
def test_what_time_may_mend_is_not_permanent(reason):
    assert not find_obstacle(JobState("PENDING", reason)).is_permanent


@pytest.mark.parametrize(
    "reason",
    [
        "None", "Priority", "Resources", "Dependency", "BeginTime", "Reservation", "JobHeldUser",
        "QOSMaxJobsPerUserLimit", "QOSMaxCpuPerUserLimit", "AssocMaxJobsLimit", "QOSGrpNodeLimit",
        "AssocGrpCPURunMinutesLimit", "MaxGRESPerAccount",
    ],
)  # fmt: skip
def test_a_job_that_awaits_its_turn_has_no_obstacle(reason):
    assert find_obstacle(JobState("PENDING", reason)) is None


def test_a_partitions_limits_tell_too_many_nodes_from_nodes_that_are_down(monkeypatch):
    limits = {"MaxTime": "1-00:00:00", "MinNodes": "2", "MaxNodes": "UNLIMITED", "TotalNodes": "8"}
    monkeypatch.setattr(commands, "partition_limits", lambda _: limits)
    states = (JobState("PENDING", "PartitionNodeLimit", "p", "23:59:00", n) for n in "1289")
    assert [find_obstacle(state).is_permanent for state in states] == [True, False, False, True]


def test_the_code_is_enough_if_the_partitions_limits_cannot_be_read(monkeypatch):
    def refuse(_):
        raise SlurmError("Socket timed out")

    monkeypatch.setattr(commands, "partition_limits", refuse)
    assert "cluster.walltime" in find_obstacle(JobState("PENDING", "PartitionTimeLimit")).advice


def test_gpus_of_any_type_are_counted_on_the_node_with_the_fewest(monkeypatch):
    details = """JobId=7 JobName=x
       JOB_GRES=gpu:a100:9
         Nodes=nid[1-2] CPU_IDs=0-127 Mem=229902 GRES=gpu:a100:4(IDX:0-3)
         Nodes=nid3 CPU_IDs=0-127 Mem=229902 GRES=nic:1(IDX:0),gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3)
    """
    monkeypatch.setattr(commands, "_call", lambda _: details)
    assert commands.fewest_gpus("7") == 3
