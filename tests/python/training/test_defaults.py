"""What a run chooses from its data."""

import json
import random
import tomllib

import pytest

from model_tools import save_random_model
from ranks import layout
from runs import curve, metrics, weights
from styles import llama
from tuning import write_rows

RNG = random.Random(0)
WORDS = {"".join(RNG.choices("aeioulmnst", k=4)): "".join(RNG.choices("aeioubdgkr", k=5)) for _ in range(30)}


def parallel_text(folder, count, seed=0):
    rng = random.Random(seed)
    sentences = [rng.choices(list(WORDS), k=rng.randint(3, 5)) for _ in range(count)]
    source, target = folder / f"{count}.en", folder / f"{count}.de"
    source.write_text("".join(" ".join(words).capitalize() + ".\n" for words in sentences))
    target.write_text("".join(" ".join(map(WORDS.get, words)).capitalize() + ".\n" for words in sentences))
    return ["--source", source, "--target", target]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return parallel_text(tmp_path_factory.mktemp("pairs"), 3000)


@pytest.fixture(scope="module")
def long_text(corpus, tmp_path_factory):
    lines = (corpus / "train.txt").read_text(encoding="utf-8").splitlines(keepends=True)
    file = tmp_path_factory.mktemp("text") / "text.txt"
    file.write_text("".join(random.Random(0).choices(lines, k=16000)), encoding="utf-8")
    return file


def plan(octavo, *flags):
    return octavo.json("train", *flags, "--dry-run", "--device", "cpu")


def test_scarce_pairs_are_repeated_regularized_and_reversed(octavo, pairs):
    done = octavo("train", *pairs, "--dry-run", "--device", "cpu", "--json")
    chosen = json.loads(done.stdout)
    assert (chosen["model"], chosen["tied_embeddings"], chosen["label_smoothing"]) == ("tiny", True, 0.1)
    assert 512 < chosen["vocab"] <= 1024
    assert chosen["dropout"] > 0.1 < chosen["weight_decay"]
    assert chosen["steps"] * chosen["batch"] > 30 * chosen["rows"]
    assert [one["directions"] for one in chosen["data"]] == [[["en", "de"]], [["de", "en"]]]
    assert [(one["directions"], one["examples"]) for one in chosen["valid"]] == [
        ([["en", "de"]], chosen["data"][0]["held_out"])
    ]
    assert 50 < chosen["data"][0]["held_out"] <= min(60, chosen["data"][1]["overlapping"])
    assert all(words in done.stderr for words in ("Taking the preset", "Held out", "dropout", "Expected time"))

    short = plan(octavo, *pairs, "--epochs", 2)
    assert (short["dropout"], short["label_smoothing"], short["weight_decay"], len(short["data"])) == (0, 0, 0.1, 1)


def test_each_choice_gives_way_to_its_flag(octavo, pairs):
    flags = ["--model", "mini", "--vocab", 300, "--tie-embeddings", "off", "--train-reverse", "off", "--valid-split", 0]
    flags += ["--epochs", 50, "--batch", 3, "--dropout", 0, "--label-smoothing", 0, "--weight-decay", 0.02, "--lr", 0.5]
    chosen = plan(octavo, *pairs, *flags)
    wanted = {"vocab": 300, "tied_embeddings": False, "valid": [], "batch": 3, "dropout": 0, "label_smoothing": 0}
    assert chosen | wanted | {"weight_decay": 0.02, "lr": 0.5} == chosen
    assert len(chosen["data"]) == 1


def test_no_reverse_is_added_that_the_prompt_could_not_tell_apart(octavo, pairs):
    assert len(plan(octavo, *pairs, "--translation-template", r"{source}\n")["data"]) == 1


def test_a_cpu_run_is_cut_to_a_time_that_one_can_wait(octavo, long_text):
    done = octavo("train", "--model", "medium", "--data", long_text, "--dry-run", "--device", "cpu", "--json")
    chosen = json.loads(done.stdout)
    assert "only part of the data" in done.stderr
    assert chosen["steps"] * chosen["batch"] < chosen["rows"]


def test_prose_in_rows_is_repeated_and_held_out_as_plain_text_is(octavo, long_text, tmp_path):
    text = long_text.read_text(encoding="utf-8")[:600_000]
    rows = [{"text": text[start : start + 4000]} for start in range(0, len(text), 4000)]
    chosen = plan(octavo, "--model", "tiny", "--data", write_rows(tmp_path / "a.jsonl", rows))
    assert chosen["steps"] * chosen["batch"] == pytest.approx(16 * chosen["rows"], rel=0.01)
    assert chosen["data"][0]["held_out"] > 0


def test_a_run_that_is_lengthened_to_many_epochs_is_told_to_regularize(octavo, pairs, tmp_path):
    flags = ["train", "--resume", "--device", "cpu", "--out", tmp_path]
    octavo(*flags, *pairs, "--steps", 2)
    assert "--dropout 0.1" in octavo(*flags, "--steps", 2000, "--dry-run").stderr
    assert "--dropout" not in octavo(*flags, "--steps", 3, "--dry-run").stderr


def test_a_teacher_counts_towards_the_budget(octavo, long_text, tmp_path):
    save_random_model(llama(256, 8, 4, 1024, 0, max_position_embeddings=128), tmp_path)
    flags = ["--model", "mini", "--data", long_text, "--seq", 128]
    alone = plan(octavo, *flags, "--tokenizer", tmp_path)
    flags += ["--objective", "distill", "--teacher", tmp_path]
    taught = octavo("train", *flags, "--dry-run", "--device", "cpu", "--json")
    assert json.loads(taught.stdout)["steps"] < 0.95 * alone["steps"]
    assert "Expected time" in taught.stderr


@pytest.mark.parametrize(
    "rows",
    [
        [{"prompt": f"Q{n}", "completion": "A"} for n in range(900)],
        [{"prompt": f"Q{n % 300}", "completion": "A"} for n in range(3000)],
    ],
    ids=["few", "few-distinct"],
)
def test_nothing_is_held_out_of_tiny_data(octavo, tmp_path, rows):
    assert plan(octavo, "--data", write_rows(tmp_path / "rows.jsonl", rows))["valid"] == []


def test_plain_text_gives_up_passages_that_eval_finds_again(octavo, long_text, corpus, tmp_path):
    flags = ["train", "--data", long_text, "--steps", 12, "--device", "cpu", "--precision", "fp32", "--resume"]
    chosen, result = plan(octavo, *flags[1:-1]), octavo.json(*flags, "--out", tmp_path / "whole")
    held = tomllib.loads((tmp_path / "whole/run.toml").read_text())["valid-split"]
    assert (
        chosen["valid"][0]["tokens"]
        == chosen["data"][0]["held_out"]
        == pytest.approx(chosen["data"][0]["tokens"] / 49, rel=0.01)
    )
    again = octavo.json(
        "eval", "--model", tmp_path / "whole", "--data", long_text, "--valid-split", held, "--precision", "fp32"
    )
    assert (again["loss"], again["bits_per_byte"]) == pytest.approx(
        (result["valid_loss"], result["valid_bits_per_byte"]), rel=1e-4
    )
    whole_text = octavo.json(
        "eval", "--model", tmp_path / "whole", "--data", corpus / "train.txt", "--precision", "fp32"
    )
    assert again["bits_per_byte"] == pytest.approx(whole_text["bits_per_byte"], rel=0.02)

    # Other validation data leaves the training data as it was.
    octavo(*flags, "--out", tmp_path / "stopped", "--stop-at", 3)
    octavo(*flags, "--out", tmp_path / "stopped", "--stop-at", 6, "--valid", corpus / "valid.txt")
    octavo("train", "--resume", "--out", tmp_path / "stopped")
    assert [line["loss"] for line in metrics(tmp_path / "stopped")] == [
        line["loss"] for line in metrics(tmp_path / "whole")
    ]


def test_a_translator_from_two_files_keeps_their_direction_and_tracks_chrf(octavo, device, pairs, tmp_path):
    run = tmp_path / "run"
    result = octavo.json("train", *pairs, "--steps", 300, "--device", device, "--deterministic", "--out", run)
    settings = tomllib.loads((run / "run.toml").read_text())
    assert settings["train-reverse"] == "on"
    scores = [line["valid_chrf"] for line in metrics(run) if "valid_loss" in line]
    assert scores[0] + 20 < scores[-1]
    scored = octavo.json("eval", "--model", run, *pairs, "--valid-split", settings["valid-split"], "--device", device)
    assert result["valid_chrf"] == pytest.approx(scored["chrf"], abs=3)
    test = parallel_text(tmp_path, 40, seed=1)
    (tmp_path / "out.de").write_text(octavo("translate", "--model", run, input=test[1].read_text(), check=False).stdout)
    assert octavo.json("score", "--hyp", tmp_path / "out.de", "--ref", test[3])["chrf"] > 60
    assert "Validation chrF" in [chart["title"] for chart in octavo.json("report", run)["charts"]]


def test_its_settings_repeat_the_choices_on_any_number_of_ranks(octavo, pairs, tmp_path):
    flags = ["--stop-at", 4, "--valid-every", 4, "--precision", "fp32", "--device", "cpu"]
    octavo("train", *pairs, *flags, "--dropout", 0, "--out", tmp_path / "first")
    again = ["train", "--config", tmp_path / "first/run.toml", *flags]
    octavo(*again, "--out", tmp_path / "second")
    assert curve(tmp_path / "second") == curve(tmp_path / "first")
    rows = tomllib.loads((tmp_path / "first/run.toml").read_text())["batch"]
    octavo(*again, *layout(2), "--global-batch", rows, "--out", tmp_path / "ranks")
    assert curve(tmp_path / "ranks")[-1] == pytest.approx(curve(tmp_path / "first")[-1], rel=1e-3)


def test_a_translator_keeps_its_last_step_where_that_translates_as_well(octavo, pairs, tmp_path):
    flags = ["train", *pairs, "--precision", "fp32", "--device", "cpu", "--out", tmp_path, "--resume"]
    octavo(*flags, "--steps", 240, "--label-smoothing", 0.3)
    # More smoothing raises the validation loss, and changes few translations.
    flags += ["--label-smoothing", 0.6, "--schedule", "constant", "--valid-every", 100]
    result = octavo.json(*flags, "--steps", 260, "--lr", 2e-6)
    last = metrics(tmp_path)[-1]
    assert result["best"]["valid_loss"] < last["valid_loss"] < 1.05 * result["best"]["valid_loss"]
    assert (result["saved_steps"], result["valid_chrf"]) == ([260], pytest.approx(last["valid_chrf"]))
    assert weights(tmp_path) == (tmp_path / "checkpoints/step-260/model.safetensors").read_bytes()

    result = octavo.json(*flags, "--steps", 280, "--lr", 2e-4)
    last = metrics(tmp_path)[-1]
    assert last["valid_chrf"] > 0.98 * result["valid_chrf"]
    assert result["valid_loss"] <= result["best"]["valid_loss"] < last["valid_loss"] / 1.05
