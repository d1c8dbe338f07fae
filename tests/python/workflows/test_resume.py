"""Runs that are stopped or killed, and go on."""

import json
import random
import shutil
import signal
import time

import pytest

from objectives import reward_program
from runs import curve, lines_logged, metrics, read_log, saved_steps, snapshot, start, wait_for, weights
from serving import word_translator

NUMERICS = {
    "fp32-updates": ["--optimizer-precision", "fp32"],
    "bf16-updates": ["--optimizer-precision", "bf16"],
    "current": ["--optimizer-precision", "bf16", "--recipe", "current", "--seq", 64],  # rows enough for fused kernels
    "fp8-moments": ["--moment-precision", "fp8"],
    "muon": ["--optimizer", "muon", "--optimizer-precision", "bf16", "--qk-clip", 4],
}


@pytest.mark.parametrize("numerics", NUMERICS)
def test_sigkill_at_any_moment_changes_nothing(octavo, device, small_run, corpus, tmp_path, numerics):
    flags = [*small_run, "--steps", 120, "--save-every", 4, "--keep", 2, "--accumulate", 2, "--batch", 2, "--resume"]
    flags += ["--valid", corpus / "valid.txt", "--device", device, "--deterministic", *NUMERICS[numerics]]
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    octavo(*flags, "--out", whole)

    rng = random.Random(numerics)
    kills = 0
    for step in [0, 0, *sorted(rng.sample(range(1, 118), 6)), 120]:
        with start(octavo, *flags, "--out", killed, "--cache", tmp_path / "cache") as process:
            wait_for(process, lambda step=step: lines_logged(killed) >= step)
            if 0 < step < 120 and kills % 2 == 0:  # in the middle of a save
                wait_for(process, lambda: any(killed.glob("checkpoints/.*")))
            else:
                time.sleep(rng.uniform(0, 0.1 if step == 0 else 0.02))
            process.kill()
            kills += process.wait() == -signal.SIGKILL
    octavo(*flags, "--out", killed, "--cache", tmp_path / "cache")

    assert kills >= 6
    assert curve(killed) == curve(whole)
    assert snapshot(killed / "model") == snapshot(whole / "model")
    assert snapshot(killed / "checkpoints") == snapshot(whole / "checkpoints")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_stops(octavo, small_run, tmp_path, number):
    flags = [*small_run, "--steps", 80, "--device", "cpu"]
    launcher = ["env", "--default-signal"]  # in case the tests run under nohup
    with start(octavo, *flags, "--out", tmp_path / "stopped", "--json", launcher=launcher) as process:
        wait_for(process, lambda: lines_logged(tmp_path / "stopped") >= 3)
        process.send_signal(number)
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["finished"]) == (128 + number, False)
    assert saved_steps(tmp_path / "stopped") == [result["steps"]] == [lines_logged(tmp_path / "stopped")]
    assert "has not finished" in octavo.refuses("generate", "--model", tmp_path / "stopped")
    assert len(octavo.json("generate", "--model", result["model"], "--max-tokens", 1)["ids"]) == 1

    octavo("train", "--out", tmp_path / "stopped", "--resume")
    octavo(*flags, "--out", tmp_path / "whole")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")


def test_a_signal_cuts_a_long_validation_short(octavo, small_run, corpus, tmp_path):
    (tmp_path / "valid.txt").write_bytes((corpus / "train.txt").read_bytes() * 300)
    flags = ["--steps", 9, "--valid", tmp_path / "valid.txt", "--valid-every", 2, "--device", "cpu"]
    with start(octavo, *small_run, *flags, "--out", tmp_path / "run") as process:
        wait_for(process, lambda: lines_logged(tmp_path / "run") >= 1)
        process.terminate()
        assert "Saving before stopping" in process.communicate()[1]
    assert saved_steps(tmp_path / "run") == [2]
    assert not any("valid_loss" in line for line in metrics(tmp_path / "run"))


def test_a_run_that_is_stopped_in_its_first_or_last_validation_finishes_as_the_whole_run(
    octavo, tmp_path_factory, tmp_path
):
    translator = word_translator(octavo, tmp_path_factory.getbasetemp())
    slow = tmp_path / "slow"
    waits = f"if row['source'] == 'Green' and os.path.exists({str(slow)!r}):\n    open({str(slow)!r}, 'w').write('x')\n"
    waits += f"    while os.path.exists({str(slow)!r}): time.sleep(0.01)"
    reward = reward_program(tmp_path / "reward", f"import os\n{waits}\nprint(len(row['completion']))")
    (tmp_path / "train.en").write_text("Red\n")
    (tmp_path / "valid.en").write_text("Green\n" + "Dog\n" * 600)
    flags = ["train", "--model", translator, "--objective", "grpo", "--reward", reward, "--steps", 2, "--batch", 1]
    flags += ["--source", tmp_path / "train.en", "--valid-source", tmp_path / "valid.en", "--device", "cpu", "--resume"]
    run, whole = tmp_path / "run", tmp_path / "whole"
    for step in (0, 2, 2):
        if step == 2 and not lines_logged(run):
            octavo(*flags, "--out", run, "--stop-at", 1)
        slow.write_text("")
        with start(octavo, *flags, "--out", run, "--json") as process:
            wait_for(process, slow.read_text)
            process.terminate()
            time.sleep(2.1)  # which a validation is given
            slow.unlink()
            result = json.loads(process.communicate()[0])
        assert (process.returncode, result["finished"], result["steps"]) == (128 + signal.SIGTERM, False, step)
        assert "has not finished" in octavo.refuses("generate", "--model", run)
    results = [octavo.json(*flags, "--out", out) for out in (run, whole)]
    assert results[0]["best"] == results[1]["best"] == {"step": 2, "valid_loss": metrics(run)[-1]["valid_loss"]}
    assert curve(run) == curve(whole)
    assert snapshot(run / "checkpoints/step-2") == snapshot(whole / "checkpoints/step-2")
    assert [event["event"] for event in read_log(run / "events.jsonl")] == ["start", "stop"] * 4 + ["start", "finish"]


def test_a_resume_takes_what_it_leaves_out_from_the_run(octavo, small_run, corpus, tmp_path):
    own = ["--steps", 8, "--save-every", 1, "--keep", 99, "--lr", 3e-3, "--valid", corpus / "valid.txt"]
    octavo(*small_run, *own, "--precision", "bf16", "--out", tmp_path)
    before = snapshot(tmp_path)
    octavo(*small_run, "--resume", "--out", tmp_path)
    assert snapshot(tmp_path) == before


def test_a_resume_needs_neither_the_first_model_nor_its_tokenizer(octavo, small_run, corpus, tmp_path):
    octavo(*small_run, "--steps", 1, "--out", tmp_path / "base")
    sources = ["--model", tmp_path / "base", "--tokenizer", tmp_path / "base", "--data", corpus / "train.txt"]
    octavo("train", *sources, "--steps", 2, "--out", tmp_path / "run")
    shutil.rmtree(tmp_path / "base")
    assert octavo.json("train", "--resume", "--steps", 4, "--out", tmp_path / "run")["steps"] == 4


def test_the_last_few_and_the_best_are_kept(octavo, small_run, tmp_path):
    # The model only gets worse at a text that is nothing like its own.
    (tmp_path / "valid.txt").write_text("QXJ#%&" * 50)
    flags = ["--steps", 40, "--save-every", 5, "--keep", 2, "--valid", tmp_path / "valid.txt", "--valid-every", 3]
    result = octavo.json(*small_run, *flags, "--schedule", "cosine", "--out", tmp_path / "run")
    validated = [line for line in metrics(tmp_path / "run") if "valid_loss" in line]
    best, second, *_ = sorted(validated, key=lambda line: line["valid_loss"])
    assert result["best"] == {"step": best["step"], "valid_loss": best["valid_loss"]}
    assert saved_steps(tmp_path / "run") == sorted([best["step"], second["step"], 35, 40])


def test_the_clock_saves_by_default(octavo, small_run, tmp_path):
    flags = [*small_run, "--steps", 4, "--schedule", "constant"]
    octavo(*flags, "--save-minutes", 0, "--out", tmp_path / "often")
    octavo(*flags, "--out", tmp_path / "seldom")
    assert (saved_steps(tmp_path / "often"), saved_steps(tmp_path / "seldom")) == ([2, 3, 4], [4])
