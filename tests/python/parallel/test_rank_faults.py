"""What several ranks do about bad input, a signal, and one of them that dies or hangs."""

import contextlib
import fcntl
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from ranks import MPIRUN, layout, rank_processes
from runs import alarms, lines_logged, metrics, saved_steps, start, wait_for

PATIENCE = 60


@pytest.fixture
def job(small_run, tmp_path):
    return [*small_run, "--global-batch", 4, "--precision", "fp32", "--device", "cpu", "--out", tmp_path / "run"]


def running(octavo, job, tmp_path, *flags):
    process = start(octavo, *job, "--steps", 100_000, *flags)
    wait_for(process, lambda: lines_logged(tmp_path / "run") >= 3)
    return process


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_a_layout_that_does_not_divide_the_heads_is_refused(octavo, job, tmp_path):
    message = octavo.refuses(*job, *layout(2, 3))
    assert "its 4 heads" in message
    assert "--tensor-parallel 1 (6 data × 1 tensor) or --tensor-parallel 2 (3 data × 2 tensor)" in message
    assert message.count("error") == 1
    assert not (tmp_path / "run").exists()
    assert "pass --gpus 2" in octavo.refuses(*job, "--tensor-parallel", 2)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (["--lr", "x"], ["--lr", "x"], "--lr"),
        ([], ["--data", "absent.txt"], "absent.txt"),
        ([], ["--steps", 7], "other data or flags"),
    ],
)
def test_bad_input_is_reported_once(octavo, job, first, second, cause):
    one, others = (octavo.command(*job, "--steps", 5, *flags) for flags in (first, second))
    done = subprocess.run(
        [*MPIRUN, "-n", "1", *one, ":", "-n", "2", *others], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stdout, done.stderr.count("error: ")) == (2, "", 1), done.stderr
    assert cause in done.stderr


def test_killing_a_rank_during_a_save_loses_nothing(octavo, job, tmp_path):
    run, flags = tmp_path / "run", ["--steps", 40, "--save-every", 2, "--lr", 1e-3]
    process = start(octavo, *job, *flags, *layout(2, 2, 3))
    wait_for(process, lambda: saved_steps(run))
    ranks = rank_processes(process)

    def is_caught_saving():
        os.kill(ranks[2], signal.SIGSTOP)
        time.sleep(0.02)
        unfinished = [
            folder for folder in (run / "checkpoints").glob(".*") if 0 < len(list(folder.glob("model-*"))) < 4
        ]
        if not unfinished:
            os.kill(ranks[2], signal.SIGCONT)
        return unfinished

    wait_for(process, is_caught_saving)
    whole = saved_steps(run)
    os.kill(ranks[2], signal.SIGKILL)
    _, log = process.communicate(timeout=PATIENCE)
    assert (process.returncode, log.count("error: ")) == (1, 1), log
    assert all(map(is_gone, ranks))
    assert saved_steps(run) == whole != []

    log = octavo(*job, *flags, "--resume", *layout(2)).stderr
    assert f"step-{whole[-1]}" in log or f"step {whole[-1]}" in log
    octavo(*job, *flags, "--out", tmp_path / "one")
    losses = [[line["loss"] for line in metrics(folder)] for folder in (run, tmp_path / "one")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)


def test_a_frozen_rank_ends_the_job(octavo, job, tmp_path):
    process = running(octavo, job, tmp_path, "--save-every", 2, "--hang-seconds", 2, *layout(3))
    wait_for(process, lambda: saved_steps(tmp_path / "run"))
    ranks = rank_processes(process)
    os.kill(ranks[1], signal.SIGSTOP)
    _, log = process.communicate(timeout=PATIENCE)
    assert (process.returncode, log.count("error: ")) == (1, 1), log
    assert "rank 1 has given no sign of life for 2 seconds" in log
    assert all(map(is_gone, ranks))
    octavo(*job, "--resume", "--stop-at", saved_steps(tmp_path / "run")[-1] + 1)


def test_waiting_for_the_token_cache_is_no_hang(octavo, job, tmp_path):
    flags = ["--steps", 2, "--cache", tmp_path / "cache"]
    octavo(*job, *flags, "--dry-run")
    with contextlib.ExitStack() as held:
        (lock,) = (tmp_path / "cache").rglob("build.lock")
        fcntl.flock(held.enter_context(lock.open("w")), fcntl.LOCK_EX)
        lock.with_name("tokens.bin").unlink()
        process = start(octavo, *job, *flags, "--hang-seconds", 1, *layout(2))
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(10)  # past the limit, and the 7 seconds that a rank adds for a neighbour to speak
    _, log = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, log


def test_ctrl_c_saves_on_all_ranks(octavo, job, tmp_path):
    process = running(octavo, job, tmp_path, *layout(2, zero=2))
    process.send_signal(signal.SIGINT)
    output, log = process.communicate(timeout=PATIENCE)
    assert process.returncode == 128 + signal.SIGINT, log
    assert saved_steps(tmp_path / "run") == [metrics(tmp_path / "run")[-1]["step"]]
    assert output.count("Stopped at step") == log.count("Saving before stopping") == 1


def test_the_guard_decides_for_all_ranks(octavo, job, tmp_path):
    flags = ["--precision", "fp8", "--steps", 30, "--lr", 1e30, "--clip", 0]
    one = octavo.refuses(*job, *flags, "--out", tmp_path / "one", status=1)
    ours = octavo.refuses(*job, *flags, *layout(2, 2, 1), status=1)
    assert ours.count("the run has diverged") == one.count("the run has diverged") == 1
    assert len(alarms(tmp_path / "run")) == len(alarms(tmp_path / "one")) > 0
