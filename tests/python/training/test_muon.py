"""Muon beside PyTorch's, and the choice between it and AdamW."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from model_tools import read_tensors, relative_error, save_random_model
from runs import metrics, weights
from styles import STYLES
from tuning import write_rows

RATE, DECAY = 0.01, 0.3
IDS = torch.randint(256, (4, 24), generator=torch.Generator().manual_seed(0))


def train(octavo, folder, *flags):
    """Every step is on all of IDS."""
    rows = write_rows(folder / "ids.jsonl", [{"input_ids": row} for row in IDS.tolist()])
    job = ["--data", rows, "--seq", 23, "--batch", 4, "--optimizer", "muon", "--precision", "fp32", "--warmup", 0]
    octavo("train", "--model", folder / "base", *job, "--schedule", "constant", *flags, "--out", folder / "run")
    return read_tensors(folder / "run/model")


def in_fp32(grad, coefficients, steps, epsilon):
    a, b, c = coefficients
    x = grad / grad.norm().clamp(min=epsilon)
    for _ in range(steps):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


@pytest.mark.parametrize("is_exact", [False, True], ids=["bf16-iterations", "fp32-iterations"])
@pytest.mark.parametrize("style", ["llama", "llama-odd-tied", "qwen3"])
def test_its_steps_are_those_of_pytorch(octavo, device, tmp_path, monkeypatch, style, is_exact):
    if is_exact:
        monkeypatch.setattr("torch.optim._muon._zeropower_via_newtonschulz", in_fp32)
    model = save_random_model(STYLES[style], tmp_path / "base")
    start = read_tensors(tmp_path / "base")
    ours = train(octavo, tmp_path, "--steps", 3, "--lr", RATE, "--weight-decay", DECAY, "--device", device)

    named = dict(model.named_parameters())
    inner = {name for name, weight in named.items() if weight.dim() == 2 and ".layers." in name}
    others = [
        {"params": [weight], "weight_decay": DECAY if weight.dim() == 2 else 0}
        for name, weight in named.items()
        if name not in inner
    ]
    optimizers = [
        torch.optim.Muon([named[name] for name in inner], RATE, DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, RATE, (0.9, 0.95)),
    ]
    losses = []
    for _ in range(3):
        model.zero_grad()
        losses.append(model(IDS, labels=IDS).loss)
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimizer in optimizers:
            optimizer.step()
    tolerance = 0.06 if not is_exact else 1e-3 if device == "cpu" else 0.02
    assert [line["loss"] for line in metrics(tmp_path / "run")] == pytest.approx(
        [loss.item() for loss in losses], abs=tolerance / 2
    )
    for name in (name for name, weight in named.items() if weight.dim() == 2):
        assert relative_error(ours[name] - start[name], named[name].detach() - start[name]) < tolerance, name


def log_sums(folder):
    """The first layer's largest, for each head."""
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        softmax = torch.nn.functional.softmax
        patch.setattr("torch.nn.functional.softmax", lambda x, **options: seen.append(x) or softmax(x, **options))
        model(IDS[:, :-1])
    return seen[0].detach().logsumexp(-1).amax((0, 2))


@pytest.mark.parametrize("style", ["llama", "qwen2", "gpt2-tied"])
def test_a_head_whose_scores_pass_the_limit_is_scaled_back(octavo, device, tmp_path, style):
    model = save_random_model(STYLES[style], tmp_path / "base")
    name, weight = next((name, w) for name, w in model.named_parameters() if "q_proj" in name or "c_attn" in name)
    size = model.config.hidden_size // model.config.num_attention_heads
    by_output = weight.data.T if style.startswith("gpt2") else weight.data
    by_output[size : 2 * size] *= 300
    model.save_pretrained(tmp_path / "base")
    before = log_sums(tmp_path / "base")
    assert before[1] > 100 > 30 > before[0]
    after = train(octavo, tmp_path, "--steps", 1, "--lr", 0, "--qk-clip", 30, "--device", device)
    assert log_sums(tmp_path / "run/model").tolist() == pytest.approx(before.clamp(max=30).tolist(), rel=0.02)
    assert not torch.equal(after[name], weight)


def test_auto_takes_it_where_a_step_is_large_enough_and_says_why(octavo, small_run, corpus, tmp_path):
    def choice(*flags):
        done = octavo(*flags, "--dry-run", "--json")
        return json.loads(done.stdout)["optimizer"], next(
            line for line in done.stderr.splitlines() if "Optimizer" in line
        )

    large = [*small_run, "--batch", 128]
    assert choice(*large)[0] == "muon"
    assert choice(*small_run)[0] == "adamw"
    assert "fewer steps" in choice(*small_run)[1]
    assert choice(*large, "--beta2", 0.99) == ("adamw", "Optimizer: AdamW, since its own flags are given.")
    save_random_model(STYLES["llama"], tmp_path)
    assert "trained model" in choice("train", "--model", tmp_path, "--data", corpus / "train.txt", "--batch", 128)[1]
    for rival in (["--lora-rank", 4], ["--moment-precision", "fp8"]):
        flags = ["--model", tmp_path, "--data", corpus / "train.txt", "--optimizer", "muon", "--dry-run"]
        assert rival[0] in octavo.refuses("train", *flags, *rival)


def test_it_learns_faster_keeps_one_moment_and_stays_on_resume(octavo, fp8_device, small_run, tmp_path):
    flags = [*small_run, "--steps", 40, "--device", fp8_device, "--deterministic"]
    for name in ("adamw", "muon"):
        octavo(*flags, "--optimizer", name, "--out", tmp_path / name)
    assert metrics(tmp_path / "muon")[-1]["loss"] < metrics(tmp_path / "adamw")[-1]["loss"] - 0.3
    sizes = [
        (tmp_path / "muon/checkpoints/step-40" / f"{kind}_moments.safetensors").stat().st_size
        for kind in ("first", "second")
    ]
    assert sizes[1] < sizes[0] / 4

    octavo(*flags, "--optimizer", "muon", "--out", tmp_path / "stopped", "--stop-at", 20)
    resumed = [*flags, "--resume", "--out", tmp_path / "stopped"]
    assert "trained with Muon, not AdamW" in octavo.refuses(*resumed, "--optimizer", "adamw")
    octavo(*resumed, "--optimizer", "auto")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "muon")
