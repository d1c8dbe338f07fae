"""What is not language survives a translation, and terms, memories and detection work through `translate`."""

import json
import math
import random
import re
from collections import Counter
from xml.etree import ElementTree

import pytest
import torch

from model_tools import edit_json
from octavo import Model
from serving import word_translator
from tuning import Base, write_rows

PLACEHOLDERS = ["{0}", "{name}", "%s", "%d", "%1$s", "%(n)d", "{{user.name}}", "${total}", "{}", "%.2f"]
PLACEHOLDERS += ["%04lo", "%'d", "%(n)r", "%<PRIuMAX>", "%L1", "%#@files@", "$HOME", "%H:%M", "%3$d%%"]
ADDRESSES = ["https://example.org/a_(b)?c=1", "zoe@example.org", "www.example.org/x"]
ADDRESSES += ["o'brien@example.org", "https://example.org/wiki/東京"]
WORDS = ["miller", "weir", "Lantern", "counted", "seven", "the", "42", "naïve", "灯籠"]


@pytest.fixture(scope="module")
def words(octavo, tmp_path_factory):
    with Model(word_translator(octavo, tmp_path_factory.getbasetemp()), device="cpu") as model:
        yield model


@pytest.fixture(scope="module", params=[[], ["tags", "terms"]], ids=["probed", "marked"])
def babbler(request, tmp_path_factory):
    """It writes a run of signs and letters that depends on the source's last token, and then ends."""
    base = Base("bytes", "ab cd", tmp_path_factory.mktemp("babbler"))
    weights, id_of = base.model.state_dict(), base.tokenizer.convert_tokens_to_ids
    embedding, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
    for weight in weights.values():
        weight.fill_(weight.dim() == 1)
    chain = [*"<1Ġa%>2{0}3Ċ#d@x/$\\*_]|", "</s>"] if request.param else [*"A%sĠ{0}<B>&'\"Ċ#d@x/$\\*_]|", "</s>"]
    rng, states = random.Random(0), torch.eye(32)
    for token in range(len(embedding)):
        embedding[token] = states[rng.randrange(len(chain) - 6)]
    for state, token in enumerate(chain):
        embedding[id_of(token)] = states[state + 1]
        head[id_of(token), state] = 30 / math.sqrt(32)
    base.model.save_pretrained(base.folder)
    translation = {"version": 1, "template": "{source}", "pairs": [["en", "de"]]}
    translation |= {"version": 2, "follows": {"en de": request.param}} if request.param else {}
    edit_json(base.folder / "config.json", octavo_translation=translation, max_position_embeddings=2048)
    with Model(base.folder, device="cpu") as model:
        yield model


def random_markup(rng, depth=0):
    parts = []
    for _ in range(rng.randint(1, 5)):
        kind, name = rng.random(), rng.choice(["b", "i", "span", "a"])
        if kind < 0.25 and depth < 3:
            inner = random_markup(rng, depth + 1) if kind > 0.03 else ""
            parts.append(f'<{name} id="{rng.randrange(10**6)}">{inner}</{name}>')
        elif kind < 0.45:
            parts.append(rng.choice([*PLACEHOLDERS, *ADDRESSES, '<img id="7"/>', "<br/>"]))
        else:
            parts.append(rng.choice(WORDS) + rng.choice(["", "", "", ",", ". Then"]))
    return " ".join(parts)


def outline(element):
    """The tree of tags, in which siblings may change places."""
    paired = [child for child in element if child.tag not in ("img", "br")]
    return (element.tag, element.get("id"), sorted(map(outline, paired), key=repr))


@pytest.mark.parametrize("handling", ["none", "html", "xml"])
def test_whatever_the_model_writes_codes_come_back_whole(babbler, handling):
    rng = random.Random(handling)
    sources = [random_markup(rng) for _ in range(400)]
    if handling != "none":
        sources = [source.replace("%<PRIuMAX>", "%m") for source in sources]
    results = babbler.translate_batch(sources, tag_handling=handling)
    assert sum(result.text != source for result, source in zip(results, sources, strict=True)) > 300
    known = re.compile("|".join(map(re.escape, sorted(PLACEHOLDERS + ADDRESSES, key=len, reverse=True))))
    for source, result in zip(sources, results, strict=True):
        assert Counter(known.findall(result.text)) == Counter(known.findall(source)), (source, result.text)
        in_order = [
            [one for one in known.findall(text) if one in ("%s", "%d", "%.2f")] for text in (source, result.text)
        ]
        assert in_order[0] == in_order[1]
        tags = re.compile(r"</?(?:b|i|span|a|img|br)\b[^<>]*>")
        assert Counter(tags.findall(result.text)) == Counter(tags.findall(source)), (source, result.text)
        only_tags = "".join(tags.findall(result.text)) if handling == "none" else result.text
        assert outline(ElementTree.fromstring(f"<r>{only_tags}</r>")) == outline(
            ElementTree.fromstring(f"<r>{source.replace('<PRIuMAX>', '')}</r>")
        )


def test_an_icu_message_keeps_its_syntax_whatever_the_model_writes(babbler):
    source = "You have {n, plural, offset:1 =0 {no pears} one {# pear for {name}} other {# pears}} today"
    pattern = r"[^{}]*\{n, plural, offset:1 =0 \{[^{}#']+\} one \{([^']+)\} other \{[^{}#']*#[^{}#']*\}\}[^{}]*"
    result = babbler.translate(source).text
    assert "pear" not in result
    assert re.sub(r"\{name\}|[^{}#]", "", re.fullmatch(pattern, result)[1]) == "#"
    assert result.count("{name}") == 1


@pytest.mark.parametrize("handling", ["html", "xml"])
def test_an_icu_message_keeps_the_tags_in_its_branches(babbler, handling):
    source = "<i>See</i> {n, plural, one {just <b>one</b> pear} other {<b>#</b> pears <img/>}}"
    result = babbler.translate(source, tag_handling=handling).text
    assert "pear" not in result
    ElementTree.fromstring(f"<r>{result}</r>")
    one, other = re.search(r"\{n, plural, one \{([^{}#]+)\} other \{([^{}]+)\}\}", result).groups()
    assert (re.findall("</?b>", one), sorted(re.findall("</?b>|#|<img/>", other))) == (
        ["<b>", "</b>"],
        ["#", "</b>", "<b>", "<img/>"],
    )


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("<b>Red</b> Dog", {}, "<b>Rot</b> Hund"),
        (
            "<p>Green <a href='x' title=Dog>Dog</a>!</p>",
            {"tag_handling": "html"},
            "<p>Grün <a href='x' title=\"Hund\">Hund</a>!</p>",
        ),
        (
            '<ul><li>Red<li translate="no">Dog<li><code>Dog</code></ul>',
            {"tag_handling": "html"},
            '<ul><li>Rot<li translate="no">Dog<li><code>Dog</code></ul>',
        ),
        ("<p>Tag</p>", {"tag_handling": "html"}, "<p>&lt;b&gt;&amp;amp;&lt;/b&gt;</p>"),
        (
            "<t><![CDATA[Dog]]></t><x>Dog</x>",
            {"tag_handling": "xml", "ignore_tags": ["x"]},
            "<t><![CDATA[Hund]]></t><x>Dog</x>",
        ),
        ("{n, plural, one {Dog} other {Red Dog}}", {}, "{n, plural, one {Hund} other {Rot Hund}}"),
        (
            "{n, plural, one {<b>Dog</b>} <!----> other {Red <b>Dog</b>}}",
            {"tag_handling": "xml"},
            "{n, plural, one {<b>Hund</b>} <!----> other {Rot <b>Hund</b>}}",
        ),
        ("Red {0} Dog", {}, "Rot {0} Hund"),
        ("Red {{<b>name</b>}} Dog", {"tag_handling": "html"}, "Rot <b>{{name}}</b> Hund"),
        (
            "<a>Red</a><a>Green Dog</a> | <a>Dog</a>",
            {"tag_handling": "html"},
            "<a>Rot</a><a>Grün Hund</a> | <a>Hund</a>",
        ),
        ("Red Dog", {"glossary": {"RED": "x", "DOG": "y"}}, "Rot Hund"),
        ("Dog’s", {"glossary": {"dog's": "Hunds"}}, "Hunds"),
        (
            "42\n---\n00:00:04,120 --> 00:00:06,900\nDog! 🐶\nhttps://example.org/a?b=1",
            {},
            "42\n---\n00:00:04,120 --> 00:00:06,900\nHund! 🐶\nhttps://example.org/a?b=1",
        ),
        ("Red Dog!", {"glossary": {"dog": "Dackel"}}, "Rot Dackel!"),
        ("Red <i>Dog</i>", {"glossary": {"Dog": "A<B"}, "tag_handling": "xml"}, "Rot <i>A&lt;B</i>"),
        ("Red Dog", {"glossary": {"Red": "Rosa", "Red Dog": "Fuchs", "Do": "x"}}, "Fuchs"),
    ],
)
def test_words_are_translated_within_their_codes(words, source, options, expected):
    assert words.translate(source, source="en", target="de", **options).text == expected


def test_the_outline_of_xml_decides_what_is_one_sentence(words):
    def sentences(**options):
        result = words.translate("<a>Red </a><a>Dog</a>", source="en", target="de", tag_handling="xml", **options)
        assert re.sub(r"\s", "", result.text) == "<a>Rot</a><a>Hund</a>"
        return [one.source for one in result.sentences]

    assert sentences() == sentences(outline_detection=False, splitting_tags=["a"]) == ["Red", "Dog"]
    assert sentences(non_splitting_tags=["a"]) == sentences(outline_detection=False) == ["Red Dog"]


@pytest.mark.parametrize(
    ("handling", "text", "message"),
    [
        ("xml", "Red\n<b>Dog</i>", "line 2, column 9: invalid XML .mismatched"),
        ("xml", "Red <b>Dog", "column 5: <b> is never closed"),
        ("xml", '<!DOCTYPE a [<!ENTITY b SYSTEM "b.txt">]><a>&b;</a>', "declares an entity"),
        ("html", "Red </b>", "column 5: </b> closes nothing"),
        ("html", '<a href="x>Dog</a>', "column 1: this tag never ends"),
        ("html", "<b>" * 200, "nested more than 128"),
    ],
)
def test_broken_markup_is_refused_with_its_place(words, handling, text, message):
    with pytest.raises(ValueError, match=message):
        words.translate(text, target="de", tag_handling=handling)


def test_a_term_replaces_a_word_that_the_model_knows_only_in_a_sentence(octavo, tmp_path):
    pairs = {"The car is red.": "Das Auto ist rot.", "car": "Warte!", "The is red.": "Das ist rot."}
    data = write_rows(tmp_path / "a.jsonl", [{"en": english, "de": german} for english, german in pairs.items()])
    flags = ["--model", "tiny", "--vocab", 290, "--steps", 100, "--seq", 128, "--batch", 1, "--precision", "fp32"]
    octavo("train", *flags, "--data", data, "--keep-noisy", "--device", "cpu", "--out", tmp_path / "run")
    with Model(tmp_path / "run", device="cpu") as model:
        assert [one.text for one in model.translate_batch(list(pairs))] == list(pairs.values())
        assert model.translate("The car is red.", glossary={"car": "Cabrio"}).text == "Das Cabrio ist rot."


def test_a_glossary_and_a_memory_come_from_files(octavo, tmp_path_factory, tmp_path):
    (tmp_path / "terms.csv").write_text("\ufeffDeutsch;English\r\nDackel;Dog\r\n", encoding="utf-8")
    (tmp_path / "memory.tsv").write_text("en\tde\nThe tide is out. Run {0}!\tEbbe. Lauf {0}!\nRed Dog\tRoter Hund\n")
    model = word_translator(octavo, tmp_path_factory.getbasetemp())
    flags = ["translate", "--model", model, "--from", "en", "--glossary", tmp_path / "terms.csv"]
    text = "Green Dog\nThe tide is out. Run {0}!\n<b>Red Dog</b>\n"
    result = octavo.json(*flags, "--memory", tmp_path / "memory.tsv", "--sentences", input=text)
    assert result["translations"] == ["Grün Dackel", "Ebbe. Lauf {0}!", "<b>Roter Dackel</b>"]
    assert [one["from_memory"] for (one,) in result["sentences"]] == [False, True, True]
    (tmp_path / "terms.csv").write_text("Our terms,,\n\nNote,de,en\nshort,Dackel,Dog\n,Rosa,Red\n")
    assert octavo(*flags, input="Red Dog\n").stdout == "Rosa Dackel\n"
    (tmp_path / "terms.csv").write_text("Our terms\nDog,Dackel\n")
    assert "line 1: it has 1 column" in octavo.refuses(*flags, input=text)
    (tmp_path / "terms.csv").write_text("Dog,Dackel\nDog,Pudel\n")
    assert "line 2: 'Dog' has a second target" in octavo.refuses(*flags, input=text)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("Dog,Dackel,en,de\nRed,Rosa,en,de\nRed,Rouge,en,fr\n", "Rosa Dackel"),
        ("Dog,Dackel,EN,DE\n", "Rot Dackel"),
        ("id,note,en,de\n1,,Dog,Dackel\n", "Rot Dackel"),
        ('Dog\t"der ""Dackel"""\n', 'Rot der "Dackel"'),
        ("English (US),German (Germany),fr\nDog,Dackel,Chien\nRed,,Rouge\n", "Rot Dackel"),
    ],
)
def test_a_glossary_gives_only_the_terms_of_its_languages(octavo, tmp_path_factory, tmp_path, table, expected):
    model = word_translator(octavo, tmp_path_factory.getbasetemp())
    flags = ["translate", "--model", model, "--from", "en", "--glossary", tmp_path / "terms.csv"]
    (tmp_path / "terms.csv").write_text(table)
    assert octavo(*flags, input="Red Dog\n").stdout == expected + "\n"
    (tmp_path / "terms.csv").write_text("en,fr\nDog,Chien\n")
    assert "no column for German" in octavo.refuses(*flags, input="Dog\n")


@pytest.mark.parametrize("header", ["source,target,note", "en,de,fr"])
def test_a_memory_is_read_in_the_languages_asked_for_and_matches_with_tags(octavo, tmp_path_factory, tmp_path, header):
    pairs = {
        "The <b>tide</b> is <i>out</i>": "<i>Weg</i> ist die <b>Flut</b>",
        "{n, plural, one {# weir} other {# weirs}}": "{n, plural, one {# Wehr} other {# Wehre}}",
        "<b>Red</b> <i>Dog</i>": "<b>Roter <i></b>Hund</i>",
    }
    (tmp_path / "a.csv").write_text(header + "".join(f'\n"{one}","{other}",x' for one, other in pairs.items()))
    flags = ["translate", "--model", word_translator(octavo, tmp_path_factory.getbasetemp()), "--from", "en"]
    result = octavo.json(*flags, "--memory", tmp_path / "a.csv", "--tag-handling", "html", input="\n".join(pairs))
    assert result["translations"] == [*list(pairs.values())[:2], "<b>Rot</b> <i>Hund</i>"]


def test_alternatives_are_distinct_and_confidence_tells_nonsense_from_the_known(words):
    known, unknown = words.translate_batch(["Red Dog", "Qxz wvk"], source="en", target="de", alternatives=2)
    assert 1 >= known.sentences[0].confidence > unknown.sentences[0].confidence
    assert len({unknown.text, *unknown.alternatives}) == 1 + len(unknown.alternatives) > 1


@pytest.fixture(scope="module")
def detected(octavo, babbler_of_three):
    def detect(file, target):
        flags = ["translate", "--model", babbler_of_three, "--to", target, "--no-split", "--json", "--device", "cpu"]
        return Counter(json.loads(octavo(*flags, input=file.read_bytes(), check=False).stdout)["detected"])

    return detect


@pytest.fixture(scope="module")
def babbler_of_three(tmp_path_factory):
    """It writes one letter and ends."""
    base = Base("bytes", "ab cd", tmp_path_factory.mktemp("three"))
    weights, id_of = base.model.state_dict(), base.tokenizer.convert_tokens_to_ids
    for weight in weights.values():
        weight.fill_(weight.dim() == 1)
    weights["model.embed_tokens.weight"][:, 0] = 1
    weights["model.embed_tokens.weight"][id_of("~")] = torch.eye(32)[1]
    weights["lm_head.weight"][id_of("~"), 0] = weights["lm_head.weight"][id_of("</s>"), 1] = 5
    base.model.save_pretrained(base.folder)
    pairs = [[one, other] for one in ("en", "de", "ja") for other in ("en", "de", "ja", "fr") if one != other]
    translation = {"version": 1, "template": "{source}", "pairs": pairs}
    edit_json(base.folder / "config.json", octavo_translation=translation, max_position_embeddings=2048)
    return base.folder


@pytest.mark.parametrize("language", ["en", "de", "ja"])
def test_the_source_language_is_detected(detected, shared_data, language):
    found = detected(shared_data("flores200") / f"devtest.{language}", "fr")
    print(found)
    assert found[language] >= 0.98 * found.total()


@pytest.mark.parametrize(("other", "source", "target"), [("de", "de", "en"), ("de", "en", "de"), ("ja", "ja", "en")])
def test_short_sentences_are_seldom_taken_for_translated(detected, shared_data, other, source, target):
    found = detected(shared_data(f"tatoeba-en-{other}") / f"test.{source}", target)
    print(found)
    assert found[target] <= 0.002 * found.total()


def test_only_detection_leaves_a_text_as_it_is(words):
    text = "Die Fähre legt jeden Morgen um sieben Uhr ab, sofern das Wetter es erlaubt."
    result = words.translate(text, target="de")
    assert (result.text, result.source) == (text, "de")
    assert words.translate("Dog", source="en", target="de").source == "en"
    with pytest.raises(ValueError, match="cannot follow a formality"):
        words.translate("Dog", target="de", formality="more")
