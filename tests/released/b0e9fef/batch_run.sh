#!/bin/bash
#SBATCH --job-name=intershot-1f8ca8fa
#SBATCH --output=/tmp/intershot-release/intershot-jobs/intershot-1f8ca8fa-%j.log
#SBATCH --open-mode=append
#SBATCH --time=00:30:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
#SBATCH --mem=3000M
#SBATCH --no-kill
#SBATCH --no-requeue

exec /tmp/intershot-release/bin/python -P -m intershot run \
    '--set=source.path="/tmp/intershot-release/inputs/ECEI.022289.GT.h5"' \
    --set=source.chunk_size=600 --set=stft.nfft=64 \
    '--set=store.path="/tmp/intershot-release/queued.zarr"' --set=store.report=true \
    '--set=cluster.kind="allocation"' --set=cluster.workers=1 \
    '--set=cluster.dashboard_address="127.0.0.1:0"' '--set=cluster.interface="lo"' \
    '--set=cluster.python="/tmp/intershot-release/bin/python"' --overwrite
