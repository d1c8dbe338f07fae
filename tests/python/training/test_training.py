import json
import math
import os
import statistics
import tomllib

import pytest
from safetensors.torch import load_file, save_file

from runs import curve, metrics, snapshot, weights


def test_a_run_learns_and_reports(octavo, device, small_run, corpus, tmp_path):
    flags = ["--steps", 80, "--lr", 3e-3, "--valid", corpus / "valid.txt", "--valid-every", 30, "--device", device]
    done = octavo(*small_run, *flags, "--out", tmp_path, "--json")
    result, lines = json.loads(done.stdout), metrics(tmp_path)
    assert [line["step"] for line in lines] == list(range(1, 81))
    assert all(line["tflops"] > 0 and line["tokens_per_second"] > 0 and line["grad_norm"] > 0 for line in lines)
    assert [line["step"] for line in lines if "valid_loss" in line] == [30, 60, 80]
    assert lines[0]["loss"] == pytest.approx(math.log(320), abs=0.1)
    assert result["valid_loss"] <= lines[-1]["valid_loss"] < 1.5
    assert (lines[0]["lr"], lines[-1]["lr"]) == pytest.approx((3e-3 / 10, 3e-3 / 56))
    assert done.stderr.index("Precision: ") < done.stderr.index("Memory plan: ") < done.stderr.index("step 1/80")
    assert all(word in done.stderr for word in ("loss", "tokens/s", "MFU", "left"))
    again = octavo.json("eval", "--model", tmp_path, "--data", corpus / "valid.txt", "--device", device)
    assert again["loss"] == pytest.approx(result["valid_loss"], abs=0.02)


def test_fp8_follows_bf16_without_being_it(octavo, fp8_device, small_run, tmp_path):
    def losses(precision):
        octavo(
            *small_run, "--steps", 60, "--device", fp8_device, "--precision", precision, "--out", tmp_path / precision
        )
        return [line["loss"] for line in metrics(tmp_path / precision)]

    fp8, bf16 = losses("fp8"), losses("bf16")
    assert fp8 != bf16
    assert fp8 == pytest.approx(bf16, rel=0.02)


def test_both_optimizer_precisions_learn_alike_at_a_small_rate(octavo, device, small_run, tmp_path):
    def gain(precision):
        flags = ["--steps", 200, "--lr", 1e-5, "--warmup", 0, "--final-lr-share", 1, "--device", device]
        octavo(*small_run, *flags, "--optimizer-precision", precision, "--out", tmp_path / precision)
        losses = [line["loss"] for line in metrics(tmp_path / precision)]
        return statistics.mean(losses[:10]) - statistics.mean(losses[-10:])

    exact = gain("fp32")
    assert exact > 0.3
    assert gain("bf16") == pytest.approx(exact, rel=0.03)


def test_equal_totals_see_the_same_rows(octavo, device, small_run, tmp_path):
    for batch, accumulate in ((4, 1), (1, 4)):
        flags = ["--batch", batch, "--accumulate", accumulate, "--precision", "fp32", "--device", device]
        octavo(*small_run, "--steps", 6, *flags, "--out", tmp_path / str(batch))
    for whole, pieces in zip(curve(tmp_path / "4"), curve(tmp_path / "1"), strict=True):
        assert pieces == pytest.approx(whole, rel=1e-4)


def test_a_seed_repeats_bit_for_bit_on_any_number_of_threads(octavo, device, small_run, tmp_path):
    for name, seed, threads in (("a", 5, "1"), ("b", 5, "3"), ("c", 6, "1")):
        flags = ["--steps", 8, "--batch", 9, "--seq", 150, "--seed", seed, "--device", device, "--deterministic"]
        octavo(*small_run, *flags, "--out", tmp_path / name, env=os.environ | {"OMP_NUM_THREADS": threads})
    assert curve(tmp_path / "a") == curve(tmp_path / "b")
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


def test_run_toml_repeats_the_run_from_anywhere(octavo, small_run, corpus, tmp_path):
    odd = tmp_path / 'a "quoted", #odd \\ näme.txt'
    odd.write_bytes((corpus / "valid.txt").read_bytes())
    flags = ["--epochs", 0.05, "--margin", 1, "--recompute", "--valid", odd.name, "--device", "cpu"]
    octavo(*small_run, *flags, "--out", "first", cwd=tmp_path)
    file = tmp_path / "first/run.toml"
    saved = tomllib.loads(file.read_text(encoding="utf-8"))
    assert (
        saved | {"valid": [str(odd)], "precision": "fp8", "amax-history": 16, "margin": 1, "recompute": True} == saved
    )
    octavo("train", "--config", file, "--out", tmp_path / "second")
    assert curve(tmp_path / "second") == curve(tmp_path / "first")
    assert weights(tmp_path / "second") == weights(tmp_path / "first")
    assert octavo.json("train", "--config", file, "--steps", 2, "--out", tmp_path / "third")["steps"] == 2


@pytest.mark.parametrize(
    "flags",
    [
        ["--amax-history", 1],
        ["--amax-rule", "most-recent"],
        ["--margin", 12],
        ["--recipe", "current"],
        ["--fp8-format", "e4m3"],
        ["--head-precision", "fp8"],
        ["--clip", 0],
        ["--weight-decay", 0],
        ["--beta2", 0.5],
    ],
    ids=lambda flags: flags[0],
)
def test_each_setting_takes_effect(octavo, small_run, tmp_path, flags):
    for name, extra in (("plain", []), ("changed", flags)):
        octavo(*small_run, "--steps", 5, "--device", "cpu", *extra, "--out", tmp_path / name)
    assert weights(tmp_path / "changed") != weights(tmp_path / "plain")


def test_training_goes_on_from_a_models_weights(octavo, small_run, corpus, tmp_path):
    first = octavo.json(*small_run, "--steps", 60, "--lr", 1e-2, "--out", tmp_path / "first")
    more = ["--data", corpus / "valid.txt", "--steps", 1, "--out", tmp_path / "second"]
    assert octavo.json("train", "--model", tmp_path / "first", *more)["loss"] == pytest.approx(first["loss"], abs=0.3)


def test_a_step_that_is_not_finite_is_skipped_counted_and_reported(octavo, device, small_run, corpus, tmp_path):
    # One token's embedding is broken, and one row of the text has that token.
    octavo(*small_run, "--steps", 1, "--out", tmp_path / "base")
    [token] = octavo.json("tokenize", "--model", tmp_path / "base", input="~")["ids"]
    tensors = {name: t.clone() for name, t in load_file(tmp_path / "base/model/model.safetensors").items()}
    tensors["model.embed_tokens.weight"][token] = math.inf
    save_file(tensors, tmp_path / "base/model/model.safetensors")
    text = (corpus / "valid.txt").read_text(encoding="utf-8")
    (tmp_path / "text.txt").write_text(text[:1000] + "~" + text[1000:], encoding="utf-8")

    flags = ["--data", tmp_path / "text.txt", "--batch", 1, "--epochs", 1, "--lr", 1e-3, "--weight-decay", 0]
    done = octavo(
        "train", "--model", tmp_path / "base", *flags, "--device", device, "--out", tmp_path / "run", "--json"
    )
    lines = metrics(tmp_path / "run")
    [skipped] = [line["step"] for line in lines if line.get("skipped")]
    assert json.loads(done.stdout)["skipped_steps"] == 1
    assert f"step {skipped} is skipped" in done.stderr
    losses = [line["loss"] for line in lines if line["step"] != skipped]
    assert losses[-1] < losses[0] - 1


@pytest.mark.parametrize("steps", [30, 500])
def test_a_run_that_diverges_fails_and_keeps_what_it_had(octavo, device, small_run, tmp_path, steps):
    flags = [*small_run, "--save-every", 5, "--schedule", "cosine", "--resume", "--device", device, "--out", tmp_path]
    octavo(*flags, "--steps", 10)
    before = snapshot(tmp_path / "checkpoints"), weights(tmp_path)
    assert "the run has diverged" in octavo.refuses(*flags, "--steps", steps, "--lr", 3e38, status=1)
    assert (snapshot(tmp_path / "checkpoints"), weights(tmp_path)) == before
    first = next(line["step"] for line in metrics(tmp_path) if line.get("skipped"))
    assert len(metrics(tmp_path)) == min(steps, first + 99)
