"""The patterns of `Split` against Oniguruma, as the `tokenizers` library runs it."""

import itertools
import json
import random

import pytest
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenizer_tools import (
    CHARACTERS,
    LLAMA3_PATTERN,
    ask_driver,
    assert_encodes_alike,
    boundary_tokenizer,
    random_unicode,
    then_bytes,
)

BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
LETTERS = (
    "aaaabbbcAB   \n\n\r\t\x0b\x85\u180e\u2028éÉkK\u212asſßiİı1²٣_-.$&]{海ー\u200d\u0301Ⓐ\U0002ebf0\U00010d50\U00010d70"
)
TEXT = "".join(random.Random(0).choices(LETTERS, k=4000)) + "a{,}pL\n"

# Most of these mean something else in Perl's syntax, or are not valid in it.
PATTERNS = {
    "types": [r"\s+", r"\w+", r"[\w]+", r"\W", r"\d", r"\h+", r"\H+", r"\v", r"\R", r"\N+", r"\O{3}", r"(?W)\w+"],
    "anchors": [r"^.", r".$", r"\n^", r"^", r"$", r"\A.", r".\Z", r"\O\z", r"\b", r"\B.", r"\ba\b"],
    "options": [r"(?m).{3}", r"a(?i)b|c", r"(?i:a(?-i)b)", "(?x) a + # b\n | c", r"a(?#b)+"],
    "classes": [r"[a-c&&[^b]]+", r"[^\s[ab]]+", r"[]a]", r"[a-c-k]", r"[\w-]+", r"[[:punct:]]", r"[[:^alpha:]]"],
    "repeats": [r"a{,2}b", r"a{,}", r"a{1,2}+", r"a{2}?b", r"a{2,1}a", r"a++a|b", r".+?b", r"(?:a|)*b", r"(ab?){2,3}"],
    "case": [r"(?i)k", r"(?i:s)", r"(?i)i", r"(?i)[a-z]+", r"(?i)\p{Lu}", r"(?i)[^\p{Ll}]", r"(?i)\x{10d50}"],
    "escapes": [r"\xc3\xa9", r"\u00e9", r"\x{6d77}", r"\o{141}", r"\012", r"\pL", r"\p{^L}", r"\p{ lower-case letter}"],
    "groups": [r"(?<=a+)b", r"(?<!a|bb)c", r"(?>a|ab)c", r"(?<name>a)b", r"(.)\1+", r"(?:(a)|b)\1", r"(?=a)", ""],
    "places": [r"\Ga", r"\G.", r"a\Kb", r"a\K", r"\cJ", r"a(*FAIL)|b", r"(?P)\w\b"],
    "references": [r"(a\g<1>?)", r"(?<x>.)\k<x>", r"(.)\k<-1>", r"(?:\2b|(a)(a))+", r"(?<x>a)|(?<x>b)"],
    "conditions": [r"(a)?(?(1)b|c)", r"(?<x>a)?(?(<x>)b)"],
    "properties": [r"\p{Uppercase_Letter}", r"\p{Kana}", r"\p{Common}", r"\p{Math}", r"[\p{Han}\p{Emoji}\p{Lu}\s]+"],
    "negations": [r"[\S\n]+", r"[^\S\n]+", r"[\P{L}\P{Ll}]", r"[^\W\d]+", r"[a&&]", r"\p{Cn}"],
    "published": [r" ?[^(\s|[.,!?…。，、।۔،])]+", r"(?=(\d{3})+(?!\d))", r"[\p{Lo}\p{M}&&[^\p{Han}]]+", r"\s+$"],
}
PROPERTIES = ["Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S", "Z", "C", "Han", "Latin", "Word", "Alpha", "Emoji"]

REFUSED = [
    (r"(?i)ß", "fold to another number of letters"),
    (r"(?i:'ss)", "fold to another number of letters"),
    (r"(?i)[\p{L}]", "folds to several"),
    (r"(?:a?|b){2}", "a counted repeat of what may be empty"),
    (r"(?<!a\R)b", r"\R in a lookbehind"),
    (r"(?<=b.*)a", "lookbehind"),
    (r"(?i)(.)\1", "(?i) over a back-reference"),
    (r"\X", r"the escape \X"),
    (r"(?=\g<1>)(a\K)", r"\g beside"),
    (r"\y", r"the escape \y"),
    (r"(a|b)\g<1>\1", r"\g beside a back-reference"),
    (r"(a|b\1)+", "from inside it"),
    (r"(?~ab)", "the group (?~"),
    (r"(?(a)b|c)", "the condition"),
    (r"\p{In_Thai}", r"the property \p{In_Thai}"),
    ("(" * 100 + ")" * 100, "nesting of over 64 levels"),
    (r"(?:(?:ab){999}){999}", "too large"),
]
INVALID = ["(a", "a)", "[a", "[]", "*a", "[b-a]", r"[\d-a]", r"\xe9", r"\u12", r"\2(a)", "(?s).", "[[:x:]]", "a\\"]

# A leading `(?!c)`, and the last letters of a text, keep PCRE2 from the shortcuts with which it would be done at once.
HOSTILE = [
    (r"(a+)+b", "a" * 100 + "cb"),
    (r"(?:a|aa)*c", "a" * 200 + "bc"),
    (r"(?:a?)*(?:a*)*\d", "a" * 100),
    ("a?" * 40 + "a" * 40 + r"\d", "a" * 100),
    ("(?:a|.)" * 40 + r"\d", "a" * 100),
    (r"(?!c)a*b", "a" * 200_000 + "cb"),
    (r"(?!c)a*+b", "a" * 200_000 + "cb"),
    (r"a(?=a*+\z)", "a" * 200_000),
    (r"(?:a(?=a*+\z))*+", "a" * 200_000),
    (r"a{60000}", ("a" * 59_999 + "b") * 4),
    (r"(?<=b.{60000})a", "a" * 200_000),
    (r"(a+)\1b", "a" * 200_000 + "cb"),
    (r"(?!c)\s+$", " " * 200_000 + "a"),
]


def splitter(pattern, behavior="isolated", invert=False):
    tokenizer = boundary_tokenizer()
    tokenizer.pre_tokenizer = then_bytes(pre_tokenizers.Split(pattern, behavior, invert))
    return tokenizer


def assert_all_alike(tokenizers, text):
    results = ask_driver([{"file": tokenizer.to_str(), "text": text} for tokenizer in tokenizers])
    for tokenizer, result in zip(tokenizers, results, strict=True):
        print(tokenizer.pre_tokenizer)  # pytest shows it after a failure
        assert_encodes_alike(result, tokenizer.encode(text).ids)


def error_of(pattern, text=""):
    file = json.loads(splitter("a").to_str())
    file["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": pattern}
    return ask_driver([{"file": json.dumps(file), "text": text}])[0]["error"]


@pytest.mark.parametrize("topic", PATTERNS)
def test_patterns_mean_what_they_do_in_the_library(topic):
    assert_all_alike([splitter(Regex(pattern)) for pattern in PATTERNS[topic]], TEXT)


def test_every_behavior():
    patterns = ["a", "ab", ".", "{", "", *map(Regex, ["a+", "a*", r"\s|b+", r"\b", "a(?=b)"])]
    assert_all_alike([splitter(*case) for case in itertools.product(patterns, BEHAVIORS, [False, True])], TEXT[:1000])


def test_properties_follow_the_unicode_of_the_library():
    """The text has every character of the planes in use that differs in some property from a neighbour."""
    classes = [rf"\p{{{name}}}" for name in PROPERTIES]
    everything = "".join(CHARACTERS[:0x32000])
    edges = set()
    for one in classes:
        for _, (begin, end) in pre_tokenizers.Split(Regex(one + "+"), "isolated").pre_tokenize_str(everything):
            edges |= {everything[begin], everything[end - 1]}
    assert_all_alike([splitter(Regex(one), "removed") for one in classes], "".join(sorted(edges)))


def random_pattern(rng, depth):
    atoms = [*"aabbc ", r"\n", ".", r"\s", r"\S", r"\w", r"\d", "[ab]", "[^a]", r"\p{L}"]
    repeats = ["?", "*", "+", "??", "+?", "?+", "*+", "++"]

    def part():
        if rng.random() < 0.1:
            return rng.choice(["^", "$", r"\A", r"\z", r"\b", r"(?<=a)", r"(?<!\S)", r"(?!\S)", "(?=b|c )"])
        if depth > 0 and rng.random() < 0.2:
            return rng.choice(["(", "(?:", "(?>"]) + "a" * rng.randrange(2) + random_pattern(rng, depth - 1) + ")"
        return rng.choice(atoms) + rng.choice([*repeats, "{2}", "{1,3}", *[""] * 10])

    return "|".join("".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 3)))


def test_random_patterns():
    rng = random.Random(1)
    cases = [(Regex(random_pattern(rng, 2)), rng.choice(BEHAVIORS), rng.random() < 0.5) for _ in range(400)]
    text = "".join(filter(str.isascii, TEXT[:500]))  # with some of these, Oniguruma ends a match inside a character
    assert_all_alike([splitter(*case) for case in cases], text)


def test_what_has_no_exact_counterpart_is_refused_by_name():
    for pattern, name in REFUSED:
        Regex(pattern)
        assert name in error_of(pattern), pattern


def test_what_the_library_refuses_is_refused():
    for pattern in INVALID:
        with pytest.raises(Exception, match="Oniguruma error"):
            Regex(pattern)
        assert f"the pattern {json.dumps(pattern)} has " in error_of(pattern)


@pytest.mark.parametrize(("pattern", "text"), HOSTILE, ids=[pattern[:20] for pattern, _ in HOSTILE])
def test_a_hostile_pattern_ends_with_an_error(pattern, text):
    assert f"`{pattern}` takes too long" in error_of(pattern, text)


def test_a_hostile_pattern_stops_the_program_with_its_message(octavo, tmp_path):
    splitter(Regex("(a+)+b")).save(str(tmp_path / "tokenizer.json"))
    assert "`(a+)+b` takes too long" in octavo.refuses("tokenize", "--model", tmp_path, input="a" * 100 + "cb")


@pytest.mark.parametrize("pattern", [LLAMA3_PATTERN, r"(?:[^\S\n]|\w)+"], ids=["llama3", "group"])
def test_an_ordinary_pattern_takes_long_runs(pattern):
    file = splitter(Regex(pattern)).to_str()
    (result,) = ask_driver([{"file": file, "text": "".join(run * 1_000_000 for run in " 7a")}])
    assert "error" not in result


def test_a_text_cannot_grow_without_bound():
    tokenizer = boundary_tokenizer()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Replace("a", "a" * 10)] * 20)
    (result,) = ask_driver([{"file": tokenizer.to_str(), "text": random_unicode(seed=0, parts=1000) + "a"}])
    assert "over 64 times as long" in result["error"]
