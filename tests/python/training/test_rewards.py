"""Rewards, `octavo pairs`, and the rows of preferences and prompts."""

import csv
import json
import signal
import subprocess
import sys

import pytest

from conftest import ROOT
from objectives import ASKED, PAIRS, base_model, flags_for, metrics, reward_program
from serving import wait_until, word_translator
from tuning import write_rows

EXAMPLE = ROOT / "examples/reward.py"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return base_model(tmp_path_factory.mktemp("base"), "pieces")


@pytest.fixture(scope="module")
def translator(octavo, tmp_path_factory):
    return word_translator(octavo, tmp_path_factory.getbasetemp())


def make_pairs(octavo, translator, out, reward):
    data = ["--source", translator.parent / "pairs.en", "--target", translator.parent / "pairs.de"]
    flags = ["--reward", reward, "--temperature", 1.8, "--prompts", 40, "--max-tokens", 12, "--device", "cpu"]
    result = octavo.json("pairs", "--model", translator, *data, *flags, "--out", out)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert 10 < len(rows) == result["pairs"] <= result["prompts"] == 40
    return rows


@pytest.mark.parametrize("reward", ["chrf", "bleu", "exact"])
def test_pairs_are_ranked_by_sacrebleus_scores_of_a_sentence(octavo, sacrebleu, translator, tmp_path, reward):
    sides = [(translator.parent / name).read_text().splitlines() for name in ("pairs.en", "pairs.de")]
    references = dict(zip(*sides, strict=True))
    measure = {
        "chrf": lambda text, reference: sacrebleu.sentence_chrf(text, [reference]).score / 100,
        "bleu": lambda text, reference: sacrebleu.sentence_bleu(text, [reference]).score / 100,
        "exact": lambda text, reference: text == reference,
    }[reward]
    for row in make_pairs(octavo, translator, tmp_path / "pairs.jsonl", reward):
        assert row["chosen_reward"] > row["rejected_reward"]
        for side in ("chosen", "rejected"):
            assert row[f"{side}_reward"] == pytest.approx(
                float(measure(row[side], references[row["source"]])), abs=1e-9
            )


def test_pairs_from_the_example_program_train_as_translations(octavo, translator, tmp_path):
    rows = make_pairs(octavo, translator, tmp_path / "pairs.jsonl", f"{sys.executable} {EXAMPLE}")
    plan = octavo.json(
        "train", "--model", translator, "--objective", "dpo", "--data", tmp_path / "pairs.jsonl", "--dry-run"
    )
    write_rows(tmp_path / "chosen.jsonl", [{"translation": {"en": rows[0]["source"], "de": rows[0]["chosen"]}}])
    tuning = octavo.json("train", "--model", translator, "--data", tmp_path / "chosen.jsonl", "--dry-run")
    assert plan["data"][0]["samples"][0] == tuning["data"][0]["samples"][0]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("sys.exit('out of luck')", "ended with status 1"),
        ("time.sleep(600)", "gave no answer for 2 seconds"),
        ("print(json.dumps({'reward': float('nan')}))", "no finite reward"),
        ("print('Loading...')", "wrote 'Loading...'"),
    ],
)
@pytest.mark.parametrize("steps", [0, 2])
def test_a_failing_program_stops_the_run_after_a_checkpoint(octavo, base, tmp_path, fault, words, steps):
    program = reward_program(tmp_path / "reward", f"if count == {20 * steps + 3}: {fault}\nprint(count % 3)")
    flags = [*flags_for("grpo", base, base, tmp_path), "--reward", program, "--reward-timeout", 2, "--steps", 4]
    message = octavo.refuses(*flags, "--device", "cpu", "--out", tmp_path / "run", status=1)
    assert words in message
    assert f"checkpoints/step-{steps}" in message
    assert len(metrics(tmp_path / "run")) == steps
    reward_program(program, "print(1)")
    assert "Resuming" in octavo("train", "--resume", "--out", tmp_path / "run").stderr
    assert [(line["loss"], line["grad_norm"]) for line in metrics(tmp_path / "run")[steps:]] == [(0, 0)] * (4 - steps)


def test_a_line_too_many_is_noticed_though_it_comes_late(octavo, base, tmp_path):
    body = "if count == 0: print(1)\nif row['remaining'] == 0: time.sleep(0.001)\nprint(count % 3)"
    flags = [*flags_for("grpo", base, base, tmp_path), "--reward", reward_program(tmp_path / "reward", body)]
    message = octavo.refuses(*flags, "--steps", 50, "--device", "cpu", "--out", tmp_path / "run", status=1)
    assert "more lines than it read" in message


def test_a_stop_does_not_wait_for_a_hung_program(octavo, base, tmp_path):
    body = f"if count == 23: open({str(tmp_path / 'hung')!r}, 'w'), time.sleep(600)\nprint(count % 3)"
    flags = [*flags_for("grpo", base, base, tmp_path), "--reward", reward_program(tmp_path / "reward", body)]
    with subprocess.Popen(octavo.command(*flags, "--steps", 4, "--device", "cpu", "--out", tmp_path / "run")) as run:
        wait_until((tmp_path / "hung").exists)
        run.terminate()
        assert run.wait(60) == 128 + signal.SIGTERM
    assert (tmp_path / "run/checkpoints/step-1").is_dir()


@pytest.mark.parametrize("start", ["", "#!/usr/bin/env python3\n"])
def test_a_python_file_from_windows_runs_though_it_is_executable(octavo, translator, tmp_path, start):
    program = tmp_path / "reward.py"
    program.write_text(start + EXAMPLE.read_text(), newline="\r\n")
    program.chmod(0o755)
    make_pairs(octavo, translator, tmp_path / "pairs.jsonl", program)


def test_pairs_overwrites_nothing(octavo, base, tmp_path):
    kept = write_rows(tmp_path / "kept.jsonl", PAIRS)
    flags = ["--data", write_rows(tmp_path / "rows.jsonl", ASKED), "--reward", "chrf", "--out", kept]
    assert "exists" in octavo.refuses("pairs", "--model", base.folder, *flags)


def test_another_reward_has_its_own_best(octavo, base, tmp_path):
    flags = [*flags_for("grpo", base, base, tmp_path), "--valid", tmp_path / "rows.jsonl", "--out", tmp_path / "run"]
    octavo(*flags, "--reward", "chrf", "--steps", 1)
    assert "starts anew" not in octavo(*flags, "--resume", "--steps", 2).stderr
    assert "starts anew" in octavo(*flags, "--resume", "--steps", 3, "--reward", "exact").stderr


def test_a_program_may_answer_only_once_it_has_read_all(octavo, base, tmp_path):
    program = reward_program(tmp_path / "reward", "if row['remaining'] == 0: print('1\\n' * 20, end='')")
    flags = flags_for("grpo", base, base, tmp_path)
    write_rows(tmp_path / "rows.jsonl", [row | {"notes": "'; $(x) " * 9000} for row in ASKED])
    octavo(*flags, "--reward", program, "--steps", 2, "--device", "cpu", "--out", tmp_path / "run")
    assert metrics(tmp_path / "run")[1]["reward"] == 1


def samples_of(octavo, base, objective, file, *flags):
    more = ["--reward", "exact"] if objective == "grpo" else []
    plan = octavo.json(
        "train", "--model", base.folder, "--objective", objective, *more, "--data", file, *flags, "--dry-run"
    )
    return [(sample["ids"], sample["trained"]) for sample in plan["data"][0]["samples"]]


def test_preferences_may_be_chats_or_tables(octavo, base, tmp_path):
    question = [{"role": "user", "content": "A sailor"}]
    chosen, rejected = ([{"role": "assistant", "content": text}] for text in ("painted", "counted seven"))
    expected = [base.chat(question + answer) for answer in (chosen, rejected)]
    for row in (
        {"prompt": question, "chosen": chosen, "rejected": rejected},
        {"prompt": question, "chosen": "painted", "rejected": "counted seven"},
        {"prompt": "A sailor", "chosen": question + chosen, "rejected": question + rejected},
        {"chosen": question + chosen, "rejected": question + rejected},
    ):
        samples = samples_of(octavo, base, "cpo", write_rows(tmp_path / "rows.jsonl", [row]))
        for (ids, trained), (whole, labels) in zip(samples, expected, strict=True):
            assert (ids, trained) == (whole[: len(ids)], [label != -100 for label in labels[: len(ids)]])
            assert set(labels[len(ids) :]) <= {-100}

    with (tmp_path / "rows.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Question", "Good", "Bad"], *(row.values() for row in PAIRS)])
    renamed = samples_of(
        octavo, base, "dpo", tmp_path / "rows.csv", "--columns", "prompt=question", "chosen=good", "rejected=bad"
    )
    assert renamed == samples_of(octavo, base, "dpo", write_rows(tmp_path / "rows.jsonl", PAIRS))


def test_a_prompt_may_be_a_chat_with_its_reference_last(octavo, base, tmp_path):
    question = [{"role": "user", "content": "A sailor"}]
    expected = base.tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=False)
    rows = [{"prompt": question, "answer": 7}, {"messages": [*question, {"role": "assistant", "content": "painted"}]}]
    samples = samples_of(octavo, base, "grpo", write_rows(tmp_path / "rows.jsonl", rows))
    assert [ids for ids, _ in samples] == [expected] * 2


def test_a_reward_gets_every_column_of_a_parquet_file_that_json_can_hold(octavo, base, tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [row | {"level": 7, "image": {"bytes": b"\xff"}} for row in ASKED]
    parquet.write_table(arrow.Table.from_pylist(rows), tmp_path / "rows.parquet")
    program = reward_program(tmp_path / "reward", "print(row['level'] + ('image' in row))")
    flags = ["--data", tmp_path / "rows.parquet", "--reward", program, "--steps", 1, "--max-tokens", 2, "--seq", 32]
    octavo("train", "--model", base.folder, "--objective", "grpo", *flags, "--out", tmp_path / "run")
    assert metrics(tmp_path / "run")[0]["reward"] == 7


def test_a_split_holds_out_whole_prompts(octavo, base, tmp_path):
    flags = [*flags_for("dpo", base, base, tmp_path), "--valid-split", 3, "--dry-run"]
    plan = octavo.json(*flags)
    counts = [plan["data"][0][key] for key in ("examples", "held_out", "overlapping")]
    assert (counts, plan["valid"][0]["examples"]) == ([2, 3, 3], 3)
