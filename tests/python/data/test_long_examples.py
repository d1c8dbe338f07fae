"""Without --seq, rows grow to hold the examples."""

import json
import tomllib

import pytest

from ranks import layout
from styles import llama
from tuning import Base, write_rows


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """With a token for each byte of a digit or a letter, and a context of 8,192."""
    folder = tmp_path_factory.mktemp("base")
    Base("bytes", "é", folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 8192}))
    return folder


def rows_of(file, lengths):
    """Each takes a row of so many tokens."""
    return write_rows(file, [{"prompt": f"{i:04}", "completion": "x" * (n - 4)} for i, n in enumerate(lengths)])


def test_every_chat_is_kept(octavo, base, tmp_path):
    turns = [
        [{"role": "user", "content": str(i)}, {"role": "assistant", "content": "x" * (450 + 10 * i)}]
        for i in range(100)
    ]
    data = write_rows(tmp_path / "chats.jsonl", [{"messages": messages} for messages in turns])
    dry = ["train", "--model", base, "--data", data, "--dry-run"]
    plan = octavo.json(*dry)
    assert (plan["data"][0]["examples"], plan["data"][0]["long_examples"]) == (100, 0)
    assert 1440 < plan["longest_document"] <= plan["seq"] == 1472
    assert octavo.json(*dry, "--seq", 1024)["data"][0]["long_examples"] == 44


def test_rows_stop_at_the_context_and_a_step_keeps_its_tokens(octavo, base, tmp_path):
    data = rows_of(tmp_path / "rows.jsonl", [2048] * 80 + [8193])
    dry = ["train", "--model", base, "--data", data, "--dry-run"]
    plan = octavo.json(*dry)
    assert (plan["seq"], plan["batch"], plan["data"][0]["long_examples"]) == (2048, 4, 1)
    assert octavo.json(*dry, "--batch", 7)["batch"] == 7


def test_validation_and_short_text_beside_the_examples_are_kept(octavo, base, tmp_path):
    (tmp_path / "short.txt").write_text("y" * 1100)
    data = ["--data", rows_of(tmp_path / "rows.jsonl", [10]), tmp_path / "short.txt"]
    valid = write_rows(tmp_path / "long.jsonl", [{"prompt": "v", "completion": "x" * 1200}])
    plan = octavo.json("train", "--model", base, *data, "--valid", valid, "--dry-run")
    assert (plan["valid"][0]["examples"], plan["data"][1]["tokens"], plan["rows"]) == (1, 1101, 2)


@pytest.mark.parametrize("objective", [["dpo"], ["grpo", "--reward", "exact"]], ids=lambda flags: flags[0])
def test_preferences_and_prompts_are_kept(octavo, base, tmp_path, objective):
    answers = {"chosen": "a", "rejected": "b"} if objective == ["dpo"] else {"reference": "a"}
    data = write_rows(tmp_path / "rows.jsonl", [{"prompt": "x" * length, **answers} for length in (10, 1100)])
    plan = octavo.json("train", "--model", base, "--data", data, "--objective", *objective, "--dry-run")
    assert plan["data"][0]["examples"] == 2
    assert plan["seq"] == (1152 if objective == ["dpo"] else 1408), "a prompt needs room for its 256 tokens of answer"


def test_rows_stop_where_the_memory_does(octavo, device, base, tmp_path):
    llama(4096, 32, 8, 64, 340, max_position_embeddings=1 << 20).save_pretrained(tmp_path)
    shape = json.loads((tmp_path / "config.json").read_text()) | {"num_hidden_layers": 1}
    (tmp_path / "config.json").write_text(json.dumps(shape))
    data = rows_of(tmp_path / "rows.jsonl", [10, 1088, 1 << 20])
    flags = ["--model", tmp_path / "config.json", "--tokenizer", base, "--data", data, "--batch", 4]
    done = octavo("train", *flags, "--device", device, "--dry-run", "--json")
    plan = json.loads(done.stdout)
    assert (plan["seq"], plan["data"][0]["examples"], plan["data"][0]["long_examples"]) == (1088, 2, 1)
    assert "do not fit in memory" in done.stderr


def test_a_run_keeps_the_length_that_it_chose(octavo, device, tmp_path):
    data = rows_of(tmp_path / "rows.jsonl", [20, 150, 20])
    flags = ["train", "--model", "tiny", "--vocab", 257, "--data", data, "--steps", 2, "--device", device]
    octavo(*flags, "--stop-at", 1, "--out", tmp_path / "run")
    saved = tomllib.loads((tmp_path / "run/run.toml").read_text())
    assert (saved["seq"], saved["batch"]) == (192, 10)
    assert octavo.json(*flags, "--resume", "--out", tmp_path / "run")["steps"] == 2
    assert json.loads((tmp_path / "run/model/config.json").read_text())["max_position_embeddings"] == 192


def test_all_ranks_take_one_length(octavo, base, tmp_path):
    flags = ["--data", rows_of(tmp_path / "rows.jsonl", [20, 150, 20] * 3), "--device", "cpu", *layout(2)]
    plan = octavo.json("train", "--model", "tiny", "--tokenizer", base, *flags, "--dry-run")
    assert (plan["seq"], plan["batch"], plan["data"][0]["examples"]) == (192, 6, 9)
