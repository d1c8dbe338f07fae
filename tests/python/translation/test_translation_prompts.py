"""Translations as the rows of distillation and of rewards: their languages, and sources with no target."""

import json

import pytest

from objectives import reward_program
from serving import word_translator
from tuning import write_rows


@pytest.fixture(scope="module")
def translator(octavo, tmp_path_factory):
    return word_translator(octavo, tmp_path_factory.getbasetemp())


@pytest.fixture
def student(translator):
    flags = ["--teacher", translator, "--teacher-beams", 3, "--device", "cpu"]
    return ["train", "--model", "tiny", "--objective", "distill", *flags]


def samples_in(plan):
    return [sample["text"] for sample in plan["data"][0]["samples"]]


def test_a_teacher_translates_sources_for_its_student(octavo, student, tmp_path):
    source = tmp_path / "text.en"
    source.write_text("Red Dog!\n\nGreen\n")
    done = octavo(*student, "--source", source, "--dry-run", "--json")
    assert "The teacher translates" in done.stderr
    samples = samples_in(json.loads(done.stdout))
    assert ("Rot Hund!" in samples[0], "Grün" in samples[1], len(samples)) == (True, True, 2)
    done = octavo(*student, "--source", source, "--steps", 60, "--batch", 1, "--out", tmp_path / "run")
    assert "The teacher translates" not in done.stderr
    (tmp_path / "text.de").write_text("Rot Hund!\n\nGrün\n")
    valid = ["--valid-source", source, "--valid-target", tmp_path / "text.de"]
    again = octavo(*student, "--source", source, *valid, "--precision", "bf16", "--dry-run", check=False)
    assert ("The teacher translates" in again.stderr, "nothing is left" in again.stderr) == (False, True)
    assert octavo("translate", "--model", tmp_path / "run", input="Red Dog!\n").stdout == "Rot Hund!\n"


def test_a_teacher_starts_only_on_sound_files_of_its_language(octavo, student, tmp_path):
    (tmp_path / "text.en").write_bytes(b"Red Dog!\nGr\xfcn \xc3\xa4\nGreen\n")
    (tmp_path / "two.en").write_text("Red\nGreen\n")
    (tmp_path / "one.de").write_text("Rot\n")
    (tmp_path / "one.fr").write_text("Rouge\n")
    for files, words in (
        (["one.fr"], "en to de"),
        (["two.en", "--target", "one.de"], "align them"),
        (["two.en", "--valid-source", "two.en", "--valid-target", "one.de"], "align them"),
        (["text.en"], "line 2: invalid UTF-8"),
    ):
        message = octavo.refuses(*student, "--source", *files, "--dry-run", cwd=tmp_path)
        assert words in message
        assert "The teacher translates" not in message
    plan = octavo.json(*student, "--source", "text.en", "--skip-bad-rows", "--dry-run", cwd=tmp_path)
    assert plan["data"][0]["examples"] == 2


def test_a_student_is_warned_only_of_a_template_unlike_its_teachers(octavo, translator, student):
    flags = [*student, "--source", translator.parent / "pairs.en", "--dry-run"]
    assert "template" not in octavo(*flags).stderr
    assert "another translation template" in octavo(*flags, "--translation-template", "X {source} =>").stderr


def lines_for_reward(octavo, translator, folder, *data):
    log = folder / "lines.jsonl"
    program = reward_program(folder / "reward", f"print(json.dumps(row), file=open({str(log)!r}, 'a'))\nprint(count)")
    flags = ["--reward", program, "--samples", 2, "--temperature", 0.01, "--device", "cpu"]
    octavo("pairs", "--model", translator, *data, *flags, "--out", folder / "new/pairs.JSONL")
    lines = {line["source"]: line for line in map(json.loads, log.read_text().splitlines())}
    for line in lines.values():
        del line["completion_ids"], line["remaining"]
    return lines


def test_a_reward_gets_a_translations_own_languages_fields_and_references(octavo, translator, tmp_path):
    rows = [
        {"source": "Red", "target": "Rot", "topic": "colours", "reference": None},
        {"source": "Green", "reference": ["Grün", "Gruen"]},
        {"source": "Hund", "from": "de", "to": "en"},
        {"source": "Dog", "target": ""},
    ]
    lines = lines_for_reward(octavo, translator, tmp_path, "--data", write_rows(tmp_path / "rows.jsonl", rows))
    usual = {"from": "en", "to": "de"}
    red = {"source": "Red", "completion": "Rot", "reference": "Rot", "references": ["Rot"], "topic": "colours"}
    assert lines.pop("Red") == usual | red
    green = {"source": "Green", "completion": "Grün", "reference": "Grün", "references": ["Grün", "Gruen"]}
    assert lines.pop("Green") == usual | green
    del lines["Hund"]["completion"]
    assert lines == {"Hund": rows[2]}


def test_a_reward_program_needs_no_targets(octavo, translator, tmp_path):
    (tmp_path / "text.en").write_text("Red\r\n\r\nGreen", encoding="utf-16")
    lines = lines_for_reward(octavo, translator, tmp_path, "--source", tmp_path / "text.en")
    assert lines["Green"] == {"source": "Green", "from": "en", "to": "de", "completion": "Grün"}
    assert len(lines) == 2
    flags = ["train", "--model", translator, "--objective", "grpo", "--dry-run", "--reward"]
    assert "give --target" in octavo.refuses(*flags, "chrf", "--source", tmp_path / "text.en")
    other = (tmp_path / "text.en").rename(tmp_path / "text.fr")
    assert "--from and --to" in octavo.refuses(*flags, tmp_path / "reward", "--source", other)


def test_a_tables_language_codes_are_not_taken_for_its_header(octavo, translator, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("source,from,to\nRed,en,de\nHund,de,en\n")
    assert set(lines_for_reward(octavo, translator, tmp_path, "--data", table)) == {"Red", "Hund"}
    assert "'source', 'from' and 'to'" in octavo.refuses("train", "--model", translator, "--data", table, "--dry-run")


@pytest.mark.parametrize(
    ("table", "references"),
    [
        ('source,references\nRed,"[""Rot"", ""rot""]"\n', ["Rot", "rot"]),
        ("source\nRed\n", None),
        ("Source,Company memory\n\nen,de\nRed,Rot\n", ["Rot"]),
    ],
)
def test_a_table_of_prompts_is_read_from_its_header(octavo, translator, tmp_path, table, references):
    (tmp_path / "rows.csv").write_text(table)
    lines = lines_for_reward(octavo, translator, tmp_path, "--data", tmp_path / "rows.csv")
    assert {source: line.get("references") for source, line in lines.items()} == {"Red": references}


def test_a_source_that_may_say_where_a_row_is_from_is_not_translated_unasked(octavo, translator, tmp_path):
    flags = ["train", "--model", translator, "--objective", "grpo", "--reward", "exact", "--dry-run", "--data"]
    (tmp_path / "rows.csv").write_text("question,answer,source\nRed,Rot,Dog\n")
    rows = write_rows(tmp_path / "rows.jsonl", [{"question": "Red", "answer": "Rot", "source": "Dog"}])
    for data in (rows, tmp_path / "rows.csv"):
        assert "--columns prompt=FIELD" in octavo.refuses(*flags, data)
        assert "Dog" in samples_in(octavo.json(*flags, data, "--columns", "source=source"))[0]
    (tmp_path / "rows.csv").write_text("id,references\n1,Rot\n")
    assert "'id' and 'references'" in octavo.refuses(*flags, tmp_path / "rows.csv")


def test_the_flags_of_other_objectives_may_be_off(octavo, translator):
    flags = ["train", "--model", translator, "--objective", "grpo", "--reward", "chrf", "--dry-run"]
    flags += ["--source", translator.parent / "pairs.en", "--target", translator.parent / "pairs.de"]
    octavo(*flags, "--dropout", 0, "--label-smoothing", 0)
    assert "--dropout is for" in octavo.refuses(*flags, "--dropout", 0.1)


def test_a_rows_languages_are_never_guessed_by_halves(octavo, translator, tmp_path):
    flags = ["train", "--model", translator, "--from", "en", "--to", "de", "--dry-run", "--data", tmp_path / "a.jsonl"]
    pair = {"source": "Red", "target": "Rot"}
    for row, words in (
        (pair | {"from": "de"}, "from de to de"),
        (pair | {"from": "English", "to": "French"}, "write its code"),
        (pair | {"from": "en.", "to": "de"}, "write its code"),
        (pair | {"target": ["Rot"]}, "'target' is a list"),
    ):
        write_rows(flags[-1], [row])
        assert words in octavo.refuses(*flags)
    write_rows(flags[-1], [pair | {"from": "en", "to": "kab"}])
    assert "kab: Rot" in samples_in(octavo.json(*flags[:3], *flags[7:]))[0]
    assert "has no examples" in octavo.refuses(*flags)
    write_rows(flags[-1], [{"from": "it", "to": "es"}])
    assert "English: it\nGerman: es" in samples_in(octavo.json(*flags, "--columns", "source=from", "target=to"))[0]


def test_examples_keep_their_own_languages_but_not_other_uses_of_those_fields(octavo, translator, tmp_path):
    rows = [
        {"source": "Red", "target": "Rot", "from": "00:01", "to": "00:04"},
        {"source": "Rot", "target": "Red", "from": "de", "to": "en"},
    ]
    flags = ["train", "--model", translator, "--from", "en", "--to", "de", "--dry-run", "--data"]
    both = octavo.json(*flags, write_rows(tmp_path / "one.jsonl", [{"en": "Red", "de": "Rot"}]), "--both-directions")
    two = write_rows(tmp_path / "two.jsonl", rows)
    assert samples_in(octavo.json(*flags, two, "--keep-noisy")) == samples_in(both)[:1] * 2
    assert samples_in(octavo.json(*flags[:3], *flags[7:], two)) == samples_in(both)
