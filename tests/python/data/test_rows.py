"""Files that Python's own writers and Arrow save give the result of the clean JSON Lines file."""

import csv
import functools
import gzip
import io
import itertools
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

PAIRS = [
    ("Good morning, Zoë.", "Guten Morgen, Zoë."),
    ('"Stop," she said.', "„Halt“, sagte sie."),
    ("Pears; ropes & <kettles>", "Birnen; Seile & <Kessel>"),
    ('A 5" nail 🌊', "Ein Nagel 海"),
]
ANSWERS = [{"prompt": prompt, "completion": answer} for prompt, answer in [*PAIRS, ("Two\n\nlines", " a\ttab ")]]
TRANSLATIONS = [{"translation": {"en": english, "de": german}} for english, german in PAIRS]
EXTRAS = [{}, {"name": "Ann"}, {"cost": {"a": 1}}, {"cost": {"b": [2.5]}}]
CHATS = [
    {"messages": [{"role": "user", "content": english}, {"role": "assistant", "content": german, **extra}]}
    for (english, german), extra in zip(PAIRS, EXTRAS, strict=True)
]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}{% if m.name is defined %} {{ m.name }}{% endif %}"
    "{% if m.cost is defined %}{{ m.cost | tojson }}{% endif %}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)
EN_DE = ["--from", "en", "--to", "de"]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows, **dialect):
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def answer_table(above=(), header=("prompt", "completion"), **dialect):
    return table([*above, header, *(row.values() for row in ANSWERS)], **dialect)


def zstd_frames(data):
    return b"".join(pa.compress(part, "zstd", asbytes=True) for part in (data[:41], data[41:]))


def parquet(rows, schema=None, **options):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, schema), file, row_group_size=2, **options)
    return file.getvalue()


def json_parquet(rows, **options):
    """Each cell has Parquet's JSON type, or is a list of that type."""

    def column(cells):
        if not isinstance(cells[0], list):
            return pa.array(map(json.dumps, cells), pa.json_())
        return pa.ListArray.from_arrays([0, *itertools.accumulate(map(len, cells))], column([*itertools.chain(*cells)]))

    file = io.BytesIO()
    pq.write_table(pa.table({name: column([row[name] for row in rows]) for name in rows[0]}), file, **options)
    return file.getvalue()


def memory(encoding):
    root = ElementTree.Element("tmx", version="1.4")
    ElementTree.SubElement(root, "header", srclang="en")
    body = ElementTree.SubElement(root, "body")
    for english, german in PAIRS:
        unit = ElementTree.SubElement(body, "tu")
        for language, text in (("DE", german), ("EN", english)):
            segment = ElementTree.SubElement(ElementTree.SubElement(unit, "tuv", {"xml:lang": language}), "seg")
            code = ElementTree.SubElement(segment, "bpt")
            code.text, code.tail = "{\\b ", text
    return ElementTree.tostring(root, encoding, xml_declaration=True)


@pytest.fixture(scope="module")
def command(octavo, small_run, tmp_path_factory):
    run = tmp_path_factory.mktemp("rows") / "run"
    octavo(*small_run, "--steps", 1, "--device", "cpu", "--out", run)
    (run / "model/chat_template.jinja").write_text(TEMPLATE)
    return ["eval", "--model", run, "--device", "cpu", "--precision", "fp32", "--seq", 256, "--batch", 1]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def write(name, content):
        path = tmp_path_factory.mktemp("rows") / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="module")
def result(octavo, command, save):
    """The loss changes with any token, and with which tokens are answers."""

    @functools.cache
    def measure(name, content, *flags):
        return octavo.json(*command, "--data", save(name, content), *flags)

    return measure


def need_module(octavo, name=".parquet"):
    if name.lower().endswith(".parquet") and not octavo.program.with_name("liboctavo_parquet.so").exists():
        pytest.skip("this build has no Parquet module")


def columns(**types):
    return pa.schema(types.items())


SAVED = {
    "windows.jsonl": (ANSWERS, json_lines(ANSWERS).replace("\n", "\r\n").encode("utf-16")),
    "indented.json": (ANSWERS, json.dumps(ANSWERS, indent=2, ensure_ascii=False).encode("utf-8-sig")),
    "wrapped.json.zst": (CHATS, zstd_frames(json.dumps({"version": 1, "data": CHATS}).encode())),
    "members.JSONL.GZ": (ANSWERS, b"".join(gzip.compress(json_lines([row]).encode()) for row in ANSWERS)),
    "plain.csv": (ANSWERS, answer_table()),
    "titled.csv": (ANSWERS, answer_table([["Answers", ""], []], ["Prompt", "COMPLETION "], delimiter=";")),
    "excel.tsv": (ANSWERS, answer_table(delimiter="\t").encode("utf-16")),
    "quoted.tsv.gz": (ANSWERS, gzip.compress(answer_table(delimiter="\t", quoting=csv.QUOTE_ALL).encode("utf-32"))),
    "renamed.csv": (ANSWERS, answer_table(header=["Q", "A"]), "--columns", "prompt=q", "completion=a"),
    "chats.csv": (CHATS, table([["messages"], *([json.dumps(row["messages"])] for row in CHATS)])),
    "indexed.csv": (TRANSLATIONS, table([["", "EN", "DE"], *([index, *pair] for index, pair in enumerate(PAIRS))])),
    "script.tsv": (TRANSLATIONS, "".join(f"{english}\t{german}\n" for english, german in PAIRS), *EN_DE),
    "wide.tmx": (TRANSLATIONS, memory("utf-16")),
    "western.tmx.gz": (TRANSLATIONS, gzip.compress(memory("windows-1252"))),
    "snappy.parquet": (ANSWERS, parquet([{"id": 1, "image": b"\xff", **row} for row in ANSWERS], compression="snappy")),
    "zstd.PARQUET": (CHATS, parquet(CHATS, compression="zstd")),
    "coded.parquet": (
        ANSWERS,
        parquet(ANSWERS, columns(prompt=pa.dictionary(pa.int8(), pa.string()), completion=pa.large_string())),
    ),
    "json.parquet": (ANSWERS, json_parquet(ANSWERS, store_schema=False)),
    "json-list.parquet": (CHATS, json_parquet(CHATS)),
    "struct.parquet": (TRANSLATIONS, parquet(TRANSLATIONS), *EN_DE),
    "map.parquet": (TRANSLATIONS, parquet(TRANSLATIONS, columns(translation=pa.map_(pa.string(), pa.string())))),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_gives_the_clean_result(octavo, result, name):
    need_module(octavo, name)
    rows, content, *flags = SAVED[name]
    clean = result("clean.jsonl", json_lines(rows))
    assert clean["examples"] == len(rows)
    assert result(name, content, *flags) == clean


def test_one_changed_letter_changes_the_result(result):
    clean = json_lines(ANSWERS)
    assert result("clean.jsonl", clean.replace("Pears", "Bears")) != result("clean.jsonl", clean)


def test_compressed_parallel_text_gives_the_clean_result(octavo, command, save, result):
    english, german = ("\r\n".join(side).encode() for side in zip(*PAIRS, ("Alone", " "), strict=True))
    files = ["--source", save("a.en.gz", gzip.compress(english)), "--target", save("a.de.zst", zstd_frames(german))]
    assert octavo.json(*command, *files) == result("clean.jsonl", json_lines(TRANSLATIONS))


def test_unused_parquet_columns_are_only_named(octavo, command, save, result):
    need_module(octavo)
    content = parquet([{"sound": [False] * (1 << 20), **ANSWERS[0]}])
    assert result("a.parquet", content) == result("clean.jsonl", json_lines(ANSWERS[:1]))
    assert "'q' and 'a'" in octavo.refuses(*command, "--data", save("a.parquet", parquet([{"q": "b", "a": "c"}])))


def test_a_bad_parquet_row_is_refused_by_number_or_skipped(octavo, command, save, result):
    need_module(octavo)
    content = parquet([*ANSWERS[:3], {"prompt": None, "completion": "a"}, *ANSWERS[3:]])
    assert "a.parquet, row 4: the field 'prompt' is null" in octavo.refuses(
        *command, "--data", save("a.parquet", content)
    )
    assert result("a.parquet", content, "--skip-bad-rows")["loss"] == result("clean.jsonl", json_lines(ANSWERS))["loss"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.parquet", parquet(ANSWERS)[:-20], "is damaged"),
        (
            "changed.parquet",
            parquet(ANSWERS, compression="none", write_page_checksum=True).replace(b"Pears", b"Bears"),
            "is damaged",
        ),
        ("cut.jsonl.gz", gzip.compress(json_lines(ANSWERS).encode())[:-4], "is truncated"),
    ],
    ids=["cut", "changed", "gzip"],
)
def test_damage_is_refused_even_when_skipping(octavo, command, save, name, content, cause):
    need_module(octavo, name)
    message = octavo.refuses(*command, "--data", save(name, content), "--skip-bad-rows")
    assert name in message
    assert cause in message


def test_a_copy_of_the_program_lacks_only_parquet(octavo, command, save, tmp_path):
    program = shutil.copy(octavo.program, tmp_path)
    arguments = [program, *map(str, command), "--data"]
    subprocess.run([*arguments, save("a.csv", answer_table())], check=True, capture_output=True)
    done = subprocess.run([*arguments, save("a.parquet", parquet(ANSWERS))], capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs the Parquet module" in done.stderr
