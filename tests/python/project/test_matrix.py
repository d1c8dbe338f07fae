"""bench/matrix.py and its parts. Nothing here depends on how fast anything is."""

import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from conftest import ROOT
from matrix_rows.catalog import select_rows
from matrix_rows.inputs import Lengths
from matrix_rows.limits import Ceilings, Work, generation_work
from matrix_rows.report import as_markdown, make_report
from matrix_rows.results import Results
from matrix_rows.row import Setting
from matrix_rows.schedule import in_waves
from matrix_rows.training import summarize_steps
from model_shapes import FAMILIES, SHAPES, random_shape
from random_model import write_model
from runs import metrics
from torch_baseline import make_step
from torch_decoder import Decoder, plain_layers

H100 = Ceilings("H100", 1300, 650, 3)


def run_matrix(octavo, *arguments, status=0):
    command = [sys.executable, ROOT / "bench/matrix.py", "--program", octavo.program, "--device", "cpu", *arguments]
    done = subprocess.run([*command, "--seconds", "0.01"], capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    return done


def row_named(name):
    return select_rows([name], 1)[0]


def test_every_kind_of_row_runs_and_a_cut_run_goes_on(octavo, tmp_path):
    jobs = ["pretrain", "grpo", "translate", "translate-beams", "http-translate", "python-translate"]
    names = [*(f"{job}/small" for job in jobs), *(f"{job}/qwen3-0.6b" for job in ("lora", "distill", "dpo", "http"))]
    names += ["python-one/smollm2-135m", "finetune/seed-5", "trainer/qwen3-0.6b"]
    names += ["finetune/qwen3_moe", "python/qwen3_5_text"]
    flags = ["--results", tmp_path / "rows.jsonl", "--json"]
    first = json.loads(run_matrix(octavo, names[0], "--seed", "5", *flags).stdout)
    done = run_matrix(octavo, *names, "--measure", "octavo", *flags)
    report = json.loads(done.stdout)
    assert [line.split(",")[0] for line in done.stderr.splitlines()] == names[1:]
    assert [row["name"] for row in report["rows"]] == names
    assert report["rows"][0] == first["rows"][0]
    for row in report["rows"]:
        assert row["share_of_limit"] == pytest.approx(row["tokens_per_second"] / row["limit_tokens_per_second"])
    row = report["rows"][0]
    assert row["ratio"] == pytest.approx(row["tokens_per_second"] / row["peer_tokens_per_second"])


def test_a_row_that_fails_is_reported_and_the_next_still_runs(octavo, tmp_path):
    program = tmp_path / "octavo"
    program.write_text(f'#!/bin/sh\n[ "$1" = train ] && echo no room >&2 && exit 2\nexec "{octavo.program}" "$@"\n')
    program.chmod(0o755)
    done = run_matrix(octavo, "grpo/small", "translate/small", "--measure", "octavo", "--program", program, status=1)
    assert "no room" in done.stderr
    assert "| failed |" in done.stdout.splitlines()[2]
    assert "%" in done.stdout.splitlines()[3]
    assert "- Failed: `grpo/small`." in done.stdout


def test_the_rows_cover_every_dense_family_a_mixture_and_a_hybrid_and_follow_the_seed():
    families = {path.stem for path in (ROOT / "src/model/arch/families").glob("*.cpp")}
    families -= {"draft_head", "granitemoe", "hy_v3", "mixtral", "qwen3_5_moe_text"}
    for job in ("finetune", "python"):
        assert {row.shape.model_type for row in select_rows([f"{job}/*"], 1) if "seed" not in row.name} == families
    rows = select_rows(["*"], 1)
    assert len({row.name for row in rows}) == len(rows)
    assert rows == select_rows(["*"], 1)
    assert {row.shape for row in select_rows(["*/seed-*"], 2)}.isdisjoint(row.shape for row in rows)
    assert all(random_shape(random.Random(seed)).hidden_size >= 1024 for seed in range(100))
    with pytest.raises(SystemExit, match="no row"):
        select_rows(["dpo/none"], 1)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_random_model_and_the_baseline_have_the_weights_of_transformers(tmp_path, family):
    shape = replace(SHAPES["tiny"].shrunk(), model_type=family, kv_heads=2 if family == "gpt2" else 1)
    write_model(shape, tmp_path / "model")
    model, faults = AutoModelForCausalLM.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not any(faults.values())
    baseline = Decoder(shape, 1024)
    plain_layers(baseline, False)
    assert sum(map(torch.numel, baseline.parameters)) == model.num_parameters()


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_5_text"])
def test_a_random_mixture_and_hybrid_have_the_weights_of_transformers(tmp_path, name):
    shape = SHAPES[name].shrunk()
    write_model(shape, tmp_path / "model")
    model, faults = AutoModelForCausalLM.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not any(faults.values())
    matrices = [weight for key, weight in model.named_parameters() if weight.dim() > 1 and "conv1d" not in key]
    assert sum(map(torch.numel, matrices)) == shape.weights


@pytest.mark.parametrize("name", ["finetune/gemma2", "finetune/olmo2", "lora/qwen3-0.6b", "distill/*", "dpo/*"])
def test_the_baseline_takes_a_step(name):
    step = replace(row_named(name).shrunk().peer_step(), rows=2)
    loss = make_step(step, plain_layers, gpu=False)()
    assert float(loss) == pytest.approx(0.7 if step.prefers else 6.25, abs=0.3)  # log 2, and log 512


@pytest.mark.parametrize("name", ["finetune/qwen3-0.6b", "finetune/qwen3_moe", "lora/qwen3-0.6b", "dpo/qwen3-0.6b"])
def test_the_limit_counts_the_flops_that_a_run_logs(octavo, tmp_path, name):
    row = replace(row_named(name).shrunk(), lengths=Lengths(20, 30, 128, 16))
    setting = Setting(octavo.program, "cpu", 0, tmp_path)
    for needed in row.inputs():
        needed.write(setting.path(needed))
    octavo("train", *row.flags(setting), "--epochs", 1, "--precision", "fp32", "--out", tmp_path / "run")
    steps = metrics(tmp_path / "run")
    assert sum(step["tokens"] for step in steps) == row.lengths.tokens * (2 if "dpo" in name else 1)
    figures = summarize_steps(steps)
    counted = sum(work.fp8_flops + work.bf16_flops for work in row.work())
    assert counted == pytest.approx(1e12 * figures["tflops"] / figures["tokens_per_second"], rel=1e-3)


def test_the_baseline_never_has_more_work_for_a_token():
    rows = [row for seed in range(8) for row in select_rows(["finetune*", "lora/*", "dpo/*"], seed)]
    for row in rows:
        step = row.peer_step()
        assert step.length <= row.lengths.typical
        assert step.trained / step.length <= row.lengths.trained


def test_the_limit_is_the_slower_of_arithmetic_and_memory():
    assert H100.seconds_for(Work(1300e12, 650e12, 3e12)) == pytest.approx(2)
    assert H100.seconds_for(Work(1300e12, 0, 9e12)) == pytest.approx(3)
    # Llama 3.1 8B has 7.0 GB of FP8 layers and a BF16 head of 1.05 GB, and 64 KiB of KV cache for a token.
    assert generation_work(SHAPES["llama-8b"], 900, 200, 1).bytes_moved == pytest.approx(8.03e9 + 65536e3, rel=1e-3)


def test_unequal_steps_are_averaged_by_their_time():
    steps = [
        {"tokens": 100, "tokens_per_second": 100, "tflops": 4},
        {"tokens": 30, "tokens_per_second": 10, "tflops": 8},
    ]
    assert summarize_steps(steps) == {"tokens_per_second": 32.5, "tflops": 7, "step_ms": 2000, "steps": 2}


def test_the_report_names_the_wide_training_rows_under_the_floor():
    ratios = {"dpo/qwen3-0.6b": 1.39, "lora/qwen3-0.6b": 1.4, "dpo/smollm2-135m": 1.1, "http/qwen3-0.6b": 1.2}
    rows, results = select_rows([*ratios, "trainer/qwen3-0.6b"], 1), Results(None, 1)
    results.add_ceilings(H100)
    for row in rows[:-1]:
        results.add(row, "octavo", {"tokens_per_second": 1e5 * ratios[row.name]})
        results.add(row, "peer", {"tokens_per_second": 1e5})
    report = make_report(rows, results)
    assert (report["under_floor"], report["not_compared"]) == (["dpo/qwen3-0.6b"], ["trainer/qwen3-0.6b"])
    assert report["furthest_from_limit"][0] == "dpo/smollm2-135m"
    assert "2 are compared with their peer. Under 1.4×: `dpo/qwen3-0.6b` (1.39×)." in as_markdown(report)


def test_peers_compile_in_waves_that_fit_in_memory():
    rows = select_rows(["finetune/*", "pretrain/*"], 1)
    waves = in_waves(rows, 30e9)
    assert sorted(row.name for wave in waves for row in wave) == sorted(row.name for row in rows)
    assert all(len(wave) == 1 or sum(row.peer_bytes() for row in wave) <= 30e9 for wave in waves)
