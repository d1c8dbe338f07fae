"""A run that is lengthened keeps its finished model, and what was built on that finds it."""

import json
import shutil

import pytest

from objectives import EXAMPLES, PAIRS
from runs import snapshot, weights
from tuning import write_rows


@pytest.fixture
def base(octavo, small_run, tmp_path):
    octavo(*small_run, "--steps", 3, "--device", "cpu", "--out", tmp_path / "base")
    return tmp_path / "base"


@pytest.fixture
def tune(tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", EXAMPLES)
    return ["train", "--data", rows, "--batch", 1, "--seq", 64, "--lr", 0.01, "--steps", 2, "--device", "cpu"]


def lengthen(octavo, run, steps, *flags):
    return octavo("train", "--resume", "--out", run, "--steps", steps, *flags)


def answer(octavo, model):
    flags = ["--prompt", "The miller", "--max-tokens", 3, "--temperature", 0, "--precision", "fp32", "--device", "cpu"]
    return octavo.json("generate", "--model", model, *flags)["logprobs"]


def test_each_earlier_model_is_kept_whole(octavo, base):
    (base / "model/README.md").write_text("Mine.")
    first = snapshot(base / "model")
    lengthen(octavo, base, 3)
    assert snapshot(base / "model") == first
    assert not (base / "replaced").exists()
    assert f"{base}/replaced/1-model" in lengthen(octavo, base, 4).stderr
    second = snapshot(base / "model")
    lengthen(octavo, base, 5)
    assert [snapshot(kept) for kept in sorted((base / "replaced").iterdir())] == [first, second]
    assert first != second != snapshot(base / "model")


@pytest.mark.parametrize("part", [".", "checkpoints/step-3"])
def test_an_adapter_finds_the_weights_that_it_was_trained_over(octavo, base, tune, tmp_path, part):
    lora = tmp_path / "lora"
    octavo(*tune, "--model", base / part, "--lora-rank", 2, "--out", lora)
    before = answer(octavo, lora / "adapter")
    for steps in (4, 5):
        lengthen(octavo, base, steps, "--keep", 1, "--guard", "off")
    assert answer(octavo, lora / "adapter") == before
    for name in ("step-3", "fallen-step-3"):
        shutil.rmtree(base / "checkpoints" / name, ignore_errors=True)
    assert answer(octavo, lora / "adapter") == answer(octavo, lora / "checkpoints/step-2") == before
    shutil.rmtree(base / "replaced/1-model")
    assert "restore" in octavo.refuses("generate", "--model", lora / "adapter", "--prompt", "The")


def test_an_adapter_over_an_adapter_survives_the_lengthening_of_both_runs_below(octavo, base, tune, tmp_path):
    lower, upper = tmp_path / "lower", tmp_path / "upper"
    octavo(*tune, "--model", base, "--lora-rank", 2, "--out", lower)
    octavo(*tune, "--model", lower / "adapter", "--lora-rank", 3, "--out", upper)
    before = [answer(octavo, run / "adapter") for run in (lower, upper)]
    lengthen(octavo, base, 4)
    lengthen(octavo, lower, 3)
    assert [answer(octavo, adapter) for adapter in (lower / "replaced/1-adapter", upper / "adapter")] == before
    config = json.loads((lower / "adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(base.resolve() / "replaced/1-model")


@pytest.mark.parametrize("kind", ["lora", "dpo", "distill"])
def test_a_run_resumes_over_the_weights_that_it_began_with(octavo, base, tune, tmp_path, kind):
    if kind == "dpo":
        write_rows(tmp_path / "rows.jsonl", PAIRS)
    more = {
        "lora": ["--model", base, "--lora-rank", 2],
        "dpo": ["--model", base, "--objective", "dpo"],
        "distill": ["--model", "tiny", "--objective", "distill", "--teacher", base],
    }[kind]
    octavo(*tune, *more, "--out", tmp_path / "whole")
    octavo(*tune, *more, "--out", tmp_path / "stopped", "--stop-at", 1)
    lengthen(octavo, base, 4)
    octavo(*tune, *more, "--out", tmp_path / "stopped", "--resume")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")


def test_an_adapter_finds_a_stage_that_its_pipeline_has_replaced(octavo, corpus, tune, tmp_path):
    def run_pipeline(steps):
        stage = f'name = "first"\nmodel = "tiny"\ndata = "{corpus}/valid.txt"\nvocab = 300\nseq = 16\nbatch = 1\n'
        (tmp_path / "p.toml").write_text(f"[[stage]]\n{stage}steps = {steps}\n")
        octavo("pipeline", tmp_path / "p.toml", "--out", tmp_path / "out", "--device", "cpu")

    run_pipeline(1)
    octavo(*tune, "--model", tmp_path / "out/first", "--lora-rank", 2, "--out", tmp_path / "lora")
    before = answer(octavo, tmp_path / "lora/adapter")
    lengthen(octavo, tmp_path / "out/first", 2)
    run_pipeline(3)
    assert answer(octavo, tmp_path / "lora/adapter") == before
