"""The example script under Slurm, on two hosts. A job that is stopped ends with the weights of one that was not."""

import os
import re
import signal

import pytest
import torch

from cluster import NODES, SHARED_CORES, Cluster, wait_for
from conftest import ROOT
from ranks import layout, tensors_in

STEPS = 100
# These replace the example's 4 machines of 8 GPUs.
SIZE = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=1", "--gpus-per-node=0"]


@pytest.fixture(scope="module")
def flags(small_run):
    return [*small_run[1:], "--steps", STEPS, "--zero", 1, "--device", "cpu"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as hosts:
        hosts.start()
        yield hosts


@pytest.fixture(scope="module")
def unbroken(cluster, octavo, flags):
    """The weights from two ranks on one machine."""
    octavo("train", *flags, *layout(2), "--out", cluster.folder / "unbroken", env=os.environ | SHARED_CORES)
    return tensors_in(cluster.folder / "unbroken/model")


class Job:
    def __init__(self, cluster, name, flags):
        self.cluster, self.out = cluster, cluster.folder / name
        example = ROOT / "examples/cluster/train.sbatch"
        self.id = cluster.run("sbatch", "--parsable", *SIZE, example, *flags, "--out", self.out).strip()

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", self.cluster.run("scontrol", "show", "job", self.id))[1]

    def log(self):
        return (self.cluster.folder / f"slurm-{self.id}.out").read_text()

    def steps(self):
        file = self.out / "metrics.jsonl"
        return file.read_text().count("\n") if file.exists() else 0

    def wait_for(self, what, condition):
        def check():
            has_ended = self.field("JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")
            found = condition()
            assert found or not has_ended, f"the job ended before {what}:\n{self.log()}"
            return found

        return wait_for(what, check)

    def ranks_after(self, steps):
        self.wait_for(f"step {steps}", lambda: self.steps() >= steps)
        ranks = [self.cluster.ranks_on(node) for node in NODES]
        assert list(map(len, ranks)) == [1, 1]
        return [rank for (rank,) in ranks]

    def freeze_after(self, steps):
        """So that a short run will do: Slurm looks at time limits twice a minute, and wakes a job that it signals."""
        for rank in self.ranks_after(steps):
            os.kill(rank, signal.SIGSTOP)

    def check_ends_as(self, unbroken, restarts):
        self.wait_for("its completion", lambda: self.field("JobState") == "COMPLETED")
        assert self.field("Restarts") == str(restarts)
        assert f"Trained {STEPS} steps" in self.log()
        weights = tensors_in(self.out / "model")
        assert len(weights) > 10
        torch.testing.assert_close(weights, unbroken, rtol=0, atol=0)


def test_a_job_saves_before_its_time_limit_and_when_it_is_preempted(cluster, flags, unbroken):
    job = Job(cluster, "limited", flags)
    job.freeze_after(5)
    cluster.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=5")  # minutes, so the example's signal is due
    job.wait_for("its requeue", lambda: job.field("JobState") == "PENDING")
    cluster.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")

    job.freeze_after(job.steps() + 5)
    cluster.run("scontrol", "requeue", job.id)
    job.check_ends_as(unbroken, restarts=2)
    stops = re.findall(r"Stopped at step (\d+)", job.log())
    assert len(set(stops)) == 2
    assert re.findall(r"Resuming from \S+step-(\d+)", job.log()) == stops


def test_a_cut_link_ends_both_ranks_and_the_job_goes_on_once_the_node_is_back(cluster, flags, unbroken):
    job = Job(cluster, "cut", [*flags, "--save-every", 10, "--hang-seconds", 5])
    job.ranks_after(25)
    cluster.cut_link("node2")
    job.wait_for("the end of its ranks", lambda: not any(map(cluster.ranks_on, NODES)))
    job.wait_for("its requeue", lambda: job.field("JobState") == "PENDING")
    assert "error: rank 1 has given no sign of life for 5 seconds" in job.log()

    cluster.reboot("node2")
    job.check_ends_as(unbroken, restarts=1)
    assert 0 < int(re.search(r"Resuming from \S+step-(\d+)", job.log())[1]) < STEPS
