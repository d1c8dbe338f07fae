"""Schedules, lengthening a held run, plateaus, and which model a run saves."""

import json
import math
import random
import shutil

import pytest
import torch

from model_tools import read_tensors
from objectives import PAIRS, base_model
from ranks import layout, tensors_in
from runs import curve, metrics, read_log, saved_steps, weights
from tuning import write_rows


def rates(run):
    return [line["lr"] for line in metrics(run)]


def validations(run):
    return {line["step"]: line["valid_loss"] for line in metrics(run) if "valid_loss" in line}


@pytest.mark.parametrize(
    ("flags", "share"),
    [
        ([], lambda done: min(1, (1 - done) / 0.7)),
        (["--schedule", "constant"], lambda _: 1),
        (["--schedule", "cosine"], lambda done: 0.1 + 0.45 * (1 + math.cos(math.pi * done))),
        (["--final-lr-share", 0], lambda done: (1 + math.cos(math.pi * done)) / 2),
        (["--schedule", "linear", "--final-lr-share", 0.5], lambda done: min(1, 0.5 + (1 - done) / 1.4)),
    ],
)
def test_each_schedule_has_its_shape(octavo, small_run, tmp_path, flags, share):
    octavo(*small_run, "--steps", 23, "--warmup", 4, "--lr", 0.002, *flags, "--out", tmp_path)
    assert rates(tmp_path) == pytest.approx([0.002 * min((step + 1) / 4, share(step / 23)) for step in range(23)])


@pytest.mark.parametrize("stop", [4, 6, 13, 20])
def test_a_lengthened_run_is_the_one_that_was_long_from_the_start(octavo, small_run, tmp_path, stop):
    flags = [*small_run, "--warmup", 2, "--optimizer", "muon", "--keep", 1, "--device", "cpu", "--resume"]
    run, whole = tmp_path / "run", tmp_path / "whole"
    octavo(*flags, "--steps", 40, "--out", whole)
    octavo(*flags, "--steps", 20, "--stop-at", stop, "--out", run)
    short = curve(run)
    octavo(*flags, "--steps", 21, "--stop-at", 19, "--out", run)
    assert "goes back to step 6" in octavo(*flags, "--steps", 40, "--out", run).stderr
    assert (curve(run), weights(run)) == (curve(whole), weights(whole))
    if stop > 6:
        kept = read_log(run / f"checkpoints/fallen-step-{stop}.metrics.jsonl")
        assert [line["loss"] for line in kept] == [line["loss"] for line in short]
        assert octavo.json("generate", "--model", run / f"checkpoints/fallen-step-{stop}", "--max-tokens", 1)["ids"]


def test_a_constant_run_falls_from_where_it_stands(octavo, small_run, tmp_path):
    flags = [*small_run, "--warmup", 0, "--lr", 0.004, "--resume", "--out", tmp_path]
    octavo(*flags, "--steps", 16, "--schedule", "constant")
    octavo(*flags, "--steps", 20, "--schedule", "linear", "--stop-at", 18)
    octavo(*flags)
    assert rates(tmp_path)[15:] == pytest.approx([0.004, 0.004, 0.003, 0.002, 0.001])


def test_without_its_held_checkpoint_a_run_is_lengthened_from_its_end(octavo, small_run, tmp_path):
    octavo(*small_run, "--steps", 10, "--out", tmp_path)
    shutil.rmtree(tmp_path / "checkpoints/step-3")
    assert "rises again" in octavo("train", "--resume", "--steps", 14, "--out", tmp_path).stderr
    assert rates(tmp_path)[10:] == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4])


@pytest.fixture(scope="module")
def overfitting(tmp_path_factory):
    """A run on few random words, which it soon learns by heart."""
    folder, rng = tmp_path_factory.mktemp("words"), random.Random(0)
    words = ["".join(rng.choices("abcdefgh", k=3)) for _ in range(40)]
    for name, count in (("train", 500), ("valid", 300)):
        (folder / f"{name}.txt").write_text(" ".join(rng.choices(words, k=count)))
    data = ["--data", folder / "train.txt", "--valid", folder / "valid.txt", "--vocab", 300, "--batch", 4, "--seq", 32]
    return ["train", "--model", "tiny", *data, "--lr", 3e-3, "--warmup", 5, "--valid-every", 4, "--precision", "fp32"]


def measured(octavo, run, flags):
    return octavo.json("eval", "--model", run, "--data", flags[flags.index("--valid") + 1], "--precision", "fp32")[
        "loss"
    ]


@pytest.mark.parametrize("ranks", [[], layout(2, 2, 3)], ids=["alone", "sharded"])
def test_the_best_model_is_saved_and_a_given_length_is_kept(octavo, device, overfitting, tmp_path, ranks):
    result = octavo.json(
        *overfitting, "--steps", 120, "--global-batch", 4, "--device", device, *ranks, "--out", tmp_path
    )
    losses = validations(tmp_path)
    assert (result["steps"], max(losses)) == (120, 120)
    assert losses[120] > min(losses.values()) + 0.3
    assert result["valid_loss"] <= min(losses.values()) == result["best"]["valid_loss"]
    assert measured(octavo, tmp_path, overfitting) == pytest.approx(result["valid_loss"], abs=1e-4)

    report = octavo.json("report", tmp_path)
    assert (report["best"], report["overfits"]) == (result["best"], True)
    assert all(words in (tmp_path / "report.html").read_text() for words in ("Learning rate", "is overfitting"))


def test_a_mean_of_checkpoints_is_saved_where_it_is_better(octavo, small_run, corpus, tmp_path):
    flags = ["--steps", 120, "--lr", 0.01, "--schedule", "constant", "--valid", corpus / "valid.txt", "--device", "cpu"]
    result = octavo.json(*small_run, *flags, "--head-precision", "fp8", "--out", tmp_path)
    assert len(result["saved_steps"]) > 1
    assert result["valid_loss"] < result["best"]["valid_loss"]
    each = [tensors_in(tmp_path / f"checkpoints/step-{step}") for step in result["saved_steps"]]
    mean = {name: torch.stack([one[name] for one in each]).mean(0) for name in each[0]}
    torch.testing.assert_close(read_tensors(tmp_path / "model"), mean)
    assert not octavo.json("report", tmp_path)["overfits"]

    saved = weights(tmp_path)
    shutil.rmtree(tmp_path / f"checkpoints/step-{result['saved_steps'][0]}")
    octavo("train", "--resume", "--out", tmp_path)
    assert weights(tmp_path) == saved
    octavo("train", "--resume", "--out", tmp_path, "--final-model", "last")
    assert weights(tmp_path) == (tmp_path / "checkpoints/step-120/model.safetensors").read_bytes()


@pytest.mark.parametrize("stop", [[], ["--stop-at", 110]], ids=["finished", "stopped"])
def test_another_validation_still_finds_the_best_checkpoints(octavo, overfitting, tmp_path, stop):
    flags = [*overfitting, "--steps", 120, "--device", "cpu", "--out", tmp_path / "run"]
    octavo(*flags, *stop)
    losses = validations(tmp_path / "run")
    other = tmp_path / "other.txt"
    other.write_text(overfitting[overfitting.index("--valid") + 1].read_text()[:-100])
    result = octavo.json("train", "--resume", "--valid", other, "--out", tmp_path / "run")
    assert result["valid_loss"] < min(losses.values()) + 0.1 < losses[108]
    valid = ["--valid", other, "--precision", "fp32"]
    assert result["valid_loss"] == pytest.approx(measured(octavo, tmp_path / "run", valid), abs=1e-4)


def test_a_plateau_ends_a_run_of_octavos_own_length(octavo, overfitting, tmp_path):
    flags = [*overfitting, "--batch", 1, "--valid-every", 4, "--device", "cpu", "--resume"]
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    planned = octavo.json(*flags, "--dry-run", "--out", whole)["steps"]
    result = octavo.json(*flags, "--out", whole)
    (plateau,) = (event["step"] for event in read_log(whole / "events.jsonl") if event["event"] == "plateau")
    assert result["steps"] == math.ceil(1.5 * plateau) < planned
    falling = rates(whole)[plateau - 1 :]
    assert falling == pytest.approx([falling[0] * left / len(falling) for left in range(len(falling), 0, -1)])

    for step in (plateau - 1, plateau, plateau + 1):
        octavo(*flags, "--stop-at", step, "--out", stopped)
    octavo(*flags, "--out", stopped)
    assert (curve(stopped), weights(stopped)) == (curve(whole), weights(whole))
    assert octavo.json("train", "--resume", "--out", whole)["steps"] == result["steps"]
    assert octavo.json("train", "--resume", "--steps", planned + 9, "--out", whole)["steps"] == planned + 9
    assert (
        octavo.json("train", "--config", stopped / "run.toml", "--steps", 70, "--out", tmp_path / "given")["steps"]
        == 70
    )


def test_fine_tuning_that_never_beats_its_start_keeps_the_last_model(octavo, small_run, corpus, tmp_path):
    octavo(*small_run, "--steps", 60, "--lr", 3e-3, "--out", tmp_path / "base")
    (tmp_path / "other.txt").write_text("QXJ#%& " * 200)
    valid = ["--valid", corpus / "valid.txt", "--valid-every", 2, "--precision", "fp32"]
    flags = ["--model", tmp_path / "base", "--data", tmp_path / "other.txt", "--steps", 8, "--lr", 1e-3, *valid]
    done = octavo("train", *flags, "--out", tmp_path / "run", "--json")
    result = json.loads(done.stdout)
    assert "no step beat the starting model" in done.stderr
    assert result["initial_valid_loss"] == metrics(tmp_path / "run")[0]["initial_valid_loss"]
    assert result["initial_valid_loss"] == pytest.approx(measured(octavo, tmp_path / "base", valid), abs=1e-4)
    assert (result["saved_steps"], result["best"]["step"]) == ([8], 2)


def test_dpo_chooses_by_its_own_loss(octavo, tmp_path):
    base = base_model(tmp_path / "base").folder
    train = write_rows(tmp_path / "train.jsonl", PAIRS)
    turned = PAIRS[0] | {"chosen": PAIRS[0]["rejected"], "rejected": PAIRS[0]["chosen"]}
    others = [row | {"prompt": row["prompt"] + " the"} for row in [*PAIRS, turned]]
    valid = write_rows(tmp_path / "valid.jsonl", others)
    flags = ["--objective", "dpo", "--data", train, "--valid", valid, "--lr", 3e-3, "--steps", 30, "--valid-every", 2]
    result = octavo.json("train", "--model", base, *flags, "--precision", "fp32", "--out", tmp_path / "run")
    assert result["initial_valid_loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert result["valid_loss"] <= min(validations(tmp_path / "run").values())
    assert set(result["saved_steps"]) <= set(saved_steps(tmp_path / "run"))


def test_a_comparison_keeps_to_equal_steps_and_the_last_models(octavo, overfitting, tmp_path):
    flags = [*overfitting[1:-2], "--batch", 1, "--device", "cpu"]
    planned = octavo.json("train", *flags, "--dry-run")["steps"]
    report = json.loads(
        octavo("compare", *flags, "--seeds", 1, "--no-repeat", "--out", tmp_path, "--json", check=False).stdout
    )
    assert [run["steps"] for run in report["runs"]] == [planned] * 2
    for run in (tmp_path / "runs").iterdir():
        assert weights(run) == (run / f"checkpoints/step-{planned}/model.safetensors").read_bytes()
