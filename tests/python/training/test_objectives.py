"""Distillation, DPO, CPO and GRPO: their losses and gradients against PyTorch, and their runs."""

import json
import math
import shutil

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from objectives import ASKED, EXAMPLES, PAIRS, base_model, flags_for, metrics, reward_program
from steps import errors
from styles import llama
from tuning import write_rows

OBJECTIVES = ["distill", "dpo", "cpo", "grpo"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return base_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """Of another shape, and with ids that the student lacks."""
    teacher = base_model(tmp_path_factory.mktemp("teacher"))
    config = llama(48, 3, 1, 80, 352, initializer_range=0.2, eos_token_id=1, max_position_embeddings=256)
    teacher.model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    teacher.model.save_pretrained(teacher.folder)
    return teacher


@pytest.fixture
def job(base, teacher, tmp_path):
    def flags(objective, *more):
        reward = ["--reward", "chrf"] if objective == "grpo" and "--reward" not in more else []
        return [*flags_for(objective, base, teacher, tmp_path), *reward, *more]

    return flags


@pytest.fixture
def second_step(octavo, device, tmp_path):
    """Gives the model after one step, and a function that holds the next step to a loss of that model."""

    def run(flags):
        exact = ["--precision", "fp32", "--beta1", 0, "--clip", 0, "--lr", 3e-3, "--warmup", 0, "--device", device]
        octavo(*flags, *exact, "--steps", 2, "--save-every", 1, "--out", tmp_path / "run")
        model = AutoModelForCausalLM.from_pretrained(tmp_path / "run/checkpoints/step-1")

        def check(loss):
            loss.backward()
            assert metrics(tmp_path / "run")[1]["loss"] == pytest.approx(loss.item(), rel=1e-4, abs=1e-5)
            ours = load_file(tmp_path / "run/checkpoints/step-2/first_moments.safetensors")
            assert max(errors(ours, {name: w.grad for name, w in model.named_parameters()}).values()) < 2e-4

        return model, check

    return run


def answer_logits(model, ids, labels):
    counted = torch.tensor(labels[1:]) != -100
    return model(torch.tensor([ids])).logits[0, :-1][counted], torch.tensor(ids[1:])[counted]


def log_probabilities(model, example, temperature=1):
    logits, targets = answer_logits(model, *example)
    return -F.cross_entropy(logits / temperature, targets, reduction="none")


@pytest.mark.parametrize(
    ("mix", "temperature", "share"), [(0, 1, 0), (1, 1, 0), (0.3, 2, 0), (0, 0.7, 0.25), (0, 1, 1)]
)
def test_distillation_matches_pytorch(base, teacher, job, second_step, mix, temperature, share):
    model, check = second_step(job("distill", "--kl-mix", mix, "--temperature", temperature, "--ce-share", share))
    examples = [base.answered(row["prompt"], row["completion"]) for row in EXAMPLES]
    logits, targets = map(torch.cat, zip(*(answer_logits(model, *one) for one in examples), strict=True))
    taught = torch.cat([answer_logits(teacher.model, *one)[0] for one in examples]).detach()[:, :340]
    own, other = ((one / temperature).log_softmax(-1) for one in (logits, taught))

    def kl(first, second):
        return F.kl_div(second, first, log_target=True, reduction="batchmean")

    mixed = (mix * other.exp() + (1 - mix) * own.exp()).log()
    divergence = {0: kl(other, own), 1: kl(own, other)}.get(mix, mix * kl(other, mixed) + (1 - mix) * kl(own, mixed))
    check((1 - share) * divergence + share * F.cross_entropy(logits, targets))


def test_label_smoothing_matches_pytorch(base, job, second_step):
    model, check = second_step([*job("lm"), "--label-smoothing", 0.2])
    examples = [base.answered(row["prompt"], row["completion"]) for row in EXAMPLES]
    logits, targets = map(torch.cat, zip(*(answer_logits(model, *one) for one in examples), strict=True))
    check(F.cross_entropy(logits, targets, label_smoothing=0.2))


def test_dropout_changes_training_alone_and_repeats_with_its_seed(octavo, job, tmp_path):
    valid = job("lm")[6]
    flags = [*job("lm"), "--valid", valid, "--steps", 2, "--lr", 0, "--device", "cpu", "--precision", "fp32"]
    runs = []
    for share in (0, 0.3, 0.3):
        octavo(*flags, "--dropout", share, "--out", tmp_path / f"run{len(runs)}")
        runs.append([(line["loss"], line.get("valid_loss")) for line in metrics(tmp_path / f"run{len(runs)}")])
    assert runs[1] == runs[2]
    assert len({runs[0][0][0], runs[1][0][0], runs[1][1][0]}) == 3
    assert runs[0][1][1] == runs[1][1][1]


@pytest.mark.parametrize("objective", ["dpo", "cpo"])
def test_preferences_match_pytorch(base, job, second_step, objective):
    model, check = second_step(job(objective, "--preference-beta", 0.05))

    def scores(one, side):
        return [log_probabilities(one, base.answered(row["prompt"], row[side])) for row in PAIRS]

    def margins(one):
        return torch.stack(
            [a.sum() - b.sum() for a, b in zip(scores(one, "chosen"), scores(one, "rejected"), strict=True)]
        )

    if objective == "dpo":
        check(-F.logsigmoid(0.05 * (margins(model) - margins(base.model).detach())).mean())
    else:
        check(-F.logsigmoid(0.05 * margins(model)).mean() - torch.cat(scores(model, "chosen")).mean())


@pytest.mark.parametrize(
    "more", [["--recipe", "delayed"], ["--recipe", "current"], ["--recipe", "block"], ["--lora-rank", 2]]
)
def test_dpo_starts_at_ln_2_in_fp8(octavo, fp8_device, job, tmp_path, more):
    flags = [
        "--precision",
        "fp8",
        "--device",
        fp8_device,
        "--steps",
        6,
        "--lr",
        1e-2 if "--lora-rank" in more else 1e-3,
    ]
    octavo(*job("dpo", *more), *flags, "--out", tmp_path / "run")
    first, *_, last = metrics(tmp_path / "run")
    assert first["loss"] == pytest.approx(math.log(2), abs=1e-6)
    assert last["loss"] < 0.6
    assert last["margin"] > 0


@pytest.mark.parametrize(("reuse", "temperature"), [(1, 1), (2, 0.7)])
def test_grpo_matches_pytorch(base, job, second_step, tmp_path, reuse, temperature):
    log = tmp_path / "log.jsonl"
    body = f"""row["reward"] = row["level"] * sum(row["completion_ids"]) % 7
with open({str(log)!r}, "a") as log: print(json.dumps(row), file=log)
print(json.dumps(row))"""
    program = reward_program(tmp_path / "my reward", body)
    model, check = second_step(job("grpo", "--reward", program, "--reuse", reuse, "--temperature", temperature))
    rows = [json.loads(line) for line in log.read_text().splitlines()][-20:]
    assert [row["remaining"] for row in rows] == [*range(19, -1, -1)]
    rewards = torch.tensor([float(row["reward"]) for row in rows]).view(4, 5)
    advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    assert not advantages.abs().sum(1).all(), "one group has equal rewards"

    terms, sampled = [], []
    for row, advantage in zip(rows, advantages.flatten(), strict=True):
        prompt = base.tokenizer(row["prompt"]).input_ids
        example = prompt + row["completion_ids"], [-100] * len(prompt) + row["completion_ids"]
        sampled.append(log_probabilities(model if reuse == 1 else base.model, example, temperature).detach())
        ratio = (log_probabilities(model, example, temperature) - sampled[-1]).exp()
        terms.append(-torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage))
    check(torch.cat(terms).mean())
    logged = metrics(tmp_path / "run")[1]
    assert logged["reward"] == pytest.approx(rewards.mean().item())
    assert logged["length"] == pytest.approx(len(torch.cat(terms)) / 20)
    assert logged["entropy"] == pytest.approx(-torch.cat(sampled).mean().item(), rel=1e-4)
    assert logged["logprob_gap"] < 1e-4
    assert (logged["clipped"] > 0) == (reuse > 1)


@pytest.mark.parametrize("more", [["--lr", 1e-2], ["--lr", 2e-2, "--lora-rank", 8]])
def test_grpo_raises_a_checkable_reward_in_fp8(octavo, fp8_device, base, tmp_path, more):
    program = reward_program(tmp_path / "reward", 'print(row["completion"].count("e"))')
    data = write_rows(tmp_path / "rows.jsonl", ASKED)
    flags = [
        "--model",
        base.folder,
        "--objective",
        "grpo",
        "--reward",
        program,
        "--data",
        data,
        "--batch",
        4,
        "--seq",
        64,
    ]
    flags += ["--max-tokens", 4, "--steps", 40, "--precision", "fp8", "--device", fp8_device]
    octavo("train", *flags, *more, "--out", tmp_path / "run")
    lines = metrics(tmp_path / "run")
    first, last = (sum(line["reward"] for line in part) / 5 for part in (lines[:5], lines[-5:]))
    assert last > 2 * first + 0.5
    assert all(0 < line["logprob_gap"] < 0.3 for line in lines[:5])


@pytest.mark.parametrize("lora", [[], ["--lora-rank", 2]], ids=["full", "lora"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_resumed_run_ends_as_an_unbroken_one(octavo, job, tmp_path, objective, lora):
    valid = job(objective)[6]
    flags = [*job(objective, *lora), "--valid", valid, "--device", "cpu", "--steps", 4, "--lr", 1e-3, "--save-every", 2]
    whole = octavo.json(*flags, "--out", tmp_path / "whole")
    broken = shutil.copytree(
        tmp_path / "whole", tmp_path / "broken", ignore=shutil.ignore_patterns("step-4", "model", "adapter")
    )
    assert octavo.json("train", "--resume", "--out", broken)["valid_loss"] == whole["valid_loss"]
    assert [line["loss"] for line in metrics(broken)] == [line["loss"] for line in metrics(tmp_path / "whole")]
    assert (broken / "model/model.safetensors").read_bytes() == (
        tmp_path / "whole/model/model.safetensors"
    ).read_bytes()


def test_a_resume_keeps_its_objective_and_its_reference(octavo, job, teacher, base, tmp_path):
    own = shutil.copytree(base.folder, tmp_path / "base")
    flags = ["--device", "cpu", "--steps", 1, "--out", tmp_path / "run"]
    octavo("train", "--model", own, *job("dpo")[3:], *flags)
    assert "another --objective" in octavo.refuses("train", "--resume", "--objective", "cpo", *flags)
    shutil.copy(tmp_path / "run/model/model.safetensors", own)
    assert "its reference had other weights" in octavo.refuses("train", "--resume", *flags)


def test_a_student_from_random_weights_takes_the_teachers_tokenizer(octavo, fp8_device, job, teacher, tmp_path):
    flags = ["--steps", 30, "--lr", 3e-3, "--device", fp8_device, "--out", tmp_path / "run"]
    octavo("train", "--model", "tiny", *job("distill")[3:], *flags)
    assert (tmp_path / "run/model/tokenizer.json").read_text() == (teacher.folder / "tokenizer.json").read_text()
    first, *_, last = metrics(tmp_path / "run")
    assert last["loss"] < first["loss"] / 2


def test_what_cannot_work_is_refused_before_any_training(octavo, job, base, tmp_path):
    def refusal(*flags):
        message = octavo.refuses(*flags, "--out", tmp_path / "run")
        assert not (tmp_path / "run").exists()
        return message

    other = base_model(tmp_path / "other", "pieces").folder
    examples = write_rows(tmp_path / "examples.jsonl", EXAMPLES)
    texts = write_rows(tmp_path / "texts.jsonl", [{"text": "A sailor"}])
    prompts = write_rows(tmp_path / "prompts.jsonl", [{"prompt": "A sailor"}])
    train = ["train", "--model", base.folder, "--objective"]
    assert "another vocabulary" in refusal(*train, "distill", "--teacher", other, "--data", examples)
    assert "needs --teacher" in refusal(*train, "distill", "--data", examples)
    assert "--teacher is for --objective distill" in refusal(*train, "lm", "--teacher", other, "--data", examples)
    assert "line 1: the row has the fields 'prompt' and 'completion', and a preference" in refusal(
        *train, "dpo", "--data", examples
    )
    assert "needs a prompt" in refusal(*train, "grpo", "--reward", "exact", "--data", texts)
    assert "needs a reference" in refusal(*train, "grpo", "--reward", "exact", "--data", prompts)
    assert "neither chrf, bleu, exact or kept" in refusal(*train, "grpo", "--reward", "chrF", "--data", examples)
    assert "has none" in refusal("train", "--model", "tiny", *job("cpo")[3:])


def test_a_teacher_with_llama_3s_vocabulary_adds_under_2_gib_to_the_plan(octavo, device, corpus, tmp_path):
    large = base_model(tmp_path / "large")
    AutoModelForCausalLM.from_config(llama(32, 2, 1, 48, 128_256)).save_pretrained(large.folder)
    flags = ["train", "--model", large.folder, "--data", corpus / "train.txt", "--batch", 32, "--seq", 1024]
    flags += ["--device", device, "--dry-run"]
    alone, taught = (
        octavo.json(*flags, *more)["planned_gib"]
        for more in ([], ["--objective", "distill", "--teacher", large.folder])
    )
    assert 0.5 < taught - alone < 2, "all 32,768 rows of its logits would take 7.8 GiB"
