"""Training on several ranks gives what it gives on one."""

import functools
import os
import random
import shutil
import signal

import pytest
import torch
from transformers import AutoModelForCausalLM

from model_tools import edit_tensors
from objectives import ASKED, EXAMPLES, PAIRS, TEXT
from ranks import MPIRUN, layout, rank_processes, splittable_model, tensors_in
from runs import alarms, curve, health, metrics, read_log, saved_steps, start, wait_for
from tuning import write_rows

COMBINED = layout(2, 2, 3)
EXPERTS_AND_ZERO = layout(4, zero=3, experts=2)


def named(flags):
    return "_".join(str(flag).lstrip("-") for flag in flags) if isinstance(flags, list) else None


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return functools.cache(lambda style, seed=0: splittable_model(style, tmp_path_factory.mktemp(style), seed))


@pytest.fixture(scope="module")
def train(octavo, device, tmp_path_factory):
    """Gives the folder of a short run. The same flags give the same folder."""

    @functools.cache
    def run(*flags):
        out = tmp_path_factory.mktemp("run")
        octavo("train", "--steps", 4, "--lr", 1e-3, "--warmup", 0, "--device", device, *flags, "--out", out)
        return out

    return run


@pytest.fixture(scope="module")
def on_text(corpus):
    return [
        "--data",
        corpus / "train.txt",
        "--valid",
        corpus / "valid.txt",
        "--seq",
        32,
        "--batch",
        2,
        "--global-batch",
        8,
    ]


@pytest.fixture(scope="module")
def on_examples(tmp_path_factory):
    """Answers of very different lengths, in steps of five rows, which no layout divides."""
    rng, words = random.Random(0), TEXT.split()
    rows = [
        {
            "prompt": " ".join(rng.choices(words, k=rng.randint(1, 9))),
            "completion": " " + " ".join(rng.choices(words, k=rng.choice([1, 1, 14]))),
        }
        for _ in range(120)
    ]
    file = write_rows(tmp_path_factory.mktemp("rows") / "rows.jsonl", rows)
    return ["--data", file, "--valid-split", 9, "--seq", 48, "--batch", 2, "--global-batch", 5]


def figures(run, *names):
    return [line[name] for line in metrics(run) for name in names if name in line]


def assert_same_run(run, one):
    assert figures(run, "loss", "valid_loss") == pytest.approx(figures(one, "loss", "valid_loss"), abs=1e-4)
    assert figures(run, "grad_norm") == pytest.approx(figures(one, "grad_norm"), rel=1e-3)
    assert figures(run, "step", "tokens") == figures(one, "step", "tokens")
    ours, theirs = (tensors_in(folder / "checkpoints/step-4", "first_moments") for folder in (run, one))
    largest = max(value.abs().max() for value in theirs.values())
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3 * largest)


@pytest.mark.parametrize(
    "flags",
    [
        layout(2),
        layout(3, zero=1),
        layout(2, zero=2),
        layout(4, zero=3),
        layout(1, 2),
        layout(2, 4, 3),
        [*COMBINED, "--recompute"],
    ],
    ids=named,
)
def test_pre_training_follows_one_rank(train, on_text, flags):
    job = ["--model", "tiny", "--vocab", 323, *on_text, "--precision", "fp32"]
    assert_same_run(train(*job, *flags), train(*job))


@pytest.mark.parametrize(
    ("style", "flags"),
    [
        ("llama", layout(3)),
        ("llama", layout(2, 2, 1)),
        ("qwen3", COMBINED),
        ("gpt2", layout(2, 2, 2)),
        ("mixture", layout(2, experts=2)),
        ("mixture", layout(4, zero=1, experts=4)),
        ("mixture", layout(4, zero=2, experts=2)),
        ("mixture", [*EXPERTS_AND_ZERO, "--recompute"]),
    ],
    ids=named,
)
def test_uneven_fine_tuning_follows_one_rank(train, model, on_examples, style, flags):
    job = ["--model", model(style), *on_examples, "--precision", "fp32"]
    run, one = train(*job, *flags), train(*job)
    assert_same_run(run, one)
    ours, theirs = (
        AutoModelForCausalLM.from_pretrained(folder / "model", experts_implementation="eager") for folder in (run, one)
    )
    ids = torch.arange(300, 340)[None]
    torch.testing.assert_close(ours(ids).logits, theirs(ids).logits, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("style", "flags"),
    [
        ("llama", layout(3)),
        ("llama", layout(3, zero=1)),
        ("gpt2", layout(2, zero=2)),
        ("llama", layout(4, zero=3)),
        ("gpt2", layout(1, 2)),
        ("llama", layout(2, 2)),
        ("llama", layout(2, 4, 3)),
        ("qwen3", COMBINED),
        ("mixture", layout(4, experts=2)),
        ("mixture", EXPERTS_AND_ZERO),
    ],
    ids=named,
)
def test_muon_follows_one_rank(train, model, on_text, style, flags):
    job = ["--model", model(style), *on_text, "--precision", "fp32", "--optimizer", "muon", "--qk-clip", 4]
    run, one = train(*job, *flags), train(*job)
    assert_same_run(run, one)
    start, ours, theirs = (tensors_in(folder) for folder in (model(style), run / "model", one / "model"))
    for name in (name for name, value in start.items() if value.dim() == 2):
        assert (ours[name] - theirs[name]).norm() < 0.01 * (theirs[name] - start[name]).norm(), name


@pytest.mark.parametrize(
    ("style", "flags"), [("llama", COMBINED), ("gpt2", COMBINED), ("mixture", EXPERTS_AND_ZERO)], ids=named
)
def test_lora_follows_one_rank(train, model, on_examples, style, flags):
    job = ["--model", model(style), *on_examples, "--precision", "fp32", "--lora-rank", 4]
    run, one = train(*job, *flags), train(*job)
    assert_same_run(run, one)
    torch.testing.assert_close(tensors_in(run / "model"), tensors_in(one / "model"), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("recipe", "flags"),
    [
        *(("delayed", flags) for flags in (layout(2), layout(2, zero=1), layout(2, zero=3), layout(1, 2), COMBINED)),
        ("delayed", [*layout(2, 2, 2), "--optimizer-precision", "bf16", "--moment-precision", "fp8"]),
        ("current", COMBINED),
        ("block", COMBINED),
        ("delayed", layout(4, experts=4)),
        ("current", EXPERTS_AND_ZERO),
        ("block", layout(2, zero=1, experts=2)),
    ],
    ids=named,
)
def test_fp8_follows_one_rank_within_rounding(train, fp8_device, model, on_examples, recipe, flags):
    """The measure of rounding is how far one rank's FP8 lies from its FP32."""
    job = ["--model", model("mixture" if "--expert-parallel" in flags else "llama"), *on_examples, "--health-every", 2]
    fp8 = [*job, "--precision", "fp8", "--recipe", recipe]
    runs = train(*job, "--precision", "fp32"), train(*fp8), train(*fp8, *flags)
    exact, one, ours = (tensors_in(run / "checkpoints/step-4") for run in runs)

    def distance(weights):
        return torch.cat([(weights[name].float() - exact[name]).flatten() for name in exact]).norm()

    if "bf16" not in flags:
        assert distance(ours) < 1.25 * distance(one)
    assert figures(runs[2], "loss", "valid_loss") == pytest.approx(figures(runs[1], "loss", "valid_loss"), rel=0.01)
    assert [line["step"] for line in health(runs[2])] == [line["step"] for line in health(runs[1])]
    assert alarms(runs[2]) == []


@pytest.mark.parametrize(
    ("objective", "experts"), [("distill", 1), ("dpo", 1), ("cpo", 1), ("grpo", 1), ("dpo", 2), ("grpo", 2)]
)
def test_every_objective_follows_one_rank(train, model, tmp_path, objective, experts):
    rows, more = {
        "distill": (EXAMPLES * 9, ["--teacher", model("llama", 1)]),
        "grpo": (ASKED, ["--reward", "chrf", "--max-tokens", 6, "--samples", 4]),
    }.get(objective, (PAIRS, []))
    data = ["--data", write_rows(tmp_path / "rows.jsonl", rows), "--seq", 48, "--batch", 1, "--global-batch", 3]
    base = model("mixture" if experts > 1 else "llama")
    job = ["--model", base, "--objective", objective, *data, *more, "--precision", "fp32"]
    assert_same_run(train(*job, *layout(2, zero=3, experts=experts)), train(*job))


def test_a_mixture_from_random_weights_follows_one_rank_and_resumes_under_any_layout(
    octavo, train, device, model, on_text, tmp_path
):
    job = [
        "--model",
        model("mixture") / "config.json",
        "--tokenizer",
        model("mixture"),
        *on_text,
        "--precision",
        "fp32",
    ]
    first = ["--steps", 4, "--lr", 1e-3, "--warmup", 0, "--device", device, "--stop-at", 1]
    octavo("train", *job, *first, *layout(4, zero=1, experts=2), "--out", tmp_path)
    for flags in (["--stop-at", 2], ["--stop-at", 3, *layout(4, experts=4)], layout(2, zero=2)):
        octavo("train", "--out", tmp_path, "--resume", *flags)
    assert_same_run(tmp_path, train(*job))
    assert read_log(tmp_path / "experts.jsonl") == read_log(train(*job) / "experts.jsonl")


def test_a_ranks_experts_may_get_every_token_or_none(train, fp8_device, model, on_text, tmp_path):
    """The first rank's two experts get all the tokens, and the last two ranks get none."""
    folder = shutil.copytree(model("mixture"), tmp_path / "model")
    biases = {f"model.layers.{layer}.mlp.expert_bias": 9.0 * (torch.arange(8) < 3) for layer in (1, 2)}
    edit_tensors(folder / "model.safetensors", biases)
    job = ["--model", folder, *on_text, "--precision"]
    exact, fp8 = (train(*job, precision, *layout(4, experts=4)) for precision in ("fp32", "fp8"))
    assert_same_run(exact, train(*job, "fp32"))
    assert read_log(fp8 / "experts.jsonl")[0]["loads"]["2"] == [8 * 32] * 3 + [0] * 5
    assert figures(fp8, "loss", "valid_loss") == pytest.approx(figures(exact, "loss", "valid_loss"), rel=0.01)
    assert figures(fp8, "grad_norm") == pytest.approx(figures(exact, "grad_norm"), rel=0.1)
    assert alarms(fp8) == []


def test_in_fp8_tokens_lose_nothing_more_by_travelling(train, fp8_device, model, on_text):
    """Data-parallel ranks see the same rows under the same scales, so only the order of some sums differs."""
    job = ["--model", model("mixture"), *on_text, "--steps", 1, "--precision"]
    exact, apart = train(*job, "fp32"), train(*job, "fp8", *layout(2))
    shared = train(*job, "fp8", *layout(2, experts=2))
    name = "model.layers.1.mlp.experts.5.up_proj.weight"
    exact, apart, shared = (
        tensors_in(run / "checkpoints/step-1", "first_moments")[name].float() for run in (exact, apart, shared)
    )
    assert (shared - exact).norm() < 1.15 * (apart - exact).norm()


def test_killed_expert_parallel_ranks_resume_bit_for_bit(octavo, fp8_device, model, on_text, tmp_path):
    job = ["train", "--model", model("mixture"), *on_text, "--steps", 24, "--save-every", 3, "--balance-rate", 0.01]
    job += ["--precision", "fp8", "--deterministic", "--device", fp8_device, *layout(4, zero=1, experts=2)]
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    octavo(*job, "--out", whole)
    process = start(octavo, *job, "--out", parts)
    wait_for(process, lambda: saved_steps(parts))
    os.kill(rank_processes(process)[1], signal.SIGKILL)
    process.communicate()
    assert process.returncode == 1
    assert saved_steps(parts)[-1] < 24
    octavo(*job, "--resume", "--out", parts)
    assert curve(parts) == curve(whole)
    torch.testing.assert_close(tensors_in(parts / "model"), tensors_in(whole / "model"), rtol=0, atol=0)


@pytest.mark.parametrize("flags", [[], layout(2, zero=1), layout(1, 2)], ids=named)
def test_a_checkpoint_of_four_ranks_resumes_on_fewer(octavo, train, device, on_text, tmp_path, flags):
    job = ["--model", "tiny", "--vocab", 323, *on_text, "--precision", "fp32"]
    first = ["--steps", 4, "--lr", 1e-3, "--warmup", 0, "--device", device, "--stop-at", 2]
    octavo("train", *job, *first, *COMBINED, "--out", tmp_path)
    assert len(list((tmp_path / "checkpoints/step-2").glob("model-*.safetensors"))) == 4
    octavo("train", "--out", tmp_path, "--resume", *flags)
    assert_same_run(tmp_path, train(*job))


def test_a_run_of_one_rank_keeps_its_rows_on_more(octavo, train, device, corpus, on_text, tmp_path):
    job = ["--model", "tiny", "--vocab", 323, "--precision", "fp32"]
    own = [*on_text[:-2], "--accumulate", 4, "--steps", 4, "--lr", 1e-3, "--warmup", 0, "--device", device]
    octavo("train", *job, *own, "--stop-at", 2, "--out", tmp_path)
    process = start(octavo, "train", "--out", tmp_path, "--resume", launcher=[*MPIRUN, "-n", "3"])
    output, log = process.communicate()
    assert (process.returncode, output.count("Trained 4 steps")) == (0, 1), log
    assert_same_run(tmp_path, train(*job[:4], *on_text, *job[4:]))


def test_eval_follows_one_rank(octavo, device, model, on_examples):
    job = ["eval", "--model", model("gpt2"), *on_examples[:2], "--batch", 3, "--precision", "fp32", "--device", device]
    ours, one = octavo.json(*job, *layout(2, 2)), octavo.json(*job)
    assert (ours["loss"], ours["tokens"]) == pytest.approx((one["loss"], one["tokens"]), rel=1e-5)


def test_compare_trains_and_measures_on_all_ranks(octavo, fp8_device, model, on_examples, tmp_path):
    job = ["compare", "--model", model("llama"), *on_examples, "--steps", 6, "--seeds", 1, "--device", fp8_device]
    one, ours = (
        octavo.json(*job, *flags, "--out", tmp_path / name, check=False)["candidates"][0]
        for name, flags in (("one", []), ("four", layout(2, 2, 1)))
    )
    assert len(list((tmp_path / "four/runs/bf16-seed-0/checkpoints/step-6").glob("model-*.safetensors"))) == 4
    verdicts = {criterion["name"]: criterion["verdict"] for criterion in ours["criteria"]}
    assert list(verdicts) == [criterion["name"] for criterion in one["criteria"]]
    assert (verdicts["repeat"], verdicts["resume"]) == ("pass", "pass")
    scores = [figures(tmp_path / name / "runs/bf16-seed-0", "loss") for name in ("one", "four")]
    assert scores[1] == pytest.approx(scores[0], rel=2e-3)
