"""`octavo translate`, and the BLEU and chrF of `octavo eval`."""

import gzip
import itertools
import json
import os
import random
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

from model_shapes import Shape
from random_model import words_of, write_translator
from tuning import Base, write_rows

WORDS = {"Red": ("Rot", "赤"), "Blue": ("Blau", "青"), "Dog": ("Hund", "犬"), "Sea": ("Meer", "海")}
ENGLISH = [" ".join(words) + "." for count in (1, 2, 3) for words in itertools.product(WORDS, repeat=count)]


def german(sentence):
    return " ".join(WORDS[word][0] for word in sentence[:-1].split()) + "."


def japanese(sentence):
    return "".join(WORDS[word][1] for word in sentence[:-1].split()) + "。"


def lines(texts):
    return "".join(text + "\n" for text in texts)


@pytest.fixture(scope="module")
def model(octavo, device, tmp_path_factory):
    """Knows each sentence by heart: from English to German and Japanese, and from Japanese to English."""
    folder = tmp_path_factory.mktemp("translator")
    sides = {"en": ENGLISH, "de": [*map(german, ENGLISH)], "ja": [*map(japanese, ENGLISH)]}
    files = [
        write_rows(
            folder / f"{a}-{b}.jsonl",
            [{"translation": {a: x, b: y}} for x, y in zip(sides[a], sides[b], strict=True)] * 8,
        )
        for a, b in (("en", "de"), ("en", "ja"), ("ja", "en"))
    ]
    flags = ["--model", "tiny", "--data", *files, "--translation-template", r"{to_code} {source}\n", "--seq", 64]
    flags += ["--batch", 4, "--steps", 500, "--lr", 2e-3, "--precision", "fp32", "--device", device]
    flags += [
        "--tie-embeddings",
        "off",
        "--valid-split",
        0,
        "--dropout",
        0,
        "--label-smoothing",
        0,
        "--weight-decay",
        0.1,
    ]
    octavo("train", *flags, "--out", folder / "run")
    return ["--model", folder / "run", "--device", device]


@pytest.fixture
def to_german(model):
    return ["translate", *model, "--to", "de"]


@pytest.mark.parametrize("flags", [[], ["--beams", 3], ["--max-sequences", 2, "--cache-tokens", 64]])
def test_a_line_comes_out_for_each_line_in_order(octavo, to_german, flags):
    sentences = random.Random(0).choices(ENGLISH, k=200)
    assert octavo(*to_german, *flags, input=lines(sentences)).stdout == lines(map(german, sentences))


def test_white_space_survives_and_sentences_are_joined_as_the_language_wants(octavo, model, to_german):
    done = octavo(*to_german, input="\n\t Red Dog.  Sea.\u2028Blue. \n \n\nDog.\rSea.\n")
    assert done.stdout == "\n\t Rot Hund.  Meer.\u2028Blau. \n \n\nHund.\rMeer.\n"
    assert octavo("translate", *model, "--to", "JA", input="Red Dog. Sea.\n").stdout == "赤犬。海。\n"
    assert octavo("translate", *model, "--from", "ja", input="赤犬。海。\u3000青。\n").stdout == "Red Dog. Sea. Blue.\n"
    assert octavo(*to_german, input="").stdout == ""


def test_what_joined_files_hide_does_not_reach_the_model(octavo, to_german):
    assert octavo(*to_german, input="\ufeffRed.\n\ufeffRed.\n\u200b\n\x1a").stdout == "Rot.\nRot.\n\u200b\n\x1a\n"


def test_a_sentence_for_which_the_model_writes_nothing_is_named(octavo, model, tmp_path):
    mute = shutil.copytree(model[1] / "model", tmp_path / "model")
    (mute / "generation_config.json").write_text(json.dumps({"eos_token_id": [*range(2000)]}))
    done = octavo("translate", "--model", mute, *model[2:], "--to", "de", "--json", input="\nRed. Dog.\n", check=False)
    assert (done.returncode, json.loads(done.stdout)["omitted_lines"]) == (1, [2])
    assert "line 2: the model wrote nothing for 2 sentences" in done.stderr


def test_saved_translations_go_through_a_link_or_a_pipe(octavo, model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"translation": {"en": "Red.", "de": "Rot."}}])
    (tmp_path / "real").write_text("an earlier and longer text")
    (tmp_path / "link").symlink_to("real")
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for name in ("link", "pipe"):
            octavo("eval", *model, "--data", rows, "--save-translations", tmp_path / name)
        assert pipe.read() == (tmp_path / "real").read_text() == "Rot.\n"


def test_saved_translations_add_to_what_is_printed(octavo, model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"translation": {"en": "Red.", "de": "Rot."}}])
    (tmp_path / "log").write_text("earlier\n")
    command = octavo.command("eval", *model, "--data", rows, "--save-translations", "/dev/stdout", "--json")
    with (tmp_path / "log").open("a") as log:
        subprocess.run(command, stdout=log, check=True)
    *texts, result = (tmp_path / "log").read_text().splitlines()
    assert (texts, json.loads(result)["chrf"]) == (["earlier", "Rot."], 100)


def test_saved_translations_replace_no_data_and_no_part_of_a_model(octavo, model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"translation": {"en": "Red.", "de": "Rot."}}])
    text = tmp_path / "text.txt"
    text.write_text(lines(ENGLISH))
    command = ["eval", *model, "--data", rows, text, "--save-translations"]
    assert "part of the data" in octavo.refuses(*command, text)
    assert "no plain text" in octavo.refuses(*command, model[1] / "model/config.json")


@pytest.mark.parametrize("names", [("test.ja", "test.ref"), ("test.src", "test.en")])
def test_one_files_suffix_chooses_the_direction(octavo, model, tmp_path, names):
    for name, text in zip(names, ("赤犬。", "Red Dog."), strict=True):
        (tmp_path / name).write_text(text)
    result = octavo.json("eval", *model, "--source", names[0], "--target", names[1], cwd=tmp_path)
    assert [(pair["from"], pair["to"], pair["chrf"]) for pair in result["pairs"]] == [("ja", "en", 100)]


def test_splitting_can_be_turned_off(octavo, to_german):
    whole = octavo("generate", *to_german[1:-2], "--prompt", "de Red. Sea. Dog. Blue.\n", "--temperature", 0, "--json")
    done = octavo(*to_german, "--no-split", input="Red. Sea. Dog. Blue.\n")
    assert done.stdout == json.loads(whole.stdout)["text"].strip() + "\n" != "Rot. Meer. Hund. Blau.\n"


def test_a_line_that_is_too_long_is_divided_and_reported(octavo, to_german):
    done = octavo(*to_german, "--no-split", "--context", 16, "--json", input="Dog.\n" + "Red Sea. " * 20 + "\n")
    result = json.loads(done.stdout)
    assert result["translations"] == ["Hund.", "Rot Meer. " * 20]
    assert (result["divided_lines"], result["unended_lines"], result["finished"]) == ([2], [], True)
    assert (result["from"], result["to"]) == ("en", "de")
    assert "line 2: too long for the model" in done.stderr


def with_weights(model, folder, change):
    file = shutil.copytree(model[1] / "model", folder / "model") / "model.safetensors"
    weights = load_file(file)
    change(weights)
    save_file(weights, file)
    return ["translate", "--model", file.parent, *model[2:], "--to", "de"]


def test_an_output_that_never_ends_is_reported_and_adds_no_line(octavo, model, tmp_path):
    def write_line_breaks_for_the_end(weights):
        head, (line_break,) = weights["lm_head.weight"], octavo.json("tokenize", *model, input="\n")["ids"]
        head[line_break], head[256] = head[256].clone(), 0

    done = octavo(*with_weights(model, tmp_path, write_line_breaks_for_the_end), input="\nRed.\nSea.\n", check=False)
    assert done.returncode == 1
    assert [line[:4] for line in done.stdout.splitlines()] == ["", "Rot.", "Meer"]
    assert all(f"line {line}: the translation reached its length limit" in done.stderr for line in (2, 3))


def test_a_broken_model_is_an_error(octavo, model, tmp_path):
    command = with_weights(model, tmp_path, lambda weights: weights["model.norm.weight"].fill_(torch.finfo().max))
    assert "line 1: the model's output is not finite" in octavo.refuses(*command, input="Red.\n", status=1)


def test_each_line_is_answered_before_the_next_comes(octavo, to_german):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    with subprocess.Popen(["timeout", "120", *octavo.command(*to_german)], **pipes) as process:
        for line, answer in ((b"\n", b"\n"), (b"Red.\r\nSe", b"Rot.\n"), (b"a.\n", b"Meer.\n")):
            process.stdin.write(line)
            assert process.stdout.readline() == answer
        assert process.communicate()[0] == b""
    assert process.returncode == 0


@pytest.mark.parametrize(("end", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "utf-16")])
def test_input_is_read_however_it_was_saved(octavo, model, end, encoding):
    text = end.join(["赤。", "", "海犬。"]).encode(encoding)
    assert octavo("translate", *model, "--from", "ja", input=text).stdout == "Red.\n\nSea Dog.\n"


def test_input_may_be_in_a_named_encoding(octavo, model):
    done = octavo("translate", *model, "--from", "ja", "--encoding", "shift_jis", input="海犬。\n".encode("shift_jis"))
    assert done.stdout == "Sea Dog.\n"


def test_the_source_is_read_in_normal_form_c(octavo, model):
    assert octavo("translate", *model, "--from", "ja", input="\ufa45犬。\n").stdout == "Sea Dog.\n"  # a form of 海


def test_compressed_input_is_named(octavo, to_german):
    assert "standard input is compressed" in octavo.refuses(*to_german, input=gzip.compress(b"Red.\n"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [(b"S\xe4a.", "invalid UTF-8"), (b"S\0a.", "a NUL byte"), (None, "the line is longer than 64 MiB")],
)
def test_a_bad_line_stops_after_those_before_it(octavo, to_german, line, cause):
    text = b"Red.\nDog.\n" + (line or b"a" * (65 << 20)) + b"\nSea.\n"
    done = octavo(*to_german, input=text, check=False)
    assert (done.returncode, done.stdout) == (2, "Rot.\nHund.\n")
    assert f"standard input, line 3: {cause}" in done.stderr
    result = json.loads(octavo(*to_german, "--json", input=text, check=False).stdout)
    assert (result["translations"], result["finished"]) == (["Rot.", "Hund."], False)


def test_languages_that_do_not_fit_are_refused(octavo, model, to_german):
    assert "en to de, en to ja, ja to en; name the source" in octavo.refuses("translate", *model, "--from", "en")
    assert "not trained to translate to fr" in octavo.refuses("translate", *model, "--to", "fr")
    assert "--max-sequences 2" in octavo.refuses(*to_german, "--beams", 3, "--max-sequences", 2)
    assert "line 1: the context" in octavo.refuses(*to_german, "--context", 3, input="Red.\n")


def test_eval_scores_each_pair_as_sacrebleu_does(octavo, sacrebleu, model, tmp_path):
    sources = ENGLISH[20:60]
    wanted = [sentence.replace("Red", "Blue", 1) for sentence in sources]
    rows = [
        {"translation": {"en": source, code: translate(target)}}
        for code, translate in (("de", german), ("ja", japanese))
        for source, target in zip(sources, wanted, strict=True)
    ]
    files = [write_rows(tmp_path / "de.jsonl", rows[:40]), write_rows(tmp_path / "ja.jsonl", rows[40:])]
    result = octavo.json("eval", *model, "--data", *files, "--save-translations", tmp_path / "out.txt", "--beams", 2)
    assert (tmp_path / "out.txt").read_text() == lines([*map(german, sources), *map(japanese, sources)])
    for pair, translate, tokenize in zip(result["pairs"], (german, japanese), ("13a", "char"), strict=True):
        texts = [*map(translate, sources)], [[*map(translate, wanted)]]
        assert 0 < pair["bleu"] == pytest.approx(sacrebleu.BLEU(tokenize=tokenize).corpus_score(*texts).score, abs=1e-9)
        assert 100 > pair["chrf"] == pytest.approx(sacrebleu.CHRF().corpus_score(*texts).score, abs=1e-9)
    assert result["chrf"] == pytest.approx((result["pairs"][0]["chrf"] + result["pairs"][1]["chrf"]) / 2)

    command = ["eval", *model, "--data", files[0]]
    alone = octavo.json(*command)
    assert all(alone[key] == value for key, value in result["pairs"][0].items() if key not in ("from", "to"))
    assert f"en to de: chrF {alone['chrf']:.2f}" in octavo(*command).stdout
    assert "bleu" not in octavo.json(*command, "--loss-only")
    assert octavo.json(*command, "--valid-split", 7)["sentences"] == 7
    assert "part of the data" in octavo.refuses(*command, "--save-translations", files[0])


def test_eval_translates_in_a_context_as_long_as_its_rows(octavo, model, tmp_path):
    config = shutil.copytree(model[1] / "model", tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 3}))
    rows = write_rows(tmp_path / "rows.jsonl", [{"translation": {"en": "Red.", "de": "Rot."}}])
    command = ["eval", "--model", config.parent, *model[2:], "--data", rows, "--seq", 32, "--json"]
    assert json.loads(octavo(*command).stdout)["chrf"] == 100
    message = octavo.refuses(*command, "--context", 3)
    assert all(words in message for words in ("source 1: the context", "--loss-only"))


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_model_that_never_learned_to_translate_is_measured_but_not_used_unasked(octavo, sacrebleu, tmp_path, kind):
    base = Base(kind, lines(ENGLISH), tmp_path / "model")
    has_chat_template = kind == "pieces"
    message = octavo.refuses("translate", "--model", base.folder)
    assert ("name the target language" if has_chat_template else "not trained to translate") in message
    rows = write_rows(tmp_path / "rows.jsonl", [{"translation": {"en": "Red.", "de": "Rot."}}] * 3)
    result = octavo.json("eval", "--model", base.folder, "--data", rows, "--save-translations", tmp_path / "out.txt")
    translations = (tmp_path / "out.txt").read_text().splitlines()
    assert result["chrf"] == pytest.approx(sacrebleu.CHRF().corpus_score(translations, [["Rot."] * 3]).score, abs=1e-9)


def test_a_full_engine_runs_beside_the_handling_of_text(octavo, device, tmp_path):
    """This model answers the nth word from its vocabulary's end with all the later ones."""
    write_translator(Shape("llama", 1, 128, 1, 1, 64, 32, 400), tmp_path / "model")
    words, rng = words_of(400), random.Random(0)
    places = [rng.randrange(-12, -1) for _ in range(2000)]
    sources = lines(f"{rng.choice(words)} {words[place]}" for place in places)
    flags = ["translate", "--model", tmp_path / "model", "--device", device, "--max-sequences", 300]
    done = octavo(*flags, input=sources + "a\0\n", check=False)
    assert done.stdout == lines(" ".join(words[place + 1 :]) for place in places)
    assert (done.returncode, "2001" in done.stderr.replace(",", "")) == (2, True)
