"""A run of Octavo 0.1.0 goes on with its own settings, on the corrected examples."""

import json
import shutil
import tomllib

import pytest

from conftest import ROOT

SAID = "continues on the corrected examples"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/corrected-runs-v1", tmp_path / "fixture")


@pytest.mark.parametrize(
    ("run", "steps", "expected"),
    [
        ("tables", 14, {"examples": 7, "long_examples": 1, "held_out_files": 1, "directions": [["en", "de"]]}),
        ("overlap", 8, {"examples": 5, "overlapping": 3}),
        ("chats", 5, {"examples": 4, "bad_rows": 1}),
    ],
)
def test_it_continues_on_the_corrected_examples(octavo, folder, run, steps, expected):
    resume = ["train", "--out", run, "--resume", "--epochs", 1]
    before = tomllib.loads((folder / run / "run.toml").read_text())
    plan = octavo.json(*resume, "--dry-run", cwd=folder)
    assert plan["data"][0] | expected == plan["data"][0]
    assert (plan["seq"], plan["steps"]) == (48, steps)

    assert SAID in octavo(*resume, "--stop-at", 3, cwd=folder).stderr
    done = octavo(*resume, "--json", cwd=folder)
    assert (json.loads(done.stdout)["steps"], SAID in done.stderr) == (steps, False)
    after = tomllib.loads((folder / run / "run.toml").read_text())
    assert all(after[name] == before[name] for name in ("seq", "batch", "epochs", "lr", "warmup", "weight-decay"))


def test_other_flags_and_other_rows_are_still_refused(octavo, folder):
    assert "other data" in octavo.refuses("train", "--out", "tables", "--resume", "--both-directions", cwd=folder)
    with (folder / "rows.jsonl").open("a") as rows:
        rows.write('{"prompt": "a", "completion": "b"}\n')
    assert "other data" in octavo.refuses("train", "--out", "overlap", "--resume", cwd=folder)

    octavo("train", "--out", "tables", "--resume", "--stop-at", 3, cwd=folder)
    with (folder / "pairs/train.csv").open("a") as rows:
        rows.write("Oar.,Ruder.\n")
    assert "other data" in octavo.refuses("train", "--out", "tables", "--resume", cwd=folder)
