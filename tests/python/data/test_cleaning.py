"""Training drops the translations that are surely noise, and says which."""

import json
import random

import pytest

from conftest import ROOT
from tuning import write_rows

NOISY = ROOT / "tests/fixtures/table-rows/noisy.csv"
TRAIN = ["train", "--model", "tiny", "--vocab", 300, "--device", "cpu", "--augment", "off", "--train-reverse", "off"]


def read(octavo, *flags):
    return octavo.json(*TRAIN, "--dry-run", "--valid-split", 0, *flags)["data"][0]


def pairs_of(folder, language):
    return zip(*((folder / f"train.{side}").read_text().splitlines() for side in ("en", language)), strict=True)


def test_noise_is_counted_by_cause_and_listed_in_the_run(octavo, tmp_path):
    data = read(octavo, "--data", NOISY)
    assert data["examples"] == 1
    assert data["noisy_rows"] == {"duplicate": 1, "copy": 1, "garbled": 2, "length": 1, "language": 1}
    assert read(octavo, "--data", NOISY, "--keep-noisy")["examples"] == 7
    assert read(octavo, "--data", NOISY, "--both-directions")["examples"] == 2

    flags = [*TRAIN, "--data", NOISY, "--valid", NOISY, "--steps", 2, "--out", tmp_path / "run"]
    assert "dropped 6 of 7 pairs as noise: 1 repeated, 1 copied" in octavo(*flags, "--stop-at", 1, check=False).stderr
    dropped = [json.loads(line) for line in (tmp_path / "run/dropped.jsonl").read_text().splitlines()]
    assert [row["place"] for row in dropped] == [f"{NOISY}, line {line}" for line in range(3, 9)]
    assert (dropped[3]["cause"], dropped[3]["target"]) == ("garbled", "#N/A")
    assert "other data" in octavo.refuses(*flags, "--resume", "--keep-noisy")
    octavo(*flags, "--resume")
    measured = octavo.json("eval", "--model", tmp_path / "run", "--data", NOISY, "--loss-only", "--device", "cpu")
    assert measured["examples"] == 7


def test_what_is_not_sure_is_kept(octavo, tmp_path):
    rows = [
        {"source": "Golden Gate Bridge", "target": "Golden Gate Bridge"},
        {"source": "Are you ready?", "target": "Bist du bereit?"},
        {"source": "Are you ready?", "target": "Sind Sie bereit?"},
        {"source": "Are you ready?", "target": "Sind Sie bereit?", "formality": "more"},
        {"source": "Do you like science fiction?", "target": "Magst du Science-Fiction?"},
        {"source": "The sea is grey today.", "target": "The sea is grey today.", "to": "en-gb"},
        {"source": "I do not know where my brother is.", "target": "Ik weet nich, woneem mien Broder is.", "to": "nds"},
        {"source": "The children play in the garden.", "target": "De Kinner speelt in'n Goorn.", "to": "nds"},
    ]
    rows = [{"from": "en", "to": "de"} | row for row in rows]
    assert read(octavo, "--data", write_rows(tmp_path / "a.jsonl", rows))["examples"] == len(rows)


def test_a_fault_of_nearly_all_pairs_is_taken_as_meant(octavo, tmp_path):
    texts = [f"The miller counted {count} lanterns by the weir." for count in range(20)]
    data = write_rows(tmp_path / "a.jsonl", [{"en": text, "de": text} for text in texts])
    assert read(octavo, "--data", data)["examples"] == 20
    assert "most pairs seem copied" in octavo(*TRAIN, "--data", data, "--dry-run").stderr


@pytest.mark.parametrize("language", ["de", "ja"])
def test_little_of_a_clean_corpus_is_dropped(octavo, shared_data, language):
    folder = shared_data(f"tatoeba-en-{language}")
    data = read(octavo, "--source", folder / "train.en", "--target", folder / f"train.{language}")
    assert sum(data["noisy_rows"].values()) - data["noisy_rows"]["duplicate"] <= 0.003 * data["examples"]


def test_short_sentences_in_the_wrong_language_are_found(octavo, shared_data, tmp_path):
    pairs = random.Random(0).sample(list(pairs_of(shared_data("tatoeba-en-de"), "de")), 10_000)
    wrong = [(german, english) for english, german in pairs[:500]]
    wrong += [(pairs[index][0], pairs[index + 1][0]) for index in range(500, 1000)]
    rows = [{"en": english, "de": german} for english, german in wrong + pairs[1001:]]
    assert 8980 <= read(octavo, "--data", write_rows(tmp_path / "a.jsonl", rows))["examples"] <= 9080
