import json
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from runs import curve, metrics, saved_steps, snapshot, weights

FIXTURE = Path(__file__).parent.parent / "fixtures/run-v1"


def lines_logged(run):
    file = run / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def start(octavo, *args):
    return subprocess.Popen(octavo.command(*args), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for(process, condition):
    while process.poll() is None and not condition():
        time.sleep(0.001)


@pytest.mark.parametrize("optimizer", ["fp32", "bf16"])
def test_sigkill_at_any_moment_changes_nothing(octavo, device, small_run, corpus, tmp_path, optimizer):
    flags = [*small_run, "--steps", 120, "--save-every", 4, "--keep", 2, "--accumulate", 2, "--batch", 2, "--resume"]
    flags += [
        "--valid",
        corpus / "valid.txt",
        "--optimizer-precision",
        optimizer,
        "--device",
        device,
        "--deterministic",
    ]
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    octavo(*flags, "--out", whole)

    rng = random.Random(optimizer)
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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(octavo, small_run, tmp_path, number):
    flags = [*small_run, "--steps", 150, "--device", "cpu"]
    with start(octavo, *flags, "--out", tmp_path / "stopped", "--json") as process:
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


def test_the_last_few_and_the_best_are_kept(octavo, small_run, tmp_path):
    # The model only gets worse at a text that is nothing like its own.
    (tmp_path / "valid.txt").write_text("QXJ#%&" * 50)
    flags = ["--steps", 40, "--save-every", 5, "--keep", 2, "--valid", tmp_path / "valid.txt", "--valid-every", 3]
    result = octavo.json(*small_run, *flags, "--out", tmp_path / "run")
    best = min(
        (line for line in metrics(tmp_path / "run") if "valid_loss" in line), key=lambda line: line["valid_loss"]
    )
    assert result["best"] == {"step": best["step"], "valid_loss": best["valid_loss"]}
    assert saved_steps(tmp_path / "run") == [best["step"], 35, 40]


def test_the_clock_saves_by_default(octavo, small_run, tmp_path):
    octavo(*small_run, "--steps", 4, "--save-minutes", 0, "--out", tmp_path / "often")
    octavo(*small_run, "--steps", 4, "--out", tmp_path / "seldom")
    assert (saved_steps(tmp_path / "often"), saved_steps(tmp_path / "seldom")) == ([2, 3, 4], [4])


@pytest.fixture(scope="module")
def flags(small_run):
    return [*small_run, "--steps", 9, "--save-every", 3, "--device", "cpu", "--resume"]


@pytest.fixture(scope="module")
def finished(octavo, flags, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    octavo(*flags, "--out", out)
    return out


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) * 3 // 4] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, Path.unlink])
@pytest.mark.parametrize("name", ["model.safetensors", "second_moments.safetensors", "state.json"])
def test_a_damaged_checkpoint_is_passed_over_and_kept(octavo, flags, finished, run, damage, name):
    damage(run / "checkpoints/step-9" / name)
    damaged = snapshot(run / "checkpoints/step-9")
    done = octavo(*flags, "--out", run)
    assert f"step-9/{name}" in done.stderr
    assert f"Resuming from {run}/checkpoints/step-6" in done.stderr
    assert snapshot(run / "checkpoints/damaged-step-9") == damaged
    assert (curve(run), weights(run)) == (curve(finished), weights(finished))


def test_a_damaged_checkpoint_is_no_model(octavo, run):
    flip_a_bit(run / "checkpoints/step-9/model.safetensors")
    assert "checksum" in octavo.refuses("generate", "--model", run / "checkpoints/step-9")


def test_with_no_whole_checkpoint_only_an_unfinished_run_starts_afresh(octavo, flags, finished, run):
    for file in run.glob("checkpoints/*/model.safetensors"):
        truncate(file)
    before = snapshot(run)
    assert "finished model" in octavo.refuses(*flags, "--out", run)
    assert snapshot(run) == before
    shutil.rmtree(run / "model")
    assert "starts afresh" in octavo(*flags, "--out", run).stderr
    assert (curve(run), weights(run)) == (curve(finished), weights(finished))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (["--model", "small"], "width 128, not 512"),
        (["--vocab", 300], "vocabulary"),
        (["--seq", 16], "--seq 32, not 16"),
        (["--batch", 8], "--batch"),
        (["--seed", 1], "--seed 0, not 1"),
        (["--steps", 5], "past the 5 steps"),
        (["--data", __file__], "other data"),
    ],
)
def test_a_resume_that_differs_is_refused(octavo, flags, run, change, words):
    before = snapshot(run)
    assert words in octavo.refuses(*flags, *change, "--out", run)
    assert snapshot(run) == before


def test_moved_data_resumes_and_edited_data_does_not(octavo, finished, run, corpus, tmp_path):
    moved = shutil.copy(corpus / "train.txt", tmp_path / "moved.txt")
    octavo("train", "--out", run, "--resume", "--data", moved)
    assert weights(run) == weights(finished)
    moved.write_bytes(moved.read_bytes().replace(b"pears", b"ropes", 1))
    assert "other data" in octavo.refuses("train", "--out", run, "--resume")


@pytest.mark.parametrize("precisions", [("bf16", "fp8"), ("fp32", "bf16")])
def test_a_run_can_be_lengthened_in_another_precision(octavo, flags, finished, run, precisions):
    for steps, precision in zip((12, 15), precisions, strict=True):
        assert f"steps = {steps}" in octavo(*flags, "--steps", steps, "--precision", precision, "--out", run).stderr
    assert curve(run)[:9] == curve(finished)
    assert curve(run)[14]["loss"] < curve(run)[8]["loss"]


def test_a_used_folder_is_refused_without_resume(octavo, small_run, run):
    before = snapshot(run)
    assert "--resume" in octavo.refuses(*small_run, "--steps", 1, "--out", run)
    assert snapshot(run) == before


def test_a_second_run_in_the_same_folder_is_refused(octavo, small_run, tmp_path):
    flags = [*small_run, "--steps", 10**6, "--resume", "--out", tmp_path]
    with start(octavo, *flags) as process:
        try:
            wait_for(process, lambda: lines_logged(tmp_path) >= 1)
            assert "another run is using" in octavo.refuses(*flags)
            assert process.poll() is None
        finally:
            process.kill()


def test_a_full_disk_damages_nothing(octavo, flags, run):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    before = snapshot(run / "checkpoints"), snapshot(run / "model")
    message = octavo.refuses(*flags, "--steps", 12, "--keep", 3, "--out", run, status=1, preexec_fn=small_disk)
    assert all(words in message for words in ("full", "--resume"))
    assert (snapshot(run / "checkpoints"), snapshot(run / "model")) == before
    octavo(*flags, "--steps", 12, "--out", run)
    assert [line["step"] for line in metrics(run)] == list(range(1, 13))


def test_a_newer_format_is_refused_and_left_alone(octavo, flags, run):
    file = run / "checkpoints/step-9/state.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    assert "update Octavo" in octavo.refuses(*flags, "--out", run)
    assert saved_steps(run) == [3, 6, 9]


def test_a_run_of_format_version_1_resumes(octavo, tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "fixture")
    expected = json.loads((folder / "expected.json").read_text())
    done = octavo("train", "--out", "run", "--resume", cwd=folder)
    assert "Resuming from run/checkpoints/step-4" in done.stderr
    assert [line["loss"] for line in metrics(folder / "run")] == pytest.approx(expected["losses"], abs=2e-3)
