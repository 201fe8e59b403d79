#!/bin/bash
#SBATCH --job-name=intershot-b1e9aa1e
#SBATCH --output=/tmp/intershot-release/jobs/intershot-b1e9aa1e-%j.log
#SBATCH --open-mode=append
#SBATCH --time=00:30:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
#SBATCH --mem=2000M

exec /tmp/intershot-release/bin/python -P -m intershot.cluster.jobs.worker tls://SCHEDULER:PORT \
    --workers=1 --threads=1 --timeout=600.0 \
    --key-file=/tmp/intershot-release/jobs/intershot-b1e9aa1e/key.pem --interface=lo \
    --local-directory=/tmp/intershot-release --numba-cache=/tmp/intershot-release/jobs/numba \
    --name=job0

