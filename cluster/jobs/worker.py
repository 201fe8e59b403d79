"""Start a job's workers. Job scripts that were queued before an upgrade name this module."""

from intershot.cluster.slurm.worker import main

if __name__ == "__main__":
    main()
