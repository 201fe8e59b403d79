#!/bin/bash
#SBATCH --job-name=intershot-e1ddf402
#SBATCH --output=/tmp/intershot-release/jobs/intershot-e1ddf402-%j.log
#SBATCH --open-mode=append
#SBATCH --time=00:30:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
#SBATCH --mem=2000M

exec /tmp/intershot-release/bin/python -P -m intershot.cluster.jobs.worker tcp://SCHEDULER:PORT \
    --workers=1 --threads=1 --timeout=600.0 --interface=lo \
    --local-directory=/tmp/intershot-release --numba-cache=/tmp/intershot-release/jobs/numba \
    --name=job0

