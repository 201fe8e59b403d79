"""What the kinds of cluster that run under Slurm share."""
