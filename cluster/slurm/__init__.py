"""Run clusters and batch jobs under Slurm.

There are three ways in: `jobqueue` submits worker jobs from a login node, `allocation` starts
workers inside a job that is already running, and `batch` submits a whole command as such a job.
"""
