"""The flags that trade memory for time or precision."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from runs import curve, weights

SAVERS = [["--weight-layouts", "one"], ["--recompute-mlp"], ["--recompute", "--recompute-layers", 1]]


def test_each_makes_the_plan_smaller(octavo, corpus):
    def planned(*flags):
        dry = ["train", "--model", "small", "--data", corpus / "train.txt", "--vocab", 300, "--dry-run"]
        return octavo.json(*dry, "--device", "cpu", "--optimizer-precision", "bf16", *flags)["planned_gib"]

    usual = planned()
    assert usual > planned("--swiglu-precision", "fp8")
    assert usual > planned("--moment-precision", "fp8")
    assert usual > planned("--weight-layouts", "one")
    assert usual > planned("--recompute-mlp") > planned("--recompute")
    assert usual > planned("--recompute", "--recompute-layers", 4) > planned("--recompute")


def test_layouts_and_recomputation_change_no_bit(octavo, device, small_run, tmp_path):
    def outcome(name, flags):
        octavo(*small_run, "--steps", 3, "--device", device, "--deterministic", *flags, "--out", tmp_path / name)
        return curve(tmp_path / name), weights(tmp_path / name)

    usual = outcome("usual", [])
    assert all(outcome(str(index), flags) == usual for index, flags in enumerate(SAVERS))


@pytest.mark.parametrize(("first", "second"), [("auto", "fp8"), ("fp8", "auto")])
def test_a_run_may_change_its_moments_when_it_resumes(octavo, small_run, tmp_path, first, second):
    run = tmp_path / "run"
    flags = [*small_run, "--steps", 11, "--save-every", 10, "--optimizer-precision", "bf16", "--out", run]
    octavo(*flags, "--moment-precision", first)

    def moments():
        files = (run / f"checkpoints/step-11/{which}_moments.safetensors" for which in ("first", "second"))
        return [load_file(file)["lm_head.weight"].clone() for file in files]

    whole = moments()
    for folder in ("model", "checkpoints/step-11"):
        shutil.rmtree(run / folder)
    octavo(*flags, "--moment-precision", second, "--resume")
    for resumed, expected in zip(moments(), whole, strict=True):
        assert resumed.dtype == torch.bfloat16
        assert 0 < (resumed.float() - expected).norm() / expected.float().norm() < 0.15  # a few roundings to E4M3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--moment-precision", "fp8", "--optimizer-precision", "fp32"], "needs updates in BF16"),
        (["--recompute-layers", 2], "needs --recompute or --recompute-mlp"),
    ],
)
def test_flags_that_cannot_go_together_are_refused(octavo, flags, words):
    assert words in octavo.refuses("bench", "train", "--shape", "tiny", *flags)
