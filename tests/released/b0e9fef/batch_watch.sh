#!/bin/bash
#SBATCH --job-name=intershot-7bd6810a
#SBATCH --output=/tmp/intershot-release/day/intershot-jobs/intershot-7bd6810a-%j.log
#SBATCH --open-mode=append
#SBATCH --time=00:30:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=1
#SBATCH --mem=3000M
#SBATCH --no-kill

exec /tmp/intershot-release/bin/python -P -m intershot watch --set=source.chunk_size=600 \
    --set=stft.nfft=64 '--set=store.path="/tmp/intershot-release/day"' \
    --set=watch.settle_time=0.1 --set=watch.idle_timeout=1.0 '--set=cluster.kind="allocation"' \
    --set=cluster.workers=1 '--set=cluster.dashboard_address="127.0.0.1:0"' \
    '--set=cluster.interface="lo"' '--set=cluster.python="/tmp/intershot-release/bin/python"' -- \
    /tmp/intershot-release/today

