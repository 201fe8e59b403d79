"""How worker processes are shared out over jobs or nodes, and what each of those books."""

import math
from dataclasses import dataclass

from dask.utils import parse_bytes

from intershot.pipelines.cluster_config import ClusterConfig

# For each process and again for each thread: twice what reference chunks take.
_ALLOWANCE_MB = 1000


@dataclass(frozen=True)
class Shape:
    """Of a full job. One with fewer processes books its share of the cores and the memory."""

    n_processes: int
    n_cores: int
    memory_mb: int
    """0 is all of the node's."""

    @classmethod
    def of(cls, config: ClusterConfig, default_processes: int) -> "Shape":
        n_processes = config.processes or config.cores or default_processes
        n_cores = config.cores or n_processes
        memory_mb = _ALLOWANCE_MB * (n_processes + n_cores)
        if config.memory is not None:
            # To Slurm, G is binary.
            size = config.memory + "iB" * (config.memory[-1] in "MGTmgt")
            memory_mb = math.ceil(parse_bytes(size) / 2**20)
        return cls(n_processes, n_cores, memory_mb)

    @property
    def n_threads(self) -> int:
        """Of each process."""
        return self.n_cores // self.n_processes

    def part(self, n_processes: int) -> "Shape":
        if n_processes >= self.n_processes:
            return self
        memory_mb = math.ceil(self.memory_mb * n_processes / self.n_processes)
        return Shape(n_processes, n_processes * self.n_threads, memory_mb)

    def n_jobs(self, n_workers: int) -> int:
        return math.ceil(n_workers / self.n_processes)
