"""Data sets by hub name, against a mock hub."""

import io
import json
import tomllib

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mock_hub import serving_hub
from runs import weights

REPO = "datasets/owner/set"
NAME = "hf:owner/set"


def rows(word, count):
    return [{"prompt": f"{word} {number}?", "completion": f" {number}"} for number in range(count)]


def lines(word, count):
    return "".join(json.dumps(row) + "\n" for row in rows(word, count)).encode()


def parquet(word, count):
    pq.write_table(pa.Table.from_pylist(rows(word, count)), out := io.BytesIO())
    return out.getvalue()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving_hub(monkeypatch, tmp_path) as mock:
        yield mock


def examples(octavo, *flags):
    plan = octavo.json("train", "--model", "tiny", "--dry-run", *flags)
    return [[one["examples"] for one in plan[part]] for part in ("data", "valid")]


def fetched(hub):
    return {request.file for request in hub.downloads() if request.file}


def test_only_the_split_in_use_is_fetched_and_then_works_offline(octavo, hub, tmp_path, monkeypatch):
    train = {f"data/train-0000{n}-of-00002.parquet": parquet(f"Train{n}", 10) for n in range(2)}
    valid = {"data/validation-00000-of-00001.parquet": parquet("Valid", 3)}
    others = {"data/test-00000-of-00001.parquet": parquet("Test", 4), "raw/train.jsonl": lines("Raw", 50)}
    hub.publish(REPO, train | valid | others | {"README.md": b"Words.", "dataset_infos.json": b"{}"})
    assert (examples(octavo, "--data", NAME), fetched(hub)) == ([[20], []], set(train))
    assert (examples(octavo, "--data", NAME, "--valid", NAME), fetched(hub)) == ([[20], [3]], set(train | valid))

    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (examples(octavo, "--data", NAME, "--valid", NAME), hub.requests) == ([[20], [3]], [])
    assert "lacks raw/train.jsonl" in octavo.refuses("train", "--data", f"{NAME}/raw", "--dry-run")
    cached = huggingface_hub.try_to_load_from_cache("owner/set", *valid, tmp_path / "home/hub", repo_type="dataset")
    assert pq.read_table(cached).num_rows == 3


def test_the_card_says_which_files_are_which(octavo, hub):
    hub.publish(REPO, {"a/one.jsonl": lines("A", 5), "a/two.jsonl": lines("B", 2), "b c/x y.json": lines("C", 7)})
    splits = [{"split": "train", "path": "a/o*"}, {"split": "test", "path": ["a/two.jsonl"]}]
    hub.cards[REPO] = {
        "configs": [{"config_name": "en-de", "data_files": splits}, {"config_name": "en-ja", "data_dir": "b c"}]
    }
    assert "2 subsets (en-de, en-ja)" in octavo.refuses("train", "--data", NAME, "--dry-run")
    assert examples(octavo, "--data", f"{NAME}/en-de", "--valid", f"{NAME}/en-de") == [[5], [2]]
    assert examples(octavo, "--data", f"{NAME}/en-ja", f"{NAME}/a/t*.jsonl") == [[7, 2], []]


def test_a_run_keeps_to_the_commit_that_it_began_with(octavo, hub, tmp_path):
    commit = hub.publish(REPO, {"train.jsonl": lines("Old", 40)})
    flags = ["train", "--data", NAME, "--steps", 4, "--batch", 2, "--device", "cpu"]
    octavo(*flags, "--out", "whole")
    octavo(*flags, "--out", "stopped", "--stop-at", 2)
    assert tomllib.loads((tmp_path / "stopped/run.toml").read_text())["data"] == [f"{NAME}@{commit}"]
    hub.publish(REPO, {"train.jsonl": lines("New", 9)})
    octavo("train", "--resume", "--out", "stopped")
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")
    assert octavo.json("eval", "--model", "whole", "--data", NAME)["examples"] == 9


@pytest.mark.parametrize(
    ("name", "files", "words"),
    [
        ("hf:owner/other", {}, "there is no data set"),
        (f"{NAME}@v9", {}, "no revision v9"),
        ("hf:", {}, "hf:OWNER/NAME"),
        ("hf:../set", {}, "hf:OWNER/NAME"),
        (NAME, {"set.py": b"", "images.zip": b""}, "no files of rows"),
        (NAME, {"../../train.jsonl": lines("A", 2), "/tmp/train.jsonl": lines("A", 2)}, "no files of rows"),
        (f"{NAME}/fr", {"de/train.jsonl": lines("A", 2)}, "in fr"),
        (NAME, {"de/train.jsonl": lines("A", 2), "fr/train.jsonl": lines("B", 2)}, "2 subsets (de, fr)"),
    ],
)
def test_what_cannot_be_used_is_refused_before_any_download(octavo, hub, name, files, words):
    hub.publish(REPO, files)
    assert words in octavo.refuses("train", "--data", name, "--dry-run")
    assert not fetched(hub)


def test_a_private_one_needs_the_token(octavo, hub, monkeypatch):
    hub.publish(REPO, {"train.jsonl": lines("A", 5)})
    hub.token = "hf_not_a_real_token"
    assert "HF_TOKEN" in octavo.refuses("train", "--data", NAME, "--dry-run")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert examples(octavo, "--data", NAME) == [[5], []]
