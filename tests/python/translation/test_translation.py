"""Training translators, and the prompts that they keep."""

import json
import random
import shutil

import pytest
import torch
from transformers import AutoConfig, AutoTokenizer

from tuning import Base, write_rows

WORDS = {"one": "eins", "two": "zwei", "red": "rot", "blue": "blau", "dog": "Hund", "bird": "Vogel", "sea": "Meer"}


@pytest.fixture(scope="module")
def pairs():
    rng = random.Random(0)
    sentences = [rng.choices(list(WORDS), k=rng.randint(1, 2)) for _ in range(400)]
    return [(" ".join(words), " ".join(WORDS[word] for word in words)) for words in sentences]


def write_parallel(folder, pairs, suffixes=("en", "de")):
    for side, suffix in enumerate(suffixes):
        (folder / f"pairs.{suffix}").write_text("".join(pair[side] + "\n" for pair in pairs))
    return ["--source", folder / f"pairs.{suffixes[0]}", "--target", folder / f"pairs.{suffixes[1]}"]


def record(run):
    return json.loads((run / "model/config.json").read_text())["octavo_translation"]


@pytest.fixture(scope="module")
def translator(octavo, device, pairs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("translator")
    flags = ["--model", "tiny", *write_parallel(folder, pairs), "--both-directions", "--batch", 4, "--seq", 64]
    octavo("train", *flags, "--steps", 200, "--lr", 3e-3, "--device", device, "--out", folder / "run")
    return folder / "run"


def test_a_tiny_model_learns_both_directions_and_stops(octavo, device, translator):
    for prompt, answer in (("English: red dog\nGerman:", " rot Hund"), ("German: zwei Vogel\nEnglish:", " two bird")):
        result = octavo.json(
            "generate", "--model", translator, "--prompt", prompt, "--temperature", 0, "--device", device
        )
        assert (result["text"], result["finish_reason"]) == (answer, "stop")
    assert len(AutoTokenizer.from_pretrained(translator / "model")("English: sea\nGerman: Meer").input_ids) == 7


def test_the_prompt_is_saved_and_survives_transformers(translator, tmp_path):
    assert record(translator) == {
        "version": 1,
        "template": "{from}: {source}\n{to}: {target}",
        "chat": False,
        "pairs": [["en", "de"], ["de", "en"]],
        "names": {"en": "English", "de": "German"},
    }
    AutoConfig.from_pretrained(translator / "model").save_pretrained(tmp_path / "model")
    assert record(tmp_path) == record(translator)


def test_eval_takes_the_languages_from_the_model(octavo, translator, pairs, tmp_path):
    def measure(*suffixes):
        done = octavo("eval", "--model", translator, *write_parallel(tmp_path, pairs[:30], suffixes), "--json")
        return json.loads(done.stdout)["loss"], done.stderr

    (named, _), (unnamed, notes), (other, warnings) = (
        measure("en", "de"),
        measure("1.txt", "2.txt"),
        measure("en", "fr"),
    )
    assert named == unnamed < 0.1 < other
    assert "as en to de" in notes
    assert "not trained to translate en to fr" in warnings


def test_training_further_keeps_the_template_and_adds_pairs(octavo, pairs, tmp_path):
    quick = ["--steps", 1, "--batch", 1, "--seq", 64]
    template = ["--translation-template", r"[{to_code}] {source}\n"]
    octavo("train", "--model", "tiny", *write_parallel(tmp_path, pairs), *template, *quick, "--out", tmp_path / "first")
    backwards = write_rows(tmp_path / "de.jsonl", [{"translation": {"de": "rot", "en": "red"}}])
    shown = octavo("eval", "--model", tmp_path / "first", "--data", backwards, "--dry-run").stdout
    assert "[de] red\\n⟦rot<|endoftext|>⟧" in shown

    french = write_rows(tmp_path / "fr.jsonl", [{"translation": {"en-US": "red", "fr-FR": "rouge"}}])
    octavo("train", "--model", tmp_path / "first", "--data", french, *quick, "--out", tmp_path / "second")
    expected = {"template": "[{to_code}] {source}\n", "pairs": [["en", "de"], ["en", "fr"]]}
    assert record(tmp_path / "second") | expected == record(tmp_path / "second")


def test_a_bare_code_means_the_one_region_that_was_trained(octavo, pairs, tmp_path):
    files = write_parallel(tmp_path, pairs)
    octavo("train", "--model", "tiny", *files, "--from", "en-GB", "--steps", 1, "--out", tmp_path / "run")
    for flags in ([], ["--from", "en", "--to", "de"]):
        done = octavo("eval", "--model", tmp_path / "run", *files, *flags, "--dry-run")
        assert "English (GB): " in done.stdout
        assert "warning" not in done.stderr


def test_the_files_of_a_folder_keep_one_direction(octavo, tmp_path):
    (tmp_path / "data").mkdir()
    write_rows(tmp_path / "data/a.jsonl", [{"translation": {"en": "red", "de": "rot"}}])
    write_rows(tmp_path / "data/b.jsonl", [{"translation": {"de": "blau", "en": "blue"}}])
    shown = octavo("train", "--model", "tiny", "--data", tmp_path / "data", "--dry-run").stdout
    assert "English: blue\\nGerman:⟦ blau" in shown


def test_languages_that_contradict_the_suffixes_are_noticed(octavo, pairs, tmp_path):
    dry = ["train", "--model", "tiny", *write_parallel(tmp_path, pairs), "--dry-run"]
    assert "swap the two files" in octavo.refuses(*dry, "--from", "de", "--to", "en")
    assert "pairs.de as nl" in octavo(*dry, "--to", "nl").stderr
    assert "warning" not in octavo(*dry, "--to", "de-CH", "--steps", 1).stderr


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_the_loss_is_that_of_transformers(octavo, device, pairs, tmp_path, kind):
    base = Base(kind, "\n".join(" ".join(pair) for pair in pairs), tmp_path / "model")
    references = [
        base.answered(f"English: {source}\nGerman:", " " + target)
        if kind == "bytes"
        else base.chat(
            [
                {"role": "user", "content": f"Translate from English to German:\n{source}"},
                {"role": "assistant", "content": target},
            ]
        )
        for source, target in pairs[:20]
    ]
    with torch.no_grad():
        loss, count = base.loss(references)
    flags = ["eval", "--model", base.folder, "--precision", "fp32", "--device", device]
    result = octavo.json(*flags, *write_parallel(tmp_path, pairs[:20]))
    assert (result["loss"], result["tokens"]) == (pytest.approx(loss.item(), abs=1e-4), count)

    files = write_parallel(tmp_path, [("a b", "c d"), ("a <|done|></s> b", "c <|done|></s> d")])
    plain, typed = octavo.json(*flags, *files, "--dry-run")["data"][0]["samples"]
    special = range(4)
    assert [token for token in typed["ids"] if token in special] == [
        token for token in plain["ids"] if token in special
    ]
    assert "a <|done|></s> b" in typed["text"]


def test_parallel_files_of_unequal_length_are_refused(octavo, pairs, tmp_path):
    files = write_parallel(tmp_path, pairs)
    (tmp_path / "pairs.de").write_text("eins\n")
    message = octavo.refuses("train", "--model", "tiny", *files, "--skip-bad-rows", "--out", tmp_path / "run")
    assert all(words in message for words in ("pairs.en has 400 lines", "pairs.de has 1 line"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [({"version": 3}, "update Octavo"), ({"template": "{to}:"}, "{source}"), ({"pairs": ["en"]}, '"pairs"')],
)
def test_a_record_that_cannot_be_followed_is_refused(octavo, translator, tmp_path, change, words):
    file = shutil.copytree(translator / "model", tmp_path / "model") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"octavo_translation": record(translator) | change}))
    message = octavo.refuses("generate", "--model", tmp_path / "model")
    assert all(part in message for part in ("config.json", "octavo_translation", words))


def test_tatoeba_packs_tightly(octavo, shared_data):
    folder = shared_data("tatoeba-en-de")
    files = ["--source", folder / "test.en", "--target", folder / "test.de"]
    plan = octavo.json("train", "--model", "tiny", *files, "--both-directions", "--dry-run")
    assert plan["data"][0]["tokens"] > 0.98 * plan["rows"] * 128
