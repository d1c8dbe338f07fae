"""What launchers leave in the environment, and what Octavo leaves there for NCCL. test_cluster.py runs Slurm itself."""

import json
import os
import pty
import re
import subprocess

import pytest

from conftest import ROOT
from ranks import layout

EXAMPLE = ROOT / "examples/cluster/train.sbatch"
STEP = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}


@pytest.fixture
def job(small_run, tmp_path):
    return [*small_run, "--steps", 2, "--device", "cpu", "--out", tmp_path / "run"]


def as_task(script, command, stdin, variables=()):
    """Runs a shell script as Slurm runs a task."""
    return subprocess.run(
        ["sh", "-c", f"export SLURM_TASK_PID=$$; {script}", "sh", *command],
        env=os.environ | STEP | dict(variables),
        stdin=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.fixture
def terminal():
    ends = pty.openpty()
    yield ends[1]
    for end in ends:
        os.close(end)


@pytest.mark.parametrize(
    ("flags", "variables"), [(["--help"], {}), ([], {}), ([], {"PMI_SIZE": "8"}), (layout(2), {"PMI_SIZE": "8"})]
)
def test_a_command_in_an_interactive_shell_runs_as_it_does_anywhere(octavo, job, tmp_path, terminal, flags, variables):
    done = as_task('echo | "$@"; exit $?', octavo.command(*job, *flags), terminal, variables)
    assert done.returncode == 0, done.stderr
    assert "--steps" in done.stdout if "--help" in flags else (tmp_path / "run/model").exists()


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_tasks_of_a_step_never_train_each_on_its_own(octavo, job, terminal, wrapped):
    """Here srun was given no --mpi, and either --pty or a wrapper script."""
    script, stdin = ('"$@"; exit $?', subprocess.PIPE) if wrapped else ('exec "$@"', terminal)
    done = as_task(script, octavo.command(*job), stdin)
    assert done.returncode == 2
    assert "use srun --mpi=pmix" in done.stderr


def run_example(folder, srun, **variables):
    """With stand-ins for Slurm's commands."""
    for name, script in (("srun", srun), ("scontrol", 'echo "scontrol $*"')):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    variables |= {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": "6", "SLURM_JOB_ID": "7"}
    return subprocess.run(["bash", EXAMPLE], env=variables, capture_output=True, text=True)


def test_the_example_asks_for_cores_and_memory_and_hands_the_cores_to_srun(tmp_path):
    asked = dict(re.findall(r"^#SBATCH --([\w-]+)=(\S+)$", EXAMPLE.read_text(), re.MULTILINE))
    assert int(asked["cpus-per-task"]) > 1
    assert asked["mem"] == "0"  # all of it
    assert "--cpus-per-task=6" in run_example(tmp_path, 'echo "$@"').stdout.split()


@pytest.mark.parametrize(
    ("srun", "restarts", "outcome"),
    [
        ("echo Trained.", 0, (0, "Trained.\n")),
        ("exit 2", 0, (2, "")),
        ("exit 143", 0, (143, "")),
        ("exit 138", 29, (0, "scontrol requeue 7\n")),
        ("exit 138", 30, (1, "")),
        ("exit 0", 0, (0, "scontrol requeue 7\n")),
    ],
)
def test_the_example_requeues_only_a_run_that_ran_out_of_time_or_never_began(tmp_path, srun, restarts, outcome):
    done = run_example(tmp_path, srun, SLURM_RESTART_COUNT=str(restarts))
    assert (done.returncode, done.stdout) == outcome


def test_ranks_have_nccl_launch_its_communicators_in_order(octavo, small_run, tmp_path):
    """A reward program inherits a rank's environment."""
    octavo(*small_run, "--steps", 1, "--device", "cpu", "--out", tmp_path / "base")
    (tmp_path / "rows.jsonl").write_text(
        json.dumps({"prompt": "The miller"}) + "\n" + json.dumps({"prompt": "A"}) + "\n"
    )
    program = tmp_path / "reward"
    program.write_text(
        f'#!/bin/sh\necho "$NCCL_LAUNCH_ORDER_IMPLICIT" > {tmp_path}/seen\nwhile read -r row; do echo 1; done\n'
    )
    program.chmod(0o755)
    flags = [
        "--objective",
        "grpo",
        "--reward",
        program,
        "--data",
        tmp_path / "rows.jsonl",
        "--max-tokens",
        2,
        "--steps",
        1,
    ]
    octavo(
        "train", "--model", tmp_path / "base/model", *flags, "--device", "cpu", *layout(2), "--out", tmp_path / "run"
    )
    assert (tmp_path / "seen").read_text() == "1\n"
