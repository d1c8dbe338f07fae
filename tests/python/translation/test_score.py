"""BLEU and chrF against sacreBLEU."""

import gzip
import itertools
import random

import pytest

# What the tokenizer treats specially, every kind of white space, and what only looks like some.
PARTS = [
    *("a", "b", "ab", "Über", "1", "20", "３", "雨", "。", "😀", "e\u0301"),
    *"“—⩭⩮⿟⿠のㄅ㇯䶵䶶龻龼侮︐￯𠀀",
    *("<skipped>", "&quot;", "&amp;", "&lt;", "gt;"),
    *".,.,--'\"&()/:?@[\\]_`{~$",
    *"     \t\v\f\r\x1c\x1f\x85\xa0\u1680\u2003\u2028\u202f\u3000\u200b\u180e\ufeff",
]


def write(file, lines, end="\n", encoding="utf-8"):
    file.write_bytes("".join(line + end for line in lines).encode(encoding))
    return file


def files_of(folder, hypotheses, references):
    names = [write(folder / f"ref{index}", lines) for index, lines in enumerate(references)]
    return ["--hyp", write(folder / "hyp", hypotheses), "--ref", *names]


def assert_as_sacrebleu(octavo, sacrebleu, folder, hypotheses, references, tokenize, named=True):
    flags = ["--tokenize", tokenize] if named else []
    result = octavo.json("score", *files_of(folder, hypotheses, references), *flags, "--resamples", 0)
    for name, metric in (("bleu", sacrebleu.BLEU(tokenize=tokenize, force=True)), ("chrf", sacrebleu.CHRF())):
        assert result[name] == pytest.approx(metric.corpus_score(hypotheses, references).score, abs=1e-9)
        assert str(metric.get_signature()).startswith(result[f"{name}_signature"] + "|version:")
    return result


def damaged(parts, rng, others):
    """With some parts left out, doubled or replaced."""
    return [
        new for part in parts for new in rng.choices([[part], [], [part] * 2, [rng.choice(others)]], [9, 1, 1, 1])[0]
    ]


@pytest.mark.parametrize("tokenize", ["13a", "char", "zh"])
@pytest.mark.parametrize("sets", [1, 3])
def test_random_text(octavo, sacrebleu, tmp_path, tokenize, sets):
    rng = random.Random(sets)
    lines = [["a"]] + [rng.choices(PARTS, k=rng.choice([0, 1, 3, 8, 30])) for _ in range(400)]
    hypotheses, *references = (["".join(damaged(line, rng, PARTS)) for line in lines] for _ in range(sets + 1))
    assert 20 < assert_as_sacrebleu(octavo, sacrebleu, tmp_path, hypotheses, references, tokenize)["bleu"] < 95


@pytest.mark.parametrize(
    ("hypothesis", "reference"),
    [("", "a b"), ("a b", ""), ("a b c", "a b c"), ("a b c d", "d c b a"), ("w x y z", "a b c d"), ("a b c d", "a")],
)
def test_sentences_too_short_or_too_wrong_for_some_order(octavo, sacrebleu, tmp_path, hypothesis, reference):
    assert_as_sacrebleu(octavo, sacrebleu, tmp_path, [hypothesis], [[reference]], "13a")


@pytest.mark.parametrize(
    ("data", "file", "tokenize"),
    [
        ("flores200", "devtest.de", "13a"),
        ("flores200", "devtest.ja", "char"),
        ("tatoeba-en-de", "test.de", "13a"),
        ("tatoeba-en-ja", "test.ja", "char"),
    ],
)
def test_real_text(octavo, sacrebleu, shared_data, tmp_path, data, file, tokenize):
    references = (shared_data(data) / file).read_text(encoding="utf-8").split("\n")[:-1]
    rng, gap = random.Random(0), " " if tokenize == "13a" else ""
    lines = [line.split(gap) if gap else list(line) for line in references]
    hypotheses = [gap.join(damaged(line, rng, lines[0])) for line in lines]
    assert 20 < assert_as_sacrebleu(octavo, sacrebleu, tmp_path, hypotheses, [references], tokenize, False)["bleu"] < 95


@pytest.fixture
def texts():
    rng = random.Random(0)
    words = [f"w{number}" for number in range(50)]
    lines = [rng.choices(words, k=rng.randint(4, 12)) for _ in range(300)]
    return [" ".join(damaged(line, rng, words)) for line in lines], [[" ".join(line) for line in lines]]


def test_intervals_follow_the_seed_and_are_as_wide_as_sacrebleus(octavo, sacrebleu, texts, tmp_path):
    command = ["score", *files_of(tmp_path, *texts)]
    result = octavo.json(*command)
    assert result == octavo.json(*command) != octavo.json(*command, "--seed", 1)
    for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        low, high = result[f"{name}_interval"]
        assert low < result[name] < high
        assert (high - low) / 2 == pytest.approx(metric.corpus_score(*texts, n_bootstrap=1000)._ci, rel=0.15)
    assert f"BLEU {result['bleu']:.2f} (95%: {result['bleu_interval'][0]:.2f} to" in octavo(*command).stdout


def test_files_score_the_same_however_they_were_saved(octavo, texts, tmp_path):
    command = ["score", *files_of(tmp_path, *texts)]
    expected, file = octavo.json(*command), tmp_path / "hyp"
    clean = file.read_bytes()
    for end, encoding in (("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "utf-16")):
        write(file, texts[0], end, encoding)
        assert octavo.json(*command) == expected
    for content in (clean[:-1], clean + b"\n \n", gzip.compress(clean)):
        file.write_bytes(content)
        assert octavo.json(*command) == expected


def test_bad_files_are_refused(octavo, tmp_path):
    message = octavo.refuses("score", *files_of(tmp_path, ["a", "b"], [["a", "b"], ["a", "b", "c"]]))
    assert all(words in message for words in ("hyp has 2 lines", "ref1 has 3 lines"))
    command = ["score", *files_of(tmp_path, [], [["a", "b"]])]
    assert "hyp is empty" in octavo.refuses(*command)
    (tmp_path / "hyp").write_bytes(b"a\nb\xe4r\n")
    assert "hyp, line 2: invalid UTF-8" in octavo.refuses(*command)


def test_accents_that_are_decomposed_on_one_side_bring_a_warning(octavo, tmp_path):
    whole, apart = ["Ja.", "Er schläft."], ["Ja.", "Er schla\u0308ft."]
    for hypotheses, references in itertools.product((whole, apart), repeat=2):
        message = octavo("score", *files_of(tmp_path, hypotheses, [references])).stderr
        assert ("sentence 2 has accents" in message) == (hypotheses != references)


@pytest.mark.parametrize(
    ("hypothesis", "reference", "tokenize"),
    [
        ("雨が降った。", "雨が降った。", "char"),
        ("他在2024年买了iPhone 15。", "他在2024年买了一部iPhone 15 Pro。", "zh"),
        ("请重启Kubernetes Dashboard。", "请先重启Kubernetes Dashboard。", "zh"),
        ("ฝนตกหนัก", "ฝนตกหนักมาก", "char"),
        ("오늘 비가 많이 왔다 .", "오늘 비가 많이 왔다.", "13a"),
        ("The sign 海 means the sea.", "The sign 海 stands for the sea.", "13a"),
    ],
)
def test_the_tokenizer_follows_the_references_script(octavo, sacrebleu, tmp_path, hypothesis, reference, tokenize):
    assert assert_as_sacrebleu(octavo, sacrebleu, tmp_path, [hypothesis], [[reference]], tokenize, False)["bleu"] > 10
    command = ["score", *files_of(tmp_path, [hypothesis], [[reference]])]
    assert octavo.json(*command, "--tokenize", "auto") == octavo.json(*command)


@pytest.mark.parametrize("tokenize", ["13a", "char", "zh"])
def test_whole_documents_on_one_line(octavo, sacrebleu, tmp_path, tokenize):
    rng = random.Random(0)
    line = rng.choices(PARTS, k=6000) + ["a"] * 500
    hypotheses, *references = (["".join(damaged(line, rng, PARTS))] for _ in range(3))
    assert_as_sacrebleu(octavo, sacrebleu, tmp_path, hypotheses, references, tokenize)
