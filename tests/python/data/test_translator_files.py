"""XLIFF, PO and XLSX files are training data."""

import gzip
import zipfile

import pytest

openpyxl = pytest.importorskip("openpyxl")

DRY = ["train", "--model", "tiny", "--vocab", 300, "--device", "cpu", "--dry-run", "--train-reverse", "off"]
TIDE = [("The tide is out.", "Es ist Ebbe."), ("Where is the ferry?", "Wo ist die Fähre?")]
HEADER = 'msgid ""\nmsgstr ""\n"Language: {}\\n"\n"Content-Type: text/plain; charset={}\\n"\n\n'
MESSAGES = "".join(f'msgid "{english}"\nmsgstr "{german}"\n\n' for english, german in TIDE)


@pytest.fixture
def read(octavo, tmp_path):
    """The first three pairs of a file, and the dry run's entry for it."""

    def pairs(name, content=None, *flags):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        template = ["--translation-template", "{source}|{target}"]
        entry = octavo.json(*DRY, *template, "--data", tmp_path / name, *flags)["data"][0]
        return [tuple(one["text"].removesuffix("<|endoftext|>").split("|")) for one in entry["samples"]], entry

    return pairs


def xliff(units, languages='source-language="en-US" target-language="de-DE"'):
    return f'<xliff version="1.2"><file {languages}><body>{units}</body></file></xliff>'


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_xliff_1_gives_its_finished_units_with_their_codes(read):
    units = """
      <group translate="no"><trans-unit id="0"><source>Kept</source><target>Nein</target></trans-unit></group>
      <trans-unit id="1"><source>A draft</source><target state="needs-translation">Entwurf</target></trans-unit>
      <trans-unit id="2"><source>No target</source>
        <alt-trans><source>No target</source><target>Vorschlag</target></alt-trans></trans-unit>
      <trans-unit id="3">
        <source><x id="a"/> and <x id="b"/> <g id="1">press</g> <bpt id="2">&lt;b></bpt>Save<ept id="2">&lt;/b></ept></source>
        <target><x id="b"/> und <x id="a"/> <g id="1">drücken</g> <ph id="3">%s</ph><bx id="4"/>Speichern</target>
        <note>Not text</note></trans-unit>
      <trans-unit id="4"><source>The tide is out. Where is the ferry?</source>
        <seg-source><mrk mtype="seg" mid="1">The tide is out.</mrk> <mrk mtype="seg" mid="2">Where is the ferry?</mrk></seg-source>
        <target><mrk mtype="seg" mid="2">Wo ist die <mrk mtype="term">Fähre</mrk>?</mrk> <mrk mtype="seg" mid="1">Es ist Ebbe.</mrk></target>
      </trans-unit>"""  # noqa: E501
    pairs, entry = read("a.sdlxliff", xliff(units))
    assert pairs == [("{0} and {1} press <b>Save</b>", "{1} und {0} drücken %sSpeichern"), *TIDE]
    assert (entry["examples"], entry["one_sided_rows"], entry["directions"]) == (3, 2, [["en", "de"]])


def test_xliff_2_gives_each_segment(read):
    text = """<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de">
      <x:file id="f"><x:unit id="1">
        <m:matches xmlns:m="m"><m:match><x:source>A match</x:source><x:target>Treffer</x:target></m:match></m:matches>
        <x:originalData><x:data id="o">&lt;i></x:data><x:data id="c">&lt;/i></x:data></x:originalData>
        <x:segment><x:source>The <x:pc id="1" dataRefStart="o" dataRefEnd="c">tide</x:pc></x:source>
          <x:target>Die <x:pc id="1" dataRefStart="o" dataRefEnd="c">Flut</x:pc></x:target></x:segment>
        <x:ignorable><x:source>and</x:source><x:target>und</x:target></x:ignorable>
        <x:segment><x:source>Hi <x:ph id="2" equiv="{name}"/></x:source>
          <x:target><![CDATA[Hallo ]]><x:ph id="2" equiv="{name}"/></x:target></x:segment>
      </x:unit></x:file></x:xliff>"""
    pairs = [("The <i>tide</i>", "Die <i>Flut</i>"), ("Hi {name}", "Hallo {name}")]
    assert read("a.xlf.gz", gzip.compress(text.encode("utf-16")))[0] == pairs
    assert read("a.xlf", text, "--from", "de", "--to", "en")[0] == [pair[::-1] for pair in pairs]


def test_a_catalogue_gives_its_finished_messages(read):
    text = "# A translator\n" * 300 + HEADER.format("de_DE", "ISO-8859-1")
    text += '#, fuzzy, c-format\nmsgid "A guess"\nmsgstr "Geraten"\n\nmsgid "Open"\nmsgstr ""\n\n'
    text += 'msgctxt "menu"\nmsgid ""\n"Say \\"yes\\" "\n"now\\n"\nmsgstr "Sag \\"ja\\"\\n"\n\n'
    text += 'msgid "%d door"\nmsgid_plural "%d doors"\nmsgstr[0] "%d Tür"\nmsgstr[1] "%d Türen"\n\n'
    text += '#~ msgid "Old"\n#~ msgstr "Alt"\n'
    pairs, entry = read("a.po", text.replace("\n", "\r\n").encode("latin-1"))
    assert pairs == [('Say "yes" now', 'Sag "ja"'), ("%d door", "%d Tür"), ("%d doors", "%d Türen")]
    assert (entry["examples"], entry["one_sided_rows"], entry["directions"]) == (3, 2, [["en", "de"]])


@pytest.mark.parametrize(
    ("name", "header", "flags", "direction", "step"),
    [
        ("a.po", "", ["--from", "en", "--to", "de"], ["en", "de"], 1),
        ("de.po", HEADER.format("", "CHARSET"), [], ["en", "de"], 1),
        ("a.po", HEADER.format("de", "UTF-8"), ["--from", "de", "--to", "en"], ["de", "en"], -1),
        ("a.po", HEADER.format("de", "UTF-8"), ["--from", "de"], ["de", "en"], -1),
        ("a.po", HEADER.format("de", "UTF-8"), ["--from", "en-GB"], ["en-gb", "de"], 1),
    ],
)
def test_a_catalogues_languages_come_from_its_header_its_name_or_the_flags(read, name, header, flags, direction, step):
    pairs, entry = read(name, header + MESSAGES, *flags)
    assert (pairs, entry["directions"]) == ([pair[::step] for pair in TIDE], [direction])


def test_each_sheet_of_a_workbook_is_a_table(read, tmp_path):
    runs = pytest.importorskip("openpyxl.cell.rich_text")
    rich = runs.CellRichText("Wo ist ", runs.TextBlock(runs.InlineFont(b=True), "die Fähre"), "?")
    first = [
        ["Strings for the app"],
        [],
        [None, "ID", "English", None, "German"],
        [None, 1, TIDE[0][0], None, TIDE[0][1]],
    ]
    second = [["de", "en"], [rich, TIDE[1][0]], ["=A1", "Not computed"], ["Zwei\nZeilen", "Two\nlines"]]
    workbook(
        tmp_path / "a.xlsx", Notes=[["Ask Anna"]], App=first, Empty=[], Hidden=[["en", "de"], ["x", "y"]], Web=second
    )
    pairs, entry = read("a.xlsx")
    assert pairs == [*TIDE, ("Two\nlines", "Zwei\nZeilen")]
    assert (entry["examples"], entry["one_sided_rows"]) == (3, 1)
    workbook(tmp_path / "b.xlsx", Only=TIDE)
    assert read("b.xlsx", None, "--from", "en", "--to", "de")[0] == TIDE


def test_a_workbook_in_a_folder_is_read_only_without_other_data(read, tmp_path):
    (tmp_path / "data").mkdir()
    workbook(tmp_path / "data/a.xlsx", Sheet=[("en", "de"), TIDE[0]])
    (tmp_path / "data/~$a.xlsx").write_text("Excel's lock")
    assert read("data")[0] == TIDE[:1]
    (tmp_path / "data/de.po").write_text(MESSAGES)
    assert read("data")[0] == TIDE


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.po", MESSAGES, "a.po, line 1: the row has a source, but does not say its languages"),
        ("a.po", 'msgid "a"\nmsgstr "b\n', "a.po, line 2: the text must stand between two quotes"),
        ("a.pot", MESSAGES, "is a gettext template"),
        ("a.xlf", "<tmx/>", "not 'xliff'"),
        ("a.xlf", xliff("<trans-unit><source>a</target>"), "a.xlf, line 1: invalid XML"),
        ("a.xlsx", "en,de\na,b\n", "a.xlsx: "),
    ],
)
def test_a_broken_file_is_refused_with_its_place(octavo, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert message in octavo.refuses(*DRY, "--data", tmp_path / name)


def test_a_doubtful_or_swollen_workbook_is_refused(octavo, tmp_path):
    path = workbook(tmp_path / "a.xlsx", Pairs=[("en", "de"), *TIDE], About=[("Author", "Anna")])
    assert "sheet 'About' has no header" in octavo.refuses(*DRY, "--data", path)
    with zipfile.ZipFile(workbook(path, Pairs=TIDE), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/more.xml", bytes(257 << 20))
    assert "256" in octavo.refuses(*DRY, "--data", path)
