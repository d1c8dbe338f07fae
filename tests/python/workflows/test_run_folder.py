"""A finished run's folder under damage, other settings and a full disk."""

import json
import resource
import shutil
from pathlib import Path

import pytest

from conftest import ROOT
from runs import curve, lines_logged, metrics, saved_steps, snapshot, start, wait_for, weights

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(scope="module")
def flags(small_run):
    return [*small_run, "--steps", 9, "--save-every", 3, "--schedule", "cosine", "--device", "cpu", "--resume"]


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
    assert (run / "checkpoints/damaged-step-9.metrics.jsonl").read_bytes() == before[Path("metrics.jsonl")]
    assert (curve(run), weights(run)) == (curve(finished), weights(finished))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (["--model", "small"], "hidden_size 128, not 512"),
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


def test_a_run_can_change_its_recipe_and_back(octavo, flags, run):
    for steps, recipe in ((12, "current"), (15, "delayed")):
        octavo(*flags, "--steps", steps, "--recipe", recipe, "--out", run)
    assert curve(run)[14]["loss"] < curve(run)[11]["loss"] < curve(run)[8]["loss"]


def test_a_used_folder_is_refused_without_resume(octavo, small_run, run):
    before = snapshot(run)
    assert "--resume" in octavo.refuses(*small_run, "--steps", 1, "--out", run)
    assert snapshot(run) == before


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("run", "run.toml"),
        ("model", "model.safetensors.index.json"),
        ("model", "adapter_config.json"),
        ("pipeline", "pipeline.json"),
        ("comparison", "comparison.json"),
    ],
)
def test_no_command_writes_into_a_folder_of_another_kind(octavo, small_run, corpus, tmp_path, kind, file):
    out, plan = tmp_path / "out", tmp_path / "plan.toml"
    out.mkdir()
    (out / file).write_text("{}")
    plan.write_text(f'[[stage]]\nname = "first"\nmodel = "tiny"\ndata = "{corpus}/train.txt"\nsteps = 1\n')
    commands = {
        "run": [*small_run, "--steps", 1, "--resume"],
        "pipeline": ["pipeline", plan],
        "comparison": ["compare", *small_run[1:], "--steps", 1],
    }
    for own in commands.keys() - {kind}:
        assert f"a {kind}'s folder, since it has {file}; give this {own}" in octavo.refuses(
            *commands[own], "--out", out
        )
    assert [path.name for path in out.iterdir()] == [file]
    if kind in ("pipeline", "comparison"):
        assert f"a {kind}'s folder; name one of its" in octavo.refuses("generate", "--model", out)


def test_a_folder_that_is_no_run_is_refused_even_with_resume(octavo, flags, run, tmp_path):
    (tmp_path / "other/checkpoints/step-1").mkdir(parents=True)
    assert "no Octavo run" in octavo.refuses(*flags, "--out", tmp_path / "other")
    assert "a model's folder" in octavo.refuses(*flags, "--out", run / "model")
    assert "is a file" in octavo.refuses(*flags, "--out", run / "run.toml/inside")


def test_a_model_older_than_its_run_is_pointed_out(octavo, flags, run):
    generate = ["generate", "--model", run, "--max-tokens", 1]
    assert "warning" not in octavo(*generate).stderr
    with start(octavo, *flags, "--steps", 10**6, "--out", run) as process:
        wait_for(process, lambda: lines_logged(run) > 9)
        process.terminate()
    assert f"checkpoints/step-{saved_steps(run)[-1]}" in octavo(*generate).stderr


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


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("step", [4, 5], ids=["whole", "sharded"])
def test_a_run_of_each_format_version_resumes(octavo, tmp_path, version, step):
    folder = shutil.copytree(FIXTURES / f"run-v{version}", tmp_path / "fixture")
    if step == 5:
        (folder / "sharded-step-5").rename(folder / "run/checkpoints/step-5")
    expected = json.loads((folder / "expected.json").read_text())
    done = octavo("train", "--out", "run", "--resume", cwd=folder)
    assert f"Resuming from run/checkpoints/step-{step}" in done.stderr
    assert [line["loss"] for line in metrics(folder / "run")] == pytest.approx(expected["losses"], abs=2e-3)
