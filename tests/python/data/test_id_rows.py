"""Rows that are tokenized already."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from objectives import EXAMPLES, base_model
from tuning import write_rows


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return base_model(tmp_path_factory.mktemp("base"), "pieces")


@pytest.fixture(scope="module")
def examples(base):
    return [base.answered(row["prompt"], row["completion"]) for row in EXAMPLES]


def write_table(file, rows):
    with file.open("w", newline="") as out:
        csv.writer(out).writerows([rows[0].keys(), *([json.dumps(cell) for cell in row.values()] for row in rows)])


def padded(ids, labels):
    return {"input_ids": [1, 1, *ids, 1], "attention_mask": [0, 0, *[1] * len(ids), 0], "labels": [1, 1, *labels, -100]}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("rows.jsonl", write_rows),
        ("rows.json", lambda file, rows: file.write_text(json.dumps(rows))),
        ("rows.csv", write_table),
        ("rows.parquet", lambda file, rows: pq.write_table(pa.Table.from_pylist(rows), file)),
    ],
)
@pytest.mark.parametrize(
    "row_of",
    [
        lambda ids, labels: {"input_ids": ids, "labels": labels},
        padded,
        lambda ids, labels: {"input_ids": ids, "completion_mask": [int(label >= 0) for label in labels]},
        lambda ids, labels: {"input_ids": ids, "assistant_masks": [int(label >= 0) for label in labels]},
    ],
    ids=["bare", "padded", "completion", "assistant"],
)
def test_the_loss_is_that_of_transformers(octavo, base, examples, tmp_path, name, write, row_of):
    write(tmp_path / name, [row_of(*example) for example in examples])
    result = octavo.json("eval", "--model", base.folder, "--data", tmp_path / name, "--precision", "fp32")
    loss, count = base.loss(examples)
    assert (result["loss"], result["tokens"]) == (pytest.approx(loss.item(), abs=1e-4), count)


def test_without_labels_all_is_trained_and_a_long_row_is_split(octavo, base, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"tokens": list(range(4, 104))}])
    flags = ["--data", rows, "--columns", "input_ids=tokens", "--seq", 32, "--dry-run"]
    plan = octavo.json("train", "--model", base.folder, *flags)
    assert (plan["data"][0]["trained_tokens"], plan["rows"]) == (99, 4)
    assert "--tokenizer" in octavo.refuses("train", "--model", "tiny", *flags)


def test_beside_a_text_ids_count_only_on_request(octavo, base, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"text": "The miller", "input_ids": [7, 8, 9]}])
    flags = ["train", "--model", base.folder, "--data", rows, "--dry-run"]
    assert "miller" in octavo.json(*flags)["data"][0]["samples"][0]["text"]
    assert octavo.json(*flags, "--columns", "input_ids=input_ids")["data"][0]["samples"][0]["ids"] == [7, 8, 9]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"input_ids": [5, 6, 7], "labels": [6, 7, -100]}, "do not shift"),
        ({"input_ids": [5, 6, 7], "labels": [8, 9]}, "2 items for 3 ids"),
        ({"input_ids": [5, 6, 7], "labels": 1}, "list of whole numbers"),
        ({"input_ids": [5, 6, 7], "labels": [5, -100, -100]}, "nothing to train on"),
        ({"input_ids": [[5, 6, 7]]}, "one flat list"),
        ({"input_ids": [5, 2**40]}, "item 2"),
        ({"input_ids": [5, 9999]}, "the id 9999"),
        ({"input_ids": [-1, 5]}, "the id -1"),
        ({"input_ids": []}, "nothing to train on"),
    ],
)
def test_a_bad_row_is_named(octavo, base, tmp_path, row, words):
    flags = ["--model", base.folder, "--data", write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 6]}, row])]
    message = octavo.refuses("eval", *flags)
    assert "line 2" in message
    assert words in message
    assert octavo.json("eval", *flags, "--skip-bad-rows")["examples"] == 1
