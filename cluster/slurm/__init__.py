"""Clusters and batch jobs under Slurm."""
