#!/usr/bin/env bash
# Trains on 4 machines of 8 GPUs. Submit it from the repository, with the flags of `octavo train`:
#
#   sbatch examples/cluster/train.sbatch --model llama-8b --zero 1 --data /shared/text --out /shared/run
#
# Five minutes before its time is up the run saves and stops. The same line then goes on from there.
#
#SBATCH --job-name=octavo
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue

exec srun --mpi=pmix --kill-on-bad-exit build/octavo train --resume "$@"
