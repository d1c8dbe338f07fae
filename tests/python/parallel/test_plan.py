"""`octavo plan`, against what ranks really take and send."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, MixtralConfig

from objectives import base_model, flags_for
from ranks import MPIRUN, rank_processes
from runs import lines_logged, start, wait_for
from styles import llama

LAYOUTS = [(4, 1, 0), (4, 1, 1), (2, 1, 2), (1, 2, 0), (2, 2, 3)]
STEP = ["--device", "cpu", "--seq", 32, "--batch", 1, "--global-batch", 8]


def config_file(folder, width, mlp, vocabulary):
    file = folder / f"{width}.json"
    llama(width, 4, 4, mlp, vocabulary).to_json_file(file)
    return file


def planned(octavo, model, data, tensor, zero, *flags):
    ranks = ["--tensor-parallel", tensor, "--zero", zero]
    (found,) = octavo.json("plan", "--model", model, *STEP, *flags, *ranks, "--gpus", data * tensor)["layouts"]
    return found, [*STEP, *flags, *ranks]


@pytest.mark.parametrize(("data", "tensor", "zero"), LAYOUTS)
def test_ranks_send_what_is_planned(octavo, tmp_path, data, tensor, zero):
    model = config_file(tmp_path, 128, 256, 512)
    assert_sends_as_planned(octavo, tmp_path, model, data * tensor, *planned(octavo, model, data, tensor, zero))


def test_expert_parallel_layouts_are_listed_and_send_what_is_planned(octavo, tmp_path):
    model = tmp_path / "config.json"
    llama(128, 2, 1, 32, 96, MixtralConfig, num_local_experts=6).to_json_file(model)
    job = ["plan", "--model", model, *STEP, "--seq", 256, "--gpus", 4]
    found = {(one["expert_parallel"], one["zero"]): one for one in octavo.json(*job)["layouts"]}
    assert found.keys() == {(experts, zero) for experts in (1, 2) for zero in range(4)}
    spared = found[1, 0]["memory_bytes"]["optimizer"] - found[2, 0]["memory_bytes"]["optimizer"]
    assert spared == 2 * 3 * (3 * 128 * 32) * 8  # two FP32 moments of three experts in each layer
    assert "--expert-parallel 2 --zero 1" in found[2, 1]["command"]
    flags = [*STEP, "--seq", 256, "--expert-parallel", 2, "--zero", 1]
    assert_sends_as_planned(octavo, tmp_path, model, 4, found[2, 1], flags)
    assert "on 4 ranks use --expert-parallel 1 or 2" in octavo.refuses(*job, "--expert-parallel", 4)
    assert "is dense" in octavo.refuses("plan", "--model", "tiny", "--gpus", 2, "--expert-parallel", 2)


def assert_sends_as_planned(octavo, tmp_path, model, ranks, plan, flags):
    """Open MPI counts the bytes. It is told to use rings, as the plan and NCCL do."""

    def sent(steps):
        settings = {
            "pml_monitoring_enable": 1,
            "pml_monitoring_enable_output": 3,
            "pml_monitoring_filename": tmp_path / "sent",
            "coll_tuned_use_dynamic_rules": 1,
            "coll_tuned_allreduce_algorithm": 4,
            "coll_tuned_allgather_algorithm": 4,
        }
        options = [word for name, value in settings.items() for word in ("--mca", name, str(value))]
        command = octavo.command("bench", "train", "--shape", model, *flags, "--steps", steps)
        subprocess.run([*MPIRUN, *options, "-n", str(ranks), *command], check=True, capture_output=True)
        logs = [(tmp_path / f"sent.{rank}.prof").read_text() for rank in range(ranks)]
        return [sum(map(int, re.findall(r"^[EI]\t\d+\t\d+\t(\d+) bytes", log, re.MULTILINE))) for log in logs]

    for few, more in zip(sent(1), sent(3), strict=True):
        assert (more - few) / 2 == pytest.approx(plan["bytes_sent"], rel=0.05)


def resident(pid):
    status = Path(f"/proc/{pid}/status")
    return min(1024 * int(status.read_text().partition("RssAnon:")[2].split()[0]) for _ in range(50))


@pytest.mark.parametrize(("data", "tensor", "zero"), [(2, 1, 0), (2, 1, 1), (2, 2, 3)])
def test_ranks_take_the_memory_that_is_planned(octavo, corpus, tmp_path, data, tensor, zero):
    """The system measures it. What the program itself takes drops out of the difference between two sizes."""

    def planned_and_taken(width):
        model = config_file(tmp_path, width, 4 * width, 320)
        plan, flags = planned(octavo, model, data, tensor, zero, "--global-batch", 2)
        run = tmp_path / str(width)
        job = ["--data", corpus / "train.txt", "--vocab", 320, "--steps", 1000, "--guard", "off", "--out", run]
        process = start(octavo, "train", "--model", model, *flags, *job, "--gpus", data * tensor)
        wait_for(process, lambda: lines_logged(run) >= 1)
        ranks = rank_processes(process)
        taken = [resident(rank) for rank in ranks]
        process.kill()
        process.communicate()
        assert len(ranks) == data * tensor
        return plan["memory_bytes"]["total"], taken

    (small, of_small), (large, of_large) = planned_and_taken(32), planned_and_taken(768)
    for less, more in zip(of_small, of_large, strict=True):
        assert more - less == pytest.approx(large - small, rel=0.05)


def test_a_dry_run_of_grpo_counts_its_engine(octavo, tmp_path):
    def planned_and_taken(width):
        base, run = base_model(tmp_path / str(width)), tmp_path / f"run-{width}"
        AutoModelForCausalLM.from_config(llama(width, 4, 4, 4 * width, 320)).save_pretrained(base.folder)
        job = [*flags_for("grpo", base, base, tmp_path), "--reward", "chrf", "--device", "cpu", "--precision", "fp32"]
        plan = octavo.json(*job, "--dry-run")["planned_gib"] * 2**30
        process = start(octavo, *job, "--steps", 1000, "--guard", "off", "--out", run)
        wait_for(process, lambda: lines_logged(run) >= 1)
        taken = resident(process.pid)
        process.kill()
        process.communicate()
        return plan, taken

    (small, less), (large, more) = planned_and_taken(32), planned_and_taken(768)
    assert more - less == pytest.approx(large - small, rel=0.05)


def test_the_fastest_layout_comes_first_and_each_fits(octavo):
    layouts = octavo.json("plan", "--model", "llama-8b", "--gpus", 8, "--gpu-memory", 40)["layouts"]
    speeds = [layout["predicted_tokens_per_second"] for layout in layouts]
    assert speeds == sorted(speeds, reverse=True)
    assert (8, 0) not in {(layout["data_parallel"], layout["zero"]) for layout in layouts}
    for layout in layouts:
        memory = layout["memory_bytes"]
        assert sum(memory.values()) == 2 * memory["total"] < 2 * 40 * 2**30
    assert "prediction" in octavo("plan", "--model", "llama-8b", "--gpus", 8).stdout


def test_slower_links_cost_speed(octavo):
    def speed(*flags):
        job = ["plan", "--model", "llama-1b", "--gpus", 16, "--tensor-parallel", 2, "--zero", 3]
        return octavo.json(*job, *flags)["layouts"][0]["predicted_tokens_per_second"]

    assert max(speed("--link", 20), speed("--network", 1)) < speed()


def test_the_command_runs_as_it_is_printed(octavo, corpus, tmp_path):
    model = config_file(tmp_path, 32, 64, 320).rename(tmp_path / "a b's.json")
    job = [
        "--model",
        model,
        "--gpus",
        2,
        "--device",
        "cpu",
        "--seq",
        32,
        "--deterministic",
        "--bf16-layers",
        "0",
        "mlp",
    ]
    layout = octavo.json("plan", *job, "--zero", 2, "--tensor-parallel", 1)["layouts"][0]
    words = shlex.split(layout["command"])[1:]
    shown = json.loads(octavo(*words, "--data", corpus / "train.txt", "--vocab", 320, "--dry-run", "--json").stdout)
    assert shown["planned_gib"] * 2**30 == pytest.approx(layout["memory_bytes"]["total"], rel=1e-3)


def test_an_adapter_is_planned_as_it_would_be_continued(octavo, corpus, tmp_path):
    base, sizes = base_model(tmp_path / "base").folder, ["--device", "cpu", "--seq", 32, "--batch", 2]
    data = ["--data", corpus / "train.txt", "--steps", 1]
    octavo("train", "--model", base, *sizes, *data, "--lora-rank", 3, "--out", tmp_path / "run")
    continued, new = (
        octavo.json("plan", "--model", *model, *sizes)["layouts"][0]["memory_bytes"]
        for model in ([tmp_path / "run/adapter"], [base, "--lora-rank", 3])
    )
    assert continued == new


def test_what_cannot_be_planned_is_refused(octavo):
    plan = ["plan", "--model", "llama-8b"]
    assert "no layout fits" in octavo.refuses(*plan, "--gpus", 2, "--gpu-memory", 16)
    assert "--tensor-parallel 2 (3 data" in octavo.refuses(*plan, "--gpus", 6, "--tensor-parallel", 3)
    assert "without a row" in octavo.refuses(*plan, "--gpus", 64, "--global-batch", 2)
