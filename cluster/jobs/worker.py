"""The entry point of a job's workers, under the name that every release has.

A script and the Intershot that it starts may differ in version: the job may have been queued
before an upgrade, or may run in an older container image.
"""

from intershot.cluster.slurm.worker import main

if __name__ == "__main__":
    main()
