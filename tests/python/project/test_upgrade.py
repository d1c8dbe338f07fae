"""What Octavo 0.1.0 offered is still there, and the changelog's steps work. Each stored format has its own test."""

import importlib
import json
import re

import pytest

from conftest import ROOT
from pages import blocks
from runs import metrics

RELEASE = ROOT / "tests/fixtures/release-0.1.0"
FLAGS, NAMES, LOSSES = (json.loads((RELEASE / f"{name}.json").read_text()) for name in ("flags", "names", "losses"))


@pytest.fixture(scope="module")
def flags_today(octavo):
    return {
        name: set(re.findall(r"^  (--[\w-]+)", octavo(*name.split(), "--help").stdout, re.MULTILINE)) for name in FLAGS
    }


def test_every_command_keeps_its_flags(flags_today):
    assert [(name, flag) for name in FLAGS for flag in FLAGS[name].split() if flag not in flags_today[name]] == []


@pytest.mark.parametrize("module", NAMES)
def test_every_module_keeps_its_names(module):
    pytest.importorskip("torch")
    assert [name for name in NAMES[module].split() if not hasattr(importlib.import_module(module), name)] == []


def test_each_change_has_a_step_whose_flags_exist(flags_today):
    upgrading = (ROOT / "CHANGELOG.md").read_text().partition("\n## Upgrading\n")[2]
    rows = [line.split("|")[1:-1] for line in upgrading.splitlines() if line.startswith("|")]
    assert len(rows) > 50
    assert [change for change, step in rows if not step.strip()] == []
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]+", upgrading)) <= set().union(*flags_today.values())


@pytest.mark.parametrize("data", LOSSES)
def test_the_changelogs_flags_repeat_a_run_of_that_release(octavo, corpus, tmp_path, data):
    text = (corpus / "train.txt").read_text()
    for name, content in (("train.txt", text), ("train.en", text), ("train.de", text.upper())):
        (tmp_path / name).write_text(content)
    flags = [*data.split(), *blocks("CHANGELOG.md", "text")[0].split(), "--batch", 16, "--epochs", 1]
    octavo("train", "--model", "tiny", *flags, "--device", "cpu", "--out", "run", cwd=tmp_path)
    assert [line["loss"] for line in metrics(tmp_path / "run")] == pytest.approx(LOSSES[data], abs=5e-3)
