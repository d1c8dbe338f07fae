"""A document keeps all but its text, as independent readers of each format see it."""

import re
import shutil
import subprocess
import zipfile

import pytest

from octavo import InputError, Model
from serving import MARKUP, word_translator
from tuning import write_rows

MARKDOWN = """\
---
title: Dog
---
# Red Dog #

Green
=====

> **Red** [Dog](https://example.org/a_b "Dog")

- [x] Green
  Dog!
- ![Dog](dog.png) `Dog`

| Red | Dog |
| --- | --- |
| _Green_ | 42 |

```
Dog
```

<p align="center">Dog</p>

[Dog]: https://example.org
"""
SRT = "1\r\n00:00:01,000 --> 00:00:02,000\r\n<i>Red\r\nDog</i>\r\n\r\n"
SRT += "2\r\n00:00:03,000 --> 00:00:04,000\r\n- Green!\r\n- {\\an8}\r\n"
PO = r"""# Dog
msgid ""
msgstr "Content-Type: text/plain; charset=CHARSET\n"

#, c-format
msgctxt "Green"
msgid "Red %s "
"Dog\n"
msgstr ""

msgid "Dog"
msgid_plural "Green Dog"
msgstr[0] ""
msgstr[1] ""

msgid "Green"
msgstr "Lind"
"""
XLIFF_1 = """<?xml version="1.0"?>
<xliff version="1.2"><file source-language="en"{}><body>
<trans-unit id="1"><source><g id="1">Red</g> Dog</source>{}<note>Dog</note></trans-unit>
<trans-unit id="2"><source>Red <bpt id="1">&lt;b></bpt>Dog<ept id="1">&lt;/b></ept></source>{}</trans-unit>
<trans-unit id="3" translate="no"><source>Dog</source></trans-unit>
<trans-unit id="4"><source>Dog</source><target>Dackel</target></trans-unit>
</body></file></xliff>
"""
XLIFF_2 = """<xliff version="2.0" srcLang="en"{}><file id="f"><unit id="1">\
<segment><source><pc id="1">Red</pc> Dog</source>\
{}</segment></unit></file></xliff>"""
HTML = "<!DOCTYPE html><meta charset=utf-8><title>{1}</title><style>Dog</style>"
HTML += '<div>{0} <B>{1}</B><p><img alt="{1}">&nbsp;</i>'


@pytest.fixture(scope="module")
def translate(octavo, tmp_path_factory):
    def run(file):
        out = file.with_stem("translated")
        model.translate_document(file, out, source="en", target="de")
        return out

    with Model(word_translator(octavo, tmp_path_factory.getbasetemp()), device="cpu") as model:
        yield run


def markdown_in_german():
    text = MARKDOWN
    for words in ("# Red Dog", "Green", "**Red** [Dog]", "  Dog!", "![Dog]", "| Red | Dog", ">Dog<"):
        text = text.replace(words, words.replace("Red", "Rot").replace("Dog", "Hund").replace("Green", "Grün"))
    return text


TEXT_FORMATS = {
    "txt": ("\ufeff  Red Dog!\r\n\r\n42\r\n", "\ufeff  Rot Hund!\r\n\r\n42\r\n"),
    "html": (HTML.format("Red", "Dog"), HTML.format("Rot", "Hund")),
    "md": (MARKDOWN, markdown_in_german()),
    "srt": (SRT, SRT.replace("Red", "Rot").replace("Dog", "Hund").replace("Green", "Grün")),
    "po": (
        PO,
        PO.replace("CHARSET", "UTF-8")
        .replace('"\nmsgstr ""', '"\nmsgstr "Rot %s Hund\\n"')
        .replace('[0] ""', '[0] "Hund"')
        .replace('[1] ""', '[1] "Grün Hund"'),
    ),
    "xlf": (
        XLIFF_1.format("", "", '<target state="new"/>'),
        XLIFF_1.format(
            ' target-language="de"',
            '<target><g id="1">Rot</g> Hund</target>',
            '<target state="needs-review-translation">'
            'Rot <bpt id="1">&lt;b></bpt>Hund<ept id="1">&lt;/b></ept></target>',
        ),
    ),
    "xliff": (XLIFF_2.format("", ""), XLIFF_2.format(' trgLang="de"', '<target><pc id="1">Rot</pc> Hund</target>')),
}


@pytest.mark.parametrize("suffix", TEXT_FORMATS)
def test_only_the_text_changes(translate, tmp_path, suffix):
    source, expected = TEXT_FORMATS[suffix]
    (tmp_path / f"a.{suffix}").write_bytes(source.encode())
    assert translate(tmp_path / f"a.{suffix}").read_bytes().decode() == expected


SEGMENTS = """<xliff version="1.2"><file source-language="en" target-language="{}"><trans-unit id="1">\
<source>Dog Red</source><seg-source><mrk mtype="seg" mid="1">Dog</mrk> <mrk mtype="seg" mid="2">Red</mrk></seg-source>\
<target><mrk mtype="seg" mid="1">Dackel</mrk> <mrk mtype="seg" mid="2"{}</target></trans-unit></file></xliff>"""
TEMPLATE = 'msgid ""\nmsgstr ""\n"Language: {}\\n"\n"Plural-Forms: nplurals={}; plural={};\\n"\n'
CUE = "1\n00:00:01,000 --> 00:00:02,000\n"


@pytest.mark.parametrize(
    ("suffix", "source", "expected"),
    [
        ("html", "<code>a?charset=utf8mb4</code><p>Dog", "<code>a?charset=utf8mb4</code><p>Hund"),
        ("html", '<script charset="latin1">é</script><meta charset="utf-8">', None),
        ("xlf", "<xliff><!-- encoding=base64 --></xliff>", None),
        ("xlf", SEGMENTS.format("de-DE", "/>"), SEGMENTS.format("de-DE", ">Rot</mrk>")),
        ("xlf", SEGMENTS.format("en", "></mrk>"), SEGMENTS.format("de", ">Rot</mrk>")),
        ("pot", TEMPLATE.format("", "INTEGER", "EXPRESSION"), TEMPLATE.format("de", 2, "(n != 1)")),
        ("srt", CUE + "{\\an8}Red Dog\n<i>- Dog!</i>\n", CUE + "{\\an8}Rot Hund\n<i>- Hund!</i>\n"),
        ("md", "---\n\n# Dog\ntitle: Dog\n---\nDog\n", "---\n\n# Dog\ntitle: Dog\n---\nHund\n"),
        ("md", '<kbd>Dog</kbd> <span translate="no">Red</span>\n\n$Dog^2$\n\n$$\nDog\n$$\n', None),
        ("md", ":::tip\nDog\n:::\n\n!!! note\n    Red\n", ":::tip\nHund\n:::\n\n!!! note\n    Rot\n"),
        ("md", "[Dog]\n\n[Red][]\n\n[dog]: /a\n", "[Hund][Dog]\n\n[Rot][Red]\n\n[dog]: /a\n"),
        ("md", "[Red Dog]\n\n[Dog]\n\n[[Red Dog]]\n", "[Rot Hund]\n\n[Dog]\n\n[[Red Dog]]\n"),
        ("md", "[Red](/a) | [Green Dog](/b)\n[Dog](/c)\n", "[Rot](/a) | [Grün Hund](/b)\n[Hund](/c)\n"),
    ],
)
def test_syntax_is_told_from_words(translate, tmp_path, suffix, source, expected):
    (tmp_path / f"a.{suffix}").write_text(source, encoding="utf-8")
    assert translate(tmp_path / f"a.{suffix}").read_text(encoding="utf-8") == (expected or source)


def test_the_models_output_is_never_markup(translate, tmp_path):
    markdown = pytest.importorskip("markdown_it")
    (tmp_path / "a.md").write_text("Tag\n")
    assert (
        markdown.MarkdownIt().render(translate(tmp_path / "a.md").read_text())
        == "<p>&lt;b&gt;&amp;amp;&lt;/b&gt;</p>\n"
    )
    (tmp_path / "a.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nTag\n")
    assert "<" not in translate(tmp_path / "a.srt").read_text()


def test_a_file_in_the_encoding_that_it_declares_becomes_utf8(translate, tmp_path):
    (tmp_path / "a.html").write_bytes('<meta charset="windows-1252"><!-- é --><p>Green'.encode("cp1252"))
    assert translate(tmp_path / "a.html").read_text() == '<meta charset="UTF-8"><!-- é --><p>Grün'


def word_file(folder):
    document = pytest.importorskip("docx").Document()
    document.add_heading("Green Dog")
    paragraph = document.add_paragraph()
    paragraph.add_run("Re").bold = True
    paragraph.add_run("d").bold = True
    paragraph.add_run(" Dog!\tTag")
    document.add_table(1, 2, "Table Grid").cell(0, 1).text = "Dog"
    document.sections[0].header.paragraphs[0].text = "Green"
    document.save(folder / "a.docx")
    return folder / "a.docx"


def slides_file(folder):
    slides = pytest.importorskip("pptx").Presentation()
    slide = slides.slides.add_slide(slides.slide_layouts[1])
    slide.shapes.title.text = "Green Dog"
    paragraph = slide.placeholders[1].text_frame.paragraphs[0]
    paragraph.add_run().text = "Green "
    paragraph.add_run().text = "Dog"
    paragraph.runs[1].font.italic = True
    slide.notes_slide.notes_text_frame.text = "Tag"
    slides.save(folder / "a.pptx")
    return folder / "a.pptx"


def sheet_file(folder):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in (["Red", "Green"], ["Green Dog", 42], ["Tag", '=IF(B2>1,"Dog",0)']):
        book.active.append(row)
    book.active.add_table(openpyxl.worksheet.table.Table(displayName="Dogs", ref="A1:B3"))
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def test_word_keeps_its_runs_tables_and_headers(translate, tmp_path):
    out = translate(word_file(tmp_path))
    document = pytest.importorskip("docx").Document(out)
    assert [(one.text, one.style.name) for one in document.paragraphs] == [
        ("Grün Hund", "Heading 1"),
        (f"Rot Hund!\t{MARKUP}", "Normal"),
    ]
    assert [run.text for run in document.paragraphs[1].runs if run.bold] == ["Rot"]
    assert (document.tables[0].cell(0, 1).text, document.sections[0].header.paragraphs[0].text) == ("Hund", "Grün")
    with zipfile.ZipFile(tmp_path / "a.docx") as before, zipfile.ZipFile(out) as after:
        assert before.namelist() == after.namelist()
        changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    assert sorted(changed) == ["word/document.xml", "word/header1.xml"]


def test_word_keeps_a_divided_placeholder_and_a_link_that_is_a_field(translate, tmp_path):
    def run(inner, look=""):
        return f"<w:r><w:rPr>{look}</w:rPr>{inner}</w:r>"

    def text(words, look=""):
        return run(f'<w:t xml:space="preserve">{words}</w:t>', look)

    def link(words):
        begin, separate, end = (run(f'<w:fldChar w:fldCharType="{kind}"/>') for kind in ("begin", "separate", "end"))
        return begin + run('<w:instrText>HYPERLINK "a"</w:instrText>') + separate + text(words) + end

    def body(*paragraphs):
        return '<w:document xmlns:w="w">' + "".join(f"<w:p>{one}</w:p>" for one in paragraphs) + "</w:document>"

    divided = text("Green Dog {{") + "<w:proofErr/>" + text("name", "<w:b/>") + text("}}")
    office_with(tmp_path / "a.docx", body(divided, text("Red ") + link("Dog") + text("!")).encode())
    with zipfile.ZipFile(translate(tmp_path / "a.docx")) as archive:
        written = archive.read("word/document.xml").decode()
    assert text("{{name}}", "<w:b/>") in written
    assert "Hund" in written.partition("separate")[2].partition('"end"')[0]
    assert re.sub("<w:instrText>.*?>|<.*?>", "", written).endswith("Rot Hund!")


def test_a_chart_has_its_labels_translated(translate, tmp_path):
    pptx = pytest.importorskip("pptx")
    slides, data = pptx.Presentation(), pytest.importorskip("pptx.chart.data").CategoryChartData()
    data.categories = ["Red", "Green"]
    data.add_series("Dog", [1, 2])
    slides.slides.add_slide(slides.slide_layouts[6]).shapes.add_chart(51, 0, 0, 10**6, 10**6, data)
    slides.save(tmp_path / "a.pptx")
    (plot,) = pptx.Presentation(translate(tmp_path / "a.pptx")).slides[0].shapes[0].chart.plots
    assert (list(plot.categories), plot.series[0].name, plot.series[0].values) == (["Rot", "Grün"], "Hund", (1, 2))


def test_powerpoint_keeps_its_runs_and_notes(translate, tmp_path):
    (slide,) = pytest.importorskip("pptx").Presentation(translate(slides_file(tmp_path))).slides
    assert (slide.shapes.title.text, slide.notes_slide.notes_text_frame.text) == ("Grün Hund", MARKUP)
    runs = slide.placeholders[1].text_frame.paragraphs[0].runs
    assert [(run.text, run.font.italic) for run in runs] == [("Grün ", None), ("Hund", True)]


def test_excel_keeps_its_numbers_formulas_and_the_names_of_table_columns(translate, tmp_path):
    sheet = pytest.importorskip("openpyxl").load_workbook(translate(sheet_file(tmp_path))).active
    assert list(sheet.values) == [("Red", "Green"), ("Grün Hund", 42), (MARKUP, '=IF(B2>1,"Dog",0)')]


@pytest.mark.parametrize("make", [word_file, slides_file, sheet_file])
def test_libreoffice_shows_the_translation(translate, tmp_path, make):
    if not (shutil.which("soffice") and shutil.which("pdftotext")):
        pytest.skip("LibreOffice or pdftotext is not installed")
    command = [
        "soffice",
        f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}",
        "--headless",
        "--convert-to",
        "pdf",
    ]
    subprocess.run([*command, translate(make(tmp_path))], cwd=tmp_path, check=True, capture_output=True, timeout=120)
    assert "Grün Hund" in subprocess.check_output(["pdftotext", tmp_path / "translated.pdf", "-"], text=True)


def office_with(file, *chunks):
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("word/document.xml", "w") as part,
    ):
        for chunk in chunks:
            part.write(chunk)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", b"%PDF-1.7", "is a PDF"),
        ("a.odt", b"PK", "no format that can be translated"),
        ("a.docx", b"Dog", "damaged"),
        ("a.docx", [b" " * 2**20] * 257, "unpacks to over 256"),
        ("a.docx", [b'<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><a>&c;</a>'], "document.xml, line 1.*entity"),
        ("a.xlf", b"<xliff><file></xliff>", "line 1, column 16: invalid XML"),
        ("a.po", b'msgid "Dog\nmsgstr ""', "line 1: the text must stand between two quotes"),
        ("a.xlf", SEGMENTS.format("fr", "/>").encode(), "its target language is 'fr'"),
        ("a.po", TEMPLATE.format("fr_CA", 2, "n>1").encode(), "its target language is 'fr_CA'"),
        ("a.srt", b"Dog", "no cue has times"),
        ("a.txt", b"Gr\xfcn", "line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_document_is_refused_and_nothing_is_written(translate, tmp_path, name, content, message):
    office_with(tmp_path / name, *content) if isinstance(content, list) else (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        translate(tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_the_command_writes_a_document_but_never_over_itself(octavo, tmp_path_factory, tmp_path):
    (tmp_path / "a.md").write_text("*Red* Dog\n")
    flags = ["translate", "--model", word_translator(octavo, tmp_path_factory.getbasetemp()), "--to", "de"]
    assert octavo.json(*flags, "--document", tmp_path / "a.md", "--out", tmp_path / "b.md")["translated"] == 1
    assert (tmp_path / "b.md").read_text() == "*Rot* Hund\n"
    assert "the document itself" in octavo.refuses(*flags, "--document", tmp_path / "a.md", "--out", tmp_path / "a.md")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (["--document", "a.md"], "needs --out"),
        (["--out", "b.md"], "`> b.md`"),
        (["--document", "a.md", "--out", "b.pdf"], "end the name in .md"),
        (["--document", "a.md", "--out", "b.DOCX"], "end the name in .md"),
    ],
)
def test_the_command_refuses_an_output_that_it_would_not_write(octavo, tmp_path_factory, tmp_path, files, words):
    (tmp_path / "a.md").write_text("Dog\n")
    flags = ["translate", "--model", word_translator(octavo, tmp_path_factory.getbasetemp()), "--to", "de"]
    assert words in octavo.refuses(*flags, *files, input="Dog\n", cwd=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["a.md"]
    for name in ("b.markdown", "b.de"):
        octavo(*flags, "--document", "a.md", "--out", name, cwd=tmp_path)
        assert (tmp_path / name).read_text() == "Hund\n"


def test_a_document_gets_no_full_stop_that_it_lacks(octavo, tmp_path):
    rows = [{"en": english, "de": "Hund."} for english in ("Dog", "Dog.")]
    flags = ["--model", "tiny", "--vocab", 270, "--steps", 60, "--seq", 64, "--batch", 1, "--precision", "fp32"]
    octavo("train", *flags, "--data", write_rows(tmp_path / "a.jsonl", rows), "--out", tmp_path / "run")
    (tmp_path / "a.md").write_text("# Dog\n\nDog.\n")
    with Model(tmp_path / "run", device="cpu") as model:
        assert model.translate("Dog").text == "Hund."
        model.translate_document(tmp_path / "a.md", tmp_path / "b.md")
    assert (tmp_path / "b.md").read_text() == "# Hund\n\nHund.\n"
