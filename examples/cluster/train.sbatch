#!/usr/bin/env bash
# Trains on 4 machines of 8 GPUs. Submit it from the repository, with the flags of `octavo train`:
#
#   sbatch examples/cluster/train.sbatch --model llama-8b --zero 1 --data /shared/text --out /shared/run
#
# Five minutes before its time is up the run saves and stops. The same line then goes on from there.
# Each rank gets 8 cores, and --mem=0 asks for all of a machine's memory, in which checkpoints are collected.
#
#SBATCH --job-name=octavo
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue

# Some releases of Slurm do not pass --cpus-per-task on to srun.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --mpi=pmix --kill-on-bad-exit build/octavo train --resume "$@"
