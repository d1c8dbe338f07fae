"""What is validated on stays out of training, and stays the same through a resume."""

import json
import os
import shutil

import pytest
from transformers import GPT2Config

from conftest import ROOT
from runs import curve
from tuning import Base, write_rows

BYTES = ["train", "--model", "tiny", "--vocab", 257, "--device", "cpu", "--dry-run"]


def chat(*texts):
    return {"messages": [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]}


def test_a_held_out_question_leaves_the_later_turns_of_other_chats(octavo, tmp_path):
    ring = [chat(f"question {i}", f"answer {i}", f"question {(i + 1) % 20}", "more") for i in range(20)]
    data = write_rows(tmp_path / "chats.jsonl", ring)
    plan = octavo.json("train", "--model", "tiny", "--data", data, "--valid-split", 1, "--dry-run")["data"][0]
    assert (plan["held_out"], plan["overlapping"], plan["examples"]) == (1, 1, 18)


def test_a_validation_file_in_the_training_folder_is_not_trained_on(octavo, tmp_path):
    (tmp_path / "data").mkdir()
    write_rows(tmp_path / "data/train.jsonl", [chat("a", "b")] * 5)
    test = write_rows(tmp_path / "data/others.jsonl", [chat("c", "d")] * 3)
    dry = ["train", "--model", "tiny", "--data", tmp_path / "data", "--dry-run"]
    plan = octavo.json(*dry, "--valid", test)
    assert (plan["data"][0]["examples"], plan["valid"][0]["examples"]) == (5, 3)
    assert "both trained and validated on" in octavo(*dry, "--valid", tmp_path / "data").stderr


@pytest.mark.parametrize(
    ("trained", "held_out"),
    [
        (["train/a.txt", "train/acid-test.txt"], ["valid/a.txt", "Test/b.txt"]),
        (["a.txt", "acid-test.txt", "dev-notes.txt"], ["held-out/a.txt", "test.txt"]),
        (["en/train-00000-of-00001.txt"], ["en/validation-00000-of-00001.txt", "en/test_hard.txt"]),
        (["wiki.train.txt"], ["wiki.valid.txt", "wiki.test.txt"]),
        (["test.txt"], []),
    ],
)
def test_a_folder_s_held_out_splits_are_not_trained_on(octavo, tmp_path, trained, held_out):
    for name in trained + held_out:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x" * (99 if name in trained else 777))
    done = octavo(*BYTES, "--seq", 16, "--data", tmp_path, "--json")
    [entry] = json.loads(done.stdout)["data"]
    assert entry["tokens"] == 100 * len(trained)
    assert entry["held_out_files"] == len(held_out)
    assert ("Leaving out 2 files" in done.stderr) == bool(held_out)


def test_a_folder_of_splits_serves_for_training_and_for_measuring(octavo, tmp_path):
    for count, name in enumerate(("test", "validation", "train"), 1):
        write_rows(tmp_path / f"{name}.jsonl", [chat(f"{name} {i}", "a") for i in range(count)])
    plan = octavo.json(*BYTES, "--data", tmp_path, "--valid", tmp_path)
    assert (plan["data"][0]["examples"], plan["valid"][0]["examples"]) == (3, 2)
    measure = ["eval", "--model", ROOT / "tests/fixtures/corrected-runs-v1/base", "--data", tmp_path, "--dry-run"]
    assert octavo.json(*measure)["data"][0]["examples"] == 2
    assert "train" in octavo.json(*measure, "--valid-split", 1)["data"][0]["samples"][0]["text"]


def test_examples_that_overlap_the_validation_data_are_left_out(octavo, tmp_path):
    (tmp_path / "a.csv").write_text("en,de\n" + "".join(f"Boat {i}.,Boot {i}.\n" for i in range(10)))
    (tmp_path / "b.csv").write_text("de,en\nKahn 1.,Boat 1.\n")
    (tmp_path / "v.en").write_text("Boat 1.\n Boat 2. \nBoat 11.\n")
    (tmp_path / "v.de").write_text("a\nb\nc\n")
    flags = ["--data", tmp_path / "a.csv", tmp_path / "b.csv", "--mix", 1, 1]
    done = octavo(*BYTES, *flags, "--valid-source", tmp_path / "v.en", "--valid-target", tmp_path / "v.de", "--json")
    plan = json.loads(done.stdout)
    assert [(entry["examples"], entry["overlapping"]) for entry in plan["data"]] == [(8, 2), (0, 1)]
    assert [sample["text"][9:16] for sample in plan["data"][0]["samples"]] == ["Boat 0.", "Boat 3.", "Boat 4."]
    assert "Left out 3 overlapping examples" in done.stderr


@pytest.mark.parametrize("objective", [["dpo"], ["grpo", "--reward", "exact"]], ids=lambda flags: flags[0])
def test_overlapping_preferences_and_prompts_are_left_out(octavo, tmp_path, objective):
    answers = {"chosen": "a", "rejected": "b"} if objective == ["dpo"] else {"reference": "a"}
    rows = [{"prompt": f"question {i}", **answers} for i in range(5)]
    files = ["--data", write_rows(tmp_path / "a.jsonl", rows), "--valid", write_rows(tmp_path / "b.jsonl", rows[:2])]
    model = ["--model", ROOT / "tests/fixtures/corrected-runs-v1/base", "--objective", *objective]
    [entry] = octavo.json("train", *model, *files, "--dry-run")["data"]
    assert (entry["examples"], entry["overlapping"]) == (3, 2)


def test_a_copy_of_the_validation_text_is_not_trained_on(octavo, tmp_path):
    (tmp_path / "books").mkdir()
    for name, letter in (("books/a.txt", "a"), ("books/b.txt", "b"), ("copy.txt", "b")):
        (tmp_path / name).write_text(letter * 99)
    [entry] = octavo.json(*BYTES, "--seq", 16, "--data", tmp_path / "books", "--valid", tmp_path / "copy.txt")["data"]
    assert (entry["tokens"], entry["samples"][0]["text"][0]) == (100, "a")


def test_a_resume_may_change_the_validation_and_keeps_its_schedule(octavo, tmp_path):
    rows = [{"prompt": f"question {i}", "completion": "a"} for i in range(6)]
    flags = [*BYTES[:-1], "--data", write_rows(tmp_path / "a.jsonl", rows), "--seq", 16, "--batch", 1, "--epochs", 1]
    flags += ["--out", tmp_path / "run", "--resume", "--valid"]
    octavo(*flags, write_rows(tmp_path / "b.jsonl", rows[:1]), "--stop-at", 1)
    plan = octavo.json(*flags, write_rows(tmp_path / "c.jsonl", rows[:3]), "--dry-run")
    assert (plan["data"][0]["examples"], plan["steps"]) == (3, 5)


def test_the_command_line_s_validation_wins_over_a_file_s(octavo, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [chat(f"q{i}", "a") for i in range(9)])
    (tmp_path / "flags.toml").write_text(f'model = "tiny"\ndata = ["{data}"]\nvalid = ["absent.txt"]\n')
    plan = octavo.json("train", "--config", tmp_path / "flags.toml", "--valid-split", 2, "--dry-run")
    assert plan["valid"][0]["examples"] == 2


def test_the_plain_chat_template_does_not_change_the_translation_prompt(octavo, tmp_path):
    chats = write_rows(tmp_path / "chats.jsonl", [chat("a", "b")] * 5)
    pairs = write_rows(tmp_path / "pairs.jsonl", [{"translation": {"en": "red", "de": "rot"}}])
    octavo("train", "--model", "tiny", "--data", chats, "--valid", pairs, "--steps", 1, "--out", tmp_path / "run")
    assert "English: red" in octavo("train", "--out", tmp_path / "run", "--resume", "--dry-run").stdout


def test_a_template_that_writes_the_date_resumes_on_another_day(octavo, corpus, tmp_path):
    base = Base("bytes", (corpus / "valid.txt").read_text(encoding="utf-8"), tmp_path / "base")
    template = tmp_path / "dated.jinja"
    template.write_text("{{ strftime_now('%a %d %b') }}{% for m in messages %}{{ m.role + m.content }}</s>{% endfor %}")
    data = write_rows(tmp_path / "chats.jsonl", [chat(f"q{i}", "a") for i in range(9)])
    run = tmp_path / "run"
    flags = ["train", "--model", base.folder, "--data", data, "--chat-template", template, "--device", "cpu"]
    west, east = ({"env": os.environ | {"TZ": zone}} for zone in ("AAA+12", "BBB-14"))  # never the same day
    assert octavo(*flags, "--dry-run", **west).stdout != octavo(*flags, "--dry-run", **east).stdout
    octavo(*flags, "--steps", 4, "--save-every", 2, "--out", run, **west)
    whole = curve(run)
    for folder in ("model", "checkpoints/step-4"):
        shutil.rmtree(run / folder)
    octavo("train", "--out", run, "--resume", "--cache", tmp_path / "empty", **east)
    assert curve(run) == whole


def test_long_examples_are_not_promised_more_positions_than_the_model_has(octavo, tmp_path):
    GPT2Config(n_embd=16, n_head=1, n_layer=1, n_positions=16, vocab_size=257).save_pretrained(tmp_path / "shape")
    rows = [{"prompt": "a", "completion": "b"}, {"prompt": "x" * 40, "completion": "b"}]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    done = octavo("train", "--model", tmp_path / "shape/config.json", "--data", data, "--dry-run", "--json")
    assert json.loads(done.stdout)["data"][0]["long_examples"] == 1
    assert "the model has positions for 16" in done.stderr


@pytest.mark.parametrize("name", ["text.txt", "rows.jsonl"])
def test_a_copy_of_all_the_data_is_refused_as_validation(octavo, tmp_path, name):
    for folder in ("one", "other"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text('{"prompt": "a", "completion": "b"}\n' * 20)
    flags = ["train", "--model", "tiny", "--vocab", 257, "--seq", 16, "--data", tmp_path / "one" / name, "--dry-run"]
    assert "nothing is left" in octavo.refuses(*flags, "--valid", tmp_path / "other" / name)
