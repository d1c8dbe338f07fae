#!/usr/bin/env bash
# Trains on 4 machines of 8 GPUs. Submit it from the repository, with the flags of `octavo train`:
#
#   sbatch examples/cluster/train.sbatch --model llama-8b --zero 1 --data /shared/text --out /shared/run
#
# Five minutes before its time is up the run saves and stops, and the job requeues itself to go on from there. Slurm
# requeues it too if it is preempted or loses a machine. `scancel` saves and stops it for good.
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
#SBATCH --open-mode=append

most_restarts=30 # or a job whose time runs out before its first step would come back for ever

trap : TERM # the job must outlast the ranks, which save on this signal

# Some releases of Slurm do not pass --cpus-per-task on to srun.
summary=$(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --mpi=pmix --kill-on-bad-exit build/octavo train --resume "$@")
status=$?
[[ -z $summary ]] || echo "$summary"

# srun also gives 0 when it could not start the ranks, as on a machine that has just come back.
if ((status == 128 + $(kill -l USR1))) || [[ $status == 0 && -z $summary ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < most_restarts)); then exec scontrol requeue "$SLURM_JOB_ID"; fi
  echo "The run is not finished after $most_restarts restarts. Submit it again to go on." >&2
  exit 1
fi
exit "$status"
