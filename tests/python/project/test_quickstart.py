"""The examples that ./quickstart runs, and its choice of a CUDA build."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import octavo_program
import own_text
import spell_numbers
from conftest import ROOT


@pytest.fixture
def runs(octavo, tmp_path, monkeypatch):
    """Points the examples at the program under test, and at an empty folder for their runs."""
    monkeypatch.setattr(octavo_program, "PROGRAM", Path(octavo.program).resolve())
    monkeypatch.setattr(octavo_program, "RUNS", tmp_path / "my runs")
    monkeypatch.setenv("OCTAVO_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "my runs"


def losses(run):
    return [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("number", "line"),
    [
        (0, "0 = zero"),
        (13, "1 3 = thirteen"),
        (40, "4 0 = forty"),
        (99, "9 9 = ninety-nine"),
        (100, "1 0 0 = one hundred"),
        (427, "4 2 7 = four hundred twenty-seven"),
        (1000, "1 0 0 0 = one thousand"),
        (2008, "2 0 0 8 = two thousand eight"),
        (9819, "9 8 1 9 = nine thousand eight hundred nineteen"),
    ],
)
def test_spelling(number, line):
    assert spell_numbers.lines([number]) == line + "\n"


def test_held_out_questions_appear_nowhere_in_training():
    training, held_out = spell_numbers.split()
    assert sorted(training + held_out) == list(range(spell_numbers.LIMIT))
    assert len(held_out) == spell_numbers.HELD_OUT
    text = spell_numbers.lines(training)
    assert [number for number in held_out if spell_numbers.question(number) in text] == []


def correct_share(output):
    correct, total = re.search(r"Correct: (\d+) of (\d+)", output).groups()
    return int(correct) / int(total)


def test_the_example_learns_in_fp8(runs, capfd):
    spell_numbers.main(["--device", "cpu"])
    assert correct_share(capfd.readouterr().out) > 0.95
    run = runs / "numbers-1"
    assert losses(run)[-1] < losses(run)[0] / 4
    assert re.search(r"^precision = .fp8.$", (run / "run.toml").read_text(), re.MULTILINE)


def test_an_untrained_model_scores_nothing(runs, capfd, monkeypatch):
    monkeypatch.setattr(spell_numbers, "HELD_OUT", 10)
    spell_numbers.main(["--steps", "1"])
    assert correct_share(capfd.readouterr().out) == 0


@pytest.mark.parametrize("count", [3, 100])
def test_a_short_text_trains_and_the_commands_that_are_shown_work(runs, capfd, count):
    Path("my notes.txt").write_text(spell_numbers.lines(range(400, 400 + count)))
    own_text.main(["my notes.txt", "--steps=3"])
    commands = re.findall(r"^  (\S*octavo'? .*)$", capfd.readouterr().out.split("Continue a text")[-1], re.MULTILINE)
    assert len(commands) == 3
    for command in commands:
        subprocess.run(shlex.split(command), check=True, capture_output=True)
    assert len(losses(runs / "text-1")) == 12


def test_each_run_gets_a_new_folder(runs):
    Path("notes.txt").write_text(spell_numbers.lines(range(100)))
    own_text.main(["notes.txt", "--steps", "1"])
    own_text.main(["notes.txt", "--steps", "2"])
    assert {run.name: len(losses(run)) for run in runs.iterdir()} == {"text-1": 1, "text-2": 2}


def test_a_refused_text_keeps_the_programs_message_and_status(runs, capfd):
    Path("empty.txt").touch()
    with pytest.raises(SystemExit) as stop:
        own_text.main(["empty.txt"])
    assert stop.value.code == 2
    assert "empty.txt" in capfd.readouterr().err


def test_flags_replace_defaults_and_their_rivals():
    defaults = {"--steps": 400, "--lr": 0.003, "--seq": 64}
    flags = ["--epochs", "2", "--lr=1e-4"]
    assert octavo_program.with_defaults(flags, defaults) == ["--seq", "64", *flags]


@pytest.mark.parametrize("gpu", [False, True])
def test_a_huge_text_gets_a_bounded_run(gpu):
    assert own_text.settings_for(1 << 40, gpu)["--steps"] <= 2000


def test_a_missing_path_is_refused_before_the_build(tmp_path):
    done = subprocess.run([ROOT / "quickstart", "no such.txt"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "'no such.txt' does not exist" in done.stderr


def choose_cuda(folder, gpus, driver, toolkit="", **settings):
    """What scripts/cuda.sh decides for these GPUs and this driver, where the search for a toolkit finds `toolkit`."""
    smi = folder / "nvidia-smi"
    smi.write_text(
        f'#!/bin/sh\nif [ $# = 0 ]; then echo "| CUDA Version: {driver} |"; else printf "%s\\n" {gpus}; fi\n'
    )
    smi.chmod(0o755)
    script = f'source scripts/build.sh; find_nvcc() {{ echo {toolkit}; }}; choose_cuda ""; echo "${{nvcc#"$PWD/"}}"'
    environment = {"PATH": f"{folder}:{os.environ['PATH']}", **settings}
    done = subprocess.run(
        ["bash", "-c", script + '; echo "$cuda_targets"'], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    nvcc, targets = done.stdout.splitlines()
    return nvcc, targets, done.stderr


WHEEL_NVCC = ".deps/cuda/nvidia/cu13/bin/nvcc"


@pytest.mark.parametrize(("gpus", "targets"), [("9.0", "90a"), ("8.6", "86"), ("12.0 7.5 8.9 8.9", "89;120")])
def test_the_build_is_for_the_gpus_found(tmp_path, gpus, targets):
    assert choose_cuda(tmp_path, gpus, "12.8", toolkit="nvcc") == ("nvcc", targets, "")


def test_a_gpu_without_a_toolkit_gets_the_wheels(tmp_path):
    assert choose_cuda(tmp_path, "9.0", "13.0") == (WHEEL_NVCC, "90a", "")


@pytest.mark.parametrize(("mode", "nvcc"), [("on", "nvcc"), ("off", ""), ("wheels", WHEEL_NVCC)])
def test_the_environment_overrides_the_choice(tmp_path, mode, nvcc):
    chosen = choose_cuda(tmp_path, "9.0", "13.0", toolkit="nvcc", OCTAVO_CUDA=mode, OCTAVO_CUDA_TARGETS="80")
    assert chosen == (nvcc, "80", "")


@pytest.mark.parametrize(("gpus", "driver", "reason"), [("9.0", "12.4", "Update the driver"), ("7.5", "13.0", "8.0")])
def test_an_unusable_gpu_leaves_the_cpu_and_says_why(tmp_path, gpus, driver, reason):
    nvcc, _, warnings = choose_cuda(tmp_path, gpus, driver)
    assert nvcc == ""
    assert reason in warnings
