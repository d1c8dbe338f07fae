"""A translator learns formality, context, terms and tags, and GRPO can reward it for keeping the last two."""

import json
import random
import re
import shutil

import pytest

from conftest import ROOT
from model_tools import edit_json
from octavo import InputError, Model
from serving import Server
from tuning import write_rows

WORDS = {"red": "rot", "dog": "hund", "old": "alt", "sea": "meer", "big": "groß", "cat": "katze", "sun": "sonne"}
DRY = ["train", "--model", "tiny", "--vocab", 300, "--device", "cpu", "--dry-run", "--train-reverse", "off"]


def german(words, **others):
    """Its words are in reverse."""
    return " ".join((WORDS | others)[word] for word in reversed(words))


@pytest.fixture(scope="module")
def run(octavo, tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("guided"), random.Random(0), []
    for _ in range(6000):
        words, row, others = rng.sample(list(WORDS), rng.randint(2, 4)), {}, {}
        kind, side = rng.randrange(7), rng.randrange(2)
        if kind == 0:
            row["formality"], others["you"] = [("less", "du"), ("more", "Sie")][side]
        elif kind == 1:
            row["context"], others["bank"] = [("river", "ufer"), ("money", "kasse")][side]
        elif kind < 4:
            others["cat"] = ["tier", "mieze"][side]
            row["terms"] = {"cat": others["cat"]}
        words = [word for word in words if word not in others]
        for word in others:
            words.insert(rng.randint(0, len(words)), word)
        rows.append({"en": " ".join(words), "de": german(words, **others)} | row)
    rows += [{"source": word, "target": word.upper() + "O", "from": "en", "to": "fr"} for word in WORDS]
    flags = ["--steps", 1200, "--seq", 64, "--batch", 8, "--precision", "fp32", "--device", "cpu", "--vocab", 380]
    flags += ["--augment", "on", "--keep-noisy", "--train-reverse", "off", "--valid-split", 0, "--dropout", 0]
    octavo("train", "--model", "tiny", "--data", write_rows(folder / "a.jsonl", rows), *flags, "--out", folder / "run")
    return folder / "run"


def test_a_translator_follows_what_it_was_trained_on(octavo, run, tmp_path):
    saved = json.loads((run / "model/config.json").read_text())["octavo_translation"]
    assert saved == json.loads((ROOT / "tests/fixtures/translation-v2.json").read_text())
    with Model(run, device="cpu") as model:

        def translate(text, **options):
            return model.translate(text, source="en", target="de", **options).text

        assert translate("red dog") == "hund rot"
        assert [translate("old you", formality=one) for one in ("less", "more")] == ["du alt", "Sie alt"]
        assert [translate("big bank", context=one) for one in ("river", "money")] == ["ufer groß", "kasse groß"]
        (sentence,) = model.translate("cat old", source="en", target="de", glossary={"cat": "mieze"}).sentences
        assert (sentence.text, sentence.confidence > 0.7) == ("alt mieze", True)
        cases = [random.Random(seed).sample(list(WORDS), 3) for seed in range(30)]
        right = [translate(f"<b>{a}</b> {b} {c}") == f"{german([b, c])} <b>{WORDS[a]}</b>" for a, b, c in cases]
        assert sum(right) >= 27
        with pytest.raises(InputError, match="cannot follow a formality into French"):
            model.translate("dog", source="en", target="fr", formality="more")

    long = ["--from", "en", "--to", "de", "--text-context", "sun " * 5000, "--json"]
    assert json.loads(octavo("translate", "--model", run, *long, input="big bank\n", check=False).stdout)[
        "translations"
    ]

    rows = [{"en": "old you", "de": f"{word} alt", "formality": one} for one, word in (("less", "du"), ("more", "Sie"))]
    assert octavo.json("eval", "--model", run, "--data", write_rows(tmp_path / "a.jsonl", rows))["chrf"] == 100

    with Server(octavo, run, key="k") as server:
        client = pytest.importorskip("deepl").Translator("k", server_url=server.url)
        assert {one.code: one.supports_formality for one in client.get_target_languages()} == {"DE": True, "FR": False}
        assert client.translate_text("old you", source_lang="EN", target_lang="DE", formality="more").text == "Sie alt"
        assert client.translate_text("dog", source_lang="EN", target_lang="FR", formality="prefer_more").text

    check_the_reward(octavo, run, tmp_path)
    check_that_unlearned_guidance_is_not_measured(octavo, run, tmp_path)


def check_the_reward(octavo, run, tmp_path):
    rows = [{"source": f"<b>{word}</b> cat", "terms": {"cat": "mieze"}} for word in WORDS if word != "cat"]
    data = ["--data", write_rows(tmp_path / "prompts.jsonl", rows), "--from", "en", "--to", "de", "--device", "cpu"]
    flags = ["--reward", "kept", "--temperature", 1, "--samples", 16, "--max-tokens", 24]
    octavo("pairs", "--model", run, *data, *flags, "--out", tmp_path / "pairs.jsonl")
    pairs = [json.loads(line) for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]
    assert pairs
    for pair in pairs:
        assert pair["terms"] == {"cat": "mieze"}
        assert re.fullmatch("[^<]*<b>[^<]*</b>[^<]*", pair["chosen"])
        assert pair["chosen_reward"] < 1 or "mieze" in pair["chosen"].lower()
    assert max(pair["chosen_reward"] for pair in pairs) == 1
    octavo(
        "train",
        "--model",
        run,
        "--objective",
        "grpo",
        *data,
        "--reward",
        "kept",
        "--steps",
        1,
        "--out",
        tmp_path / "rl",
    )
    data[1] = write_rows(tmp_path / "plain.jsonl", [{"source": "dog"}])
    refused = ["pairs", "--model", run, *data, "--out", tmp_path / "none.jsonl", "--reward"]
    assert "some of them with tags" in octavo.refuses(*refused, "kept")
    assert "chrf needs a reference" in octavo.refuses(*refused, "chrf+kept")


def check_that_unlearned_guidance_is_not_measured(octavo, run, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "older")
    saved = json.loads((model / "config.json").read_text())["octavo_translation"]
    edit_json(model / "config.json", octavo_translation=saved | {"follows": {}})
    results = [
        octavo.json(
            "eval",
            "--model",
            model,
            "--data",
            write_rows(tmp_path / "b.jsonl", [{"en": "dog sun", "de": "sonne hund"} | more]),
        )
        for more in ({}, {"context": "river"})
    ]
    assert results[0]["loss"] == results[1]["loss"]


def test_guidance_stands_before_the_prompt_of_its_own_direction(octavo, tmp_path):
    (tmp_path / "a.csv").write_text('en,de,Tone,context,terms\nYou,Sie,Formal,Hello.,"{""You"": ""Sie""}"\n')
    entry = octavo.json(*DRY, "--data", tmp_path / "a.csv", "--columns", "formality=tone", "--both-directions")["data"][
        0
    ]
    assert [sample["text"] for sample in entry["samples"]] == [
        "Context, which is not to be translated:\nHello.\n\nUse formal, polite forms of address.\nTerm: You = Sie\n"
        "English: You\nGerman: Sie<|endoftext|>",
        "German: Sie\nEnglish: You<|endoftext|>",
    ]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"formality": "formel"}, "'formality' is 'formel'; make it more, less or empty"),
        ({"context": 3}, "'context' is a number"),
        ({"terms": ["a"]}, "'terms' is a list"),
        ({"terms": {"a": "b\nc"}}, "a line break"),
    ],
)
def test_guidance_that_cannot_be_read_makes_a_bad_row(octavo, tmp_path, field, message):
    assert message in octavo.refuses(*DRY, "--data", write_rows(tmp_path / "a.jsonl", [{"en": "a", "de": "b"} | field]))


def test_a_large_corpus_is_augmented_without_what_is_held_out(octavo, tmp_path):
    rng = random.Random(0)
    sentences = [[rng.randrange(900) for _ in range(4)] for _ in range(21_000)]
    rows = [{side: " ".join(f"{side}{word}" for word in words) for side in ("en", "de")} for words in sentences]
    own, made = octavo.json(*DRY, "--data", write_rows(tmp_path / "a.jsonl", rows))["data"]
    assert made["name"] == own["name"] + ", augmented"
    assert 0.25 < made["examples"] / own["examples"] < 0.34
    assert 0.2 < made["overlapping"] / own["held_out"] < 0.45
