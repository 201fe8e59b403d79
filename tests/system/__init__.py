"""Tests with Slurm, Kafka, network faults or a browser."""
