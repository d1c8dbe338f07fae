"""Tables mean what they say, in training and in evaluation alike."""

import json
import shutil

import pytest

from conftest import ROOT
from tuning import write_rows

CASES = ROOT / "tests/fixtures/table-rows"
TRANSLATOR = ROOT / "tests/fixtures/corrected-runs-v1/base"  # from English to German
DRY = ["train", "--model", "tiny", "--vocab", 300, "--device", "cpu", "--dry-run"]
EN_DE = ["--from", "en", "--to", "de"]
TIDE = [
    ("The tide is out.", "Es ist Ebbe."),
    ("Where is the ferry?", "Wo ist die Fähre?"),
    ("Save the file.", "Speichere die Datei."),
]
MILL = [
    ("Good morning, Anna.", "Guten Morgen, Anna."),
    ("The miller sold two pears.", "Der Müller verkaufte zwei Birnen."),
    ("It costs 5 euros.", "Es kostet 5 Euro."),
    ("Where is the street?", "Wo ist die Straße?"),
    ("I like green apples.", "Ich mag grüne Äpfel."),
    ("Tom is tired.", "Tom ist müde."),
]


def texts(entry):
    return [sample["text"] for sample in entry["samples"]]


def example(english, german):
    return f"English: {english}\nGerman: {german}<|endoftext|>"


@pytest.mark.parametrize(
    ("name", "flags", "pairs"),
    [
        ("excel-unicode.txt", [], TIDE),
        ("excel-unicode.txt", EN_DE, TIDE),
        ("french-header.csv", EN_DE, MILL),
        ("named-languages.csv", [], TIDE),
        ("pairs.xlf", [], TIDE),
        ("pairs.xlsx", [], TIDE),
        ("pairs.po", EN_DE, TIDE),
        ("second-header.csv", [], [*MILL, ("Good day.", "Guten Tag."), ("Thanks.", "Danke.")]),
        ("real-quotes.tsv", [], [("Hi.", "Hallo."), ('"Go home, Tom."', '"Geh heim, Tom."')]),
        ("excel-1252.csv", ["--encoding", "windows-1252"], MILL),
    ],
)
def test_a_table_gives_its_pairs(octavo, tmp_path, name, flags, pairs):
    [entry] = octavo.json(*DRY, "--data", CASES / name, *flags)["data"]
    assert (entry["examples"], texts(entry)) == (len(pairs), [example(*pair) for pair in pairs[:3]])
    clean = write_rows(tmp_path / "clean.jsonl", [{"en": english, "de": german} for english, german in pairs])
    measure = ["eval", "--model", TRANSLATOR, "--loss-only", "--device", "cpu", "--precision", "fp32", "--data"]
    assert octavo.json(*measure, CASES / name, *flags) == octavo.json(*measure, clean)


def test_a_file_that_is_not_read_is_refused_by_name(octavo):
    message = octavo.refuses(*DRY, "--data", CASES / "excel-1252.csv", *EN_DE)
    assert "excel-1252.csv" in message
    assert "--encoding" in message


def test_suffixes_of_three_letters_name_the_languages(octavo):
    [entry] = octavo.json(*DRY, "--source", CASES / "pairs.eng", "--target", CASES / "pairs.ind")["data"]
    assert texts(entry) == ["English: Hello\nIndonesian: Halo<|endoftext|>"]


def test_a_table_named_as_text_is_found_in_a_folder(octavo, tmp_path):
    shutil.copy(CASES / "excel-unicode.txt", tmp_path)
    assert octavo.json(*DRY, "--data", tmp_path)["data"][0]["examples"] == 3


@pytest.mark.parametrize("command", ["train", "eval"])
def test_one_rule_gives_the_direction(octavo, tmp_path, command):
    (tmp_path / "a.csv").write_text("de,en\nJa.,Yes.\n")
    (tmp_path / "b.csv").write_text("en,fr\nNo.,Non.\n")
    dry = [command, "--model", TRANSLATOR, "--device", "cpu", "--dry-run", "--data"]
    done = octavo(*dry, tmp_path, "--json")
    [entry] = json.loads(done.stdout)["data"]
    assert texts(entry) == [example("Yes.", "Ja."), "English: No.\nFrench: Non.<|endoftext|>"]
    assert entry["directions"] == [["en", "de"], ["en", "fr"]]
    assert command == "eval" or "Translation: en to de, en to fr." in done.stderr

    done = octavo(*dry, tmp_path / "a.csv", "--from", "de", "--to", "en")
    assert "; de to en\n  German: Ja.\\nEnglish:⟦ Yes." in done.stdout
    assert command == "eval" or "Translation: de to en." in done.stderr


def test_the_flags_choose_among_rows_that_name_their_languages(octavo, tmp_path):
    rows = [("en", "de", "Yes.", "Ja."), ("de", "en", "Nein.", "No."), ("en", "fr", "Yes.", "Oui.")]
    keys = ("from", "to", "source", "target")
    data = write_rows(tmp_path / "rows.jsonl", [dict(zip(keys, row, strict=True)) for row in rows])
    [entry] = octavo.json(*DRY, "--data", data, *EN_DE)["data"]
    assert (texts(entry), entry["one_sided_rows"]) == ([example("Yes.", "Ja."), example("No.", "Nein.")], 1)
    assert octavo.json(*DRY, "--data", data)["data"][0]["directions"] == [["en", "de"], ["de", "en"], ["en", "fr"]]


@pytest.mark.parametrize("command", ["train", "eval"])
def test_the_flags_are_refused_for_data_without_translations(octavo, corpus, tmp_path, command):
    (tmp_path / "a.csv").write_text("prompt,completion\nYes.,Ja.\n")
    for data in (tmp_path / "a.csv", corpus / "valid.txt"):
        message = octavo.refuses(command, "--model", TRANSLATOR, "--data", data, *EN_DE, "--dry-run")
        assert "--from and --to name the languages of translations" in message


def test_plain_text_in_another_encoding_gives_the_same_tokens(octavo, corpus, tmp_path):
    text = (corpus / "valid.txt").read_text(encoding="utf-8")
    (tmp_path / "old.txt").write_bytes(text.encode("cp1252"))

    def read(file, *flags):
        return octavo.json(*DRY, "--seq", 32, "--data", file, *flags)["data"][0] | {"name": ""}

    assert read(tmp_path / "old.txt", "--encoding", "windows-1252") == read(corpus / "valid.txt")
    measure = ["eval", "--model", TRANSLATOR, "--device", "cpu", "--data", tmp_path / "old.txt", "--encoding"]
    assert octavo.json(*measure, "koi8-r") != octavo.json(*measure, "windows-1252"), "each has its own cache entry"
    assert "iconv -l" in octavo.refuses(*measure, "klingon")


def test_every_command_that_reads_text_takes_an_encoding(octavo, tmp_path):
    text = "Zoë zahlt 5 € für die Fähre.\n"
    old = {"input": text.encode("cp1252")}
    named = ["--encoding", "windows-1252"]
    tokenize = ["tokenize", "--model", TRANSLATOR]
    assert octavo.json(*tokenize, *named, **old) == octavo.json(*tokenize, input=text)
    translate = ["translate", "--model", TRANSLATOR, "--device", "cpu", "--json"]
    named_run, plain_run = octavo(*translate, *named, **old, check=False), octavo(*translate, input=text, check=False)
    assert json.loads(named_run.stdout) == json.loads(plain_run.stdout)
    (tmp_path / "old.de").write_bytes(old["input"])
    (tmp_path / "marked.de").write_text(text, encoding="utf-8-sig")
    scores = octavo.json("score", "--hyp", tmp_path / "old.de", "--ref", tmp_path / "marked.de", *named)
    assert scores["chrf"] == pytest.approx(100)


def test_a_dry_run_tells_special_tokens_from_typed_ones(octavo, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"text": "a<|endoftext|> \\ ⟧"}])
    dry = ["eval", "--model", TRANSLATOR, "--data", data, "--dry-run"]
    shown = "a⟦\\<|endoftext|> \\\\ \\⟧<|endoftext|>⟧"
    assert f"  {shown}\n" in octavo(*dry).stdout
    [sample] = octavo.json(*dry)["data"][0]["samples"]
    assert (sample["shown"], sample["special"]) == (shown, [False] * (len(sample["ids"]) - 1) + [True])


def test_a_resumed_run_keeps_its_directions_once_its_base_has_gone(octavo, tmp_path):
    for name, text in (("forward.csv", "en,de\nSea,Meer\n"), ("backward.csv", "de,en\nFlut,Tide\n")):
        (tmp_path / name).write_text(text)
    train = ["train", "--seq", 64, "--batch", 1, "--steps", 2, "--device", "cpu", "--data"]
    octavo(*train, "forward.csv", "--model", "tiny", "--vocab", 257, "--out", "base", cwd=tmp_path)
    octavo(*train, "backward.csv", "--both-directions", "--model", "base", "--stop-at", 1, "--out", "run", cwd=tmp_path)
    shutil.rmtree(tmp_path / "base")
    assert octavo.json("train", "--resume", "--out", "run", cwd=tmp_path)["steps"] == 2
